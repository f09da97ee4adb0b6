//! Plans each function.

use super::checker::{
    Checked, Checker, Scope, Site, find_param, is_pointer, label, param_name, position_name, record_of,
};
use super::rules::{Case, is_same_type, matches};
use crate::error::Problem;
use crate::language::{Clause, Description, Expression as Written, Says, Statement, Topic};
use halite_bind::header::{self, Class, Declared, Type};
use halite_drop_in::plan::{Action, Array, Expression, Function, Layout, Length, Location};
use halite_drop_in::plan::{Member, Number, Object, Pieces, Pointer, Report, Role, Shape, Signature, Style};
use halite_drop_in::plan::{Tracker, Value};

/// What is said of each parameter, and last of the result.
type Said<'a> = Vec<Vec<Case<'a>>>;

fn frees(function: &Function) -> bool {
    function.objects.iter().any(|(_, object)| object.role == Role::Free)
}

fn is_supported(statements: &[&Statement]) -> bool {
    let mut clauses = statements.iter().flat_map(|statement| &statement.clauses).rev();
    clauses.find_map(|it| if let Says::Supported(is) = it.says { Some(is) } else { None }).unwrap_or(true)
}

impl<'a> Checker<'a> {
    pub fn function_statements(&self, function: &header::Function) -> Vec<&'a Statement> {
        self.rules.about(&[Topic::Function], |statement, pattern| {
            let returns = |ty: &String| is_same_type(ty, &function.signature.result.spelling);
            matches(pattern, &function.name) && statement.returning.as_ref().is_none_or(returns)
        })
    }

    /// Each parameter is checked even if another is wrong, so that one run reports all that is not described.
    pub fn function(&mut self, declared: &'a header::Function) -> Result<Function, Vec<Problem>> {
        let (name, signature, statements) = (&declared.name, &declared.signature, self.function_statements(declared));
        let said = self.said(&statements, signature);
        let mut function = Function { name: declared.symbol.clone(), action: Action::Call, ..Function::default() };
        let blame = |problem: Problem| vec![Problem { text: format!("`{name}`: {}", problem.text), ..problem }];
        let clauses = Vec::from_iter(statements.iter().flat_map(|statement| &statement.clauses));
        self.tracking = clauses.iter().any(|clause| matches!(clause.says, Says::Tracks(_))).then_some(signature);
        if let Some(clause) = clauses.iter().rfind(|clause| matches!(clause.says, Says::Error(..))) {
            function.error = self.report(clause, signature).map_err(blame)?;
        }
        if !is_supported(&statements) {
            return Ok(Function { action: Action::Unsupported, ..function });
        }
        // Of each kind of clause the last counts, and the earlier ones need not fit this function.
        let is_replaced = |index: usize| {
            let kind = std::mem::discriminant(&clauses[index].says);
            let adds_up = matches!(clauses[index].says, Says::Ensures(..) | Says::Clears(_));
            !adds_up && clauses[index + 1..].iter().any(|later| std::mem::discriminant(&later.says) == kind)
        };
        let mut current = (0..clauses.len()).filter(|&index| !is_replaced(index));
        current.try_for_each(|index| self.apply(clauses[index], signature, &mut function)).map_err(blame)?;
        for (index, (param, cases)) in signature.params.iter().zip(&said).enumerate() {
            let [Case { description: &Description::Released { is_contents }, line, .. }] = cases[..] else { continue };
            let record = record_of(&param.ty).ok_or(Problem::at(line, "only a struct has contents"));
            let site = Site {
                scope: Scope::Call { signature, has_returned: false },
                is_sent: false,
                needs_life: false,
                label: name,
            };
            let contents = is_contents.then(|| self.layout(&Type::Record(record?), site));
            function.action = Action::Release(index, contents.transpose().map_err(blame)?);
        }

        function.signature = self.locate(signature).map_err(blame)?;
        if matches!(function.action, Action::Call) {
            self.plan_objects(signature, &said, &mut function).map_err(blame)?;
            self.plan_values(name, signature, &said, &mut function)?;
            function.makes = self.made_kind(&function).map_err(blame)?;
            // An object whose sandbox has failed can always be freed.
            if function.error == Report::Never && frees(&function) {
                function.error = Report::Later;
            }
            self.check_whole(signature, &function).map_err(blame)?;
            self.check_callbacks_differ(&function.signature).map_err(blame)?;
        }
        Ok(function)
    }

    pub fn said(&self, statements: &[&'a Statement], signature: &header::Signature) -> Said<'a> {
        let params = signature
            .params
            .iter()
            .enumerate()
            .map(|(index, param)| (param, [param_name(signature, index), position_name(index)]));
        let each =
            params.chain([(&signature.result, ["result".into(), "result".into()])]).map(|(declared, [name, other])| {
                // One name may be a pointer in one function and a number in the next.
                let cases = self.rules.describe(statements, &[&name, &other], declared);
                let is_descriptor = matches!(cases[..], [Case { description: Description::Descriptor { .. }, .. }]);
                if is_pointer(&declared.ty) || is_descriptor { cases } else { Vec::new() }
            });
        each.collect()
    }

    fn report(&self, clause: &Clause, signature: &header::Signature) -> Checked<Report> {
        let Says::Error(Some(value), param) = &clause.says else { return Ok(Report::Later) };
        let value = self.expression(value, Scope::Call { signature, has_returned: false }, clause.line)?;
        if let (&Expression::Constant(value), Some(name)) = (&value, param) {
            let place = self.param_place(signature, &Written::Deref(Written::Name(name.clone()).into()));
            let place = place.ok_or(Problem::at(clause.line, format!("no parameter `{name}` points to an integer")))?;
            return Ok(Report::Stored(place, value as u64));
        }
        match (value, &signature.result.ty) {
            (_, Type::Void) => Ok(Report::Never),
            (Expression::Constant(value), ty) if ty.is_integer() || value == 0 => Ok(Report::Value(value as u64)),
            (Expression::Constant(_), _) => {
                Err(Problem::at(clause.line, "the error of a function that returns no integer is 0; see `->`"))
            }
            _ => Err(Problem::at(clause.line, "an error is a constant")),
        }
    }

    fn apply(&mut self, clause: &Clause, signature: &header::Signature, function: &mut Function) -> Checked<()> {
        let expression =
            |written, has_returned| self.expression(written, Scope::Call { signature, has_returned }, clause.line);
        match &clause.says {
            Says::Fails(condition) => function.fails = Some(expression(condition, true)?),
            Says::Refuses(condition) => function.refuses = Some(expression(condition, true)?),
            Says::Tracks(name) => {
                function.tracks = Some(self.tracker(name, signature).map_err(|text| Problem::at(clause.line, text))?)
            }
            Says::Ensures(condition, text) => function.ensures.push((expression(condition, true)?, text.clone())),
            Says::Requires(condition, text) => function.requires = Some((expression(condition, false)?, text.clone())),
            Says::Fills(size) => function.fills = Some(expression(size, false)?),
            Says::Returns(value) if signature.result.ty.is_integer() => {
                function.action = Action::Return(expression(value, false)?)
            }
            Says::Returns(_) => return Err(Problem::at(clause.line, "only an integer can be given by `returns`")),
            Says::Clears(names) => function.clears.extend(names.iter().map(|name| self.slot(name, false))),
            Says::Pieces { when, more, with } => {
                let with = with.as_ref().map(|(name, value)| {
                    let param = find_param(signature, name).filter(|&param| signature.params[param].ty.is_integer());
                    Ok((
                        param.ok_or(Problem::at(clause.line, format!("there is no integer parameter `{name}`")))?,
                        expression(value, false)?,
                    ))
                });
                let when = when.as_ref().map(|when| expression(when, false)).transpose()?;
                function.pieces = Some(Pieces { when, more: expression(more, true)?, with: with.transpose()? });
            }
            _ => {}
        }
        Ok(())
    }

    /// The function called `name`, if it can be asked about the first object in `signature`.
    fn tracker(&self, name: &str, signature: &header::Signature) -> Result<Tracker, String> {
        let found = self.header.functions.iter().find(|function| function.name == name);
        let found = found.filter(|found| is_supported(&self.function_statements(found)));
        let found = found.ok_or_else(|| format!("there is no supported function `{name}`"))?;
        let (kind, result) = (signature.params.iter().find_map(|it| self.kind_of(it)), &found.signature.result.ty);
        match (&found.signature.params[..], self.number(result)) {
            ([object], Some(number)) if kind.is_some() && self.kind_of(object) == kind && result.is_integer() => {
                Ok(Tracker { name: found.symbol.clone(), result: number })
            }
            _ => Err(format!("`{name}` must take only this function's first object, and return an integer")),
        }
    }

    /// Where the calling convention puts each value. Until they are planned, all count as numbers.
    pub fn locate(&self, signature: &header::Signature) -> Checked<Signature> {
        let is_large = signature.result.ty != Type::Void
            && self.header.classes(&signature.result.ty).is_some_and(|it| it.is_empty());
        let obstacle = self.header.obstacle(signature).or(signature.is_variadic.then(|| "it is variadic".into()));
        if let Some(obstacle) = obstacle.or(is_large.then(|| "it returns a struct in memory".into())) {
            return Err(Problem::at(0, format!("{obstacle}, so it cannot cross; mark the function `unsupported`")));
        }
        let value = |ty: &Type, used: &mut [usize; 3]| {
            let classes = self.header.classes(ty).unwrap_or_default();
            let needs = |class| classes.iter().filter(|&&each| each == class).count();
            let fits =
                !classes.is_empty() && used[0] + needs(Class::Integer) <= 6 && used[1] + needs(Class::Float) <= 8;
            if !fits && matches!(ty, Type::Record(index) if self.header.records[*index].align > 8) {
                used[2] = used[2].next_multiple_of(2);
            }
            let words = (0..self.header.size_of(ty).div_ceil(8)).map(|index| {
                let place = if fits { usize::from(classes[index] == Class::Float) } else { 2 };
                used[place] += 1;
                [Location::Integer, Location::Float, Location::Stack][place](used[place] - 1)
            });
            Value {
                shape: Shape::Number(self.number(ty).unwrap_or(Number::Unsigned(self.header.size_of(ty).min(8)))),
                words: words.collect(),
            }
        };
        let mut used = [0; 3];
        let params = signature.params.iter().map(|param| value(&param.ty, &mut used)).collect();
        let result = (signature.result.ty != Type::Void).then(|| value(&signature.result.ty, &mut [0; 3]));
        Ok(Signature { params, result, stack_words: used[2], float_count: used[1] })
    }

    /// Finds the parameters that are objects, and the cursors.
    fn plan_objects(&mut self, signature: &header::Signature, said: &Said<'a>, function: &mut Function) -> Checked<()> {
        for (index, (param, cases)) in signature.params.iter().zip(said).enumerate() {
            cases.iter().try_for_each(|&case| {
                self.cursors(signature, index, case).map(|found| function.cursors.extend(found))
            })?;
            let (Some(kind), case) = (self.kind_of(param), cases.last()) else { continue };
            let is_stream = self.plan.kinds[kind].stream.is_some();
            let role = match case.map(|case| case.description) {
                None | Some(Description::Handle(_) | Description::NullableHandle | Description::Moves(_)) => Role::Use,
                Some(Description::Free) => Role::Free,
                Some(Description::Renew) if is_stream => Role::Renew,
                Some(Description::New(None)) if is_stream => Role::New,
                Some(Description::New(Some(source))) if is_stream => {
                    let source = find_param(signature, source)
                        .filter(|&source| source != index && self.kind_of(&signature.params[source]) == Some(kind));
                    Role::Copy(
                        source.ok_or(Problem::at(cases[0].line, "`like` must name another stream of the same type"))?,
                    )
                }
                _ => continue,
            };
            function.objects.push((index, Object { kind, role, is_nullable: true }));
        }
        Ok(())
    }

    fn plan_values(
        &mut self,
        name: &str,
        signature: &header::Signature,
        said: &Said<'a>,
        function: &mut Function,
    ) -> Result<(), Vec<Problem>> {
        let mut problems = Vec::new();
        for (index, declared) in signature.params.iter().chain([&signature.result]).enumerate() {
            let (is_result, label) = (index == signature.params.len(), label(name, signature, index));
            let site = Site {
                scope: Scope::Call { signature, has_returned: is_result },
                is_sent: !is_result,
                needs_life: is_result,
                label: &label,
            };
            let shape = match self.cursor_holder(index, declared, &said[index], function, site) {
                Ok(Some(pointer)) => {
                    Ok(Some(Shape::Layout(self.pointer_layout(Member { offset: 0, cases: vec![(None, pointer)] }))))
                }
                Ok(None) => self.shape(declared, &said[index], site),
                Err(problem) => Err(problem),
            };
            let value =
                if is_result { function.signature.result.as_mut() } else { function.signature.params.get_mut(index) };
            match (shape, value) {
                (Ok(Some(shape)), Some(value)) => value.shape = shape,
                (shape, _) => problems.extend(shape.err()),
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    /// The plan for a parameter that the engine fills in itself: a stream, or a part of a cursor.
    fn cursor_holder(
        &mut self,
        index: usize,
        declared: &Declared,
        cases: &[Case],
        function: &Function,
        site: Site,
    ) -> Checked<Option<Pointer>> {
        let places = function.cursors.iter().flat_map(|cursor| {
            [cursor.pointer, cursor.size].into_iter().chain(if let Style::Position(place) = cursor.style {
                Some(place)
            } else {
                None
            })
        });
        let place = { places }.find(|place| place.param == index);
        let is_stream = function
            .objects
            .iter()
            .any(|(param, object)| *param == index && self.plan.kinds[object.kind].stream.is_some());
        let element = match (place.map(|place| place.offset), &declared.ty, cases.last().map(|case| case.description)) {
            _ if is_stream => return Ok(Some(Pointer::Ignored)),
            (Some(None), Type::Pointer(_), _) => return Ok(Some(Pointer::Ignored)),
            (Some(Some(_)), Type::Pointer(target), Some(Description::Moves(_))) => self.layout(target, site)?,
            (Some(Some(_)), Type::Pointer(target), _) => {
                self.add_layout(Layout { size: self.header.size_of(target), ..Layout::default() })
            }
            _ => return Ok(None),
        };
        let is_written = !self.plan.layouts[element].plain.is_empty() && !declared.points_to_const;
        Ok(Some(Pointer::Array(Array {
            element,
            length: Length::One,
            is_read: true,
            is_written,
            used: None,
            holds_string: false,
            life: None,
            is_nullable: true,
        })))
    }

    /// How a value is converted, unless it is a number.
    pub fn shape(&mut self, declared: &Declared, cases: &[Case<'a>], site: Site) -> Checked<Option<Shape>> {
        if let [Case { description: &Description::Descriptor { is_owned }, line, condition }] = *cases {
            let is_given = site.is_sent && matches!(site.scope, Scope::Call { has_returned: false, .. });
            return match is_given && condition.is_none() && declared.ty == (Type::Integer { size: 4, is_signed: true })
            {
                true => Ok(Some(Shape::Descriptor { callback: self.file(), is_owned })),
                false => {
                    Err(site.blame(Problem::at(line, "a descriptor is a function's `int` parameter, with no `if`")))
                }
            };
        }
        let layout = match &declared.ty {
            Type::Record(_) => self.layout(&declared.ty, site)?,
            ty if is_pointer(ty) => {
                self.member(declared, cases, 0, false, site).map(|member| self.pointer_layout(member))?
            }
            _ => return Ok(None),
        };
        Ok(Some(Shape::Layout(layout)))
    }

    /// The kind of the stream or handle that `function` makes.
    fn made_kind(&self, function: &Function) -> Checked<Option<usize>> {
        let pointers = |layout: usize| {
            self.plan.layouts[layout].pointers.iter().flat_map(|member| &member.cases).map(|(_, it)| it)
        };
        let values = function.signature.params.iter().chain(&function.signature.result);
        let outer = values
            .filter_map(|value| if let Shape::Layout(layout) = value.shape { Some(layout) } else { None })
            .flat_map(pointers);
        let inner = outer
            .clone()
            .filter_map(|pointer| if let Pointer::Array(array) = pointer { Some(array.element) } else { None });
        let handles = outer
            .chain(inner.flat_map(pointers))
            .filter_map(|it| if let Pointer::Object(object) = it { Some(object) } else { None });
        let objects = handles.chain(function.objects.iter().map(|(_, object)| object));
        let made =
            Vec::from_iter(objects.filter(|object| matches!(object.role, Role::New | Role::Copy(_) | Role::Renew)));
        if made.len() > 1 {
            Err(Problem::at(0, "a function can make only one object"))
        } else {
            Ok(made.first().map(|object| object.kind))
        }
    }

    fn check_whole(&self, signature: &header::Signature, function: &Function) -> Checked<()> {
        let inputs = function.cursors.iter().filter(|cursor| !cursor.is_output).count();
        let makes_stream = function.makes.is_some_and(|kind| self.plan.kinds[kind].stream.is_some());
        let has_object = function.makes.is_some() || !function.objects.is_empty();
        let problem = match function {
            _ if inputs > 1 => "only one cursor of a function can be one that `reads`",
            Function { pieces: Some(_), .. } if inputs == 0 => "`pieces` needs a cursor that `reads`",
            Function { fails: None, .. } if makes_stream && signature.result.ty != Type::Void => {
                "it sets a stream up, so it needs `fails if` to say when it has not"
            }
            Function { refuses: Some(_), .. } if !frees(function) => "`refuses if` needs a parameter that is `free`",
            Function { tracks: Some(_), makes, cursors, .. }
                if makes.is_some() || frees(function) || !cursors.is_empty() =>
            {
                "`tracks` suits only a function that has no cursor, and neither makes nor frees an object"
            }
            Function { error: Report::Later, .. } if !has_object => {
                "`error later` needs an object, on which a later call can report it"
            }
            _ => return Ok(()),
        };
        Err(Problem::at(0, problem))
    }
}
