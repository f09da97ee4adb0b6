//! Native Client lets `cpuid` run. Libraries pick their code by it, so its answer must leave out what would become a trap.

use crate::atom::JNE_SHORT;
use crate::guard::build::{known, low, truncate};
use crate::guard::scratch::Borrowed;
use crate::{Assembler, Error, Live, Op};
use iced_x86::Register::{EAX, EBX, ECX, EDX};
use iced_x86::{Code, Instruction, Register};

/// For each leaf, the bits to clear.
const HIDDEN: [(u32, &[(Register, u32)]); 3] = [
    // PCLMUL, FMA, AES, XSAVE, OSXSAVE, AVX, F16C and RDRAND. Native Client has only part of AVX.
    (1, &[(ECX, 1 << 1 | 1 << 12 | 0b11_1111 << 25)]),
    (7, &[(EAX, !0), (EBX, !0), (ECX, !0), (EDX, !0)]),
    // SSE4a, XOP, FMA4 and TBM; RDTSCP and 3DNow!.
    (0x8000_0001, &[(ECX, 1 << 6 | 1 << 11 | 1 << 16 | 1 << 21), (EDX, 1 << 27 | 0b11 << 30)]),
];

impl Assembler<'_> {
    pub(super) fn filtered_cpuid(&mut self, op: &Op) -> Result<(), Error> {
        let mut borrowed = Borrowed::around(self, &op.instruction, op.live);
        let leaf = low(borrowed.take(self)?);
        self.park(op.live & Live::FLAGS, 0)?;
        self.put_safe(&truncate(leaf, EAX).into())?;
        self.put_safe(&Instruction::with(Code::Cpuid).into())?;
        for (number, masks) in HIDDEN {
            let other = self.label();
            self.put_safe(&known(Instruction::with2(Code::Cmp_rm32_imm32, leaf, number)).into())?;
            self.jump_to(JNE_SHORT, other);
            for &(register, bits) in masks {
                self.put_safe(&known(Instruction::with2(Code::And_rm32_imm32, register, !bits)).into())?;
            }
            self.bind(other);
        }
        self.unpark(op.live & Live::FLAGS)?;
        borrowed.give_back(self, 0)
    }
}
