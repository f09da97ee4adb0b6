//! How the System V calling convention passes each type.

use super::model::{Header, Signature, Type};

/// The kind of register that carries eight bytes of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A general register.
    Integer,
    /// A vector register.
    Float,
}

impl Header {
    /// The class of each eight bytes of `ty`. A value that is passed in memory has none. The result is `None` for a
    /// type that bindings cannot pass.
    pub fn classes(&self, ty: &Type) -> Option<Vec<Class>> {
        let size = self.size_of(ty);
        match ty {
            _ if size == 0 => return None,
            Type::Bytes(_) => return None,
            Type::Record(index) if self.records[*index].align > 16 => return None,
            _ if size > 16 => return Some(Vec::new()),
            _ => {}
        }
        let (mut classes, mut is_aligned) = (vec![None; size.div_ceil(8)], true);
        self.classify(ty, 0, &mut classes, &mut is_aligned)?;
        // Eight bytes that hold only padding or unnamed bit-fields are passed in ways that differ between compilers.
        if is_aligned { classes.into_iter().collect() } else { Some(Vec::new()) }
    }

    fn classify(&self, ty: &Type, offset: usize, classes: &mut [Option<Class>], is_aligned: &mut bool) -> Option<()> {
        match ty {
            Type::Bytes(_) => return None,
            Type::Array(element, count) => {
                for index in 0..(*count).min(16) {
                    self.classify(element, offset + index * self.size_of(element), classes, is_aligned)?;
                }
            }
            Type::Record(index) => {
                for field in &self.records[*index].fields {
                    let start = offset * 8 + field.bit_offset;
                    match field.width {
                        Some(width) => classes[start / 64..(start + width).div_ceil(64)].fill(Some(Class::Integer)),
                        None => self.classify(&field.declared.ty, start / 8, classes, is_aligned)?,
                    }
                }
            }
            _ => {
                *is_aligned &= offset.is_multiple_of(self.size_of(ty));
                let class = &mut classes[offset / 8];
                *class = if matches!(ty, Type::Float(_)) { class.or(Some(Class::Float)) } else { Some(Class::Integer) };
            }
        }
        Some(())
    }

    /// Why a function of this type cannot be called through bindings, if it cannot.
    pub fn obstacle(&self, signature: &Signature) -> Option<String> {
        if !signature.is_regular {
            return Some("it has no prototype, or an unusual calling convention".into());
        }
        let mut values = signature.params.iter().chain([&signature.result]);
        let value = values.find(|value| value.ty != Type::Void && self.classes(&value.ty).is_none());
        value.map(|value| format!("it passes `{}` by value", value.spelling))
    }

    /// The signature in the letters of a module's interface note, unless it passes a struct by value.
    pub fn letters(&self, signature: &Signature) -> Option<String> {
        let letter = |ty: &Type| match (ty, self.size_of(ty)) {
            (Type::Record(_) | Type::Bytes(_), _) => None,
            (Type::Float(_), 4) => Some("f"),
            (Type::Float(_), _) => Some("d"),
            (_, 0) => Some(""),
            (_, 1) => Some("b"),
            (_, 2) => Some("h"),
            (_, 4) => Some("i"),
            _ => Some("l"),
        };
        let params: String = signature.params.iter().map(|param| letter(&param.ty)).collect::<Option<_>>()?;
        Some(format!("{params}{}:{}", if signature.is_variadic { "." } else { "" }, letter(&signature.result.ty)?))
    }
}
