//! Turns Clang's declarations into the model.

use super::files::Own;
use super::model::{Constant, Declared, Field, Function, Header, Literal, Record, Signature, Type, Variable};
use clang::{CallingConvention, Entity, EntityKind, Linkage, StorageClass, TypeKind};
use std::collections::{HashMap, HashSet};

/// Everything that the library's `own` files declare, and the records that this leads to.
pub fn read(entities: &[Entity], own: &Own) -> Header {
    let mut reader = Reader::default();
    // A later declaration may add a label or a body, so the last one counts.
    let is_symbol = |entity: &&Entity| matches!(entity.get_kind(), EntityKind::FunctionDecl | EntityKind::VarDecl);
    reader.latest = entities.iter().filter(is_symbol).map(|entity| (entity.get_canonical_entity(), *entity)).collect();
    entities.iter().filter(|entity| own.declares(entity)).for_each(|&entity| _ = reader.add(entity));
    // Records refer to each other in long chains, so their fields are read from a list instead of by recursion.
    while let Some((index, ty)) = reader.unread.pop() {
        reader.add_fields(index, ty, 0);
    }
    reader.header
}

#[derive(Default)]
struct Reader<'tu> {
    header: Header,
    latest: HashMap<Entity<'tu>, Entity<'tu>>,
    seen: HashSet<Entity<'tu>>,
    records: HashMap<Entity<'tu>, usize>,
    unread: Vec<(usize, clang::Type<'tu>)>,
}

impl<'tu> Reader<'tu> {
    fn add(&mut self, entity: Entity<'tu>) -> Option<()> {
        let (canonical, name) = (entity.get_canonical_entity(), entity.get_name().unwrap_or_default());
        let is_first = self.seen.insert(canonical);
        match entity.get_kind() {
            EntityKind::FunctionDecl if is_first => self.add_function(name, *self.latest.get(&canonical)?)?,
            EntityKind::VarDecl if is_first => {
                let entity = *self.latest.get(&canonical)?;
                let declared = self.declared(entity.get_type()?, Some(entity), &name);
                let needs_header = entity.get_tls_kind().is_some() || entity.get_linkage() == Some(Linkage::Internal);
                self.header.variables.push(Variable { declared, symbol: symbol(entity, &name), needs_header });
            }
            EntityKind::TypedefDecl if is_first => {
                let alias = self.declared(entity.get_type()?, Some(entity), &name);
                self.header.aliases.push(alias);
            }
            EntityKind::EnumDecl => self.add_enum(entity)?,
            EntityKind::StructDecl | EntityKind::UnionDecl => {
                // One without a tag is named by the typedef or field that leads to it.
                tag(entity).zip(entity.get_type()).map(|(tag, ty)| self.record(ty, &tag));
                entity.get_children().into_iter().for_each(|child| _ = self.add(child));
            }
            _ => {}
        }
        Some(())
    }

    fn add_function(&mut self, name: String, entity: Entity<'tu>) -> Option<()> {
        let signature = self.signature(entity.get_type()?, Some(entity), &name)?;
        let is_inline = entity.get_definition().is_some();
        if is_inline || entity.get_storage_class() != Some(StorageClass::Static) {
            self.header.functions.push(Function { symbol: symbol(entity, &name), name, signature, is_inline });
        }
        Some(())
    }

    fn add_enum(&mut self, entity: Entity<'tu>) -> Option<()> {
        let ty = scalar(entity.get_enum_underlying_type()?)?;
        let enumerators =
            entity.get_children().into_iter().filter(|each| each.get_kind() == EntityKind::EnumConstantDecl);
        let enumerators = Vec::from_iter(enumerators.filter(|&each| self.seen.insert(each)));
        if let Some(name) = tag(entity).filter(|_| !enumerators.is_empty()) {
            let spelling = format!("enum {name}");
            self.header.aliases.push(Declared { name, ty: ty.clone(), spelling, points_to_const: false });
        }
        for enumerator in enumerators {
            let (signed, unsigned) = enumerator.get_enum_constant_value()?;
            let value = Literal::Integer(if ty.is_signed() { signed.into() } else { unsigned.into() });
            self.header.constants.push(Constant { name: enumerator.get_name()?, ty: ty.clone(), value });
        }
        Some(())
    }

    /// `hint` names a record that has no tag.
    fn declared(&mut self, ty: clang::Type<'tu>, entity: Option<Entity<'tu>>, hint: &str) -> Declared {
        let canonical = ty.get_canonical_type();
        let target = canonical.get_pointee_type().or_else(|| canonical.get_element_type());
        let is_const_array = canonical.get_element_type().is_some() && canonical.is_const_qualified();
        Declared {
            name: entity.and_then(|entity| entity.get_name()).unwrap_or_default(),
            ty: self.convert(ty, entity, hint),
            spelling: without_places(&ty.get_display_name()),
            points_to_const: is_const_array || target.is_some_and(|target| target.is_const_qualified()),
        }
    }

    /// `entity` is the declaration in which the type is written, which has the names of a function's parameters.
    fn convert(&mut self, ty: clang::Type<'tu>, entity: Option<Entity<'tu>>, hint: &str) -> Type {
        let (bare, typedefs) = unwrap(ty);
        let (entity, alias) = (typedefs.last().copied().or(entity), typedefs.first().and_then(Entity::get_name));
        let innermost = typedefs.last().and_then(Entity::get_name);
        let hint = innermost.as_deref().unwrap_or(hint);
        let mut converted = match (bare.get_kind(), bare.get_pointee_type(), bare.get_element_type()) {
            _ if typedefs.iter().any(|each| each.get_name().as_deref() == Some("size_t")) => Type::Size,
            (TypeKind::Void, ..) => Type::Void,
            (TypeKind::Record, ..) => {
                let index = self.record(bare, hint);
                let record = &mut self.header.records[index];
                // The typedef that names a struct may also align it.
                if let (None, Some(typedef)) = (&record.spelling, typedefs.last()) {
                    record.align = typedef.get_type().and_then(|ty| ty.get_alignof().ok()).unwrap_or(record.align);
                    record.spelling = innermost;
                }
                Type::Record(index)
            }
            (TypeKind::Pointer, Some(target), _) if is_function(target) => self.convert(target, entity, hint),
            (TypeKind::Pointer, Some(target), _) => {
                Type::Pointer(self.convert(target, entity, &format!("{hint}_target")).into())
            }
            (TypeKind::ConstantArray | TypeKind::IncompleteArray | TypeKind::VariableArray, _, Some(element)) => {
                Type::Array(
                    self.convert(element, entity, &format!("{hint}_element")).into(),
                    bare.get_size().unwrap_or(0),
                )
            }
            _ if is_function(bare) => {
                self.signature(bare, entity, hint).map_or(Type::Void, |it| Type::Function(it.into()))
            }
            _ => scalar(bare).unwrap_or_else(|| Type::Bytes(bare.get_sizeof().unwrap_or(0))),
        };
        if let (Type::Function(signature), Some(alias)) = (&mut converted, alias) {
            signature.alias = Some(alias);
        }
        converted
    }

    fn signature(&mut self, ty: clang::Type<'tu>, entity: Option<Entity<'tu>>, hint: &str) -> Option<Signature> {
        let types = ty.get_argument_types().unwrap_or_default();
        let mut children = entity.map(|entity| entity.get_children()).unwrap_or_default();
        children.retain(|child| child.get_kind() == EntityKind::ParmDecl);
        let names = entity.and_then(|entity| entity.get_arguments()).unwrap_or(children);
        let names = if names.len() == types.len() { names } else { Vec::new() };
        let params = types.into_iter().enumerate().map(|(index, ty)| {
            let mut param = self.declared(ty, names.get(index).copied(), &format!("{hint}_{index}"));
            if let Type::Array(element, _) = param.ty {
                param.ty = Type::Pointer(element);
            }
            param
        });
        let params = params.collect();
        let result = self.declared(ty.get_result_type()?, None, &format!("{hint}_result"));
        // `int f()` is nearly always meant as `int f(void)` in a function's own declaration, but not in a pointer's.
        let has_prototype = ty.get_canonical_type().get_kind() == TypeKind::FunctionPrototype;
        let is_function = entity.is_some_and(|entity| entity.get_kind() == EntityKind::FunctionDecl);
        let is_usual = ty.get_calling_convention() == Some(CallingConvention::Cdecl);
        let is_variadic = ty.is_variadic() && has_prototype;
        Some(Signature {
            alias: None,
            params,
            result,
            is_variadic,
            is_regular: is_usual && (has_prototype || is_function),
        })
    }

    fn record(&mut self, ty: clang::Type<'tu>, hint: &str) -> usize {
        let declaration = ty.get_declaration().expect("a record is declared").get_canonical_entity();
        *self.records.entry(declaration).or_insert_with(|| {
            let (tag, is_union) = (tag(declaration), declaration.get_kind() == EntityKind::UnionDecl);
            let keyword = if is_union { "union" } else { "struct" };
            self.header.records.push(Record {
                spelling: tag.as_ref().filter(|&tag| tag != "__va_list_tag").map(|tag| format!("{keyword} {tag}")),
                name: tag.unwrap_or_else(|| hint.to_owned()),
                is_complete: ty.get_sizeof().is_ok(),
                size: ty.get_sizeof().unwrap_or(0),
                align: ty.get_alignof().unwrap_or(1),
                ..Record::default()
            });
            self.unread.push((self.header.records.len() - 1, ty));
            self.header.records.len() - 1
        })
    }

    /// Adds the fields of `ty`, which starts at the bit `start` of the record `index`.
    fn add_fields(&mut self, index: usize, ty: clang::Type<'tu>, start: usize) {
        let is_union = ty.get_declaration().is_some_and(|declaration| declaration.get_kind() == EntityKind::UnionDecl);
        self.header.records[index].has_overlaps |= is_union;
        for field in ty.get_fields().unwrap_or_default() {
            let (Some(ty), Ok(offset)) = (field.get_type(), field.get_offset_of_field()) else { continue };
            let (bit_offset, width) = (start + offset, field.get_bit_field_width());
            if let Some(name) = field.get_name().filter(|name| is_identifier(name)) {
                let declared = self.declared(ty, Some(field), &format!("{}_{name}", self.header.records[index].name));
                self.header.records[index].fields.push(Field { declared, bit_offset, width });
            } else if width.is_none() {
                self.add_fields(index, ty.get_canonical_type(), bit_offset);
            }
        }
    }
}

/// The type under any typedefs and qualifiers, and those typedefs from the outside in.
fn unwrap(mut ty: clang::Type<'_>) -> (clang::Type<'_>, Vec<Entity<'_>>) {
    let mut typedefs = Vec::new();
    loop {
        let typedef = ty.get_declaration().filter(|_| ty.get_kind() == TypeKind::Typedef);
        typedefs.extend(typedef);
        match typedef.and_then(|typedef| typedef.get_typedef_underlying_type()).or_else(|| ty.get_elaborated_type()) {
            Some(inner) => ty = inner,
            None if ty.get_kind() == ty.get_canonical_type().get_kind() => return (ty, typedefs),
            None => return (ty.get_canonical_type(), typedefs),
        }
    }
}

/// The model's type for an integer, enum, `float` or `double`.
pub fn scalar(ty: clang::Type) -> Option<Type> {
    let ty = ty.get_canonical_type();
    match ty.get_kind() {
        TypeKind::Bool => Some(Type::Bool),
        TypeKind::CharS => Some(Type::Char),
        TypeKind::Enum => scalar(ty.get_declaration()?.get_enum_underlying_type()?),
        TypeKind::Float | TypeKind::Double => ty.get_sizeof().ok().map(Type::Float),
        _ => {
            let size = ty.get_sizeof().ok().filter(|&size| ty.is_integer() && size <= 8)?;
            Some(Type::Integer { size, is_signed: ty.is_signed_integer() })
        }
    }
}

fn is_function(ty: clang::Type) -> bool {
    matches!(ty.get_canonical_type().get_kind(), TypeKind::FunctionPrototype | TypeKind::FunctionNoPrototype)
}

/// The tag of a struct, union or enum. Clang also gives names to those that have none.
fn tag(declaration: Entity) -> Option<String> {
    let shown = declaration.get_type()?.get_display_name();
    declaration.get_name().filter(|name| is_identifier(name) && shown != *name)
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_alphanumeric() || "_$".contains(character))
}

fn symbol(entity: Entity, name: &str) -> String {
    let label = entity.get_children().into_iter().find(|child| child.get_kind() == EntityKind::AsmLabelAttr);
    label.and_then(|label| label.get_name()).unwrap_or_else(|| name.to_owned())
}

/// Clang spells a type that has no name by the path of its file, which must not reach generated files.
fn without_places(spelling: &str) -> String {
    let start = ["(unnamed ", "(anonymous "].iter().filter_map(|mark| spelling.find(mark)).min();
    start.map_or_else(|| spelling.to_owned(), |start| format!("{}{{...}}", &spelling[..start]))
}
