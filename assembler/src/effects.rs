//! What an instruction does to the general registers and flags.

use crate::Live;
use crate::live::PARTS;
use iced_x86::{
    Code, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};
use std::sync::LazyLock;

/// What one instruction does to the general registers and flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Effects {
    /// What it may read.
    pub reads: Live,
    /// What it may change.
    pub writes: Live,
    /// What it always overwrites whole.
    pub kills: Live,
}

impl Effects {
    /// The effects of `instruction`. The factory only lends its buffers.
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        Self::of_common(instruction).unwrap_or_else(|| Self::of_any(instruction, factory))
    }

    /// A short cut for the many instructions that use their operands in the plainest way.
    fn of_common(instruction: &Instruction) -> Option<Self> {
        static COMMON: LazyLock<Vec<Option<Common>>> = LazyLock::new(|| Code::values().map(Common::of).collect());
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        // With the same register twice, some are idioms that read nothing.
        let common = COMMON[instruction.code() as usize]
            .filter(|common| (first != second) | (first == Register::None) | !common.writes_first)?;
        let [first, second, base, index] = [first, second, instruction.memory_base(), instruction.memory_index()]
            .map(|register| PARTS[register as usize]);
        let only_if = |condition, set| std::hint::select_unpredictable(condition, set, Live::NONE);
        Some(Self {
            reads: common.fixed.reads | only_if(common.reads_first, first.read) | second.read | base.read | index.read,
            writes: common.fixed.writes | only_if(common.writes_first, first.whole),
            kills: common.fixed.kills | only_if(common.writes_first & !common.reads_first, first.killed),
        })
    }

    fn of_any(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let modified = Live::flags(instruction.rflags_modified());
        let mut effects = Self {
            reads: Live::flags(instruction.rflags_read()),
            writes: modified,
            kills: if may_keep_flags(instruction) { Live::NONE } else { modified },
        };
        for used in factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
            effects.record(used.register(), used.access());
        }
        match instruction.mnemonic() {
            Mnemonic::Syscall => {
                use Register::{R8, R9, R10, RAX, RDI, RDX, RSI};
                let clobbered = Live::all_of([RAX, Register::RCX, Register::R11]);
                // The kernel restores the flags.
                return Self {
                    reads: Live::all_of([RAX, RDI, RSI, RDX, R10, R8, R9]),
                    writes: clobbered,
                    kills: clobbered,
                };
            }
            // `sbb %eax,%eax` spreads the carry, whatever the register held.
            Mnemonic::Sbb if instruction.op1_kind() == OpKind::Register => {
                let register = instruction.op1_register();
                if instruction.op0_register() == register && register.size() >= 4 {
                    effects.reads = effects.reads - Live::of(register);
                    effects.kills |= Live::of(register);
                }
            }
            _ => {}
        }
        effects
    }

    #[inline]
    fn record(&mut self, register: Register, access: OpAccess) {
        let parts = PARTS[register as usize];
        if matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            self.reads |= parts.read;
        }
        if matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            self.writes |= parts.whole;
        }
        if access == OpAccess::Write {
            self.kills |= parts.killed;
        }
    }

    /// What is live before the instruction, given what is live after it.
    pub fn before(self, after: Live) -> Live {
        (after - self.kills) | self.reads
    }
}

/// An instruction that reads all of its operands but perhaps the first, and writes no other.
#[derive(Clone, Copy)]
struct Common {
    reads_first: bool,
    writes_first: bool,
    /// What it does whatever its operands are.
    fixed: Effects,
}

impl Common {
    fn of(code: Code) -> Option<Self> {
        use Mnemonic::*;
        let sets_flags = Effects { reads: Live::NONE, writes: Live::FLAGS, kills: Live::FLAGS };
        let stack = Live::of(Register::RSP);
        let moves_stack = Effects { reads: stack, writes: stack, kills: Live::NONE };
        let (reads_first, writes_first, fixed) = match code.mnemonic() {
            Mov | Movzx | Movsx | Movsxd | Lea | Movaps | Movups | Movdqa | Movdqu | Movq => {
                (false, true, Effects::default())
            }
            Add | Sub | And | Or | Xor => (true, true, sets_flags),
            Cmp | Test => (true, false, sets_flags),
            Push | Call => (true, false, moves_stack),
            Pop if code == Code::Pop_r64 => (false, true, moves_stack),
            _ if code.is_jcc_short_or_near() || code.is_jmp_short_or_near() => (
                false,
                false,
                Effects {
                    reads: Live::flags(Instruction::with_branch(code, 0).ok()?.rflags_read()),
                    ..Effects::default()
                },
            ),
            _ => return None,
        };
        Some(Self { reads_first, writes_first, fixed })
    }
}

/// A count of zero in `%cl` or `%rcx` leaves the flags alone.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr => instruction.op1_kind() == OpKind::Register,
        Shld | Shrd => instruction.op2_kind() == OpKind::Register,
        _ => (instruction.has_rep_prefix() || instruction.has_repne_prefix()) && instruction.is_string_instruction(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;
    use iced_x86::{Decoder, DecoderOptions};

    #[test]
    fn the_short_cut_agrees_with_iced() {
        let (mut factory, mut compared) = (InstructionInfoFactory::new(), 0);
        for (bitness, prefix) in [(64, 0x2e), (64, 0x66), (64, 0x67), (64, 0x45), (64, 0x4e), (32, 0x2e), (32, 0x66)] {
            for [opcode, modrm] in (0..=u16::MAX).map(u16::to_le_bytes) {
                for start in [&[prefix, opcode, modrm][..], &[prefix, 0x0f, opcode, modrm]] {
                    let bytes = [start, &[0x4b; 10]].concat();
                    let instruction = Decoder::new(bitness, &bytes, DecoderOptions::NONE).decode();
                    if let Some(effects) =
                        Effects::of_common(&instruction).filter(|_| Class::of(instruction.code()) != Class::Forbidden)
                    {
                        // Whether something that is read counts as killed makes no difference.
                        let meaning = |effects: Effects| (effects.reads, effects.writes, effects.kills - effects.reads);
                        assert_eq!(
                            meaning(effects),
                            meaning(Effects::of_any(&instruction, &mut factory)),
                            "{bytes:02x?}"
                        );
                        compared += 1;
                    }
                }
            }
        }
        assert!(compared > 100_000, "{compared}");
    }
}
