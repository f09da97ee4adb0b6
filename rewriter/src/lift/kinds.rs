//! What one instruction says about whether its bytes are code.

use halite_assembler::Class;
use iced_x86::{Code, CodeSize, CpuidFeature, FlowControl, Instruction, Mnemonic, Register};

/// Whether an instruction is of the kind that fills the space between functions.
pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) || is_i386_nop(instruction)
}

/// Assemblers pad 32-bit code with `lea 0(%esi),%esi`.
pub fn is_i386_nop(instruction: &Instruction) -> bool {
    instruction.code() == Code::Lea_r32_m
        && instruction.code_size() == CodeSize::Code32
        && instruction.memory_base() == instruction.op0_register()
        && (instruction.memory_index(), instruction.memory_displacement64()) == (Register::None, 0)
}

/// Whether an instruction never falls through.
pub fn stops(instruction: &Instruction) -> bool {
    use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return)
        || Class::of(instruction.code()) == Class::Trap
        || matches!(instruction.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1)
}

/// Whether an instruction is one that data decodes to and programs do not use.
pub fn is_senseless(instruction: &Instruction) -> bool {
    use CpuidFeature::{INTEL186, INTEL286, INTEL386, INTEL8086, X64};
    let is_ancient = matches!(instruction.cpuid_features(), [] | [INTEL8086 | INTEL186 | INTEL286 | INTEL386 | X64]);
    let is_zeros = instruction.code() == Code::Add_rm8_r8
        && instruction.memory_base().full_register() == Register::RAX
        && instruction.len() == 2;
    let is_meant = is_padding(instruction) || matches!(instruction.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1);
    let is_rare = Class::of(instruction.code()) == Class::Emulated
        && (matches!(instruction.mnemonic(), Mnemonic::Sal | Mnemonic::Test)
            || instruction.op1_register().is_segment_register());
    is_zeros || is_rare || (is_ancient && Class::of(instruction.code()) == Class::Forbidden && !is_meant)
}

/// Whether an instruction is one that programs use and the sandbox lacks, such as those of AMX. It becomes a trap.
pub fn is_unsupported(instruction: &Instruction) -> bool {
    Class::of(instruction.code()) == Class::Forbidden
        && !is_senseless(instruction)
        && !is_padding(instruction)
        && !stops(instruction)
}
