//! The digest by which bindings recognise their module.

use crate::header::{Header, Signature, Type};

/// A number that changes with anything that the two sides must agree on.
pub fn digest(header: &Header) -> String {
    let Header { records, constants, functions, variables, .. } = header;
    let mut facts = String::new();
    for record in records {
        facts += &format!("{} {} {}", record.name, record.size, record.align);
        for field in &record.fields {
            facts += &format!(
                " {} {} {:?} {}",
                field.declared.name,
                field.bit_offset,
                field.width,
                shape(&field.declared.ty)
            );
        }
    }
    facts.extend(constants.iter().map(|constant| format!("\n{} {:?}", constant.name, constant.value)));
    facts.extend(functions.iter().map(|function| format!("\n{} {}", function.symbol, call_shape(&function.signature))));
    facts.extend(variables.iter().map(|variable| format!("\n{} {}", variable.symbol, shape(&variable.declared.ty))));
    blake3::hash(facts.as_bytes()).to_hex()[..16].to_owned()
}

/// A type without the names and spellings that change nothing.
fn shape(ty: &Type) -> String {
    match ty {
        Type::Pointer(target) => format!("*{}", shape(target)),
        Type::Array(element, count) => format!("[{count}]{}", shape(element)),
        Type::Function(signature) => call_shape(signature),
        other => format!("{other:?}"),
    }
}

fn call_shape(signature: &Signature) -> String {
    let params = Vec::from_iter(signature.params.iter().map(|param| shape(&param.ty)));
    format!("({}){}{}", params.join(","), signature.is_variadic, shape(&signature.result.ty))
}
