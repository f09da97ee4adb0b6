//! What each type of relocation computes.

use crate::resolve::objects::Relocation;
use crate::resolve::symbols::Meaning;
use object::elf;

/// What an entry of the global offset table holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GotEntry<'data> {
    Address(Meaning<'data>),
    ThreadOffset(Meaning<'data>),
}

/// What a relocation measures, before the addend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    Address,
    Size,
    Got,
    AddressEntry,
    ThreadOffsetEntry,
}

/// What it is measured from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Zero,
    Field,
    Got,
    ThreadPointer,
    /// In DWARF the start of the thread-local image, and in loaded sections the thread pointer.
    ThreadBlock,
}

/// The size of a field in bytes, and how it is extended when it is read.
#[derive(Clone, Copy)]
pub enum Field {
    Signed(usize),
    Unsigned(usize),
    Either(usize),
}

impl Field {
    pub fn size(self) -> usize {
        let (Self::Signed(size) | Self::Unsigned(size) | Self::Either(size)) = self;
        size
    }

    pub fn holds(self, value: u64) -> bool {
        let unused = 64 - 8 * self.size();
        let as_signed = (value as i64) << unused >> unused == value as i64;
        let as_unsigned = value << unused >> unused == value;
        match self {
            Self::Signed(_) => as_signed,
            Self::Unsigned(_) => as_unsigned,
            Self::Either(_) => as_signed || as_unsigned,
        }
    }
}

/// The psABI's table of relocation types.
#[rustfmt::skip]
pub fn formula(relocation: &Relocation) -> Option<(Quantity, Origin, Field)> {
    use {Field::*, Quantity::*, elf::*};
    Some(match relocation.kind {
        R_X86_64_64                         => (Address,           Origin::Zero,          Either(8)),
        R_X86_64_32                         => (Address,           Origin::Zero,          Unsigned(4)),
        R_X86_64_32S                        => (Address,           Origin::Zero,          Signed(4)),
        R_X86_64_16                         => (Address,           Origin::Zero,          Either(2)),
        R_X86_64_8                          => (Address,           Origin::Zero,          Either(1)),
        R_X86_64_PC64                       => (Address,           Origin::Field,         Signed(8)),
        R_X86_64_PC32 | R_X86_64_PLT32      => (Address,           Origin::Field,         Signed(4)),
        R_X86_64_PC16                       => (Address,           Origin::Field,         Signed(2)),
        R_X86_64_PC8                        => (Address,           Origin::Field,         Signed(1)),
        R_X86_64_GOTOFF64
        | R_X86_64_PLTOFF64                 => (Address,           Origin::Got,           Signed(8)),
        R_X86_64_TPOFF32                    => (Address,           Origin::ThreadPointer, Signed(4)),
        R_X86_64_TPOFF64                    => (Address,           Origin::ThreadPointer, Signed(8)),
        R_X86_64_DTPOFF32                   => (Address,           Origin::ThreadBlock,   Signed(4)),
        R_X86_64_DTPOFF64                   => (Address,           Origin::ThreadBlock,   Signed(8)),
        R_X86_64_SIZE32                     => (Size,              Origin::Zero,          Unsigned(4)),
        R_X86_64_SIZE64                     => (Size,              Origin::Zero,          Either(8)),
        R_X86_64_GOTPC32                    => (Got,               Origin::Field,         Signed(4)),
        R_X86_64_GOTPC64                    => (Got,               Origin::Field,         Signed(8)),
        R_X86_64_GOT32                      => (AddressEntry,      Origin::Got,           Signed(4)),
        R_X86_64_GOT64 | R_X86_64_GOTPLT64  => (AddressEntry,      Origin::Got,           Signed(8)),
        R_X86_64_GOTPCREL
        | R_X86_64_GOTPCRELX
        | R_X86_64_REX_GOTPCRELX            => (AddressEntry,      Origin::Field,         Signed(4)),
        R_X86_64_GOTPCREL64                 => (AddressEntry,      Origin::Field,         Signed(8)),
        R_X86_64_GOTTPOFF                   => (ThreadOffsetEntry, Origin::Field,         Signed(4)),
        _ => return None,
    })
}

/// The entry of the global offset table that a relocation needs.
pub fn got_entry<'data>(relocation: &Relocation, meaning: Meaning<'data>) -> Option<GotEntry<'data>> {
    match formula(relocation)?.0 {
        Quantity::AddressEntry => Some(GotEntry::Address(meaning)),
        Quantity::ThreadOffsetEntry => Some(GotEntry::ThreadOffset(meaning)),
        _ => None,
    }
}
