//! What the generators must agree on.

use crate::header::{Function, Header, Variable};

/// The functions that get bindings.
pub fn callable(header: &Header) -> impl Iterator<Item = &Function> {
    // C cannot pass an inline function's variable arguments on.
    let is_reachable = |function: &&Function| !(function.is_inline && function.signature.is_variadic);
    header.functions.iter().filter(is_reachable).filter(|function| header.obstacle(&function.signature).is_none())
}

/// A sentence for each function that gets none.
pub fn omissions(header: &Header) -> Vec<String> {
    let omitted = header.functions.iter().filter_map(|function| {
        let is_hidden = function.is_inline && function.signature.is_variadic;
        let reason = header.obstacle(&function.signature).or(is_hidden.then(|| "it is inline and variadic".into()))?;
        Some(format!("`{}` has no binding, because {reason}", function.name))
    });
    omitted.collect()
}

/// `text` inside a string literal of C or C++.
pub fn c_string(text: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b'\n' => "\\n".into(),
        b' '..=b'~' => (byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.iter().map(escape).collect::<String>())
}

/// The export through which bindings call `function`.
pub fn export(function: &Function) -> String {
    if function.is_inline { format!("__halite_inline_{}", function.name) } else { function.symbol.clone() }
}

/// The export that returns the address of `variable`.
pub fn locator(variable: &Variable) -> String {
    format!("__halite_address_{}", variable.declared.name)
}
