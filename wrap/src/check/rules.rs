//! Which clauses apply to a declaration. Of two statements that say the same kind of thing, the later counts.

use crate::error::Problem;
use crate::language::{Clause, Description, Expression, Interface, Says, Statement, Topic};
use halite_bind::header::Declared;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// One thing that a value may be.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub line: usize,
    pub description: &'a Description,
    pub condition: Option<&'a Expression>,
}

pub struct Rules<'a> {
    interface: &'a Interface,
    /// The subjects and names that have matched something, each with its line.
    matched: RefCell<BTreeSet<(usize, &'a str)>>,
}

pub fn matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

/// Whether two spellings of a type differ only in their spaces.
pub fn is_same_type(a: &str, b: &str) -> bool {
    a.replace('*', " * ").split_whitespace().eq(b.replace('*', " * ").split_whitespace())
}

impl<'a> Rules<'a> {
    pub fn new(interface: &'a Interface) -> Self {
        Self { interface, matched: RefCell::default() }
    }

    pub fn all(&self, topics: &[Topic]) -> Vec<&'a Statement> {
        self.interface.statements.iter().filter(|statement| topics.contains(&statement.topic)).collect()
    }

    /// The statements with a subject for which `is_meant` holds.
    pub fn about(&self, topics: &[Topic], is_meant: impl Fn(&Statement, &str) -> bool) -> Vec<&'a Statement> {
        let mut statements = self.all(topics);
        statements
            .retain(|statement| self.note(statement.line, &statement.subjects, |subject| is_meant(statement, subject)));
        statements
    }

    /// What `statements` say of the value that has these `names`.
    pub fn by_name(&self, statements: &[&'a Statement], names: &[&str]) -> Vec<Case<'a>> {
        let is_meant =
            |line, patterns| self.note(line, patterns, |pattern| names.iter().any(|name| matches(pattern, name)));
        let each = Vec::from_iter(statements.iter().map(|statement| cases(statement, is_meant)));
        each.into_iter().rfind(|cases| !cases.is_empty()).unwrap_or_default()
    }

    /// The same, or else what the interface says of the type of `declared`.
    pub fn describe(&self, statements: &[&'a Statement], names: &[&str], declared: &Declared) -> Vec<Case<'a>> {
        let typed = self.about(&[Topic::Type], |_, subject| is_same_type(subject, &declared.spelling));
        let named = Some(self.by_name(statements, names)).filter(|cases| !cases.is_empty());
        named.or_else(|| typed.last().map(|statement| cases(statement, |_, _| true))).unwrap_or_default()
    }

    fn note(&self, line: usize, patterns: &'a [String], is_meant: impl Fn(&str) -> bool) -> bool {
        let meant = Vec::from_iter(patterns.iter().filter(|pattern| is_meant(pattern)));
        self.matched.borrow_mut().extend(meant.iter().map(|pattern| (line, pattern.as_str())));
        !meant.is_empty()
    }

    /// What has matched nothing. One pattern of several may, since headers differ between versions, but a name may not.
    pub fn unused(&self) -> Vec<Problem> {
        let matched = self.matched.borrow();
        let unmatched = |line: usize, patterns: &'a [String]| {
            let is_matched = |pattern: &String| matched.contains(&(line, pattern.as_str()));
            let is_excused = |pattern: &String| pattern.contains('*') && patterns.iter().any(is_matched);
            Vec::from_iter(patterns.iter().filter(|pattern| !is_matched(pattern) && !is_excused(pattern)))
        };
        let mut problems = Vec::new();
        for statement in &self.interface.statements {
            let (subjects, (nothing, part)) = (
                unmatched(statement.line, &statement.subjects),
                match statement.topic {
                    Topic::Function => ("the header and the library have no function", "parameter"),
                    Topic::Callback => ("no supported function leads to a callback", "parameter"),
                    Topic::Type => ("no value has its type written as", ""),
                    _ => ("the header has no type", "field"),
                },
            );
            problems
                .extend(subjects.iter().map(|subject| Problem::at(statement.line, format!("{nothing} `{subject}`"))));
            for clause in statement.clauses.iter().filter(|_| subjects.is_empty() && statement.topic != Topic::Type) {
                let Says::Describes(names, ..) = &clause.says else { continue };
                let problem = |name| {
                    Problem::at(clause.line, format!("`{}` has no {part} `{name}`", statement.subjects.join(" ")))
                };
                problems.extend(unmatched(clause.line, names).into_iter().map(problem));
            }
        }
        problems
    }
}

/// The descriptions in `statement` whose names are meant, from the first that the others do not replace.
fn cases<'a>(statement: &'a Statement, is_meant: impl Fn(usize, &'a [String]) -> bool) -> Vec<Case<'a>> {
    let mut cases: Vec<Case> = Vec::new();
    for Clause { line, says } in &statement.clauses {
        if let Says::Describes(names, description, condition) = says
            && is_meant(*line, names)
        {
            if cases.last().is_some_and(|last| last.condition.is_none()) {
                cases.clear();
            }
            cases.push(Case { line: *line, description, condition: condition.as_ref() });
        }
    }
    cases
}
