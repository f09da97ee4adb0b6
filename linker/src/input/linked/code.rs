//! Divides the code of a linked file into pieces, and lists the operands that name an address.
//!
//! Unwind entries give nearly all functions. What lies between them is a *stretch*: the start files' code, hand-written
//! code, or data. A stretch is decoded from the places that are referred to. If it has a computed branch, which may go
//! anywhere, all the rest of it is decoded too. Decoding data by mistake does no harm, since it is read from the image.

use super::absolute::AbsoluteTables;
use super::decode::{self, Decoded, Dispatch, Operand, Tracer, Use, decode, is_padding, jump_of_stub, stops};
use super::file::{LinkedFile, Section};
use super::unwind::Unwind;
use iced_x86::{Code as Opcode, InstructionInfoFactory};
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A compiler counts from a little outside an array at times, but never from further away than this.
const FURTHEST_BIAS: u64 = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It has an unwind entry, and is instructions from end to end.
    Function,
    Stretch,
    /// A stub whose own address the program uses.
    Stub,
}

pub struct Piece {
    pub range: Range<u64>,
    pub kind: Kind,
    /// In order, and without the jumps that stay inside.
    pub operands: Vec<Operand>,
    pub dispatches: Vec<Dispatch>,
    pub jumps_indirectly: bool,
    /// Control may go on into the next piece.
    pub falls_through: bool,
    /// It is a stretch with a computed branch.
    pub computes: bool,
}

#[derive(Default)]
pub struct Code {
    /// In order of address.
    pub pieces: Vec<Piece>,
    /// The start and size of each function. The size is zero if it is not known.
    pub functions: BTreeMap<u64, u64>,
    /// The addresses that calls or pointers lead to. A function at any other is taken for a part split off another.
    pub entries: FxHashSet<u64>,
    /// The places in the code whose addresses the program holds with no relocation, or that may be data.
    pub originals: BTreeSet<u64>,
    /// It counts from the global offset table to its functions, stubs and slots, as in the large code model.
    pub counts_from_slots: bool,
    pub absolute_tables: AbsoluteTables,
    /// Where instructions start.
    starts: Bits,
}

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    fn has(&self, address: u64) -> bool {
        self.0.get((address / 64) as usize).is_some_and(|bits| bits >> (address % 64) & 1 != 0)
    }

    fn set(&mut self, address: u64) {
        if self.0.len() <= (address / 64) as usize {
            self.0.resize((address / 64) as usize + 1, 0);
        }
        self.0[(address / 64) as usize] |= 1 << (address % 64);
    }
}

impl Code {
    pub fn find(file: &LinkedFile, unwind: &Unwind) -> Self {
        let mut finder = Finder {
            file,
            code: Self::default(),
            info: InstructionInfoFactory::new(),
            stretches: BTreeMap::new(),
            pending: Vec::new(),
            numbers: Vec::new(),
        };
        finder.read_functions(unwind);
        if file.is_fixed {
            finder.find_absolute_tables();
        }
        finder.add_stretches();
        finder.add_roots();
        finder.explore_stretches();
        finder.code.counts_from_slots = counts_from_slots(file, &finder.code.pieces);
        finder.add_stubs();
        finder.code.pieces.sort_by_key(|piece| piece.range.start);
        if file.is_fixed {
            finder.add_absolute_addresses();
        }
        finder.add_tagged_functions();
        finder.code
    }

    /// The index of the piece that holds `address`.
    pub fn piece_at(&self, address: u64) -> Option<usize> {
        let index = self.pieces.partition_point(|piece| piece.range.start <= address).checked_sub(1)?;
        self.pieces[index].range.contains(&address).then_some(index)
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.starts.has(address)
    }

    /// Whether a piece is a part that was split off a function.
    pub fn is_part(&self, piece: usize) -> bool {
        self.pieces[piece].kind == Kind::Function && !self.entries.contains(&self.pieces[piece].range.start)
    }
}

fn counts_from_slots(file: &LinkedFile, pieces: &[Piece]) -> bool {
    let table = file.section_named(b".got.plt").or(file.section_named(b".got")).map(|section| section.range.start);
    let table = table.filter(|start| !file.relocations.contains_key(start));
    let is_anchor =
        |it: &Operand| it.kind == Use::Address && (it.destination == it.start || Some(it.destination) == table);
    pieces.iter().filter(|piece| piece.kind == Kind::Function).flat_map(|piece| &piece.operands).any(is_anchor)
}

#[derive(Default)]
struct Stretch {
    end: u64,
    instructions: Vec<Decoded>,
    /// It has an unwind entry or a computed branch, so any of it may run.
    needs_sweep: bool,
    is_swept: bool,
    computes: bool,
}

struct Finder<'a> {
    file: &'a LinkedFile<'a>,
    code: Code,
    info: InstructionInfoFactory,
    /// By their starts.
    stretches: BTreeMap<u64, Stretch>,
    /// References that are yet to be followed, each with whether it comes from outside the stretches.
    pending: Vec<(u64, Use, bool)>,
    /// In a fixed executable, the constants of instructions and the words of data that may be addresses of code.
    numbers: Vec<u64>,
}

impl Finder<'_> {
    fn read_functions(&mut self, unwind: &Unwind) {
        let mut instructions = Vec::new();
        for range in &unwind.functions {
            self.code.functions.insert(range.start, range.end - range.start);
            instructions.clear();
            instructions.extend(decode(self.file, range.clone()));
            let is_start = |address| instructions.binary_search_by_key(&address, |it| it.instruction.ip()).is_ok();
            let lands_well =
                |it: Operand| it.kind != Use::Jump || !range.contains(&it.destination) || is_start(it.destination);
            let is_whole = instructions.last().is_some_and(|last| last.instruction.next_ip() == range.end);
            if is_whole && instructions.iter().filter_map(|it| it.operand).all(lands_well) {
                self.note(&instructions, Some(range));
                self.add_piece(range.clone(), Kind::Function, &instructions);
            } else {
                self.stretches.insert(range.start, Stretch { end: range.end, needs_sweep: true, ..Stretch::default() });
                self.pending.push((range.start, Use::Jump, true));
            }
        }
    }

    /// Notes where instructions start and what they refer to. They are all of a `function`, if that is given.
    fn note(&mut self, instructions: &[Decoded], function: Option<&Range<u64>>) {
        for Decoded { instruction, operand } in instructions {
            self.code.starts.set(instruction.ip());
            let is_inner =
                |it: &Operand| it.kind == Use::Jump && function.is_some_and(|own| own.contains(&it.destination));
            if let Some(operand) = operand.filter(|it| it.kind != Use::Access && !is_inner(it)) {
                self.pending.push((operand.destination, operand.kind, function.is_some()));
            }
            if self.file.is_fixed {
                for number in decode::numbers(instruction) {
                    self.note_number(number);
                }
            }
        }
    }

    fn note_number(&mut self, number: u64) {
        if self.file.section_at(number).is_some_and(|section| section.has(elf::SHF_EXECINSTR)) {
            self.numbers.push(number);
            self.pending.push((number, Use::Address, true));
        }
    }

    fn add_piece(&mut self, range: Range<u64>, kind: Kind, instructions: &[Decoded]) -> &mut Piece {
        let (mut operands, mut joins) = (Vec::new(), Vec::new());
        for operand in instructions.iter().filter_map(|it| it.operand) {
            if operand.kind == Use::Jump && range.contains(&operand.destination) {
                joins.push(operand.destination);
            } else if operand.destination.wrapping_add(FURTHEST_BIAS) < self.file.end() + 2 * FURTHEST_BIAS {
                operands.push(operand);
            }
        }
        joins.sort_unstable();
        // A branch that skips a prefix shares the rest of the instruction.
        operands.dedup_by(|next, kept| next.field < kept.end);
        let mut tracer = Tracer { instructions, info: &mut self.info };
        let dispatches = (0..instructions.len()).filter_map(|index| tracer.dispatch(index, &joins)).collect();
        let jumps_indirectly =
            instructions.iter().any(|it| it.instruction.code() == Opcode::Jmp_rm64 && it.operand.is_none());
        // A call that ends a function does not return.
        let ends = |it: &iced_x86::Instruction| stops(it) || it.is_call_near() || it.is_call_near_indirect();
        let last = instructions.iter().map(|it| &it.instruction).rfind(|it| !is_padding(it));
        let falls_through = last.map_or(!instructions.is_empty(), |last| !ends(last));
        let piece = Piece { range, kind, operands, dispatches, jumps_indirectly, falls_through, computes: false };
        self.code.pieces.push_mut(piece)
    }

    fn find_absolute_tables(&mut self) {
        let called = FxHashSet::from_iter(self.pending.iter().filter(|it| it.1 == Use::Call).map(|it| it.0));
        let code = &mut self.code;
        let ends = FxHashSet::from_iter(code.pieces.iter().map(|piece| piece.range.end));
        // A case that cannot happen may point just past the end of its function.
        let is_label = |address| ends.contains(&address) || (code.starts.has(address) && !called.contains(&address));
        let functions = code.pieces.iter().filter(|piece| piece.jumps_indirectly).map(|piece| &piece.range);
        let mut tables = AbsoluteTables::find(self.file, functions, is_label);
        tables.words.retain(|_, label| code.starts.has(*label) && !called.contains(label));
        code.absolute_tables = tables;
    }

    /// Makes a stretch of whatever lies between the functions, unless that is only padding.
    fn add_stretches(&mut self) {
        for section in self.file.sections.iter().filter(|section| section.is_code()) {
            let mut start = section.range.start;
            let functions = self.code.functions.range(section.range.clone()).map(|(&start, &size)| (start, size));
            for (end, size) in functions.chain([(section.range.end, 0)]) {
                let padding = decode(self.file, start..end).take_while(|it| is_padding(&it.instruction));
                if padding.last().map_or(start, |last| last.instruction.next_ip()) < end {
                    self.stretches.insert(start, Stretch { end, ..Stretch::default() });
                }
                start = end + size;
            }
        }
    }

    /// Adds the references that no instruction makes.
    fn add_roots(&mut self) {
        let (file, links) = (self.file, &self.file.links);
        let mut sizes = FxHashMap::default();
        for (symbol, value) in file.symbols.iter().filter_map(|symbol| Some((symbol, symbol.value?))) {
            match symbol.kind {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => drop(sizes.insert(value, symbol.size)),
                elf::STT_NOTYPE => self.pending.push((value, Use::Address, true)),
                _ => {}
            }
        }
        for (&start, &size) in &sizes {
            if self.stretch_at(start).is_some_and(|stretch| start + size <= stretch.end) {
                self.code.functions.entry(start).or_insert(size);
            }
        }
        let lists = file.sections.iter().filter(|section| section.is_list());
        let listed = lists.flat_map(|list| list.range.clone().step_by(8)).filter_map(|word| file.pointer_at(word));
        let called = sizes.into_keys().chain(listed).chain([links.init, links.fini, links.entry].into_iter().flatten());
        self.pending.extend(called.map(|address| (address, Use::Call, true)));
        self.pending.extend(file.relocations.values().filter_map(|it| match it.kind {
            elf::R_X86_64_RELATIVE => Some((it.addend as u64, Use::Address, true)),
            elf::R_X86_64_IRELATIVE => Some((it.addend as u64, Use::Call, true)),
            _ => None,
        }));
        for section in data_sections(file).filter(|_| file.is_fixed) {
            for (address, word) in words(section).filter(|(address, _)| address % 8 == 0) {
                if !self.code.absolute_tables.words.contains_key(&address) {
                    self.note_number(word);
                }
            }
        }
    }

    fn stretch_at(&mut self, address: u64) -> Option<&mut Stretch> {
        self.stretches.range_mut(..=address).next_back().map(|(_, stretch)| stretch).filter(|it| address < it.end)
    }

    fn explore_stretches(&mut self) {
        let mut tried = FxHashSet::default();
        while !self.pending.is_empty() {
            // What is surely code goes first, so that a guess never takes its place.
            let mut guesses = Vec::new();
            while let Some((address, kind, is_from_outside)) = self.pending.pop() {
                self.code.entries.extend((kind != Use::Jump && self.file.is_code(address)).then_some(address));
                if self.stretch_at(address).is_none() {
                    continue;
                } else if kind == Use::Address {
                    guesses.push((address, is_from_outside));
                    continue;
                } else if kind == Use::Call && is_from_outside {
                    self.code.functions.entry(address).or_default();
                }
                self.read_run(address, true);
            }
            for (address, is_from_outside) in guesses.into_iter().filter(|&guess| tried.insert(guess)) {
                let is_code = self.code.starts.has(address) || self.read_run(address, false);
                // It is probably a function. Its original address is right even if it is data.
                if is_code && is_from_outside && !self.code.functions.contains_key(&address) {
                    self.code.functions.insert(address, 0);
                    self.code.originals.insert(address);
                }
            }
            if self.pending.is_empty() {
                let due = self.stretches.iter().filter(|(_, stretch)| stretch.needs_sweep && !stretch.is_swept);
                Vec::from_iter(due.map(|(&start, _)| start)).into_iter().for_each(|start| self.sweep(start));
            }
        }
        for (start, mut stretch) in std::mem::take(&mut self.stretches) {
            stretch.instructions.sort_by_key(|it| it.instruction.ip());
            self.add_piece(start..stretch.end, Kind::Stretch, &stretch.instructions).computes = stretch.computes;
        }
    }

    /// Decodes from `start` until control stops or meets known code. If it is not sure that there is code, the run counts
    /// only if it makes sense. Returns whether it counts.
    fn read_run(&mut self, start: u64, is_sure: bool) -> bool {
        let end = self.stretch_at(start).map_or(start, |stretch| stretch.end);
        let (mut run, mut ends_well) = (Vec::new(), false);
        for decoded in decode(self.file, start..end).take_while(|it| !self.code.starts.has(it.instruction.ip())) {
            let Decoded { instruction, operand } = &decoded;
            let is_wild = |it: Operand| it.kind != Use::Address && self.file.section_at(it.destination).is_none();
            if !is_sure && (decode::suggests_data(instruction) || operand.is_some_and(is_wild)) {
                return false;
            }
            run.push(decoded);
            ends_well = stops(instruction) || self.code.starts.has(instruction.next_ip());
            if ends_well {
                break;
            }
        }
        if is_sure || ends_well {
            self.add_run(start, run);
        }
        is_sure || ends_well
    }

    fn add_run(&mut self, start: u64, mut run: Vec<Decoded>) {
        self.note(&run, None);
        let mut tracer = Tracer { instructions: &run, info: &mut self.info };
        let computes = (0..run.len()).any(|index| tracer.is_computed_branch(index));
        if let Some(stretch) = self.stretch_at(start) {
            stretch.instructions.append(&mut run);
            stretch.computes |= computes;
            stretch.needs_sweep |= computes;
        }
    }

    /// Decodes whatever lies between the known instructions of a stretch.
    fn sweep(&mut self, start: u64) {
        let Some(stretch) = self.stretch_at(start) else { return };
        stretch.is_swept = true;
        let mut known =
            Vec::from_iter(stretch.instructions.iter().map(|it| (it.instruction.ip(), it.instruction.next_ip())));
        known.push((stretch.end, stretch.end));
        known.sort_unstable();
        let (mut address, mut found) = (start, Vec::new());
        for (next, after) in known {
            while address < next {
                let count = found.len();
                found.extend(decode(self.file, address..next));
                address = found[count..].last().map_or(address, |last: &Decoded| last.instruction.next_ip()) + 1;
            }
            address = after.max(address.min(next));
        }
        self.add_run(start, found);
    }

    fn add_stubs(&mut self) {
        let file = self.file;
        let canonical = file.symbols.iter().filter_map(|symbol| symbol.canonical_stub);
        let mut wanted = BTreeSet::from_iter(canonical.chain(self.numbers.iter().copied()));
        let sections = file.sections.iter().filter(|section| section.is_stubs() && self.code.counts_from_slots);
        wanted.extend(sections.flat_map(|section| section.range.clone().step_by(8)));
        let mut free = 0;
        for start in wanted.into_iter().filter(|start| start % 8 == 0) {
            let Some(jump) = jump_of_stub(file, start).filter(|_| start >= free) else { continue };
            // The rewriter does away with the calls of this function, and a static C library may not have it.
            let is_needed = |symbol: usize| file.symbols.get(symbol).is_none_or(|it| it.name != b"__tls_get_addr");
            let instructions = Vec::from_iter(decode(file, start..jump.end));
            let starts_well = instructions.len() == 1 || start % 16 == 0;
            if starts_well && file.relocations.get(&jump.destination).is_some_and(|it| is_needed(it.symbol)) {
                self.code.starts.set(start);
                self.code.functions.insert(start, jump.end - start);
                self.code.entries.insert(start);
                self.code.originals.insert(start);
                self.add_piece(start..jump.end, Kind::Stub, &instructions);
                free = jump.end;
            }
        }
    }

    /// A pointer into the middle of a function's first instructions has a tag in its low bits, which will be taken off.
    fn add_tagged_functions(&mut self) {
        const TAGS: u64 = 16;
        let relative = self.file.relocations.values().filter(|it| it.kind == elf::R_X86_64_RELATIVE);
        let (code, pointers) =
            (&mut self.code, relative.map(|it| it.addend as u64).chain(self.numbers.iter().copied()));
        for pointer in pointers.filter(|&it| self.file.is_code(it) && !code.starts.has(it)) {
            let start = code.functions.range(..pointer).next_back().map(|(&start, _)| start);
            if let Some(start) = start.filter(|&start| pointer - start < TAGS && code.starts.has(start)) {
                code.originals.insert(start);
                code.entries.insert(start);
            }
        }
    }

    /// Any number in a fixed executable may be an address of code. One too many only costs a little time.
    fn add_absolute_addresses(&mut self) {
        let code = &mut self.code;
        // A label is of use only to a function that jumps through pointers, or to a part of one.
        let is_label = |address: u64| {
            let may_be_used = |piece: usize| code.pieces[piece].jumps_indirectly || code.is_part(piece);
            code.starts.has(address) && code.piece_at(address).is_some_and(may_be_used)
        };
        let mut found =
            Vec::from_iter(self.numbers.iter().copied().filter(|it| code.functions.contains_key(it) || is_label(*it)));
        // Packed structures hold pointers at any offset.
        let is_function = |word: u64| code.starts.has(word) && code.functions.contains_key(&word);
        let pointers = data_sections(self.file).flat_map(words).filter(|&(_, word)| is_function(word));
        found.extend(
            pointers.filter(|(address, _)| !code.absolute_tables.words.contains_key(address)).map(|(_, word)| word),
        );
        code.originals.extend(found);
    }
}

fn data_sections<'a>(file: &'a LinkedFile) -> impl Iterator<Item = &'a Section<'a>> {
    file.sections.iter().filter(|section| section.is_data() && !section.is_slots()).chain(&file.thread_local)
}

/// Each address in a section, with the word that starts there.
fn words(section: &Section) -> impl Iterator<Item = (u64, u64)> {
    (section.range.start..).zip(section.data.array_windows().map(|&word| u64::from_le_bytes(word)))
}
