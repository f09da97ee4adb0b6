//! Prints the outline of the XML document on standard input, by walking libxml2's tree.

halite_bindings::include!(xml);
use halite_bindings::{Config, Error, Guest, NULL, Result};
use xml::*;

/// The tree is the guest's claim and may have cycles, so the walk has a `budget` of nodes and a greatest depth.
fn outline(lib: &Guest, mut node: xmlNodePtr, depth: usize, budget: &mut usize) -> Result<()> {
    while !node.is_null() {
        *budget = budget.checked_sub(1).filter(|_| depth <= 256).ok_or(Error::host("the tree is too large"))?;
        let xmlNode { type_, name, content, children, next, .. } = lib.read(node)?;
        match type_ {
            XML_ELEMENT_NODE => {
                println!("{:depth$}{:?}", "", lib.read_c_string(name, 1 << 10)?);
                outline(lib, children, depth + 1, budget)?;
            }
            XML_TEXT_NODE => println!("{:depth$}= {:?}", "", lib.read_c_string(content, 1 << 24)?),
            _ => {}
        }
        node = next;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lib = xml::instantiate(&Config::new())?;
    let text = lib.alloc_slice(&std::fs::read("/dev/stdin")?)?;
    let document = lib.xmlReadMemory(&text, text.len().try_into()?, NULL, NULL, XML_PARSE_NOBLANKS as i32)?;
    if document.is_null() {
        return Err("the document is not well-formed".into());
    }
    let root = lib.xmlDocGetRootElement(document)?;
    outline(&lib, root, 0, &mut text.len())?;
    Ok(lib.xmlFreeDoc(document)?)
}
