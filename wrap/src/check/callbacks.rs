//! Plans each type of callback.

use super::checker::{Checked, Checker, Scope, Site, label};
use super::rules::matches;
use crate::error::Problem;
use crate::language::{Clause, Says, Topic};
use halite_bind::header;
use halite_drop_in::plan::{Array, Callback, EventParam, Expression, Length, Location, Pointer, Shape, Signature};
use halite_drop_in::plan::{Text, Value};
use std::collections::BTreeSet;

impl Checker<'_> {
    /// An object has room for one callback of each name and for one file, so a call that gave two would lose one.
    pub fn check_callbacks_differ(&self, signature: &Signature) -> Checked<()> {
        let (mut layouts, mut given, mut followed) = (Vec::new(), Vec::new(), BTreeSet::new());
        for param in &signature.params {
            match param.shape {
                Shape::Layout(layout) => layouts.push(layout),
                Shape::Descriptor { callback, .. } => given.push(callback),
                Shape::Number(_) => {}
            }
        }
        while let Some(layout) = layouts.pop() {
            for member in &self.plan.layouts[layout].pointers {
                let mut cases = BTreeSet::new();
                for (_, pointer) in &member.cases {
                    match pointer {
                        Pointer::Callback(index) | Pointer::Path(index, _) => _ = cases.insert(*index),
                        Pointer::Array(array) if followed.insert(array.element) => layouts.push(array.element),
                        _ => {}
                    }
                }
                given.extend(cases);
            }
        }
        given.sort_unstable();
        let text = match given.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| &self.plan.callbacks[pair[0]]) {
            None => return Ok(()),
            Some(Callback { is_file: true, .. }) => "it takes two files, and an object has only one".into(),
            Some(Callback { name, .. }) => {
                format!("it takes two callbacks `{name}`; give one a name of its own, with `NAME = callback OTHER`")
            }
        };
        Err(Problem::at(0, text))
    }

    /// A length may be a parameter, or lie behind one, so numbers come first and what has a length comes last.
    fn order_of(&self, signature: &Signature) -> Vec<usize> {
        let is_counted =
            |(_, pointer): &(_, Pointer)| matches!(pointer, Pointer::Array(Array { length: Length::Count(_), .. }));
        let mut order = Vec::from_iter(0..signature.params.len());
        order.sort_by_key(|&index| match signature.params[index].shape {
            Shape::Number(_) | Shape::Descriptor { .. } => None,
            Shape::Layout(layout) => {
                Some(self.plan.layouts[layout].pointers.iter().flat_map(|it| &it.cases).any(is_counted))
            }
        });
        order
    }

    /// The index of the type of callback that a function pointer at `site` has. The interface may have given it a
    /// `name`.
    pub fn callback(&mut self, signature: &header::Signature, name: Option<&String>, site: Site) -> Checked<usize> {
        let name = name.or(signature.alias.as_ref()).cloned().unwrap_or_else(|| site.label.replace('`', ""));
        let types = Vec::from_iter(signature.params.iter().chain([&signature.result]).map(|it| it.ty.clone()));
        if *self.callback_types.entry(name.clone()).or_insert_with(|| types.clone()) != types {
            return Err(Problem::at(0, format!("{}: the callback `{name}` has another type elsewhere", site.label)));
        } else if let Some(known) = self.plan.callbacks.iter().position(|callback| callback.name == name) {
            return Ok(known);
        }
        let statements = self.rules.about(&[Topic::Callback], |_, pattern| matches(pattern, &name));
        if statements.is_empty() {
            return Err(Problem::at(
                0,
                format!("{} is not described; add `callback {name}`, or say `ignored`", site.label),
            ));
        }
        let (index, slot, said) =
            (self.plan.callbacks.len(), self.slot(&name, true), self.said(&statements, signature));
        self.plan.callbacks.push(Callback { name: name.clone(), slot, ..Callback::default() });
        let blame = |problem: Problem| Problem { text: format!("`{name}`: {}", problem.text), ..problem };
        let mut planned = self.locate(signature).map_err(blame)?;
        let values = planned.params.iter_mut().chain(&mut planned.result);
        for (number, (value, declared)) in values.zip(signature.params.iter().chain([&signature.result])).enumerate() {
            let (is_sent, label) = (number == signature.params.len(), label(&name, signature, number));
            let site = Site {
                scope: Scope::Call { signature, has_returned: is_sent },
                is_sent,
                needs_life: false,
                label: &label,
            };
            value.shape = self.shape(declared, &said[number], site)?.unwrap_or(value.shape);
        }
        self.plan.callbacks[index].order = self.order_of(&planned);
        self.plan.callbacks[index].signature = planned;
        for Clause { line, says } in statements.iter().flat_map(|statement| &statement.clauses) {
            if let Says::Ensures(condition, text) = says {
                let condition =
                    self.expression(condition, Scope::Call { signature, has_returned: false }, *line).map_err(blame)?;
                self.plan.callbacks[index].ensures.push((condition, text.clone()));
            }
            if let Says::Clears(names) = says {
                let slots = Vec::from_iter(names.iter().map(|name| self.slot(name, false)));
                self.plan.callbacks[index].clears.extend(slots);
            }
        }
        self.plan.callbacks[index].event = self.as_event(&self.plan.callbacks[index]);
        Ok(index)
    }

    /// The parameters of `callback`, if it is simple enough for the engine's quick way.
    fn as_event(&self, Callback { signature, ensures, .. }: &Callback) -> Option<Vec<EventParam>> {
        let integer = |value: &Value| match (value.shape, &value.words[..]) {
            (Shape::Number(number), [Location::Integer(_)]) => Some(number),
            _ => None,
        };
        let text = |array: &Array| {
            let element = &self.plan.layouts[array.element];
            let is_bytes = element.is_plain() && element.size == 1;
            match (&array.length, element.as_pointer()) {
                _ if array.is_written || array.life.is_some() => None,
                (Length::String, _) if is_bytes => Some(Text::String),
                (&Length::Count(Expression::Param(length)), _) if is_bytes => {
                    Some(Text::Bytes(length, integer(&signature.params[length])?))
                }
                (&Length::UntilZero(group), Some(Pointer::Array(Array { length: Length::String, .. }))) => {
                    Some(Text::Strings(group))
                }
                _ => None,
            }
        };
        let params = signature.params.iter().map(|param| match param.as_pointer(&self.plan) {
            Some(Pointer::Data(data)) => Some(EventParam::Data(data.clone())),
            Some(Pointer::Array(array)) => Some(EventParam::Text(text(array)?, array.is_nullable)),
            _ => integer(param).map(EventParam::Number),
        });
        let is_simple = signature.stack_words == 0 && ensures.is_empty();
        params.collect::<Option<_>>().filter(|_| is_simple && signature.result.iter().all(|it| integer(it).is_some()))
    }
}
