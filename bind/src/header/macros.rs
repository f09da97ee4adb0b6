//! Macros that stand for a number or a string.
//!
//! Clang evaluates them, as the initialisers of variables that are added after the header. One that is no constant
//! expression gives an error there, and is left out.

use super::declarations::scalar;
use super::files::Own;
use super::model::{Constant, Header, Literal, Type};
use clang::diagnostic::Severity;
use clang::{Entity, EntityKind, EvaluationResult, TranslationUnit};
use std::collections::{HashMap, HashSet};

const PREFIX: &str = "__halite_value_";

/// A line of C for each macro that may be a constant.
pub fn probes(entities: &[Entity], own: &Own) -> String {
    let definitions = entities.iter().filter(|entity| entity.get_kind() == EntityKind::MacroDefinition);
    let bodies = Vec::from_iter(definitions.filter_map(|definition| {
        let tokens = definition.get_range()?.tokenize();
        Some((
            definition,
            definition.get_name()?,
            Vec::from_iter(tokens.iter().skip(1).map(|each| each.get_spelling())),
        ))
    }));
    // A macro that expands to half a construct would spoil the lines after its own, and one that depends on where
    // it is used is no constant.
    let mut unfit =
        HashSet::from(["{", "}", ";", "_Pragma", "__FILE__", "__LINE__", "__DATE__", "__TIME__", "__COUNTER__"]);
    loop {
        let count = unfit.len();
        for (_, name, body) in &bodies {
            let occurrences = |text: &str| body.iter().filter(|token| *token == text).count();
            let is_balanced = occurrences("(") == occurrences(")") && occurrences("[") == occurrences("]");
            if !is_balanced || body.iter().any(|token| unfit.contains(token.as_str())) {
                unfit.insert(name);
            }
        }
        if unfit.len() == count {
            break;
        }
    }
    let wanted = bodies.iter().filter(|(definition, name, body)| {
        own.declares(definition) && !definition.is_function_like_macro() && !body.is_empty() && unfit.insert(name)
    });
    // The second variable tells whether a string has a zero inside it, where Clang's value would end.
    let line = |name| format!("__auto_type {PREFIX}{name} = {name}; char __halite_size_{name}[sizeof({name})];\n");
    wanted.map(|(_, name, _)| line(name)).collect()
}

/// Adds the values of the probes in `unit`. A macro replaces an enumerator of the same name, as it does in C.
pub fn add(unit: &TranslationUnit, header: &mut Header) {
    let diagnostics = unit.get_diagnostics();
    let errors = diagnostics.iter().filter(|each| each.get_severity() >= Severity::Error);
    let bad_lines: HashSet<u32> = errors.map(|error| error.get_location().get_expansion_location().line).collect();
    let mut variables = unit.get_entity().get_children();
    variables.retain(|entity| entity.get_kind() == EntityKind::VarDecl);
    let places: HashMap<String, usize> = header.constants.iter().map(|each| each.name.clone()).zip(0..).collect();
    for constant in variables.windows(2).filter_map(|pair| evaluate(&pair[0], &pair[1], &bad_lines)) {
        match places.get(&constant.name).map(|&place| &mut header.constants[place]) {
            Some(enumerator) if enumerator.value == constant.value => {}
            Some(enumerator) => *enumerator = constant,
            None => header.constants.push(constant),
        }
    }
}

fn evaluate(probe: &Entity, size: &Entity, bad_lines: &HashSet<u32>) -> Option<Constant> {
    let name = probe.get_name()?.strip_prefix(PREFIX)?.to_owned();
    if bad_lines.contains(&probe.get_location()?.get_expansion_location().line) {
        return None;
    }
    let (ty, value) = match (scalar(probe.get_type()?), probe.evaluate()?) {
        (Some(ty), EvaluationResult::SignedInteger(value)) => (ty, Literal::Integer(value.into())),
        (Some(ty), EvaluationResult::UnsignedInteger(value)) => (ty, Literal::Integer(value.into())),
        (Some(ty), EvaluationResult::Float(value)) => (ty, Literal::Float(value)),
        (_, EvaluationResult::String(text)) if size.get_type()?.get_size() == Some(text.count_bytes() + 1) => {
            (Type::Pointer(Type::Char.into()), Literal::Text(text.into_bytes()))
        }
        _ => return None,
    };
    Some(Constant { name, ty, value })
}
