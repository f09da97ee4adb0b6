//! The design's rules, stated afresh on what `iced-x86` knows of each instruction.
//!
//! Nothing here shares logic with the verifier. Where the verifier matches exact guard sequences,
//! this follows what each register may hold.

use super::layout::*;
use super::{MachineState, Mode, Verified};
use iced_x86::*;
use std::{format, string::String};
use yaxpeax_arch::LengthedInstruction;

/// What an instruction needs from its surroundings to be safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// A valid direct target.
    Landing,
    /// A bundle of the region in its register.
    Destination,
    /// Pointers into the region.
    Pointers,
    /// A stack access before the next branch or step.
    Probe,
    /// An address in the region in its source register.
    Stack,
    /// A bundle of the region on top of a stack that no one else can write.
    Return,
}

/// An instruction that is safe once its need is met.
pub struct Opinion {
    pub instruction: Instruction,
    pub need: Need,
    pub state: MachineState,
    /// It cannot complete without touching memory near `%rsp`.
    pub probes: bool,
    /// The general registers that it may change, one bit each.
    pub writes: u16,
    /// Those of them that it names.
    pub named_writes: u16,
}

/// What the verifier says of some code.
pub trait Claims {
    /// Whether a thread may be at `address` with any registers.
    fn may_land(&self, address: u32) -> bool;
    fn state(&self) -> MachineState;
}

impl Claims for Verified {
    fn may_land(&self, address: u32) -> bool {
        self.may_land(address)
    }

    fn state(&self) -> MachineState {
        self.state()
    }
}

pub struct Oracle {
    factory: InstructionInfoFactory,
    mode: Mode,
}

macro_rules! ensure {
    ($holds:expr, $complaint:literal) => {
        if !$holds {
            return Err($complaint);
        }
    };
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn bit(register: Register) -> u16 {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

#[rustfmt::skip]
const NEWER: &[CpuidFeature] = {
    use CpuidFeature::*;
    &[
        GFNI, VAES, VPCLMULQDQ, AVX_VNNI, AVX512F, AVX512VL, AVX512BW, AVX512CD, AVX512DQ, AVX512_IFMA, AVX512_VBMI,
        AVX512_VBMI2, AVX512_VNNI, AVX512_BITALG, AVX512_VPOPCNTDQ, AVX512_BF16,
    ]
};

pub fn is_promised(feature: &CpuidFeature) -> bool {
    use CpuidFeature::*;
    #[rustfmt::skip]
    const PROMISED: &[CpuidFeature] = &[
        INTEL8086, INTEL386, X64, INTEL186, INTEL286, INTEL486, AVX, AVX2, SSE, SSE2, FMA, SSE3, SSSE3,
        SSE4_1, SSE4_2, CMOV, CX8, CMPXCHG16B, FPU, FPU287, FPU387, MMX, F16C, BMI1, BMI2, LZCNT, MOVBE,
        POPCNT, AES, SHA, PCLMULQDQ, ADX, TSC, RDTSCP, RDRAND, RDSEED, XSAVE, PAUSE, PREFETCHW,
        MULTIBYTENOP,
    ];
    PROMISED.contains(feature) || NEWER.contains(feature)
}

/// Members of the promised extensions whose danger does not show in their operands.
fn is_banned(i: &Instruction) -> bool {
    use Mnemonic::*;
    match i.mnemonic() {
        Bt | Bts | Btr | Btc => i.op0_kind() == OpKind::Memory && i.op1_kind() == OpKind::Register,
        Popf | Popfq | Enter | Leave | Sgdt | Sidt | Sldt | Str | Smsw | Lar | Lsl | Verr | Verw => true,
        _ => i.is_save_restore_instruction() || i.is_privileged() && i.mnemonic() != Hlt,
    }
}

impl Oracle {
    pub fn new(mode: Mode) -> Self {
        Oracle { factory: InstructionInfoFactory::new(), mode }
    }

    /// Judges the instruction at the front of `bytes`, loaded at `address`.
    pub fn judge(&mut self, bytes: &[u8], address: u64) -> Result<Opinion, &'static str> {
        let i = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        let amd = Decoder::with_ip(64, bytes, address, DecoderOptions::AMD).decode();
        ensure!(!i.is_invalid(), "iced cannot decode it");
        ensure!(i.eq_all_bits(&amd), "Intel and AMD disagree");
        match yaxpeax_x86::amd64::InstDecoder::default().decode_slice(bytes) {
            Ok(other) => ensure!(other.len().to_const() == i.len() as u64, "iced and yaxpeax disagree on the length"),
            // It knows only part of these extensions. The processor test has the last word on them.
            Err(_) => {
                ensure!(i.cpuid_features().iter().any(|feature| NEWER.contains(feature)), "yaxpeax cannot decode it")
            }
        }
        ensure!(i.cpuid_features().iter().all(is_promised) && !is_banned(&i), "it is not on the list");

        let info = self.factory.info(&i);
        let (mut state, mut writes, mut named_writes) = (implied_state(&i), 0, 0);
        for used in info.used_registers() {
            let register = used.register();
            state.x87 |= register.is_st() || register.is_mm();
            state.xmm |= register.is_vector_register();
            state.avx512 |= register.is_k();
            let is_plain = register.is_gpr()
                || register.is_k()
                || register.is_st()
                || register.is_mm()
                || register.is_vector_register();
            ensure!(is_plain || !is_write(used.access()), "it writes a special register");
            writes |= if is_write(used.access()) { bit(register) } else { 0 };
        }
        for operand in (0..i.op_count()).filter(|&operand| i.op_kind(operand) == OpKind::Register) {
            let register = i.op_register(operand);
            ensure!(!register.is_segment_register(), "it names a segment");
            state.ymm |= register.is_ymm();
            named_writes |= if is_write(info.op_access(operand)) { bit(register) } else { 0 };
        }

        let mut probes = false;
        for memory in info.used_memory() {
            ensure!(memory.memory_size().size() <= 108, "it reaches too far");
            let is_wide = memory.address_size() == CodeSize::Code64;
            let is_unindexed = is_wide && memory.index() == Register::None;
            let displacement = memory.displacement() as i64;
            let is_confined = match (memory.segment(), memory.base()) {
                (Register::GS, _) if !is_wide => !i.is_string_instruction(),
                (Register::GS, Register::None) => is_unindexed && (0..1 << 31).contains(&displacement),
                (Register::FS, Register::None) => {
                    let is_load = i.code() == Code::Mov_r64_rm64 && is_unindexed;
                    is_load && self.mode == Mode::Threaded { fs_offset: displacement as i32 }
                }
                (Register::GS | Register::FS, _) => false,
                (_, Register::RSP) => {
                    probes |= matches!(memory.access(), OpAccess::Read | OpAccess::Write | OpAccess::ReadWrite)
                        && !is_masked_move(&i);
                    // `pop` computes its address after it has moved `%rsp`.
                    let popped = if i.mnemonic() == Mnemonic::Pop && is_write(memory.access()) { 8 } else { 0 };
                    is_unindexed && (displacement - popped).abs() <= MAX_STACK_DISPLACEMENT.into()
                }
                (_, Register::RSI | Register::RDI) => is_wide && i.is_string_instruction(),
                (_, Register::None) => i.memory_base() == Register::RIP && memory.displacement() < REGION_SIZE,
                _ => false,
            };
            ensure!(is_confined, "its address is not confined");
        }

        let need = need(&i, writes, named_writes)?;
        Ok(Opinion { instruction: i, need, state, probes, writes, named_writes })
    }

    /// Checks a text that the verifier has accepted, believing nothing but where branches may land.
    pub fn audit(&mut self, text: &[u8], verified: &Verified) -> Result<(), String> {
        self.audit_at(TEXT_START, text, verified)
    }

    /// The same, for a text at `start`.
    pub fn audit_at(&mut self, start: u32, text: &[u8], verified: &impl Claims) -> Result<(), String> {
        let (mut offset, mut flow) = (0, Flow::default());
        while offset < text.len() {
            let address = start + offset as u32;
            let opinion = self.judge(&text[offset..], address.into());
            let length = opinion.and_then(|opinion| {
                flow.follow(&opinion, verified, self.mode)?;
                Ok(opinion.instruction.len())
            });
            offset += length.map_err(|complaint| format!("{address:#x}: {complaint}"))?;
        }
        if flow.owes_probe { Err("the text ends after a step".into()) } else { Ok(()) }
    }
}

fn is_masked_move(i: &Instruction) -> bool {
    use Mnemonic::*;
    i.op_mask() != Register::None || matches!(i.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
}

fn implied_state(i: &Instruction) -> MachineState {
    use {CpuidFeature::*, Mnemonic::*};
    let is_x87 = i.cpuid_features().iter().any(|feature| matches!(feature, FPU | FPU287 | FPU387 | MMX));
    MachineState {
        x87: is_x87 || i.mnemonic() == Wait,
        x87_pointers: matches!(i.mnemonic(), Fnstenv | Fnsave),
        avx512: i.encoding() == EncodingKind::EVEX,
        reads_mxcsr: matches!(i.mnemonic(), Stmxcsr | Vstmxcsr),
        writes_mxcsr: matches!(i.mnemonic(), Ldmxcsr | Vldmxcsr),
        direction_flag: (i.rflags_modified() & !i.rflags_cleared()) & RflagsBits::DF != 0,
        ..MachineState::default()
    }
}

/// Whether `claimed` includes everything in `touched`.
pub fn covers(claimed: MachineState, touched: MachineState) -> bool {
    let parts = |s: MachineState| {
        [s.x87, s.x87_pointers, s.xmm, s.ymm, s.avx512, s.reads_mxcsr, s.writes_mxcsr, s.direction_flag]
    };
    parts(claimed).into_iter().zip(parts(touched)).all(|(claimed, touched)| claimed || !touched)
}

fn need(i: &Instruction, writes: u16, named_writes: u16) -> Result<Need, &'static str> {
    ensure!(i.rflags_modified() & (RflagsBits::IF | RflagsBits::AC) == 0, "it changes a system flag");
    if named_writes & bit(Register::RSP) != 0 {
        ensure!(i.op0_register() == Register::RSP, "it writes %rsp in passing");
        let is_on_stack = i.memory_base() == Register::RSP && i.memory_index() == Register::None;
        let step = match (i.mnemonic(), i.try_immediate(1).map(|value| value as i64)) {
            (Mnemonic::Add | Mnemonic::Sub, Ok(step)) | (Mnemonic::And, Ok(step @ ..0)) => step,
            (Mnemonic::Lea, _) if is_on_stack => i.memory_displacement64() as i64,
            (Mnemonic::Mov, _) if i.op1_kind() == OpKind::Register => return Ok(Need::Stack),
            _ => return Err("it writes %rsp"),
        };
        ensure!(step.abs() <= MAX_STACK_STEP.into(), "its step is too large");
        return Ok(Need::Probe);
    }
    ensure!(writes & bit(Register::RSP) == 0 || i.stack_pointer_increment().abs() == 8, "it moves %rsp");
    use FlowControl::*;
    Ok(match i.flow_control() {
        Next if i.is_string_instruction() => Need::Pointers,
        Next | Exception => Need::Nothing,
        UnconditionalBranch | ConditionalBranch | Call if i.op0_kind() == OpKind::NearBranch64 => Need::Landing,
        IndirectBranch | IndirectCall if i.op0_register().is_gpr64() => Need::Destination,
        Return if i.code() == Code::Retnq => Need::Return,
        _ => return Err("it transfers control"),
    })
}

/// What is known of a register, whatever it held at the last place where a branch may land.
#[derive(Clone, Copy, Default, PartialEq)]
enum Value {
    #[default]
    Unknown,
    Base,
    Offset {
        is_bundle: bool,
    },
    InRegion {
        is_bundle: bool,
    },
}

#[derive(Default)]
struct Flow {
    registers: [Value; 16],
    /// What the instruction before left on top of the stack.
    pushed: Value,
    owes_probe: bool,
}

impl Flow {
    fn value(&self, register: Register) -> Value {
        if register.is_gpr64() { self.registers[register.number()] } else { Value::Unknown }
    }

    fn follow(&mut self, opinion: &Opinion, verified: &impl Claims, mode: Mode) -> Result<(), &'static str> {
        const BUNDLE: Value = Value::InRegion { is_bundle: true };
        let i = &opinion.instruction;
        if verified.may_land(i.ip32()) {
            (self.registers, self.pushed) = Default::default();
        }
        let mut inside = i.ip32() + 1..i.next_ip32();
        ensure!(!inside.any(|at| at % BUNDLE_SIZE == 0 || verified.may_land(at)), "a branch can land in it");
        ensure!(!i.ip32().is_multiple_of(BUNDLE_SIZE) || verified.may_land(i.ip32()), "a guard spans bundles");
        ensure!(covers(verified.state(), opinion.state), "it touches unreported state");

        let in_region = |register| matches!(self.value(register), Value::InRegion { .. } | Value::Base);
        let is_met = match opinion.need {
            Need::Nothing => true,
            Need::Landing => u32::try_from(i.near_branch64()).is_ok_and(|target| verified.may_land(target)),
            Need::Destination => self.value(i.op0_register()) == BUNDLE,
            Need::Pointers => i.op_kinds().all(|kind| match kind {
                OpKind::MemorySegRSI => in_region(Register::RSI),
                OpKind::MemoryESRDI => in_region(Register::RDI),
                _ => kind == OpKind::Register,
            }),
            Need::Probe => !self.owes_probe,
            Need::Stack => in_region(i.op1_register()),
            Need::Return => matches!(mode, Mode::Fast | Mode::FastAtZero) && self.pushed == BUNDLE,
        };
        ensure!(is_met, "its guard is missing");
        self.owes_probe = opinion.need == Need::Probe || self.owes_probe && !opinion.probes;
        let is_branch = matches!(opinion.need, Need::Landing | Need::Destination | Need::Return);
        ensure!(!(self.owes_probe && is_branch), "it branches after a step");
        ensure!(i.mnemonic() != Mnemonic::Call || i.next_ip32().is_multiple_of(BUNDLE_SIZE), "it returns mid-bundle");

        let result = self.result(i);
        let is_on_top =
            (i.memory_base(), i.memory_index(), i.memory_displacement64()) == (Register::RSP, Register::None, 0);
        let masks_top = i.code() == Code::And_rm64_imm32 && is_on_top && i.immediate(1) & !0xffff_ffe0 == 0;
        self.pushed = match i.mnemonic() {
            Mnemonic::Push => self.value(i.op0_register()),
            _ if masks_top && mode == Mode::FastAtZero => BUNDLE,
            _ => Value::Unknown,
        };
        for number in (0..16).filter(|number| opinion.writes >> number & 1 == 1) {
            self.registers[number] = result;
        }
        Ok(())
    }

    /// What `i` leaves in the one register that it writes.
    fn result(&self, i: &Instruction) -> Value {
        use Mnemonic::*;
        let sum = |a, b| match (a, b) {
            (Value::Offset { is_bundle }, Value::Base) | (Value::Base, Value::Offset { is_bundle }) => {
                Value::InRegion { is_bundle }
            }
            _ => Value::Unknown,
        };
        let reads_base = i.memory_base() == Register::RIP
            && i.ip_rel_memory_address() == BASE_WORD.into()
            && !matches!(i.segment_prefix(), Register::FS | Register::GS);
        let target = i.op0_register();
        match i.mnemonic() {
            And if target.is_gpr32() => Value::Offset {
                is_bundle: i.try_immediate(1).is_ok_and(|mask| mask.is_multiple_of(BUNDLE_SIZE.into())),
            },
            Mov | Lea if target.is_gpr32() => Value::Offset { is_bundle: false },
            Mov if target.is_gpr64() && reads_base => Value::Base,
            Add if reads_base => sum(self.value(target), Value::Base),
            Lea if target.is_gpr64() && i.memory_index_scale() == 1 && i.memory_displacement64() == 0 => {
                sum(self.value(i.memory_base()), self.value(i.memory_index()))
            }
            _ => Value::Unknown,
        }
    }
}
