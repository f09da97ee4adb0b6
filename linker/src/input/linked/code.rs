//! Decodes the functions of a linked file, and lists the operands that name an address.
//!
//! Unwind entries give nearly all functions. The rest, such as those of the start files, are found by following
//! references, and are held to stricter rules, since most such code is written by hand.

use super::image::Image;
use super::problem::{Problem, Result};
use super::unwind::Unwind;
use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use object::elf;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

/// How many instructions before an indirect branch are searched for the sum that it goes to.
const LOOK_BACK: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It takes the address.
    Address,
    /// It reads or writes there.
    Access,
    Call,
    Jump,
}

/// A `%rip`-relative operand, or a branch that leaves its function.
#[derive(Clone, Copy)]
pub struct Operand {
    /// Where its distance is, and where the instruction ends, from which that counts.
    pub field: u64,
    pub end: u64,
    pub destination: u64,
    pub kind: Use,
}

/// An indirect branch to what may be a base plus an entry of a table.
pub struct Dispatch {
    pub branch: Range<u64>,
    pub base: Base,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// The instruction `at` this address takes it, in a straight line before the branch.
    Evident { at: u64, address: u64 },
    /// It was taken somewhere else in the function.
    Hoisted,
    /// The code has no unwind entry, so it need not keep to a compiler's habits.
    Hidden,
}

pub struct Function {
    pub range: Range<u64>,
    pub operands: Vec<Operand>,
    pub dispatches: Vec<Dispatch>,
    /// Where it has `call *(%rax)`, which is how a TLS descriptor is called.
    pub descriptor_calls: Vec<u64>,
    /// Calls or pointers lead to its start. If not, it is taken for a part that was split off another.
    pub is_entry: bool,
}

pub struct Code {
    /// By their starts.
    pub functions: BTreeMap<u64, Function>,
    /// A bit for each address, which is set if an instruction starts there.
    starts: Vec<u64>,
}

impl Code {
    pub fn decode(image: &Image, unwind: &Unwind) -> Result<Self> {
        let size = image.sections.iter().filter(|it| it.has(elf::SHF_EXECINSTR)).map(|it| it.range.end).max();
        let mut code = Self { functions: BTreeMap::new(), starts: vec![0; size.unwrap_or(0) as usize / 64 + 1] };
        let mut reader =
            Reader { image, info: InstructionInfoFactory::new(), instructions: Vec::new(), fields: Vec::new() };
        for range in &unwind.functions {
            let end = reader.read(range.clone(), false);
            if end != range.end {
                return Err(Problem::in_code(end, "has data among its instructions"));
            }
            code.add(reader.function(range.clone())?, &reader.instructions);
        }
        let entries = code.find_the_rest(&mut reader)?;
        code.functions.values_mut().for_each(|function| function.is_entry = entries.contains(&function.range.start));
        Ok(code)
    }

    fn add(&mut self, function: Function, instructions: &[Instruction]) {
        instructions.iter().for_each(|it| self.starts[it.ip() as usize / 64] |= 1 << (it.ip() % 64));
        self.functions.insert(function.range.start, function);
    }

    /// Decodes the code that has no unwind entry. Returns every address that is called or taken.
    fn find_the_rest(&mut self, reader: &mut Reader) -> Result<FxHashSet<u64>> {
        let image = reader.image;
        let is_function = |kind| matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
        let named = image.symbols.iter().filter(|symbol| is_function(symbol.kind)).filter_map(|symbol| symbol.value);
        let mut pending: Vec<_> =
            named.chain(image.init).chain(image.fini).chain(image.entry).map(|it| (it, Use::Call)).collect();
        let untyped =
            image.symbols.iter().filter(|symbol| symbol.kind == elf::STT_NOTYPE).filter_map(|symbol| symbol.value);
        let pointers =
            image.relocations.values().filter(|it| matches!(it.kind, elf::R_X86_64_RELATIVE | elf::R_X86_64_IRELATIVE));
        pending.extend(pointers.map(|it| it.addend as u64).chain(untyped).map(|address| (address, Use::Address)));
        let references =
            |function: &Function| Vec::from_iter(function.operands.iter().map(|it| (it.destination, it.kind)));
        pending.extend(self.functions.values().flat_map(references));
        // What is surely code goes first, from the end of the list, so that a guess never cuts it short.
        pending.sort_by_key(|&(_, kind)| kind != Use::Address);

        let (mut bases, mut displacements) = (Vec::new(), Vec::new());
        let (mut entries, mut tried) = (FxHashSet::default(), FxHashSet::default());
        while let Some((address, kind)) = pending.pop() {
            if kind == Use::Access || !image.is_code(address) {
                continue;
            }
            entries.extend((kind != Use::Jump).then_some(address));
            if self.function_at(address).is_some() || !tried.insert((address, kind == Use::Address)) {
                continue;
            }
            if kind == Use::Address && !self.is_evidently_code(reader, address) {
                continue;
            }
            let range = address..reader.read(address..self.next_function(address), true);
            if range.is_empty() {
                return Err(Problem::in_code(address, "is no instruction"));
            }
            let function = Function { dispatches: reader.computed_branches(), ..reader.function(range)? };
            let labels = function.operands.iter().filter(|it| it.kind == Use::Address && image.is_code(it.destination));
            bases.extend(labels.map(|label| label.destination));
            displacements.extend(reader.displacements());
            pending.extend(references(&function));
            self.add(function, &reader.instructions);
        }
        displacements.sort_unstable();
        check_displacements(image, &bases, &displacements)?;
        Ok(entries)
    }

    fn next_function(&self, address: u64) -> u64 {
        self.functions.range(address..).next().map_or(u64::MAX, |(&next, _)| next)
    }

    /// Whether the bytes at `start` are code, though only their address is taken. Data that happens to decode has
    /// 32-bit distances that lead far outside the image. Code with none needs nothing done to it, and may pass for data.
    fn is_evidently_code(&self, reader: &mut Reader, start: u64) -> bool {
        let (image, mut pending, mut seen, mut has_distance) = (reader.image, vec![start], FxHashSet::default(), false);
        while let Some(address) = pending.pop() {
            if seen.contains(&address) || self.starts_instruction(address) {
                continue;
            }
            let limit = self.next_function(address);
            let end = reader.read(address..limit, true);
            let is_zeros = |it: &Instruction| it.code() == Opcode::Add_rm8_r8 && it.len() == 2;
            let is_senseless = |it: &Instruction| is_zeros(it) || (it.is_privileged() && it.code() != Opcode::Hlt);
            let ends_well = end == limit || reader.instructions.last().is_some_and(stops);
            if self.function_at(address).is_some() || !ends_well || reader.instructions.iter().any(is_senseless) {
                return false;
            }
            seen.extend(reader.instructions.iter().map(Instruction::ip));
            for &(index, field) in &reader.fields {
                let instruction = &reader.instructions[index];
                let destination = destination(instruction);
                if is_direct(instruction) && instruction.next_ip() - field < 4 {
                    pending.push(destination);
                } else if image.is_near(destination) {
                    has_distance = true;
                } else {
                    return false;
                }
            }
        }
        has_distance
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        self.functions
            .range(..=address)
            .next_back()
            .map(|(_, function)| function)
            .filter(|it| it.range.contains(&address))
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.starts.get((address / 64) as usize).is_some_and(|bits| bits >> (address % 64) & 1 != 0)
    }
}

/// Hand-written code may take one address in the code, and reach its data by constant `displacements` from that.
fn check_displacements(image: &Image, bases: &[u64], displacements: &[i64]) -> Result<()> {
    for section in image.sections.iter().filter(|it| it.name == b".rodata" || it.name.starts_with(b".data")) {
        for &base in bases {
            let first =
                displacements.partition_point(|&it| (base as i64).saturating_add(it) < section.range.start as i64);
            if displacements.get(first).is_some_and(|&it| section.range.contains(&base.wrapping_add_signed(it))) {
                return Err(Problem::in_code(base, "is a base from which hand-written code counts to its data"));
            }
        }
    }
    Ok(())
}

/// The slot that the stub at `address` jumps through, if there is a stub.
pub fn slot_of_stub(image: &Image, address: u64) -> Option<u64> {
    image.section_at(address).filter(|section| section.is_stubs())?;
    // `endbr64` comes first in some, and mold loads a number.
    let mut instructions =
        Decoder::with_ip(64, image.bytes_from(address), address, DecoderOptions::NONE).into_iter().take(3);
    let jump = instructions.find(|instruction| instruction.flow_control() != FlowControl::Next)?;
    (jump.code() == Opcode::Jmp_rm64 && jump.is_ip_rel_memory_operand()).then(|| jump.ip_rel_memory_address())
}

/// Decodes one function at a time.
struct Reader<'a> {
    image: &'a Image<'a>,
    info: InstructionInfoFactory,
    instructions: Vec<Instruction>,
    /// For each instruction that names an address, its index and where its distance is.
    fields: Vec<(usize, u64)>,
}

fn is_direct(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64
}

fn destination(instruction: &Instruction) -> u64 {
    if is_direct(instruction) { instruction.near_branch_target() } else { instruction.ip_rel_memory_address() }
}

fn is_indirect(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Opcode::Jmp_rm64 | Opcode::Call_rm64)
}

fn stops(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        || instruction.code() == Opcode::Hlt
}

impl Reader<'_> {
    /// Decodes `range`, as far as it holds instructions or, if `finds_end`, until control can go no further. Returns the end.
    fn read(&mut self, range: Range<u64>, finds_end: bool) -> u64 {
        let bytes = self.image.bytes_from(range.start);
        let bytes = &bytes[..bytes.len().min((range.end - range.start) as usize)];
        let mut decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
        let mut end = range.start;
        self.instructions.clear();
        self.fields.clear();
        while decoder.can_decode() {
            let instruction = decoder.decode();
            if instruction.is_invalid() {
                break;
            }
            if is_direct(&instruction) || instruction.is_ip_rel_memory_operand() {
                let offsets = decoder.get_constant_offsets(&instruction);
                let offset =
                    if is_direct(&instruction) { offsets.immediate_offset() } else { offsets.displacement_offset() };
                self.fields.push((self.instructions.len(), instruction.ip() + offset as u64));
            }
            self.instructions.push(instruction);
            end = instruction.next_ip();
            if finds_end && stops(&instruction) {
                break;
            }
        }
        end
    }

    /// The branches in what was read that go neither through a pointer in memory nor to one just loaded from there.
    fn computed_branches(&mut self) -> Vec<Dispatch> {
        let mut branches = Vec::new();
        for index in 0..self.instructions.len() {
            let branch = self.instructions[index];
            if is_indirect(&branch) && branch.op0_kind() == OpKind::Register {
                let definition = self.definition(index, branch.op0_register(), &[]);
                if definition.is_none_or(|definition| self.instructions[definition].code() != Opcode::Mov_r64_rm64) {
                    branches.push(Dispatch { branch: branch.ip()..branch.next_ip(), base: Base::Hidden });
                }
            }
        }
        branches
    }

    /// The constants that what was read adds to registers other than the stack pointer, to make addresses.
    fn displacements(&self) -> impl Iterator<Item = i64> {
        let is_based = |it: &&Instruction| it.memory_base().is_gpr64() && it.memory_base() != Register::RSP;
        self.instructions.iter().filter(is_based).map(|it| it.memory_displacement64() as i64)
    }

    /// Sums up what was read.
    fn function(&mut self, range: Range<u64>) -> Result<Function> {
        let (mut operands, mut joins) = (Vec::new(), Vec::new());
        for &(index, field) in &self.fields {
            let instruction = &self.instructions[index];
            let (destination, end) = (destination(instruction), instruction.next_ip());
            let kind = match instruction.mnemonic() {
                Mnemonic::Lea => Use::Address,
                Mnemonic::Nop => continue,
                _ if !is_direct(instruction) => Use::Access,
                Mnemonic::Call => Use::Call,
                _ if range.contains(&destination) => {
                    joins.push(destination);
                    continue;
                }
                _ => Use::Jump,
            };
            if kind == Use::Address && destination == instruction.ip() {
                return Err(Problem::in_code(destination, "takes its own address, as in the large code model"));
            }
            operands.push(Operand { field, end, destination, kind });
        }
        joins.sort_unstable();
        let dispatches = (0..self.instructions.len()).filter_map(|index| self.dispatch(index, &joins)).collect();
        let is_descriptor_call =
            |it: &&Instruction| it.code() == Opcode::Call_rm64 && it.len() == 2 && it.memory_base() == Register::RAX;
        let descriptor_calls = self.instructions.iter().filter(is_descriptor_call).map(Instruction::ip).collect();
        Ok(Function { range, operands, dispatches, descriptor_calls, is_entry: false })
    }

    /// The instruction at `index`, if it branches to a sum that may be a table's start and one of its entries.
    fn dispatch(&mut self, index: usize, joins: &[u64]) -> Option<Dispatch> {
        let branch =
            Some(self.instructions[index]).filter(|it| is_indirect(it) && it.op0_kind() == OpKind::Register)?;
        let unknown = Dispatch { branch: branch.ip()..branch.next_ip(), base: Base::Hoisted };
        let at = self.definition(index, branch.op0_register(), &[])?;
        let sum = self.instructions[at];
        let terms = match sum.code() {
            Opcode::Add_rm64_r64 | Opcode::Add_r64_rm64 => [sum.op0_register(), sum.op1_register()],
            Opcode::Lea_r64_m if sum.memory_base().is_gpr() && sum.memory_index().is_gpr() => {
                [sum.memory_base(), sum.memory_index()]
            }
            _ => return None,
        };
        let definitions = terms.map(|term| self.definition(at, term, joins).map(|index| self.instructions[index]));
        let is_entry = |it: &Instruction| matches!(it.code(), Opcode::Movsxd_r64_rm32 | Opcode::Cdqe);
        let base =
            definitions.iter().flatten().find(|it| it.code() == Opcode::Lea_r64_m && it.is_ip_rel_memory_operand());
        match base {
            Some(base) => {
                Some(Dispatch { base: Base::Evident { at: base.ip(), address: destination(base) }, ..unknown })
            }
            None => definitions.iter().any(|term| term.as_ref().is_none_or(is_entry)).then_some(unknown),
        }
    }

    /// The instruction that made the value which `register` has at `index`, if no other path leads between them.
    /// `joins` are the places where other paths arrive.
    fn definition(&mut self, index: usize, mut register: Register, joins: &[u64]) -> Option<usize> {
        for earlier in (index.saturating_sub(LOOK_BACK)..index).rev() {
            let instruction = &self.instructions[earlier];
            if !register.is_gpr() || stops(instruction) || joins.binary_search(&instruction.next_ip()).is_ok() {
                break;
            }
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            let is_kept = matches!(register, Register::RBX | Register::RBP) || register >= Register::R12;
            let writes = self.info.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
            if instruction.mnemonic() == Mnemonic::Mov && writes && instruction.op1_register().is_gpr64() {
                register = instruction.op1_register();
            } else if writes || (is_call && !is_kept) {
                return Some(earlier);
            }
        }
        None
    }
}
