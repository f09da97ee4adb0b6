//! Sorts instructions by the guard that they need.
//!
//! This is the toolchain's own idea of the allow-list. The verifier has an independent one, and a test holds the two together.

use iced_x86::{Code, CpuidFeature, EncodingKind, FlowControl, Mnemonic};
use std::sync::LazyLock;

/// How the assembler treats an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Needs at most its memory operand masked and its use of `%rsp` checked.
    Plain,
    /// Does nothing in a sandbox, and is dropped.
    Nop,
    /// Is outside the allow-list, and becomes a trap.
    Forbidden,
    /// Always traps.
    Trap,
    /// `lea`.
    Lea,
    /// A direct jump, conditional or not.
    Jump,
    /// A direct call.
    Call,
    /// An indirect jump.
    IndirectJump,
    /// An indirect call.
    IndirectCall,
    /// `ret`.
    Return,
    /// `movs`, `stos`, `lods`, `scas` or `cmps`.
    String,
    /// Is outside the allow-list in some or all forms, and is done with other instructions.
    Emulated,
}

impl Class {
    /// The class of an instruction.
    #[inline]
    pub fn of(code: Code) -> Self {
        static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(|| Code::values().map(classify).collect());
        CLASSES[code as usize]
    }
}

fn classify(code: Code) -> Class {
    use Code::*;
    match code {
        Jmp_rel8_64 | Jmp_rel32_64 | Jrcxz_rel8_64 | Loop_rel8_64_RCX | Loope_rel8_64_RCX | Loopne_rel8_64_RCX => {
            return Class::Jump;
        }
        Jecxz_rel8_64 | Loop_rel8_64_ECX | Loope_rel8_64_ECX | Loopne_rel8_64_ECX => return Class::Jump,
        Jmp_rel8_32 | Jmp_rel32_32 | Jecxz_rel8_32 | Loop_rel8_32_ECX => return Class::Jump,
        Call_rel32_64 | Call_rel32_32 => return Class::Call,
        Jmp_rm64 | Jmp_rm32 => return Class::IndirectJump,
        Call_rm64 | Call_rm32 => return Class::IndirectCall,
        Retnq | Retnq_imm16 | Retnd | Retnd_imm16 => return Class::Return,
        Ud2 | Hlt => return Class::Trap,
        Syscall | Cpuid | Leaveq | Popfq | Xlat_m8 => return Class::Emulated,
        Mov_AL_moffs8 | Mov_AX_moffs16 | Mov_EAX_moffs32 | Mov_RAX_moffs64 => return Class::Emulated,
        Mov_moffs8_AL | Mov_moffs16_AX | Mov_moffs32_EAX | Mov_moffs64_RAX => return Class::Emulated,
        Bt_rm32_r32 | Bts_rm32_r32 | Btr_rm32_r32 | Btc_rm32_r32 => return Class::Emulated,
        Bt_rm64_r64 | Bts_rm64_r64 | Btr_rm64_r64 | Btc_rm64_r64 => return Class::Emulated,
        Bt_rm16_r16 | Bts_rm16_r16 | Btr_rm16_r16 | Btc_rm16_r16 => return Class::Emulated,
        Clflush_m8 | Enterq_imm16_imm8 | Mov_rm16_Sreg | Mov_r32m16_Sreg | Mov_r64m16_Sreg => return Class::Emulated,
        Push_r16 | Push_imm16 | Pushw_imm8 | Pop_r16 | Pushfq => return Class::Emulated,
        Fnsave_m94byte | Fsave_m94byte | Frstor_m94byte => return Class::Forbidden,
        _ if is_bulk_access(code.mnemonic()) || usual_form(code).is_some() => return Class::Emulated,
        Xgetbv | Leaved => return Class::Plain,
        // Aliases that ignore some bits.
        _ if matches!(code.mnemonic(), Mnemonic::Lfence | Mnemonic::Mfence | Mnemonic::Sfence) => {
            return if matches!(code, Lfence | Mfence | Sfence) { Class::Plain } else { Class::Forbidden };
        }
        Prefetchreserved3_m8 => return Class::Nop,
        _ if code.is_jcc_short_or_near() => return Class::Jump,
        _ => {}
    }
    match code.mnemonic() {
        // Shadow stacks are off, so `rdssp` leaves its register alone.
        Mnemonic::Nop | Mnemonic::Endbr32 | Mnemonic::Endbr64 | Mnemonic::Rdsspd | Mnemonic::Rdsspq => Class::Nop,
        Mnemonic::Reservednop | Mnemonic::Cldemote | Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1 => Class::Nop,
        Mnemonic::Prefetch | Mnemonic::Prefetchwt1 => Class::Nop,
        Mnemonic::Lea => Class::Lea,
        _ if !is_allowed(code) => Class::Forbidden,
        _ if code.is_string_instruction() => Class::String,
        _ => Class::Plain,
    }
}

/// Whether an instruction saves or restores whole register files, or stores through a mask.
pub(crate) fn is_bulk_access(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Fxsave | Fxsave64 | Fxrstor | Fxrstor64 | Xsave | Xsave64 | Xrstor | Xrstor64 | Fnsave | Fsave | Frstor
    ) || matches!(mnemonic, Maskmovq | Maskmovdqu | Vmaskmovdqu)
}

/// The documented encoding of an instruction that has another, which the verifier refuses.
#[rustfmt::skip]
pub(crate) fn usual_form(code: Code) -> Option<Code> {
    use Code::*;
    Some(match code {
        Sal_rm8_1 => Shl_rm8_1, Sal_rm8_CL => Shl_rm8_CL, Sal_rm8_imm8 => Shl_rm8_imm8,
        Sal_rm16_1 => Shl_rm16_1, Sal_rm16_CL => Shl_rm16_CL, Sal_rm16_imm8 => Shl_rm16_imm8,
        Sal_rm32_1 => Shl_rm32_1, Sal_rm32_CL => Shl_rm32_CL, Sal_rm32_imm8 => Shl_rm32_imm8,
        Sal_rm64_1 => Shl_rm64_1, Sal_rm64_CL => Shl_rm64_CL, Sal_rm64_imm8 => Shl_rm64_imm8,
        Test_rm8_imm8_F6r1 => Test_rm8_imm8, Test_rm16_imm16_F7r1 => Test_rm16_imm16,
        Test_rm32_imm32_F7r1 => Test_rm32_imm32, Test_rm64_imm32_F7r1 => Test_rm64_imm32,
        Fcom_st0_sti_DCD0 => Fcom_st0_sti, Fcomp_st0_sti_DCD8 | Fcomp_st0_sti_DED0 => Fcomp_st0_sti,
        Fxch_st0_sti_DDC8 | Fxch_st0_sti_DFC8 => Fxch_st0_sti, Fstp_sti_DFD0 | Fstp_sti_DFD8 => Fstp_sti,
        VEX_Vpextrb_r64m8_xmm_imm8 => VEX_Vpextrb_r32m8_xmm_imm8, VEX_Vpextrw_r64m16_xmm_imm8 => VEX_Vpextrw_r32m16_xmm_imm8,
        _ => return None,
    })
}

fn is_allowed(code: Code) -> bool {
    code > Code::DeclareQword
        && matches!(code.encoding(), EncodingKind::Legacy | EncodingKind::VEX | EncodingKind::EVEX)
        && code.flow_control() == FlowControl::Next
        && !code.is_privileged()
        && code.cpuid_features().iter().all(|&feature| is_allowed_feature(feature))
        && !is_banned(code)
}

fn is_allowed_feature(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        INTEL8086
            | INTEL186
            | INTEL286
            | INTEL386
            | INTEL486
            | X64
            | CMOV
            | CX8
            | CMPXCHG16B
            | FPU
            | FPU287
            | FPU387
            | MMX
            | SSE
            | SSE2
            | SSE3
            | SSSE3
            | SSE4_1
            | SSE4_2
            | POPCNT
            | AVX
            | AVX2
            | BMI1
            | BMI2
            | F16C
            | FMA
            | LZCNT
            | MOVBE
            | AES
            | SHA
            | PCLMULQDQ
            | ADX
            | PAUSE
            | PREFETCHW
            | TSC
            | RDTSCP
            | RDRAND
            | RDSEED
    ) || is_x86_64_only(feature)
}

/// AVX-512 and the extensions that came with it, which Native Client does not have.
#[rustfmt::skip]
pub(crate) fn is_x86_64_only(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        AVX512F | AVX512VL | AVX512BW | AVX512CD | AVX512DQ | AVX512_IFMA | AVX512_VBMI | AVX512_VBMI2 | AVX512_VNNI
            | AVX512_BITALG | AVX512_VPOPCNTDQ | AVX512_BF16 | AVX_VNNI | GFNI | VAES | VPCLMULQDQ
    )
}

/// Members of the allowed extensions that touch segments or system state, have an implicit address, move `%rsp` by two, or
/// are obsolete.
fn is_banned(code: Code) -> bool {
    has_banned_mnemonic(code) || is_banned_form(code) || is_banned_in_32_bits(code)
}

fn has_banned_mnemonic(code: Code) -> bool {
    use Mnemonic::*;
    let mnemonic = code.mnemonic();
    matches!(mnemonic, Enter | Leave | Popf | Pushf)
        || matches!(mnemonic, Lar | Lsl | Lfs | Lgs | Lss | Sgdt | Sidt | Sldt | Smsw | Str | Verr | Verw)
}

#[rustfmt::skip]
fn is_banned_form(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Mov_Sreg_rm16 | Mov_Sreg_r32m16 | Mov_Sreg_r64m16
            | Pushw_FS | Pushq_FS | Popw_FS | Popq_FS | Pushw_GS | Pushq_GS | Popw_GS | Popq_GS
            | Push_rm16 | Pop_rm16
            | Bswap_r16 | Movsxd_r16_rm16 | Fldenv_m14byte | Fnstenv_m14byte | Fneni | Fndisi | Fnsetpm
            | Fstpnce_sti
    )
}

/// Instructions that only 32-bit code has.
#[rustfmt::skip]
fn is_banned_in_32_bits(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Aaa | Aas | Daa | Das | Aad_imm8 | Aam_imm8 | Salc | Pushaw | Pushad | Popaw | Popad | Pushfd | Popfd
            | Arpl_rm16_r16 | Arpl_r32m16_r32 | Bound_r16_m1616 | Bound_r32_m3232
            | Lds_r16_m1616 | Lds_r32_m1632 | Les_r16_m1616 | Les_r32_m1632
            | Pushw_ES | Pushd_ES | Popw_ES | Popd_ES | Pushw_CS | Pushd_CS | Pushw_SS | Pushd_SS | Popw_SS | Popd_SS
            | Pushw_DS | Pushd_DS | Popw_DS | Popd_DS | Pushd_FS | Popd_FS | Pushd_GS | Popd_GS
            | Add_rm8_imm8_82 | Or_rm8_imm8_82 | Adc_rm8_imm8_82 | Sbb_rm8_imm8_82
            | And_rm8_imm8_82 | Sub_rm8_imm8_82 | Xor_rm8_imm8_82 | Cmp_rm8_imm8_82
    )
}
