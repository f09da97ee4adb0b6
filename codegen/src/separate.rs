//! Takes the data out of the code that Cranelift emitted.
//!
//! Cranelift puts a function's constants after its code, and each jump table straight after its jump. A sandbox's text
//! holds only instructions, so both move to a pool in read-only data.
//!
//! Every instruction keeps its offset, and what is removed becomes `nop`s, which the assembler drops. So Cranelift's
//! metadata still describes the result.
//!
//! The buffer does not say where its data is, but its source ranges do: they cover all code, with or without a
//! location, and each block ends one. So the last ends where the constants begin, and a table ends with its jump's.

use cranelift_codegen::{Final, MachBufferFinalized};
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, MemoryOperand, Register};
use object::elf;

const NOP: u8 = 0x90;
const POP_RBP: u8 = 0x5d;
/// The strictest alignment that Cranelift gives a constant.
pub const POOL_ALIGN: usize = 16;

/// A function's constants and jump tables.
#[derive(Default)]
pub struct Pool {
    pub bytes: Vec<u8>,
    /// The fields of the code that point into the pool.
    pub uses: Vec<PoolUse>,
    /// The offset of each table entry, and the offset in the code whose 32-bit address it holds.
    pub entries: Vec<(u32, u32)>,
}

/// A relocation in the code against the start of the pool.
pub struct PoolUse {
    pub offset: u32,
    pub kind: u32,
    pub addend: i64,
}

/// Splits a function into its code and its pool. `None` means that it is not laid out as described above.
pub fn separate(buffer: &MachBufferFinalized<Final>) -> Option<(Vec<u8>, Pool)> {
    let ranges = buffer.get_srclocs_sorted();
    let code_end = ranges.last()?.end as usize;
    let original = buffer.data().get(..code_end)?;
    let mut code = original.to_vec();
    let mut pool = Pool::default();

    let pool_start = code_end - code_end % POOL_ALIGN;
    if code_end < buffer.data().len() {
        pool.bytes.resize(code_end - pool_start, 0);
        pool.bytes.extend(&buffer.data()[code_end..]);
    }

    let mut decoder = Decoder::new(64, original, DecoderOptions::NONE);
    let mut instruction = Instruction::default();
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        let (start, end) = (instruction.ip() as usize, instruction.next_ip() as usize);
        if instruction.is_invalid() {
            return None;
        }
        if is_frame_reset(&instruction) && original.get(end) == Some(&POP_RBP) {
            code[start..end].fill(NOP);
        }
        // A displacement of zero has a relocation.
        if !instruction.is_ip_rel_memory_operand() || instruction.ip_rel_memory_address() == instruction.next_ip() {
            continue;
        }
        let target = instruction.ip_rel_memory_address() as usize;
        if target >= code_end {
            let field = start + decoder.get_constant_offsets(&instruction).displacement_offset();
            code[field..field + 4].fill(0);
            let addend = (target - pool_start) as i64 - (end - field) as i64;
            pool.uses.push(PoolUse { offset: field as u32, kind: elf::R_X86_64_PC32, addend });
        } else if let Some(dispatch) = Dispatch::at(original, &instruction) {
            let table_end = ranges[ranges.partition_point(|range| range.end as usize <= start)].end as usize;
            dispatch.move_table(table_end, &mut code, &mut pool)?;
            decoder.set_position(table_end).ok()?;
            decoder.set_ip(table_end as u64);
        }
    }
    Some((code, pool))
}

/// Cranelift's epilogue has undone the frame by the time it reaches `mov %rbp,%rsp`, which would need a guard.
fn is_frame_reset(instruction: &Instruction) -> bool {
    instruction.code() == Code::Mov_rm64_r64
        && instruction.op0_register() == Register::RSP
        && instruction.op1_register() == Register::RBP
}

/// `lea table(%rip),%rA; movslq (%rA,%rI,4),%rB; add %rB,%rA; jmp *%rA`, where `%rB` is dead afterwards.
struct Dispatch {
    start: usize,
    jump: usize,
    table: usize,
    index: Register,
    target: Register,
}

impl Dispatch {
    fn at(code: &[u8], lea: &Instruction) -> Option<Self> {
        let mut decoder = Decoder::with_ip(64, &code[lea.next_ip() as usize..], lea.next_ip(), DecoderOptions::NONE);
        let [load, add, jump] = [(); 3].map(|()| decoder.decode());
        let is_dispatch = [lea, &load, &add, &jump].map(Instruction::code)
            == [Code::Lea_r64_m, Code::Movsxd_r64_rm32, Code::Add_r64_rm64, Code::Jmp_rm64]
            && jump.next_ip() == lea.ip_rel_memory_address();
        is_dispatch.then(|| Self {
            start: lea.ip() as usize,
            jump: jump.ip() as usize,
            table: jump.next_ip() as usize,
            index: load.memory_index(),
            target: jump.op0_register(),
        })
    }

    /// A guest address fits in 32 bits, so the new table holds addresses and one load replaces three instructions.
    fn move_table(&self, table_end: usize, code: &mut [u8], pool: &mut Pool) -> Option<()> {
        let (entries, []) = code.get(self.table..table_end)?.as_chunks() else { return None };
        let table = pool.bytes.len().next_multiple_of(4);
        pool.bytes.resize(table + 4 * entries.len(), 0);
        for (index, &entry) in entries.iter().enumerate() {
            let target = self.table.checked_add_signed(i32::from_le_bytes(entry) as isize);
            pool.entries.push(((table + 4 * index) as u32, target.filter(|&target| target < code.len())? as u32));
        }

        let entry = MemoryOperand::with_index_scale_displ_size(self.index, 4, 0, 8);
        let load = Instruction::with2(Code::Mov_r32_rm32, self.target.full_register32(), entry).ok()?;
        let mut encoder = Encoder::new(64);
        let load_end = self.start + encoder.encode(&load, 0).ok()?;
        code[self.start..load_end].copy_from_slice(&encoder.take_buffer());
        code[load_end..self.jump].fill(NOP);
        code[self.table..table_end].fill(NOP);
        pool.uses.push(PoolUse { offset: load_end as u32 - 4, kind: elf::R_X86_64_32S, addend: table as i64 });
        Some(())
    }
}
