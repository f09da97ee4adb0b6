//! Emits the optimiser's routines, as an object of their own.

use super::emitter::{Emitter, jump};
use super::functions_after_gaps;
use super::moves::{Export, Imports, ROUTINES};
use crate::error::{Error, InObject};
use crate::optimise::{Block, Exit, Piece, Routine, Subject, To};
use crate::options::Options;
use crate::program::{Marks, direct};
use crate::read::Address;
use crate::unwind::{Row, Run};
use halite_assembler::elf::Object;
use halite_assembler::{AddressMap, Assembled, Assembler, Label, Op, Reference};
use iced_x86::{Code as Opcode, Instruction, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;

/// The routines' object, whose metadata is yet to be made.
pub struct EmittedRoutines<'a> {
    pub assembled: Assembled<'static>,
    pub runs: Vec<Run>,
    pub imports: Imports<'a>,
}

/// The original instruction that some code stands for. Its index is its offset in the address map.
#[derive(Clone, Copy)]
struct Source {
    unit: u32,
    address: Address,
}

struct RoutineEmitter<'a> {
    emitter: Emitter<'a, 'static>,
    subject: &'a Subject<'a>,
    options: &'a Options,
    sources: Vec<Source>,
    /// For each piece so far, its first source and whether the code before falls into it.
    starts: Vec<(Piece, usize, bool)>,
    /// The labels of the current routine's pieces.
    labels: Vec<Label>,
    after_gaps: FxHashMap<u32, Vec<Address>>,
}

/// There must be at least one routine.
pub fn emit_routines<'a>(
    subject: &'a Subject<'a>,
    routines: &[Routine],
    options: &'a Options,
) -> Result<EmittedRoutines<'a>, InObject> {
    let mut asm = Assembler::extending(Object { target: options.target, ..Object::default() });
    assert_eq!(asm.section(".text.hot"), ROUTINES);
    let mut imports = Imports::new(subject.program);
    let homes = routines.iter().flat_map(|routine| &routine.pieces).filter(|piece| piece.is_home);
    imports.homes.extend(homes.map(|piece| (piece.block, asm.label())));

    let first = routines[0].pieces[0].block.unit;
    let emitter = Emitter::for_routines(subject.found(first), asm, imports);
    let (sources, starts, labels, after_gaps) = Default::default();
    let mut this = RoutineEmitter { emitter, subject, options, sources, starts, labels, after_gaps };
    routines.iter().try_for_each(|routine| this.routine(routine))?;

    let RoutineEmitter { emitter: Emitter { asm, imports, .. }, sources, starts, .. } = this;
    let assembled = asm.assemble().map_err(|error| Error::from(error).in_object(first))?;
    let mut imports = *imports.expect("the emitter is for routines");
    let runs = find_runs(subject, &assembled.maps[0].1, &sources, &starts, &mut imports);
    Ok(EmittedRoutines { assembled, runs, imports })
}

impl RoutineEmitter<'_> {
    fn routine(&mut self, routine: &Routine) -> Result<(), InObject> {
        let Emitter { asm, imports: Some(imports), .. } = &mut self.emitter else { unreachable!("it is for routines") };
        let label = |piece: &Piece| if piece.is_home { imports.homes[&piece.block] } else { asm.label() };
        self.labels = routine.pieces.iter().map(label).collect();
        asm.begin_function();
        for (position, &index) in routine.order.iter().enumerate() {
            // Two functions never share an address.
            let following =
                routine.order.get(position + 1).filter(|&&next| !self.starts_function(&routine.pieces[next]));
            let unit = routine.pieces[index].block.unit;
            self.piece(routine, index, following.map(|&next| To::Piece(next)))
                .map_err(|error| error.in_object(unit))?;
        }
        Ok(())
    }

    fn starts_function(&self, piece: &Piece) -> bool {
        piece.is_home && self.subject.has_marks(piece.block, Marks::FUNCTION)
    }

    fn piece(&mut self, routine: &Routine, index: usize, following: Option<To>) -> Result<(), Error> {
        let (piece, label) = (routine.pieces[index], self.labels[index]);
        let (Block { unit, node }, instructions) = (piece.block, self.subject.instructions(piece.block));
        let (found, last) = (self.subject.found(unit), instructions[instructions.len() - 1]);
        self.emitter.turn_to(found);
        self.starts.push((piece, self.sources.len(), self.emitter.asm.falls_through()));
        if piece.is_home {
            let object = &self.subject.program.objects[unit as usize];
            let after_gaps = self
                .after_gaps
                .entry(unit)
                .or_insert_with(|| functions_after_gaps(object, &found.unit.text, self.options));
            self.emitter.align(node, label, after_gaps.binary_search(&instructions[0].start()).is_ok())?;
        }
        self.emitter.asm.bind(label);

        let first = if piece.has_body { 0 } else { instructions.len() - 1 };
        let is_kept = matches!(piece.exit, Exit::Keep(_));
        let sources = &mut self.sources;
        let mut mark = |asm: &mut Assembler, address| {
            asm.mark(sources.len() as u32);
            sources.push(Source { unit, address });
        };
        self.emitter.body(node, first..instructions.len() - usize::from(!is_kept), &mut mark)?;
        if !is_kept {
            mark(&mut self.emitter.asm, last.start());
        }

        let onward = match piece.exit {
            Exit::Keep(None) if last.falls_through() => return self.emitter.end_flow(),
            Exit::Keep(None) => return Ok(()),
            Exit::Keep(Some(to)) | Exit::Jump(to) => to,
            Exit::Branch { taken, next, share } => self.branch(piece, last.code, [taken, next], share, following)?,
            Exit::Guess { callee, hit, miss, share } => {
                let callee = self.reference(piece, To::Home(callee));
                self.emitter.compare_target(found.unit.graph.last(node), callee)?;
                self.branch(piece, Opcode::Je_rel32_64, [hit, miss], share, following)?
            }
            Exit::Call { callee, next } => {
                let callee = self.reference(piece, To::Home(callee));
                self.emitter.asm.emit(Op::with_address(direct(Opcode::Call_rel32_64), callee))?;
                next
            }
            Exit::Enter(to) => {
                let Emitter { asm, imports: Some(imports), .. } = &mut self.emitter else {
                    unreachable!("it is for routines")
                };
                let back = imports.export(asm.object(), unit, Export::ReturnAddress(node));
                let push = Instruction::with1(Opcode::Pushq_imm32, 0).expect("the operand suits the opcode");
                asm.emit(Op::with_immediate(push, back))?;
                to
            }
            Exit::Leave(to) => {
                self.emitter
                    .asm
                    .emit(Instruction::with1(Opcode::Pop_r64, Register::R11).expect("the operand suits the opcode"))?;
                to
            }
        };
        if Some(onward) == following {
            return Ok(());
        }
        // A jump that follows a change of the frame is unwound as its target is.
        if let (Exit::Keep(_) | Exit::Enter(_) | Exit::Leave(_), Some(block)) = (piece.exit, block_of(routine, onward))
        {
            self.emitter.asm.mark(self.sources.len() as u32);
            self.sources.push(Source { unit: block.unit, address: self.subject.instructions(block)[0].start() });
        }
        let target = self.reference(piece, onward);
        Ok(self.emitter.asm.emit(jump(target))?)
    }

    /// Emits a conditional jump to one of two places, of which `code` would take the first, and returns the other.
    fn branch(
        &mut self,
        piece: Piece,
        code: Opcode,
        [taken, next]: [To; 2],
        share: f64,
        following: Option<To>,
    ) -> Result<To, Error> {
        let is_reversed = Some(taken) == following || (Some(next) != following && share < 0.5);
        let (code, taken, next) =
            if is_reversed { (code.negate_condition_code(), next, taken) } else { (code, taken, next) };
        let target = self.reference(piece, taken);
        self.emitter.asm.emit(Op::with_address(direct(code), target))?;
        Ok(next)
    }

    fn reference(&mut self, from: Piece, to: To) -> Reference {
        match to {
            To::Piece(index) => self.labels[index].into(),
            To::Home(block) => {
                self.emitter.imports.as_mut().expect("it is for routines").home(self.emitter.asm.object(), block)
            }
            To::Operand => {
                let branch = self.subject.instructions(from.block).last().and_then(|last| last.address);
                let link = self.emitter.found.unit.code.links.get(branch.expect("a direct branch has a target"));
                self.emitter.branch_target(&link)
            }
        }
    }
}

fn block_of(routine: &Routine, to: To) -> Option<Block> {
    match to {
        To::Piece(index) => Some(routine.pieces[index].block),
        To::Home(block) => Some(block),
        To::Operand => None,
    }
}

impl Emitter<'_, '_> {
    /// Compares the target of the indirect branch at `index` with `callee`. A branch only looks at the low half.
    fn compare_target(&mut self, index: usize, callee: Reference) -> Result<(), Error> {
        let op = self.with_target(index, |operand| match operand {
            Ok(register) => Instruction::with2(Opcode::Cmp_rm32_imm32, register, 0),
            Err(memory) => Instruction::with2(Opcode::Cmp_rm32_imm32, memory, 0),
        });
        Ok(self.asm.emit(Op { immediate: Some(callee), ..op })?)
    }

    /// The instruction that `build` makes of the register or memory which holds the target of the indirect branch at `index`.
    pub fn with_target(
        &mut self,
        index: usize,
        build: impl Fn(Result<Register, MemoryOperand>) -> Result<Instruction, iced_x86::IcedError>,
    ) -> Op<'static> {
        let (code, branch) = (&self.found.unit.code, self.found.unit.decode(index));
        let operand = match branch.instruction.op0_kind() {
            OpKind::Register => Ok(branch.instruction.op0_register().full_register32()),
            _ => Err(halite_assembler::memory_operand(&branch.instruction)),
        };
        let address =
            branch.address.map(|link| code.links.get(link)).map(|link| self.operand(&link, branch.accesses(&link)));
        Op { address, ..build(operand).expect("the operands suit the opcode").into() }
    }
}

/// Splits the code into runs, and notes where each block that has moved now is.
fn find_runs(
    subject: &Subject,
    map: &AddressMap,
    sources: &[Source],
    starts: &[(Piece, usize, bool)],
    imports: &mut Imports,
) -> Vec<Run> {
    let (mut runs, mut homes) = (Vec::<Run>::new(), Vec::new());
    let mut starts = starts.iter().peekable();
    for (index, &Source { unit, address }) in sources.iter().enumerate() {
        let row = Row { address, previous_end: map.end(index as u64), start: map.start(index as u64) };
        let lifted = subject.program.unit(unit);
        let function = lifted.code.outline.function_at(address);
        let piece = starts.next_if(|&&(_, first, _)| first == index);
        let is_entry =
            piece.is_some_and(|(piece, ..)| piece.is_home && subject.has_marks(piece.block, Marks::FUNCTION));
        // A jump to code that has no unwind data counts as part of what comes before it.
        let is_other = runs.last().is_none_or(|run| (run.unit, run.function) != (unit, function));
        if is_other && !lifted.unwind.describes(address) {
            runs.last_mut().expect("code that moves is described").code.end = map.end(index as u64 + 1);
            continue;
        } else if is_entry || is_other {
            let is_fallen_into = piece.is_none_or(|&(_, _, falls)| falls && !is_entry);
            let start = if is_fallen_into { row.previous_end } else { row.start };
            runs.push(Run { unit, function, code: start..start, rows: Vec::new() });
        }
        homes.extend(
            piece.filter(|(piece, ..)| piece.is_home).map(|(piece, ..)| (piece.block, row.start, runs.len() - 1)),
        );
        let run = runs.last_mut().expect("the first source starts a run");
        run.code.end = map.end(index as u64 + 1).max(run.code.start);
        run.rows.push(row);
    }
    for (block, start, run) in homes {
        imports.moves[block.unit as usize].homes.insert(block.node, start..runs[run].code.end.max(start));
    }
    runs.retain(|run| !run.code.is_empty());
    runs
}
