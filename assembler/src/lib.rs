//! Bundle-aware x86 assembler that emits sandboxed ELF objects.
