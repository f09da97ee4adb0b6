//! The symbols that guards refer to.

use crate::Assembler;
use crate::elf::{Home, Symbol, SymbolId};
use halite_verifier::layout::{BASE_WORD, CPUID_SLOT, SYSCALL_SLOT};
use object::elf;

/// The linker defines this as the start of the original code that has translations.
pub const ORIGINAL_START: &str = "__halite_original_start";
/// The linker defines this as the end of that code.
pub const ORIGINAL_END: &str = "__halite_original_end";
/// The linker defines this so that, with four times an original address added, it is that address's translation.
pub const TRANSLATION: &str = "__halite_translation";

#[derive(Clone, Copy)]
pub enum Fixed {
    Base,
    Syscall,
    Cpuid,
    StackGuard,
    PointerGuard,
    OriginalStart,
    OriginalEnd,
    Translation,
}

impl Assembler<'_> {
    pub(super) fn fixed(&mut self, which: Fixed) -> SymbolId {
        let named = |name: &'static str| Symbol::named(name.as_bytes());
        let absolute = |name, address: u32| Symbol {
            binding: elf::STB_LOCAL,
            home: Home::Absolute,
            value: address.into(),
            ..named(name)
        };
        let word = |name| Symbol { kind: elf::STT_OBJECT, home: Home::Common, value: 8, size: 8, ..named(name) };
        *self.guards.fixed[which as usize].get_or_insert_with(|| {
            self.object.add_symbol(match which {
                Fixed::Base => absolute("__halite_base", BASE_WORD),
                Fixed::Syscall => absolute("__halite_syscall", SYSCALL_SLOT),
                Fixed::Cpuid => absolute("__halite_cpuid", CPUID_SLOT),
                Fixed::StackGuard => word("__halite_stack_guard"),
                Fixed::PointerGuard => word("__halite_pointer_guard"),
                Fixed::OriginalStart => named(ORIGINAL_START),
                Fixed::OriginalEnd => named(ORIGINAL_END),
                Fixed::Translation => named(TRANSLATION),
            })
        })
    }
}
