/* Lays hand-written code out as a module, so that these tests need no part of the toolchain. */
PHDRS { text PT_LOAD FLAGS(5); rodata PT_LOAD FLAGS(4); data PT_LOAD FLAGS(6); note PT_NOTE; }
SECTIONS {
    . = 0x20000;
    .text : { *(.text) . = ALIGN(4096); } :text =0xf4f4f4f4
    .rodata : { . += 4096; *(.rodata) } :rodata
    .note.halite : { *(.note.halite) } :rodata :note
    . = ALIGN(4096);
    .data : { QUAD(0) *(.data) } :data
    .bss : { *(.bss) } :data
    /DISCARD/ : { *(.note.gnu.property) }
}
base = 0x1f000;
