//! The assembly of a drop-in library: a stub for each symbol, which hands its registers to the engine.

use super::original::{Original, Symbol};
use halite_drop_in::ENTRY;
use halite_drop_in::plan::Plan;

/// Saves the registers as the engine's `Entry`, and holds its `Embedded`. A stub jumps here with its number in `%r11`.
const COMMON: &str = r#"
    .section .note.GNU-stack, "", @progbits
    .section .rodata
.Lplan: .incbin "plan"
.Lmodule: .incbin "module"
.Lend:
    .data
    .p2align 3
.Lembedded: .quad .Lplan, .Lmodule - .Lplan, .Lmodule, .Lend - .Lmodule, 0

    .text
    .type halite_enter, @function
halite_enter:
    .cfi_startproc
    sub $120, %rsp
    .cfi_def_cfa_offset 128
    .set .Loffset, 0
    .irp register, rdi, rsi, rdx, rcx, r8, r9, xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7
    movq %\register, .Loffset(%rsp)
    .set .Loffset, .Loffset + 8
    .endr
    lea 128(%rsp), %rax
    mov %rax, 112(%rsp)
    lea .Lembedded(%rip), %rdi
    mov %r11d, %esi
    mov %rsp, %rdx
    call ENTRY@PLT
    mov (%rsp), %rax
    mov 8(%rsp), %rdx
    movq 48(%rsp), %xmm0
    movq 56(%rsp), %xmm1
    add $120, %rsp
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size halite_enter, . - halite_enter
"#;

/// The name by which the plan knows `symbol`. An old version that is other code than the default one has its own.
pub fn planned_name(original: &Original, symbol: &Symbol) -> String {
    let is_current = |other: &Symbol| other.is_default && other.name == symbol.name && other.address == symbol.address;
    match &symbol.version {
        Some(version) if !original.functions.iter().any(is_current) => format!("{}@{version}", symbol.name),
        _ => symbol.name.clone(),
    }
}

/// The stubs. A static library has no versions, and so only the default symbols.
pub fn assembly(original: &Original, plan: &Plan, has_versions: bool) -> String {
    let mut text = COMMON.replace("ENTRY", ENTRY);
    for (index, symbol) in original.functions.iter().enumerate().filter(|(_, symbol)| symbol.is_default || has_versions)
    {
        let wanted = planned_name(original, symbol);
        let number =
            plan.functions.iter().position(|function| function.name == wanted).expect("the plan has every symbol");
        let mut label = symbol.name.clone();
        if let Some(version) = symbol.version.as_ref().filter(|_| has_versions) {
            label = format!("halite_stub_{index}");
            text += &format!(
                "    .symver {label}, {}{}{version}\n",
                symbol.name,
                if symbol.is_default { "@@" } else { "@" }
            );
        }
        text += &format!("    .globl \"{label}\"\n    .type \"{label}\", @function\n\"{label}\":\n");
        text += &format!(
            "    endbr64\n    mov ${number}, %r11d\n    jmp halite_enter\n    .size \"{label}\", . - \"{label}\"\n"
        );
    }
    text
}

/// Defines the versions, and hides the labels of the stubs that have one.
pub fn version_script(original: &Original) -> String {
    let hidden = ["local: halite_stub_*;"].into_iter().chain(std::iter::repeat(""));
    original.versions.iter().zip(hidden).map(|(version, hidden)| format!("{version} {{ {hidden} }};\n")).collect()
}
