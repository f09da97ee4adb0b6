//! Saves and restores the x87 and SSE state with plain loads and stores, and wider vectors with the runtime's help.
//!
//! `cpuid` must show `fxsave` and `xsave`, since programs take them as the sign of SSE and AVX. The verifier refuses both:
//! they reach state that crossings do not wipe. These stand-ins write the same format. They report every component that
//! is asked for as in use, and the addresses of the last x87 instruction and its operand as zero.

use super::build::{at, known, lea, load, low, memory_operand, store};
use super::scratch::Borrowed;
use crate::atom::{JE_SHORT, JMP_SHORT};
use crate::{Assembler, Conventions, Error, Label, Live, Op};
use halite_verifier::layout::{RESTORE_VECTORS, SAVE_VECTORS};
use iced_x86::Register::{AL, AX, EAX, ECX, EDX, R11, RAX, RCX, RDX, RSP, XMM0};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, Register};

/// Offsets in the environment of `fnstenv`, and its size.
const STATUS: i64 = 4;
const TAGS: i64 = 8;
const ENVIRONMENT: i64 = 28;
/// Offsets in the area of `fxsave` and `xsave`.
const MXCSR: i64 = 24;
const X87_REGISTERS: i64 = 32;
const SSE_REGISTERS: i64 = 160;
const IN_USE: i64 = 512;
/// The components of `xsave`.
const X87: i32 = 1;
const SSE: i32 = 2;
const AVX: i32 = 4;
const AVX512: i32 = 0xe0;

/// Writes the stand-in for one instruction.
struct Writer<'w, 'o> {
    asm: &'w mut Assembler<'o>,
    /// The register that points to the instruction's operand.
    area: Register,
    /// The offsets from the stack pointer of two environments, for the real one and a temporary one.
    environments: [i64; 2],
}

impl Assembler<'_> {
    pub(super) fn save_or_restore_state(&mut self, op: &Op) -> Result<(), Error> {
        use Mnemonic::*;
        let instruction = &op.instruction;
        let operands = Live::all_of([instruction.memory_base(), instruction.memory_index()]);
        let calls_runtime = matches!(instruction.mnemonic(), Xsave | Xsave64 | Xrstor | Xrstor64);
        let clobbered = &[RAX, RCX, RDX, R11][..if calls_runtime { 4 } else { 3 }];
        let fixed = Live::all_of(clobbered.iter().copied());
        let flags = op.live & Live::FLAGS;
        self.park(flags, 0)?;
        let mut borrowed = Borrowed::new(self, op.live | operands | fixed, operands | fixed);
        let area = borrowed.take(self)?;
        self.guard(&Op { live: Live::ALL, ..op.replace(lea(low(area), memory_operand(instruction))) })?;
        clobbered.iter().try_for_each(|&register| borrowed.take_this(self, register))?;
        let environments = [self.reserve_scratch(32), self.reserve_scratch(32)];
        let area = self.target().word(area);
        let mut writer = Writer { asm: self, area, environments };
        match instruction.mnemonic() {
            Fxsave | Fxsave64 => writer
                .save_x87()
                .and_then(|()| writer.save_mxcsr())
                .and_then(|()| writer.move_sse(Code::Movaps_xmmm128_xmm))?,
            Fxrstor | Fxrstor64 => {
                writer.move_sse(Code::Movaps_xmm_xmmm128)?;
                writer.on_area(Code::Ldmxcsr_m32, MXCSR)?;
                writer.restore_x87()?;
            }
            Xsave | Xsave64 => writer.xsave()?,
            Xrstor | Xrstor64 => writer.xrstor()?,
            Frstor => writer.frstor()?,
            _ => writer.fnsave(instruction.mnemonic() == Fsave)?,
        }
        self.release_scratch(64);
        borrowed.give_back(self, 0)?;
        self.unpark(flags)
    }
}

impl Writer<'_, '_> {
    fn put(&mut self, instruction: Result<Instruction, iced_x86::IcedError>) -> Result<(), Error> {
        self.asm.put_guarded(known(instruction))
    }

    fn plain(&mut self, code: Code) -> Result<(), Error> {
        self.asm.put_guarded(Instruction::with(code))
    }

    fn on_area(&mut self, code: Code, offset: i64) -> Result<(), Error> {
        self.put(Instruction::with1(code, at(self.area, offset)))
    }

    /// A field of the real environment (0) or the temporary one (1).
    fn environment(&self, which: usize, offset: i64) -> MemoryOperand {
        at(self.asm.target().word(RSP), self.environments[which] + offset)
    }

    fn set(&mut self, memory: MemoryOperand, value: i32) -> Result<(), Error> {
        self.put(Instruction::with2(Code::Mov_rm32_imm32, memory, value))
    }

    fn load_16(&mut self, memory: MemoryOperand) -> Result<(), Error> {
        self.put(Instruction::with2(Code::Movzx_r32_rm16, EAX, memory))
    }

    /// Loads an environment in which no exception is unmasked, with the real one's top of stack and these tags.
    fn load_quiet_environment(&mut self, tags: i32) -> Result<(), Error> {
        const TOP: i32 = 0x3800;
        for (offset, value) in [(0, 0x37f), (TAGS, tags), (12, 0), (16, 0), (20, 0), (24, 0)] {
            self.set(self.environment(1, offset), value)?;
        }
        self.load_16(self.environment(0, STATUS))?;
        self.put(Instruction::with2(Code::And_rm32_imm32, EAX, TOP))?;
        self.asm.put_guarded(store(self.environment(1, STATUS), EAX))?;
        self.put(Instruction::with1(Code::Fldenv_m28byte, self.environment(1, 0)))
    }

    /// Stores the eight registers, whatever their tags say. Popping leaves their contents as they are.
    fn store_x87_registers(&mut self, start: i64, stride: i64) -> Result<(), Error> {
        self.put(Instruction::with1(Code::Fnstenv_m28byte, self.environment(0, 0)))?;
        self.load_quiet_environment(0)?;
        (0..8).try_for_each(|number| self.on_area(Code::Fstp_m80fp, start + stride * number))
    }

    /// Loads the eight registers, and then the real environment.
    fn load_x87_registers(&mut self, start: i64, stride: i64) -> Result<(), Error> {
        self.plain(Code::Fninit)?;
        self.load_quiet_environment(0xffff)?;
        (0..8).rev().try_for_each(|number| self.on_area(Code::Fld_m80fp, start + stride * number))?;
        self.put(Instruction::with1(Code::Fldenv_m28byte, self.environment(0, 0)))
    }

    /// For each step, ors `%eax` with itself shifted, and masks it.
    fn fold_bits(&mut self, shift: Code, steps: &[(i32, i32)]) -> Result<(), Error> {
        steps.iter().try_for_each(|&(count, mask)| {
            self.put(Instruction::with2(Code::Mov_r32_rm32, EDX, EAX))?;
            self.put(Instruction::with2(shift, EDX, count))?;
            self.put(Instruction::with2(Code::Or_r32_rm32, EAX, EDX))?;
            self.put(Instruction::with2(Code::And_rm32_imm32, EAX, mask))
        })
    }

    fn save_x87(&mut self) -> Result<(), Error> {
        let unused = (0..8).flat_map(|number| [8, 12].map(|offset| X87_REGISTERS + 16 * number + offset));
        [8, 12, 16, 20].into_iter().chain(unused).try_for_each(|offset| self.set(at(self.area, offset), 0))?;
        self.store_x87_registers(X87_REGISTERS, 16)?;
        self.put(Instruction::with1(Code::Fldenv_m28byte, self.environment(0, 0)))?;
        for (from, to) in [(0, 0), (STATUS, 2)] {
            self.load_16(self.environment(0, from))?;
            self.put(Instruction::with2(Code::Mov_rm16_r16, at(self.area, to), AX))?;
        }
        // A register has two bits of tag, both set if it is empty. Here it has one, set if it is not.
        self.load_16(self.environment(0, TAGS))?;
        self.put(Instruction::with1(Code::Not_rm32, EAX))?;
        self.fold_bits(Code::Shr_rm32_imm8, &[(1, 0x5555), (1, 0x3333), (2, 0x0f0f), (4, 0xff)])?;
        self.asm.put_guarded(store(at(self.area, 4), EAX))
    }

    fn restore_x87(&mut self) -> Result<(), Error> {
        for (from, to) in [(0, 0), (2, STATUS)] {
            self.load_16(at(self.area, from))?;
            self.asm.put_guarded(store(self.environment(0, to), EAX))?;
        }
        self.put(Instruction::with2(Code::Movzx_r32_rm8, EAX, at(self.area, 4)))?;
        self.fold_bits(Code::Shl_rm32_imm8, &[(4, 0x0f0f), (2, 0x3333), (1, 0x5555), (1, 0xffff)])?;
        self.put(Instruction::with1(Code::Not_rm32, EAX))?;
        self.asm.put_guarded(store(self.environment(0, TAGS), EAX))?;
        [12, 16, 20, 24].into_iter().try_for_each(|offset| self.set(self.environment(0, offset), 0))?;
        self.load_x87_registers(X87_REGISTERS, 16)
    }

    fn save_mxcsr(&mut self) -> Result<(), Error> {
        self.on_area(Code::Stmxcsr_m32, MXCSR)?;
        // The bits that every 64-bit processor has.
        self.set(at(self.area, MXCSR + 4), 0xffff)
    }

    /// The number of each vector register.
    fn vectors(&self) -> std::ops::Range<u32> {
        0..self.asm.target().bitness() / 4
    }

    /// Loads or stores the SSE registers. Like the real instructions, this faults if the area is not aligned.
    fn move_sse(&mut self, code: Code) -> Result<(), Error> {
        self.vectors().try_for_each(|number| {
            let (register, memory) = (XMM0 + number, at(self.area, SSE_REGISTERS + 16 * i64::from(number)));
            self.put(match code {
                Code::Movaps_xmm_xmmm128 => Instruction::with2(code, register, memory),
                _ => Instruction::with2(code, memory, register),
            })
        })
    }

    /// Leaves in `%ecx` the components that are both asked for and enabled.
    fn find_components(&mut self) -> Result<(), Error> {
        self.asm.put_guarded(store(self.environment(1, 0), EAX))?;
        self.put(Instruction::with2(Code::Xor_r32_rm32, ECX, ECX))?;
        self.plain(Code::Xgetbv)?;
        self.asm.put_guarded(load(ECX, self.environment(1, 0)))?;
        self.put(Instruction::with2(Code::And_r32_rm32, ECX, EAX))
    }

    /// Jumps to the label that it returns, unless a test finds a bit set.
    fn skip_unless(&mut self, test: Result<Instruction, iced_x86::IcedError>) -> Result<Label, Error> {
        let skip = self.asm.label();
        self.put(test)?;
        self.asm.jump_to(JE_SHORT, skip);
        Ok(skip)
    }

    fn if_asked(&mut self, components: i32, body: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let skip = self.skip_unless(Instruction::with2(Code::Test_rm32_imm32, ECX, components))?;
        body(self)?;
        self.asm.bind(skip);
        Ok(())
    }

    fn xsave(&mut self) -> Result<(), Error> {
        self.find_components()?;
        self.if_asked(X87, Self::save_x87)?;
        self.if_asked(SSE | AVX, Self::save_mxcsr)?;
        self.if_asked(SSE, |writer| writer.move_sse(Code::Movaps_xmmm128_xmm))?;
        // A component that no instruction can change is in its initial state. The runtime marks the wide ones.
        self.put(Instruction::with2(Code::Mov_r32_rm32, EAX, ECX))?;
        self.put(Instruction::with1(Code::Not_rm32, EAX))?;
        self.put(Instruction::with2(Code::And_rm32_r32, at(self.area, IN_USE), EAX))?;
        self.put(Instruction::with2(Code::Mov_r32_rm32, EAX, ECX))?;
        self.put(Instruction::with2(Code::And_AL_imm8, AL, X87 | SSE))?;
        self.put(Instruction::with2(Code::Or_rm8_r8, at(self.area, IN_USE), AL))?;
        self.ask_runtime(SAVE_VECTORS)
    }

    /// Has the runtime deal with the components of AVX and AVX-512, since only it knows which the module can use. This
    /// overwrites `%ecx`.
    fn ask_runtime(&mut self, system_call: u32) -> Result<(), Error> {
        self.if_asked(AVX | AVX512, |writer| {
            writer.put(Instruction::with2(Code::Shl_rm64_imm8, RCX, 32))?;
            writer.asm.put_guarded(lea(RDX, MemoryOperand::with_base_index(RCX, writer.area)))?;
            writer.put(Instruction::with2(Code::Mov_r32_imm32, EAX, system_call))?;
            writer.plain(Code::Syscall)
        })
    }

    /// Loads a component that is asked for, or resets it if the area does not have it.
    fn restore(
        &mut self,
        component: i32,
        load: impl FnOnce(&mut Self) -> Result<(), Error>,
        reset: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.if_asked(component, |writer| {
            let absent =
                writer.skip_unless(Instruction::with2(Code::Test_rm8_imm8, at(writer.area, IN_USE), component))?;
            let done = writer.asm.label();
            load(writer)?;
            writer.asm.jump_to(JMP_SHORT, done);
            writer.asm.bind(absent);
            reset(writer)?;
            writer.asm.bind(done);
            Ok(())
        })
    }

    fn xrstor(&mut self) -> Result<(), Error> {
        let on_itself = |code| {
            move |writer: &mut Self| {
                writer
                    .vectors()
                    .try_for_each(|number| writer.put(Instruction::with2(code, XMM0 + number, XMM0 + number)))
            }
        };
        self.find_components()?;
        self.if_asked(SSE | AVX, |writer| writer.on_area(Code::Ldmxcsr_m32, MXCSR))?;
        self.restore(SSE, |writer| writer.move_sse(Code::Movaps_xmm_xmmm128), on_itself(Code::Xorps_xmm_xmmm128))?;
        self.restore(X87, Self::restore_x87, |writer| {
            [Code::Fninit]
                .into_iter()
                .chain([Code::Fldz; 8])
                .chain([Code::Fninit])
                .try_for_each(|code| writer.plain(code))
        })?;
        self.ask_runtime(RESTORE_VECTORS)
    }

    fn fnsave(&mut self, waits: bool) -> Result<(), Error> {
        if waits {
            self.plain(Code::Wait)?;
        }
        self.store_x87_registers(ENVIRONMENT, 10)?;
        self.copy_environment(|writer, offset| [writer.environment(0, offset), at(writer.area, offset)])?;
        self.plain(Code::Fninit)
    }

    fn frstor(&mut self) -> Result<(), Error> {
        self.copy_environment(|writer, offset| [at(writer.area, offset), writer.environment(0, offset)])?;
        self.load_x87_registers(ENVIRONMENT, 10)
    }

    fn copy_environment(&mut self, ends: impl Fn(&Self, i64) -> [MemoryOperand; 2]) -> Result<(), Error> {
        (0..ENVIRONMENT).step_by(4).try_for_each(|offset| {
            let [from, to] = ends(self, offset);
            self.asm.put_guarded(load(EAX, from))?;
            self.asm.put_guarded(store(to, EAX))
        })
    }
}
