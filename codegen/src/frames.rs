//! Writes Cranelift's unwind data as `.eh_frame`, at the offsets of the sandboxed code.

use crate::dwarf::{self, Writer};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInst;
use cranelift_codegen::isa::x64::create_cie;
use gimli::write::{CallFrameInstruction, CieId, EhFrame, FrameDescriptionEntry, FrameTable};
use gimli::{Register, X86_64};
use halite_assembler::elf::{Section, SymbolId};
use object::elf;

/// The return address and the saved frame pointer.
const LINKAGE_SIZE: i32 = 16;

/// What holds from an offset in a function on.
pub type Rule = (u32, CallFrameInstruction);

/// The rules for a prologue. Cranelift converts it too, but only to the offsets that it knows.
pub fn rules(prologue: &[(u32, UnwindInst)], isa: &dyn TargetIsa) -> Vec<Rule> {
    let mut rules = Vec::with_capacity(prologue.len() + 1);
    let mut saved_registers = 0;
    for (offset, step) in prologue {
        match *step {
            UnwindInst::PushFrameRegs { .. } => {
                rules.push((*offset, CallFrameInstruction::CfaOffset(LINKAGE_SIZE)));
                rules.push((*offset, CallFrameInstruction::Offset(X86_64::RBP, -LINKAGE_SIZE)));
            }
            UnwindInst::DefineNewFrame { offset_downward_to_clobbers, .. } => {
                saved_registers = -LINKAGE_SIZE - offset_downward_to_clobbers as i32;
                rules.push((*offset, CallFrameInstruction::CfaRegister(X86_64::RBP)));
            }
            UnwindInst::SaveReg { clobber_offset, reg } => {
                let register = Register(isa.map_regalloc_reg_to_dwarf(reg.into()).expect("DWARF numbers them all"));
                rules.push((*offset, CallFrameInstruction::Offset(register, saved_registers + clobber_offset as i32)));
            }
            // The others are for functions with no frame pointer, and for other architectures.
            _ => {}
        }
    }
    rules
}

/// An `.eh_frame` section in the making.
#[derive(Default)]
pub struct Frames {
    table: FrameTable,
    common: Option<CieId>,
}

impl Frames {
    /// Describes `size` bytes of code that start `offset` bytes past `symbol`.
    pub fn add(&mut self, symbol: SymbolId, offset: u32, size: u32, rules: impl Iterator<Item = Rule>) {
        let common = *self.common.get_or_insert_with(|| {
            let mut common = create_cie();
            common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
            self.table.add_cie(common)
        });
        let mut entry = FrameDescriptionEntry::new(dwarf::address(symbol, offset.into()), size);
        rules.for_each(|(offset, rule)| entry.add_instruction(offset, rule));
        self.table.add_fde(common, entry);
    }

    /// The section, unless it would be empty.
    pub fn section(self) -> Option<Section<'static>> {
        self.common?;
        let mut writer = EhFrame(Writer::new());
        self.table.write_eh_frame(&mut writer).expect("the rules have an encoding");
        let mut section = Section::new(".eh_frame", elf::SHF_ALLOC, 8);
        writer.0.fill(&mut section, |_| unreachable!("it refers to no other section"));
        Some(section)
    }
}
