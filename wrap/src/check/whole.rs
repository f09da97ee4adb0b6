//! Checks a whole interface: its objects, then its functions, then what ties them together.

use super::checker::{Checked, Checker};
use super::rules::{Rules, matches};
use crate::error::Problem;
use crate::language::{Interface, Says, Topic};
use halite_bind::header::{Header, Type};
use halite_drop_in::plan::{Action, Kind, Plan};
use std::collections::{BTreeMap, BTreeSet};

/// The plan for the functions of `header`, in their order.
pub fn plan(interface: &Interface, header: &Header) -> Result<Plan, BTreeSet<Problem>> {
    let plan = Plan { is_shared: interface.is_shared, ..Plan::default() };
    let mut checker = Checker {
        header,
        rules: Rules::new(interface),
        plan,
        kinds: Vec::new(),
        slots: Vec::new(),
        layouts: BTreeMap::new(),
        callback_types: BTreeMap::new(),
        tracking: None,
    };
    checker.declare_kinds().map_err(|problem| [problem])?;
    let mut problems = BTreeSet::new();
    for function in &header.functions {
        match checker.function(function) {
            Ok(function) => checker.plan.functions.push(function),
            Err(more) => problems.extend(more),
        }
    }
    // A misspelt name leaves a pointer undescribed, so it is worth reporting with that. But a function that is wrong
    // may not have led to its structs and callbacks.
    let is_of_function = |problem: &Problem| {
        let statement = interface.statements.iter().rfind(|statement| statement.line <= problem.line);
        statement.is_some_and(|statement| statement.topic == Topic::Function)
    };
    if !problems.is_empty() {
        problems.extend(checker.rules.unused().into_iter().filter(is_of_function));
        return Err(problems);
    }
    // A struct that no supported function uses is still checked for its names.
    (0..header.records.len()).for_each(|record| _ = checker.described_fields(record));
    problems.extend(checker.connect_callbacks().into_iter().chain(checker.rules.unused()));
    let unset = checker.slots.iter().filter(|(_, is_set)| !is_set);
    problems.extend(
        unset.map(|(name, _)| Problem::at(0, format!("`{name}` is no callback, and no parameter is `data {name}`"))),
    );
    if problems.is_empty() { Ok(Plan { slot_count: checker.slots.len(), ..checker.plan }) } else { Err(problems) }
}

impl Checker<'_> {
    fn declare_kinds(&mut self) -> Checked<()> {
        let statements = self.rules.about(&[Topic::Stream, Topic::Handle], |_, _| true);
        let subjects = Vec::from_iter(
            statements.iter().flat_map(|&statement| statement.subjects.iter().map(move |name| (statement, name))),
        );
        let mut declared = Vec::new();
        for (statement, name) in subjects {
            let is_void = |ty: Type| ty == Type::Void || ty == Type::Pointer(Type::Void.into());
            let record = self.find_record(name);
            if record.is_none() && !self.find_type(name).is_some_and(is_void) {
                return Err(Problem::at(
                    statement.line,
                    format!("`{name}` is not a struct of the header, nor a pointer to one or to void"),
                ));
            }
            // Two typedefs may name one struct.
            if record.is_none() || !self.kinds.iter().any(|kind| kind.1 == record) {
                self.kinds.push((name, record));
                self.plan.kinds.push(Kind::default());
                declared.push(statement);
            }
        }
        for (index, statement) in declared.into_iter().enumerate() {
            let mut kind = self.kind(statement, self.kinds[index].1)?;
            for clause in &statement.clauses {
                let Says::Shows(name, offset) = &clause.says else { continue };
                kind.shows.push((self.slot(name, false), *offset));
                let size = &mut self.plan.layouts[kind.layout].size;
                *size = (offset + 8).max(*size);
            }
            self.plan.kinds[index] = kind;
        }
        Ok(())
    }

    /// Says which function may call which callbacks, now that all of those are known.
    fn connect_callbacks(&mut self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, declared) in self.header.functions.iter().enumerate() {
            let statements = self.function_statements(declared);
            for clause in statements.iter().flat_map(|statement| &statement.clauses) {
                let Says::Calls(patterns) = &clause.says else { continue };
                for pattern in patterns {
                    let callbacks = &self.plan.callbacks;
                    let meant =
                        Vec::from_iter((0..callbacks.len()).filter(|&each| matches(pattern, &callbacks[each].name)));
                    problems.extend(
                        meant.is_empty().then(|| Problem::at(clause.line, format!("there is no callback `{pattern}`"))),
                    );
                    let calls = &mut self.plan.functions[index].calls;
                    calls.resize(callbacks.len(), false);
                    meant.into_iter().for_each(|each| calls[each] = true);
                }
            }
        }
        let callers =
            Vec::from_iter(self.plan.functions.iter().filter(|function| matches!(function.action, Action::Call)));
        for (index, callback) in self.plan.callbacks.iter().enumerate() {
            if !callers.iter().any(|function| function.calls.get(index) == Some(&true)) {
                let name = &callback.name;
                problems.push(Problem::at(
                    0,
                    format!("no function may call `{name}`; add `calls {name}` to those that do"),
                ));
            }
        }
        problems
    }
}
