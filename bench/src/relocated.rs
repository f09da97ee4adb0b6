//! Makes an object's code fit to verify without linking it. The assembler's tests use this file too.

use halite_verifier::layout::TEXT_START;
use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionKind, SymbolSection};

/// Each code section's name, and its bytes as a module's whole text, with every symbol outside it at its start.
pub fn code_sections(bytes: &[u8]) -> object::Result<Vec<(&str, Vec<u8>)>> {
    let (file, mut sections) = (object::File::parse(bytes)?, Vec::new());
    for section in file.sections().filter(|section| section.kind() == SectionKind::Text && section.size() > 0) {
        let mut code = section.data()?.to_vec();
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            if !matches!(relocation.kind(), RelocationKind::Relative | RelocationKind::PltRelative) {
                continue;
            }
            let symbol = file.symbol_by_index(symbol)?;
            let target = match symbol.section() {
                SymbolSection::Absolute => symbol.address().wrapping_add_signed(relocation.addend()),
                SymbolSection::Section(own) if own == section.index() => {
                    (u64::from(TEXT_START) + symbol.address()).wrapping_add_signed(relocation.addend())
                }
                _ => u64::from(TEXT_START) - 4,
            };
            let distance = target.wrapping_sub(u64::from(TEXT_START) + offset) as u32;
            code[offset as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        sections.push((section.name().unwrap_or_default(), code));
    }
    Ok(sections)
}
