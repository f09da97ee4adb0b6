//! What is known while an interface is checked.

use super::rules::{Rules, is_same_type};
use crate::error::Problem;
use halite_bind::header::{Declared, Header, Signature, Type};
use halite_drop_in::plan::{Layout, Number, Plan};
use std::collections::BTreeMap;

pub type Checked<T> = Result<T, Problem>;

pub struct Checker<'a> {
    pub header: &'a Header,
    pub rules: Rules<'a>,
    pub plan: Plan,
    /// The name and the struct of each kind of object in the plan. A handle may be a typedef of `void` instead.
    pub kinds: Vec<(&'a str, Option<usize>)>,
    /// The name of each slot, and whether anything sets it.
    pub slots: Vec<(String, bool)>,
    /// The layout of each struct, by its index and by whether it goes to the guest.
    pub layouts: BTreeMap<(usize, bool), usize>,
    /// The types of each callback's parameters and result, by its name.
    pub callback_types: BTreeMap<String, Vec<Type>>,
    /// The signature of the function at hand, if its expressions may use `growth`.
    pub tracking: Option<&'a Signature>,
}

/// Where a value is, which decides what names mean and what may be said of it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub scope: Scope<'a>,
    /// Whether the program gives it to the guest.
    pub is_sent: bool,
    /// Whether a copy that the program gets must say how long it lasts.
    pub needs_life: bool,
    /// What messages call it.
    pub label: &'a str,
}

/// What the names in an expression mean.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// The parameters of a call, and its result once there is one.
    Call { signature: &'a Signature, has_returned: bool },
    /// The fields of a struct, which starts at this offset of the one that crosses.
    Record { index: usize, base: usize },
}

impl<'a> Checker<'a> {
    /// The type that a typedef or tag names, or a number of C's own.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        let name = ["struct ", "union ", "enum "].iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
        let alias = self.header.aliases.iter().find(|alias| alias.name == name).map(|alias| alias.ty.clone());
        alias
            .or_else(|| self.header.records.iter().position(|record| record.name == name).map(Type::Record))
            .or_else(|| standard_type(name))
    }

    /// The struct that `name` names, or points to.
    pub fn find_record(&self, name: &str) -> Option<usize> {
        let ty = self.find_type(name)?;
        record_of(&ty).or(if let Type::Record(index) = ty { Some(index) } else { None })
    }

    /// The kind of object that a value of this type points to.
    pub fn kind_of(&self, declared: &Declared) -> Option<usize> {
        let spelling = declared.spelling.trim_start_matches("const ");
        self.kinds.iter().position(|&(name, record)| match (record, &declared.ty) {
            (Some(_), ty) => record == record_of(ty),
            (None, Type::Pointer(target)) => {
                **target == Type::Void && (spelling == name || is_same_type(spelling, &format!("{name} *")))
            }
            _ => false,
        })
    }

    pub fn number(&self, ty: &Type) -> Option<Number> {
        match ty {
            Type::Bool => Some(Number::Bool),
            Type::Pointer(_) | Type::Function(_) => Some(Number::WORD),
            _ if ty.is_signed() => Some(Number::Signed(self.header.size_of(ty))),
            _ => ty.is_integer().then(|| Number::Unsigned(self.header.size_of(ty))),
        }
    }

    /// The slot with this name.
    pub fn slot(&mut self, name: &str, is_set: bool) -> usize {
        let index = self.slots.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.slots.push((name.into(), false));
            self.slots.len() - 1
        });
        self.slots[index].1 |= is_set;
        index
    }

    pub fn add_layout(&mut self, layout: Layout) -> usize {
        self.plan.layouts.push(layout);
        self.plan.layouts.len() - 1
    }
}

/// The numbers that C and its standard headers name, which are no part of a library's header.
fn standard_type(name: &str) -> Option<Type> {
    let (is_signed, rest) = match name.strip_prefix("unsigned").or(name.strip_prefix('u')) {
        Some(rest) => (false, rest),
        None => (true, name.strip_prefix("signed").unwrap_or(name)),
    };
    let size = match (name, rest.trim_start()) {
        ("size_t", _) => return Some(Type::Size),
        ("float", _) => return Some(Type::Float(4)),
        ("double", _) => return Some(Type::Float(8)),
        (_, "char" | "int8_t") => 1,
        (_, "short" | "short int" | "int16_t") => 2,
        ("unsigned" | "signed", _) | (_, "int" | "int32_t") => 4,
        (_, "long" | "long int" | "long long" | "int64_t" | "intptr_t" | "ssize_t" | "ptrdiff_t") => 8,
        _ => return None,
    };
    Some(Type::Integer { size, is_signed })
}

/// The struct that `ty` points to.
pub fn record_of(ty: &Type) -> Option<usize> {
    if let Type::Pointer(target) = ty
        && let Type::Record(index) = **target
    {
        Some(index)
    } else {
        None
    }
}

pub fn is_pointer(ty: &Type) -> bool {
    matches!(ty, Type::Pointer(_) | Type::Function(_))
}

/// The parameter called `name`, or `$1` for the first.
pub fn find_param(signature: &Signature, name: &str) -> Option<usize> {
    (0..signature.params.len()).find(|&index| param_name(signature, index) == name || position_name(index) == name)
}

/// What an interface calls a parameter. `result` always means the result, so one of that name has only its position.
pub fn param_name(signature: &Signature, index: usize) -> String {
    match &*signature.params[index].name {
        "" | "result" => position_name(index),
        name => name.into(),
    }
}

pub fn position_name(index: usize) -> String {
    format!("${}", index + 1)
}

/// What messages call the parameter at `index`, or the result after the last.
pub fn label(function: &str, signature: &Signature, index: usize) -> String {
    let name = if index == signature.params.len() { "result".into() } else { param_name(signature, index) };
    format!("`{function}.{name}`")
}
