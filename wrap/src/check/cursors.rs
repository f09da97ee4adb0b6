//! Finds the parameters and fields that hold a function's cursors.

use super::checker::{Checked, Checker, find_param, record_of};
use super::rules::Case;
use crate::error::Problem;
use crate::language::{self as written, Description, Expression};
use halite_bind::header::{Signature, Type};
use halite_drop_in::plan::{Cursor, Number, Place, Style};

impl Checker<'_> {
    /// The cursors that `case` gives the parameter at `index`.
    pub fn cursors(&self, signature: &Signature, index: usize, case: Case) -> Checked<Vec<Cursor>> {
        let (param, wrong) = (&signature.params[index], |text: String| Problem::at(case.line, text));
        match (case.description, &param.ty) {
            (Description::Cursor { .. }, Type::Pointer(target)) => {
                let (offset, bytes) =
                    if let Type::Pointer(bytes) = &**target { (Some(0), bytes) } else { (None, target) };
                let pointer = Place { param: index, offset, number: Number::WORD };
                let is_const = param.points_to_const && offset.is_none();
                Ok(vec![self.cursor(case, pointer, (bytes, is_const), |written| self.param_place(signature, written))?])
            }
            (Description::Moves(only), ty) => {
                let record =
                    record_of(ty).ok_or_else(|| wrong(format!("`{}` does not point to a struct", param.name)))?;
                let field_place = |written: &Expression| {
                    let (offset, ty) =
                        if let Expression::Name(name) = written { self.field(record, name)? } else { return None };
                    Some(Place {
                        param: index,
                        offset: Some(offset),
                        number: self.number(&ty).filter(|_| ty.is_integer())?,
                    })
                };
                let mut cursors = Vec::new();
                for (field, offset, case) in self.described_fields(record) {
                    if let (Description::Cursor { .. }, Type::Pointer(bytes)) = (case.description, &field.ty)
                        && only.as_ref().is_none_or(|only| *only == field.name)
                    {
                        let pointer = Place { param: index, offset: Some(offset), number: Number::WORD };
                        cursors.push(self.cursor(case, pointer, (bytes, field.points_to_const), field_place)?);
                    }
                }
                let name = &self.header.records[record].name;
                if cursors.is_empty() {
                    Err(wrong(format!("`{name}` has no such field that `reads` or `writes`")))
                } else {
                    Ok(cursors)
                }
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The integer that `written` names, as a parameter or as `*parameter`.
    pub fn param_place(&self, signature: &Signature, written: &Expression) -> Option<Place> {
        let (name, offset) = match written {
            Expression::Deref(inner) => (&**inner, Some(0)),
            _ => (written, None),
        };
        let param = if let Expression::Name(name) = name { find_param(signature, name)? } else { return None };
        let ty = match (&signature.params[param].ty, offset) {
            (Type::Pointer(target), Some(_)) => target,
            (ty, None) => ty,
            _ => return None,
        };
        Some(Place { param, offset, number: self.number(ty).filter(|_| ty.is_integer())? })
    }

    fn cursor(
        &self,
        case: Case,
        pointer: Place,
        (element, is_const): (&Type, bool),
        place: impl Fn(&Expression) -> Option<Place>,
    ) -> Checked<Cursor> {
        let wrong = |text: &str| Problem::at(case.line, text);
        let Description::Cursor { is_output, size, style } = case.description else {
            unreachable!("the caller has looked")
        };
        let place = |written| {
            place(written)
                .ok_or(wrong("the size and position of a cursor are each an integer field, parameter or `*parameter`"))
        };
        let size = place(size)?;
        let (style, changed) = match style {
            written::Style::Advances => (Style::Advances, vec![pointer, size]),
            written::Style::Position(position) => {
                place(position).map(|position| (Style::Position(position), vec![position]))?
            }
            written::Style::ReplacesSize => (Style::ReplacesSize, vec![size]),
        };
        if changed.iter().any(|place| place.offset.is_none()) {
            Err(wrong("the library cannot change a parameter itself; a cursor needs `at *POSITION` or `replaced` here"))
        } else if self.header.size_of(element) > 1 || case.condition.is_some() {
            Err(wrong("a cursor moves through bytes, and has no `if`"))
        } else if *is_output && is_const {
            Err(wrong("it points to const, so it cannot be written"))
        } else {
            Ok(Cursor { is_output: *is_output, pointer, size, style })
        }
    }
}
