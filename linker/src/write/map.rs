//! The map file: where each input section went.

use crate::error::printable;
use crate::layout::Layout;
use crate::plan::sections::Content;
use std::fmt::Write;

pub fn render(layout: &Layout) -> String {
    let program = layout.plan.program;
    let mut map = " address     size section\n".to_owned();
    for (section, extent) in layout.plan.sections.iter().zip(&layout.sections) {
        let _ = writeln!(map, "{:8x} {:8x} {}", extent.address, extent.memory_size, printable(section.name));
        for chunk in section.chunks.iter().filter(|chunk| chunk.size > 0) {
            let source = match chunk.content {
                Content::Input(id) => format!("{} {}", program.object(id).origin, printable(&program.section(id).name)),
                Content::Pool(_) => "(merged constants)".to_owned(),
                Content::Table(_) | Content::Common(_) => "(made by the linker)".to_owned(),
            };
            let _ = writeln!(map, "{:8x} {:8x}     {source}", layout.chunk(chunk.content).address, chunk.size);
        }
    }
    map
}
