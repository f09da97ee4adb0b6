//! What the name of an input section says about where it goes.

use crate::input::linked::places::OWN_THREAD_SECTION;
use crate::resolve::markers::is_c_identifier;
use crate::resolve::objects::Section;
use crate::select::Tier;
use halite_assembler::{ORIGINAL_SECTION, TRANSLATION_SECTION};
use object::elf;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// How the names end of a fixed executable's image and its table of translations. They come first in their output sections.
pub const FIXED_SUFFIX: &str = ".fixed.image";

/// What follows `family` in the name of one of its members: nothing, or a dot and more.
fn suffix<'a>(name: &'a [u8], family: &str) -> Option<&'a [u8]> {
    name.strip_prefix(family.as_bytes()).filter(|rest| matches!(rest, [] | [b'.', ..]))
}

/// The name of the output section that an input section joins.
pub fn output_name<'data>(section: &'data Section) -> &'data [u8] {
    const FAMILIES: [(&str, &str); 19] = [
        (OWN_THREAD_SECTION, OWN_THREAD_SECTION),
        (ORIGINAL_SECTION, ORIGINAL_SECTION),
        (TRANSLATION_SECTION, TRANSLATION_SECTION),
        (".text", ".text"),
        (".rodata", ".rodata"),
        (".data.rel.ro", ".data.rel.ro"),
        (".data", ".data"),
        (".bss", ".bss"),
        (".gcc_except_table", ".gcc_except_table"),
        (".tdata", ".tdata"),
        (".tbss", ".tbss"),
        (".init_array", ".init_array"),
        (".ctors", ".init_array"),
        (".fini_array", ".fini_array"),
        (".dtors", ".fini_array"),
        (".ltext", ".text"),
        (".lrodata", ".rodata"),
        (".ldata", ".data"),
        (".lbss", ".bss"),
    ];
    let family = FAMILIES.iter().find(|(family, _)| suffix(&section.name, family).is_some());
    family.map_or(&section.name, |(_, output)| output.as_bytes())
}

/// Whether the C library runs this section's contents though no symbol refers to it.
pub fn runs_unasked(section: &Section) -> bool {
    matches!(output_name(section), b".init" | b".fini" | b".preinit_array" | b".init_array" | b".fini_array")
}

/// Whether nothing writes to the output section of this name once the program has started.
pub fn is_relro(name: &[u8]) -> bool {
    matches!(name, b".data.rel.ro" | b".preinit_array" | b".init_array" | b".fini_array" | b".got.iplt")
}

/// Whether a section's entries run in the opposite order to the array that it joins.
pub fn is_reversed(section: &Section) -> bool {
    !section.has(elf::SHF_EXECINSTR) && suffix(&section.name, ".ctors").or(suffix(&section.name, ".dtors")).is_some()
}

/// The order of the sections that join one output section. Those of equal rank stay in link order.
pub fn rank(section: &Section, tier: Tier) -> u64 {
    const NO_PRIORITY: u64 = 1 << 16;
    match output_name(section) {
        // Code that seldom runs, or runs once, stays out of the pages and cache lines of the rest.
        b".text" => {
            let groups = [".text.unlikely", ".text.split", ".text.exit", ".text.startup", ".text.hot"];
            groups.iter().take_while(|group| suffix(&section.name, group).is_none()).count() as u64
        }
        _ if matches!(&*section.name, b".init_array.program" | b".fini_array.plugins") => {
            u64::from(Tier::PLUGINS.0) << 32
        }
        _ if section.name.ends_with(FIXED_SUFFIX.as_bytes()) => 0,
        b".init_array" | b".fini_array" => {
            let digits = section.name.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
            let priority = match str::from_utf8(digits).ok().and_then(|digits| digits.parse::<u16>().ok()) {
                Some(priority) if is_reversed(section) => (u16::MAX - priority).into(),
                Some(priority) => priority.into(),
                None => NO_PRIORITY,
            };
            u64::from(tier.0) << 32 | priority
        }
        // Code that `__start_` enumerates stays together, in the copies and in their tables alike.
        name if name == ORIGINAL_SECTION.as_bytes() || name == TRANSLATION_SECTION.as_bytes() => {
            let own = section.name.get(name.len() + 1..).filter(|own| is_c_identifier(own) && *own != b"text");
            own.map_or(1, |own| FxBuildHasher.hash_one(own) | 2)
        }
        _ => 0,
    }
}
