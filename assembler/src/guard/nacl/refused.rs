//! The instructions of the allow-list that Native Client does not have.

use super::has_memory_operand;
use crate::Target;
use crate::atom::has_narrow_address;
use crate::class::is_x86_64_only;
use iced_x86::{Code, CpuidFeature, Instruction, Mnemonic, OpKind, Register};

pub fn is_refused(instruction: &Instruction, target: Target) -> bool {
    use CpuidFeature::{ADX, AES, BMI1, BMI2, F16C, PCLMULQDQ, RDRAND, RDSEED, RDTSCP, SHA};
    use Mnemonic::*;
    let is_newer = |feature: &CpuidFeature| {
        matches!(feature, ADX | AES | BMI1 | BMI2 | F16C | PCLMULQDQ | RDRAND | RDSEED | RDTSCP | SHA)
    };
    let is_register_form = !has_memory_operand(instruction);
    let is_left_out = match instruction.mnemonic() {
        Tzcnt | Lzcnt | Popcnt => instruction.op0_register().size() == 2,
        Movsw | Stosw | Scasw | Cmpsw => instruction.has_rep_prefix() || instruction.has_repne_prefix(),
        Bt | Bts | Btr | Btc => target == Target::Nacl32 || instruction.op1_kind() == OpKind::Register,
        Vmovss | Vmovsd => is_register_form,
        Vextractps => is_register_form || instruction.code() == Code::VEX_Vextractps_r64m32_xmm_imm8,
        Vmovmskps | Vmovmskpd | Vpmovmskb | Vpextrw => instruction.op0_register().is_gpr64(),
        Vpinsrb | Vpinsrw => {
            matches!(instruction.code(), Code::VEX_Vpinsrb_xmm_xmm_r64m8_imm8 | Code::VEX_Vpinsrw_xmm_xmm_r64m16_imm8)
        }
        Vpcmpestri64 | Vpcmpestrm64 => true,
        Vpsrldq | Vpslldq => instruction.op0_register().is_ymm(),
        Lodsb | Lodsw | Lodsd | Lodsq | Pushfq | Popfq | Syscall | Xgetbv | Ffreep | Vcmpsd => true,
        Xsave | Xsave64 | Xrstor | Xrstor64 | Enter => true,
        Mov if instruction.op1_register().is_segment_register() => true,
        Push | Pop if instruction.stack_pointer_increment().abs() == 2 => true,
        Xlatb => target == Target::Nacl32,
        Lea => target == Target::Nacl64 && has_narrow_address(instruction),
        // Its address would be worked out before %rsp moves.
        Pop if target == Target::Nacl64 => {
            instruction.memory_base() == Register::RSP && instruction.memory_index() != Register::None
        }
        _ => instruction.is_vsib() || instruction.cpuid_features().iter().any(is_newer),
    };
    is_left_out
        || instruction.cpuid_features().iter().any(|&feature| is_x86_64_only(feature))
        || (target == Target::Nacl32 && has_16_bit_form(instruction))
}

/// Whether 32-bit code has a 16-bit address or branch.
fn has_16_bit_form(instruction: &Instruction) -> bool {
    use OpKind::{MemoryESDI, MemorySegDI, MemorySegSI, NearBranch16};
    let is_bare = instruction.memory_base() == Register::None && instruction.memory_displ_size() == 2;
    is_bare
        || instruction.memory_base().is_gpr16()
        || instruction.op_kinds().any(|kind| matches!(kind, MemoryESDI | MemorySegDI | MemorySegSI | NearBranch16))
}
