//! Flattens a struct into the bytes that are copied and the pointers that are converted.

use super::checker::{Checked, Checker, Scope, Site, is_pointer};
use super::rules::Case;
use crate::error::Problem;
use crate::language::{Description, Expression, Length, Statement, Style, Topic};
use halite_bind::header::{Declared, Field, Type};
use halite_drop_in::plan::{Kind, Layout, Pointer, Stream};
use std::ops::Range;

/// The longest array of structs or pointers inside a struct.
const MAX_ELEMENTS: usize = 4096;

/// A struct that is being flattened, and the structs inside it that lead to the field at hand.
#[derive(Clone)]
struct Level<'a> {
    statements: Vec<&'a Statement>,
    scope: Scope<'a>,
    /// The path from this struct to the field.
    path: String,
}

impl<'a> Checker<'a> {
    /// The layout of a type that is not a pointer.
    pub fn layout(&mut self, ty: &Type, site: Site) -> Checked<usize> {
        let Type::Record(index) = *ty else {
            let size = if *ty == Type::Void { 1 } else { self.header.size_of(ty) };
            return match self.has_pointers(ty) || size == 0 {
                true => Err(Problem::at(0, format!("{} is an array that cannot be copied", site.label))),
                false => Ok(self.add_layout(Layout {
                    size,
                    plain: vec![Range { start: 0, end: size }],
                    ..Layout::default()
                })),
            };
        };
        if let Some(&known) = self.layouts.get(&(index, site.is_sent)) {
            return Ok(known);
        } else if self.header.records[index].size == 0 {
            let name = &self.header.records[index].name;
            return Err(Problem::at(
                0,
                format!("{}: the header does not define `{name}`; declare it with `handle {name}`", site.label),
            ));
        }
        // A struct may point to its own type.
        let place = self.add_layout(Layout::default());
        self.layouts.insert((index, site.is_sent), place);
        self.plan.layouts[place] = self.flatten(index, site.is_sent)?;
        Ok(place)
    }

    /// A layout like `whole`, which is that of `ty`, but for the `fields`.
    pub fn without(&mut self, whole: usize, ty: &Type, fields: &[String]) -> Result<usize, String> {
        let mut layout = self.plan.layouts[whole].clone();
        for name in fields {
            // A struct that leads to itself has no layout until all its fields are planned.
            let found =
                if let (&Type::Record(record), 1..) = (ty, layout.size) { self.field(record, name) } else { None };
            let (start, field) =
                found.ok_or_else(|| format!("it leads to no struct with a field `{name}` to leave out"))?;
            let end = start + self.header.size_of(&field);
            let around =
                layout.plain.iter().flat_map(|run| [run.start..run.end.min(start), run.start.max(end)..run.end]);
            layout.plain = around.filter(|run| !run.is_empty()).collect();
            layout.pointers.retain(|member| !(start..end).contains(&member.offset));
            layout.strings.retain(|array| !(start..end).contains(&array.start));
        }
        Ok(if fields.is_empty() { whole } else { self.add_layout(layout) })
    }

    fn has_pointers(&self, ty: &Type) -> bool {
        match ty {
            Type::Array(element, _) => self.has_pointers(element),
            Type::Record(index) => {
                self.header.records[*index].fields.iter().any(|field| self.has_pointers(&field.declared.ty))
            }
            _ => is_pointer(ty),
        }
    }

    pub fn statements_of(&self, record: usize) -> Vec<&'a Statement> {
        self.rules
            .about(&[Topic::Struct, Topic::Stream, Topic::Handle], |_, name| self.find_record(name) == Some(record))
    }

    /// Each field of `record` that has one description, with its offset.
    pub fn described_fields(&self, record: usize) -> Vec<(&'a Declared, usize, Case<'a>)> {
        let (statements, fields) = (self.statements_of(record), self.header.records[record].fields.iter());
        let cases = |name: &str| self.rules.by_name(&statements, &[name]).pop();
        fields.filter_map(|field| Some((&field.declared, field.offset(), cases(&field.declared.name)?))).collect()
    }

    /// The fields that hold the cursors of `record`, which only the engine's cursors touch.
    fn cursor_fields(&self, record: usize) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for (_, offset, case) in self.described_fields(record) {
            let Description::Cursor { size, style, .. } = case.description else { continue };
            let position = if let Style::Position(position) = style { Some(position) } else { None };
            let fields = [size]
                .into_iter()
                .chain(position)
                .filter_map(|it| if let Expression::Name(name) = it { self.field(record, name) } else { None });
            ranges.extend(
                fields.map(|(offset, ty)| offset..offset + self.header.size_of(&ty)).chain(Some(offset..offset + 8)),
            );
        }
        ranges
    }

    pub fn flatten(&mut self, record: usize, is_sent: bool) -> Checked<Layout> {
        let mut layout = Layout { size: self.header.records[record].size, ..Layout::default() };
        self.add_fields(&mut layout, record, 0, &[], false, is_sent)?;
        let cursors = self.cursor_fields(record);
        layout.plain.retain(|run| !cursors.contains(run));
        layout.plain.sort_by_key(|run| run.start);
        layout.plain.dedup_by(|next, run| (next.start <= run.end).then(|| run.end = run.end.max(next.end)).is_some());
        // The pointers of a union that share a place are one, with all their cases.
        layout.pointers.sort_by_key(|member| member.offset);
        layout.pointers.dedup_by(|next, first| {
            (next.offset == first.offset).then(|| first.cases.append(&mut next.cases)).is_some()
        });
        Ok(layout)
    }

    fn add_fields(
        &mut self,
        layout: &mut Layout,
        index: usize,
        base: usize,
        outer: &[Level<'a>],
        is_in_union: bool,
        is_sent: bool,
    ) -> Checked<()> {
        let record = &self.header.records[index];
        let own =
            Level { statements: self.statements_of(index), scope: Scope::Record { index, base }, path: String::new() };
        let is_ignored = |field: &Field| {
            let cases = self.rules.by_name(&own.statements, &[&field.declared.name]);
            matches!(cases[..], [Case { description: Description::Ignored, condition: None, .. }])
        };
        if !is_in_union && record.fields.iter().all(is_ignored) {
            return Ok(());
        }
        let bits = |field: &Field| {
            field.bit_offset..field.bit_offset + field.width.unwrap_or(8 * self.header.size_of(&field.declared.ty))
        };
        let extents = Vec::from_iter(record.fields.iter().map(bits));
        for (field, extent) in record.fields.iter().zip(&extents) {
            let levels = outer
                .iter()
                .chain([&own])
                .map(|level| Level { path: format!("{}{}", level.path, field.declared.name), ..level.clone() });
            let (levels, label) = (Vec::from_iter(levels), format!("`{}.{}`", record.name, field.declared.name));
            let is_in_union = is_in_union
                || extents.iter().filter(|other| other.start < extent.end && extent.start < other.end).count() > 1;
            // What an outer struct says of the field comes first.
            let said = Vec::from_iter(
                levels.iter().map(|level| (self.rules.by_name(&level.statements, &[&level.path]), level.scope)),
            );
            let by_type = (self.rules.describe(&[], &[], &field.declared), own.scope);
            let (cases, scope) = said.into_iter().find(|(cases, _)| !cases.is_empty()).unwrap_or(by_type);
            let site = Site { scope, is_sent, needs_life: false, label: &label };

            let (mut declared, mut count) = (field.declared.clone(), 1);
            while let Type::Array(element, length) = declared.ty {
                (declared.ty, count) = (*element, count * length);
            }
            let starts = (0..count).map(|element| base + field.offset() + element * self.header.size_of(&declared.ty));
            let (starts, line) =
                (Vec::from_iter(starts.take(MAX_ELEMENTS + 1)), cases.last().map_or(0, |case| case.line));
            // A pattern with a condition is meant for the pointers that it matches, and not for what lies around them.
            let is_meant = |case: &&Case| case.condition.is_none() || is_pointer(&declared.ty);
            match (cases.last().filter(is_meant).map(|case| case.description), &declared.ty) {
                (Some(Description::Ignored), ty) if is_in_union && !is_pointer(ty) && self.has_pointers(ty) => {
                    let text =
                        format!("{label} is in a union, so each of its pointers needs an `if`, even to be ignored");
                    return Err(Problem::at(line, text));
                }
                (Some(Description::Ignored), ty)
                    if !is_pointer(ty) || (cases.len() == 1 && !is_in_union && cases[0].condition.is_none()) => {}
                (Some(Description::State | Description::Cursor { .. }), Type::Pointer(_)) if outer.is_empty() => {}
                _ if count == 0 => {
                    return Err(Problem::at(
                        line,
                        format!("{label} has no length, so it cannot be copied; say `ignored`"),
                    ));
                }
                (None | Some(Description::Counts(..)), ty) if !matches!(ty, Type::Record(_)) && !is_pointer(ty) => {
                    layout.plain.push(base + extent.start / 8..base + extent.end.div_ceil(8));
                }
                (Some(Description::Array(array)), ty)
                    if matches!(array.length, Length::String) && self.header.size_of(ty) == 1 && !is_in_union =>
                {
                    let bytes = base + field.offset()..base + field.offset() + count;
                    layout.plain.push(bytes.clone());
                    layout.strings.push(bytes);
                }
                _ if count > MAX_ELEMENTS => {
                    return Err(Problem::at(line, format!("{label} has more than {MAX_ELEMENTS} structs or pointers")));
                }
                (None, &Type::Record(inner)) => {
                    let levels =
                        Vec::from_iter(levels.into_iter().map(|level| Level { path: level.path + ".", ..level }));
                    starts
                        .into_iter()
                        .try_for_each(|start| self.add_fields(layout, inner, start, &levels, is_in_union, is_sent))?;
                }
                (_, ty) if is_pointer(ty) => {
                    for start in starts {
                        layout.pointers.push(self.member(&declared, &cases, start, is_in_union, site)?);
                    }
                }
                _ => {
                    return Err(Problem::at(
                        line,
                        format!(
                            "{label} is no pointer, so it can only be `ignored`, a `string` or a field that `counts`"
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    /// What the engine needs to know of the objects that `statement` declares as this `record`.
    pub fn kind(&mut self, statement: &Statement, record: Option<usize>) -> Checked<Kind> {
        let wrong = |text: &str| Problem::at(statement.line, text);
        let complete = record.filter(|&record| self.header.records[record].is_complete);
        let layout = complete.map(|record| self.flatten(record, false)).transpose()?.unwrap_or_default();
        let mut pointers = layout.pointers.iter().flat_map(|member| &member.cases).map(|(_, pointer)| pointer);
        let stream = match statement.topic {
            Topic::Stream
                if pointers.any(|pointer| !matches!(pointer, Pointer::Array(array) if array.life.is_some())) =>
            {
                return Err(wrong(
                    "a pointer in a stream is a cursor, its `state`, `ignored`, or a copy such as `static string?`",
                ));
            }
            Topic::Stream => Some(self.stream(
                complete.ok_or(wrong("the header does not define this struct, so it is a `handle`"))?,
                statement.line,
            )?),
            _ if layout.pointers.is_empty() => None,
            _ => {
                return Err(wrong(
                    "the program cannot follow pointers in the struct of a handle; say that they are `ignored`",
                ));
            }
        };
        Ok(Kind { layout: self.add_layout(layout), stream, shows: Vec::new() })
    }

    fn stream(&self, record: usize, line: usize) -> Checked<Stream> {
        let fields = self.described_fields(record);
        let states =
            Vec::from_iter(fields.iter().filter(|(_, _, case)| matches!(case.description, Description::State)));
        let [&(_, state, _)] = states[..] else {
            return Err(Problem::at(line, "exactly one pointer of a stream must be its `state`"));
        };
        let mut counters = Vec::new();
        for (declared, offset, case) in &fields {
            let Description::Counts(cursor, high) = case.description else { continue };
            let wrong = |text: String| Problem::at(case.line, text);
            let cursor =
                match fields.iter().find(|(field, ..)| field.name == *cursor).map(|(_, _, case)| case.description) {
                    Some(Description::Cursor { is_output, .. }) => *is_output,
                    _ => return Err(wrong(format!("`{cursor}` is not a field that `reads` or `writes`"))),
                };
            let mut end = offset + self.header.size_of(&declared.ty);
            if let Some(high) = high {
                let next = self
                    .field(record, high)
                    .filter(|(start, ty)| *start == end && end + self.header.size_of(ty) <= offset + 8);
                end += self.header.size_of(
                    &next.ok_or_else(|| wrong(format!("`{high}` is not the half that follows `{}`", declared.name)))?.1,
                );
            }
            counters.push((*offset..end, cursor));
        }
        Ok(Stream { state, cursor_fields: self.cursor_fields(record), counters })
    }
}
