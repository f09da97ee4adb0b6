//! Writes Cranelift's unwind data as `.eh_frame`.

use cranelift_codegen::isa::unwind::systemv::UnwindInfo;
use cranelift_codegen::isa::x64::create_cie;
use gimli::LittleEndian;
use gimli::write::{Address, EhFrame, EndianVec, FrameTable, RelocateWriter};
use halite_assembler::elf::{Relocation, Section, SymbolId};
use object::elf;

/// A function's unwind data, and where its code is.
pub struct Frame<'a> {
    pub info: &'a UnwindInfo,
    /// The symbol of the code's section.
    pub section: SymbolId,
    pub offset: u64,
    pub size: u32,
}

struct Writer {
    bytes: EndianVec<LittleEndian>,
    /// The offset of each record's address field.
    addresses: Vec<usize>,
}

impl RelocateWriter for Writer {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: gimli::write::Relocation) {
        self.addresses.push(relocation.offset);
    }
}

pub fn section(frames: &[Frame]) -> Section<'static> {
    let mut common = create_cie();
    common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for frame in frames {
        table.add_fde(common, frame.info.to_fde(Address::Symbol { symbol: 0, addend: 0 }));
    }
    let bytes = EndianVec::new(LittleEndian);
    let mut writer = EhFrame(Writer { bytes, addresses: Vec::with_capacity(frames.len()) });
    table.write_eh_frame(&mut writer).expect("Cranelift's unwind data has an encoding");

    let Writer { bytes, addresses } = writer.0;
    let mut data = bytes.into_vec();
    let relocations = frames.iter().zip(addresses).map(|(frame, address)| {
        // The length, which follows the address, counted the constants.
        data[address + 4..address + 8].copy_from_slice(&frame.size.to_le_bytes());
        let (offset, addend) = (address as u64, frame.offset as i64);
        Relocation { offset, kind: elf::R_X86_64_PC32, symbol: frame.section, addend }
    });
    let relocations = relocations.collect();
    Section { data: data.into(), relocations, ..Section::new(".eh_frame", elf::SHF_ALLOC, 8) }
}
