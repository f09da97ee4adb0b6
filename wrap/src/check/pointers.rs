//! Turns the description of a pointer into its plan, if it fits the pointer's type and place.

use super::checker::{Checked, Checker, Scope, Site, find_param, is_pointer, record_of};
use super::rules::Case;
use crate::error::Problem;
use crate::language::{self as written, Description};
use halite_bind::header::{Declared, Type};
use halite_drop_in::plan::{Array, Callback, Data, Layout, Length, Life, Member, Object, Pointer, Role, Takes};

impl<'a> Checker<'a> {
    /// The plan for a pointer at `offset`. Unless it `is_in_union`, one of its cases must always apply.
    pub fn member(
        &mut self,
        declared: &Declared,
        cases: &[Case<'a>],
        offset: usize,
        is_in_union: bool,
        site: Site,
    ) -> Checked<Member> {
        let Some(last) = cases.last() else {
            return Ok(Member { offset, cases: vec![(None, self.undescribed(declared, site)?)] });
        };
        if last.condition.is_some() && !is_in_union {
            return Err(Problem::at(
                last.line,
                format!("{}: the last case must have no `if`; add one, such as `ignored`", site.label),
            ));
        } else if last.condition.is_none() && is_in_union {
            return Err(Problem::at(
                last.line,
                format!("{} is in a union, so it needs an `if` that says when it is meant", site.label),
            ));
        }
        let planned = cases.iter().map(|case| {
            let condition = case.condition.map(|condition| self.expression(condition, site.scope, case.line));
            let condition = condition.transpose().map_err(|problem| site.blame(problem))?;
            Ok((condition, self.pointer(declared, case.description, case.line, site)?))
        });
        Ok(Member { offset, cases: planned.collect::<Checked<_>>()? })
    }

    /// The layout of a pointer that stands alone.
    pub fn pointer_layout(&mut self, member: Member) -> usize {
        self.add_layout(Layout { size: 8, pointers: vec![member], ..Layout::default() })
    }

    /// Only an object that is given, or a callback, needs no words of its own.
    fn undescribed(&mut self, declared: &Declared, site: Site) -> Checked<Pointer> {
        let advice = match (&declared.ty, self.kind_of(declared)) {
            (Type::Function(signature), _) => return self.callback(signature, None, site).map(Pointer::Callback),
            (_, Some(_)) if !site.needs_life => return self.pointer(declared, &Description::Handle(None), 0, site),
            (_, Some(_)) => "say `new` if the program is to free it, and otherwise `handle`",
            // This names no value, so that it is said once for all that have the type.
            (ty, None)
                if let Some(record) = record_of(ty).map(|it| &self.header.records[it]).filter(|it| !it.is_complete) =>
            {
                let name = &record.name;
                return Err(Problem::at(0, format!("the header does not define `{name}`; add a line `handle {name}`")));
            }
            _ if site.needs_life => "say how long it lasts and what it is, as in `static string`",
            _ => "say what it is, as in `in[LENGTH]`, `out`, `string` or `ignored`",
        };
        Err(Problem::at(0, format!("{} (`{}`) is not described; {advice}", site.label, declared.spelling)))
    }

    fn pointer(
        &mut self,
        declared: &Declared,
        description: &'a Description,
        line: usize,
        site: Site,
    ) -> Checked<Pointer> {
        let wrong = |text: &str| Err(Problem::at(line, format!("{}: {text}", site.label)));
        let (kind, is_field) = (self.kind_of(declared), matches!(site.scope, Scope::Record { .. }));
        let role = match (description, &declared.ty) {
            (Description::Ignored, _) => return Ok(Pointer::Ignored),
            (Description::Callback(name), Type::Function(signature)) => {
                return self.callback(signature, Some(name), site).map(Pointer::Callback);
            }
            (_, Type::Function(_)) => {
                return wrong("a function pointer is described by a `callback` statement, or is `ignored`");
            }
            (Description::Array(_), _) if kind.is_some_and(|kind| self.plan.kinds[kind].stream.is_some()) => {
                return wrong("a stream is not copied; say nothing, or `moves`, `new`, `renew` or `free`");
            }
            (Description::Array(array), Type::Pointer(target)) => {
                return self.array(declared, target, array, line, site).map(Pointer::Array);
            }
            (Description::File, _) if site.is_sent => return Ok(Pointer::Callback(self.file())),
            (Description::Path(access), _)
                if site.is_sent && matches!(site.scope, Scope::Call { has_returned: false, .. }) =>
            {
                return Ok(Pointer::Path(self.file(), *access));
            }
            (Description::Inside(name, is_nullable), _) => {
                let param = match site.scope {
                    Scope::Call { signature, .. } if site.needs_life => find_param(signature, name),
                    _ => return wrong("only what a function returns can be `inside` a parameter"),
                };
                return param
                    .map_or_else(|| wrong("there is no such parameter"), |it| Ok(Pointer::Inside(it, *is_nullable)));
            }
            (Description::Room(_), _) if !site.needs_life => return wrong("only a result can be `room`"),
            (Description::Room(size), _) => return self.expression(size, site.scope, line).map(Pointer::Room),
            (Description::Data(names), _) => {
                let or_self = names.len() > 1 && names.last().is_some_and(|name| name == "self");
                let names = names[..names.len() - usize::from(or_self)].iter().enumerate();
                let slots = names.map(|(index, name)| self.slot(name, site.is_sent && index == 0)).collect();
                return Ok(Pointer::Data(Data { slots, or_self }));
            }
            (Description::Handle(None) | Description::NullableHandle, _) => Role::Use,
            (Description::Handle(Some(name)), _) if site.is_sent => Role::Store(self.slot(name, true)),
            (Description::New(None), _) if !site.is_sent && !is_field => Role::New,
            (Description::New(_), _) => return wrong("a handle is `new` as a result, or as `out of new`"),
            (Description::Free, _) if site.is_sent && !is_field => Role::Free,
            _ => return wrong("this description cannot stand here"),
        };
        // A program looks for a null result, but takes the handle that its callback gets on trust.
        let is_nullable =
            site.needs_life || is_field || matches!(description, Description::NullableHandle | Description::New(_));
        match kind {
            Some(kind) if self.plan.kinds[kind].stream.is_none() => {
                Ok(Pointer::Object(Object { kind, role, is_nullable }))
            }
            Some(_) => wrong("a stream can only be a parameter of a function"),
            None => wrong(&format!("`{}` is not an object; declare it with `handle` or `stream`", declared.spelling)),
        }
    }

    fn array(
        &mut self,
        declared: &Declared,
        target: &Type,
        array: &'a written::Array,
        line: usize,
        site: Site,
    ) -> Checked<Array> {
        let wrong = |text: &str| Err(Problem::at(line, format!("{}: {text}", site.label)));
        let target = match &array.cast {
            Some(name) => {
                self.find_type(name).ok_or_else(|| Problem::at(line, format!("the header has no type `{name}`")))?
            }
            None => target.clone(),
        };
        let (is_field, is_given) = (matches!(site.scope, Scope::Record { .. }), site.is_sent && !array.is_written);
        match (&array.length, &array.life) {
            _ if array.is_written && declared.points_to_const => {
                return wrong("it points to const, so it cannot be written");
            }
            _ if array.is_written && site.needs_life => {
                return wrong("what the library returns is `in`, or `room` for the program to fill");
            }
            _ if !array.without.is_empty() && !is_given => {
                return wrong("only what the program gives can be `without` a field");
            }
            _ if array.used.is_some() && is_field => return wrong("a field cannot have `used`; see `writes`"),
            (length, _)
                if (array.holds_string || matches!(length, written::Length::String))
                    && self.header.size_of(&target) > 1 =>
            {
                return wrong("a string is made of bytes; see `in[until null]`");
            }
            (written::Length::One, _) if target == Type::Void => {
                return wrong("a `void *` needs a length, or `as TYPE`");
            }
            (_, None) if site.needs_life => return wrong("say how long it lasts: static, kept, lent or owned"),
            (_, Some(written::Life::Static | written::Life::Owned(_))) if is_given => {
                return wrong("what the program gives can be `kept` or `lent`");
            }
            (_, Some(_)) if array.is_written && !site.is_sent => {
                return wrong("what a callback writes lasts only while it runs");
            }
            _ => {}
        }
        let element = self.element(&target, array, line, site)?;
        let element =
            self.without(element, &target, &array.without).map_err(|text| site.blame(Problem::at(line, text)))?;
        if array.is_written && array.life.is_some() && self.plan.layouts[element].pointers.is_empty() {
            return wrong("the library cannot go on writing the program's memory after the call");
        }
        let after = match site.scope {
            Scope::Call { signature, .. } => Scope::Call { signature, has_returned: true },
            scope => scope,
        };
        let expression = |written, scope| self.expression(written, scope, line).map_err(|problem| site.blame(problem));
        let length = match (&array.length, &target) {
            (written::Length::One, _) => Length::One,
            (written::Length::String, _) => Length::String,
            (written::Length::UntilZero(group), _) => Length::UntilZero(*group),
            (written::Length::Count(count), _) => {
                Length::Count(expression(count, if site.needs_life { after } else { site.scope })?)
            }
            (written::Length::Until(is_last), &Type::Record(index)) => {
                Length::Until(expression(is_last, Scope::Record { index, base: 0 })?)
            }
            (written::Length::Until(_), _) => {
                return wrong("only a list of structs ends at a condition; see `until null`");
            }
        };
        let written_struct = (array.is_written && matches!(length, Length::One)).then_some(&target);
        let used = array.used.as_ref().map(|used| expression(used, after)).transpose()?;
        let life = array
            .life
            .as_ref()
            .map(|life| self.life(life, written_struct).map_err(|text| site.blame(Problem::at(line, text))))
            .transpose()?;
        let &written::Array { is_read, is_written, is_nullable, holds_string, .. } = array;
        Ok(Array { element, length, is_read, is_written, used, holds_string, life, is_nullable })
    }

    /// The layout of an array's elements.
    fn element(&mut self, target: &Type, array: &'a written::Array, line: usize, site: Site) -> Checked<usize> {
        // The elements of what is written go the other way.
        let is_sent = site.is_sent != array.is_written;
        let needs_life =
            !is_sent && array.is_written && array.life.is_none() && !matches!(site.scope, Scope::Record { .. });
        let label = format!("each element of {}", site.label);
        let site = Site { is_sent, needs_life, label: &label, ..site };
        match (&array.element, is_pointer(target)) {
            (Some(_), false) => {
                Err(Problem::at(line, format!("{label} is no pointer, so `of` has nothing to describe")))
            }
            (None, false) => self
                .layout(target, site)
                .map_err(|problem| Problem { line: if problem.line == 0 { line } else { problem.line }, ..problem }),
            (description, true) => {
                let cases =
                    Vec::from_iter(description.iter().map(|description| Case { line, description, condition: None }));
                let spelling = "a pointer, to be described after `of`".into();
                let mut declared =
                    Declared { name: String::new(), ty: target.clone(), spelling, points_to_const: false };
                // A handle that is a `void *` is known only by the name of its typedef.
                if let (Some(name), Some(Description::New(_) | Description::Handle(_))) = (&array.cast, description) {
                    declared.spelling.clone_from(name);
                }
                self.member(&declared, &cases, 0, false, site).map(|member| self.pointer_layout(member))
            }
        }
    }

    /// The index of the callback that stands for a file.
    pub fn file(&mut self) -> usize {
        self.plan.callbacks.iter().position(|callback| callback.is_file).unwrap_or_else(|| {
            let slot = self.slot("FILE", true);
            self.plan.callbacks.push(Callback { name: "FILE".into(), is_file: true, slot, ..Callback::default() });
            self.plan.callbacks.len() - 1
        })
    }

    /// `written_struct` is the type of the struct that holds the pointers, if the library writes that.
    fn life(&self, life: &written::Life, written_struct: Option<&Type>) -> Result<Life, String> {
        let by = match life {
            written::Life::Static => return Ok(Life::Static),
            written::Life::Kept => return Ok(Life::Kept),
            written::Life::Lent => return Ok(Life::Lent),
            written::Life::Owned(by) if by == "free" => return Ok(Life::Owned(by.clone(), Takes::Pointer)),
            written::Life::Owned(by) => by,
        };
        let function = self.header.functions.iter().find(|function| function.name == *by);
        let function = function.ok_or_else(|| format!("the header has no function `{by}`"))?;
        let takes = match &function.signature.params[..] {
            [Declared { ty: Type::Pointer(target), .. }] if Some(&**target) == written_struct => Takes::Struct,
            [pointer] if is_pointer(&pointer.ty) => Takes::Pointer,
            [object, pointer] if self.kind_of(object).is_some() && is_pointer(&pointer.ty) => Takes::ObjectAndPointer,
            _ => return Err(format!("`{by}` must take the pointer alone, or an object and then the pointer")),
        };
        Ok(Life::Owned(function.symbol.clone(), takes))
    }
}

impl Site<'_> {
    /// Says of which value there is a `problem`.
    pub fn blame(self, problem: Problem) -> Problem {
        Problem { text: format!("{}: {}", self.label, problem.text), ..problem }
    }
}
