//! Gives the names in an expression their meaning.

use super::checker::{Checked, Checker, Scope, find_param, param_name};
use crate::error::Problem;
use crate::language::Expression as Written;
use halite_bind::header::{Literal, Type};
use halite_drop_in::plan::Expression;

/// Part of an expression.
enum Term {
    /// A value, with its C type if that is a pointer which may be followed.
    Value(Expression, Option<Type>),
    /// Something of this type, at an offset from a pointer of the program's or else in the struct at hand.
    Place(Option<Expression>, usize, Type),
}

impl Checker<'_> {
    pub fn expression(&self, written: &Written, scope: Scope, line: usize) -> Checked<Expression> {
        self.value(written, scope).map(|(value, _)| value).map_err(|text| Problem::at(line, text))
    }

    fn value(&self, written: &Written, scope: Scope) -> Result<(Expression, Option<Type>), String> {
        match self.term(written, scope)? {
            Term::Value(value, ty) => Ok((value, ty)),
            Term::Place(pointer, offset, ty) => {
                let number = self.number(&ty).ok_or("an expression is made of integers and pointers")?;
                // A pointer in the struct at hand may be the guest's.
                Ok(pointer.map_or((Expression::Field(offset, number), None), |it| {
                    (Expression::Load(it.into(), offset, number), Some(ty))
                }))
            }
        }
    }

    fn term(&self, written: &Written, scope: Scope) -> Result<Term, String> {
        let plain = |written| self.value(written, scope).map(|(value, _)| value);
        let pointer = |written| match self.value(written, scope)? {
            (value, Some(Type::Pointer(target))) => Ok((value, *target)),
            _ => Err("only a pointer that a parameter leads to can be followed".to_owned()),
        };
        let value = match written {
            Written::Number(number) => Expression::Constant(*number),
            Written::Name(name) => return self.name(name, scope),
            Written::Deref(inner) => return pointer(inner).map(|(value, target)| Term::Place(Some(value), 0, target)),
            Written::Cast(name, inner) => {
                let target = self.find_type(name).ok_or_else(|| format!("the header has no type `{name}`"))?;
                return Ok(Term::Value(pointer(inner)?.0, Some(Type::Pointer(target.into()))));
            }
            Written::Member(inner, name) => match self.term(inner, scope)? {
                Term::Place(pointer, offset, Type::Record(index)) => {
                    let field = self
                        .field(index, name)
                        .ok_or_else(|| format!("`{}` has no field `{name}`", self.header.records[index].name))?;
                    return Ok(Term::Place(pointer, offset + field.0, field.1));
                }
                _ => return Err(format!("what comes before `{name}` is not a struct")),
            },
            Written::Binary(operator, sides) => match [plain(&sides[0])?, plain(&sides[1])?] {
                [Expression::Constant(left), Expression::Constant(right)] => {
                    Expression::Constant(operator.apply(left, right))
                }
                sides => Expression::Binary(*operator, sides.into()),
            },
            Written::Choice(parts) => {
                Expression::Choice([plain(&parts[0])?, plain(&parts[1])?, plain(&parts[2])?].into())
            }
        };
        Ok(Term::Value(value, None))
    }

    /// The offset and type of a field that is not a bit-field.
    pub fn field(&self, record: usize, name: &str) -> Option<(usize, Type)> {
        let field = self.header.records[record]
            .fields
            .iter()
            .find(|field| field.declared.name == name && field.width.is_none())?;
        Some((field.offset(), field.declared.ty.clone()))
    }

    fn name(&self, name: &str, scope: Scope) -> Result<Term, String> {
        let known = match scope {
            Scope::Record { index, base } => match self.field(index, name) {
                Some((offset, ty)) => return Ok(Term::Place(None, base + offset, ty)),
                None => format!("a field of `{}`", self.header.records[index].name),
            },
            Scope::Call { signature, has_returned } => match (find_param(signature, name), name) {
                (Some(index), _) => {
                    let ty = &signature.params[index].ty;
                    self.number(ty).ok_or_else(|| format!("`{name}` is not an integer or a pointer"))?;
                    return Ok(Term::Value(Expression::Param(index), Some(ty.clone())));
                }
                (None, "result") if !has_returned => return Err("`result` is not known before the call".into()),
                (None, "result") if self.number(&signature.result.ty).is_none() => {
                    return Err("the result is not an integer or a pointer".into());
                }
                (None, "result") => return Ok(Term::Value(Expression::Result, None)),
                (None, "listed") => return Ok(Term::Value(Expression::Listed, None)),
                (None, "growth") if has_returned && self.tracking.is_some_and(|it| std::ptr::eq(it, signature)) => {
                    return Ok(Term::Value(Expression::Growth, None));
                }
                (None, "growth") => return Err("`growth` is known only after a call that says `tracks`".into()),
                (None, _) => {
                    let names = (0..signature.params.len()).map(|index| param_name(signature, index));
                    format!("a parameter ({})", Vec::from_iter(names).join(", "))
                }
            },
        };
        match self.header.constants.iter().find(|constant| constant.name == name).map(|constant| &constant.value) {
            Some(Literal::Integer(value)) => Ok(Term::Value(Expression::Constant(*value), None)),
            None if name == "NULL" => Ok(Term::Value(Expression::Constant(0), None)),
            _ => Err(format!("`{name}` is neither {known} nor an integer constant of the header")),
        }
    }
}
