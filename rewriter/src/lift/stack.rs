//! Follows the depth of the stack through each function, to find the code that touches return addresses.

use crate::program::{
    Certainty, Code, Decoded, EdgeKind, Graph, Irregular, Lifted, Marks, Node, Role, SlotUse, Stack, is_jump_by_return,
};
use crate::read::{Address, Text};
use crate::unwind::{Frame, Unwind};
use halite_assembler::{Class, Live, Shortcut};
use iced_x86::{Code as Opcode, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

/// How far `%rsp` and `%rbp` are below the function's return address, where that is known.
#[derive(Clone, Copy, Default)]
struct Depths {
    stack: Option<i32>,
    frame: Option<i32>,
    /// The other register that was last made of one of them, and its depth.
    alias: Option<(Register, i32)>,
    /// Whether `%rbp` is as the caller left it.
    has_callers_frame: bool,
    /// Whether a computed branch was taken to lead here, which may really lead elsewhere.
    is_doubtful: bool,
}

impl Depths {
    const ON_ENTRY: Self =
        Self { stack: Some(0), frame: None, alias: None, has_callers_frame: true, is_doubtful: false };

    /// The registers that point into the stack. Optimised code has ordinary values in `%rbp`.
    fn watched(self) -> Live {
        let frame = if self.frame.is_some() || self.has_callers_frame { Register::RBP } else { Register::None };
        Live::all_of([Register::RSP, frame, self.alias.map_or(Register::None, |(register, _)| register)])
    }

    fn of(self, register: Register) -> Option<i32> {
        match register {
            Register::RSP => self.stack,
            Register::RBP => self.frame,
            _ => self.alias.filter(|&(alias, _)| alias == register).map(|(_, depth)| depth),
        }
    }
}

struct Follower<'a> {
    text: &'a Text,
    code: &'a Code,
    graph: &'a Graph,
    unwind: &'a Unwind,
    word: i32,
    is_visited: Vec<bool>,
    /// Whether each block is surely entered by calls, whatever else falls into it.
    is_called: Vec<bool>,
    /// The label that is being followed as if it were a function.
    label: Option<Address>,
    work: Vec<(Node, Depths)>,
    /// The code after calls. A call may not return, so any other way there is believed first.
    later: Vec<(Node, Depths)>,
    /// The hubs that have been followed, each with the function if its group is open.
    jumped: FxHashSet<(Node, Option<usize>)>,
    /// The returns at which the depth is known, with that depth.
    returns: Vec<(usize, i32)>,
    /// The groups that overwrite a return address.
    overwriting: Vec<usize>,
    result: Stack,
}

pub fn follow(text: &Text, code: &Code, graph: &Graph, unwind: &Unwind) -> Stack {
    let mut follower = Follower {
        text,
        code,
        graph,
        unwind,
        word: code.target.bitness() as i32 / 8,
        is_visited: vec![false; graph.node_count()],
        is_called: called_blocks(code, graph),
        label: None,
        work: Vec::new(),
        later: Vec::new(),
        jumped: FxHashSet::default(),
        returns: Vec::new(),
        overwriting: Vec::new(),
        result: Stack::default(),
    };
    let start = |block| code.instructions[graph.instructions(block).start].start();
    for block in 0..graph.block_count() {
        if !follower.is_visited[block as usize]
            && (follower.is_called[block as usize] || code.outline.has(start(block), Marks::ENTRY))
        {
            let declared = follower.declared(start(block)).filter(|_| !follower.is_called[block as usize]);
            follower.run(block, declared.unwrap_or(Depths::ON_ENTRY));
        }
    }
    for block in 0..graph.block_count() {
        if !follower.is_visited[block as usize] && code.outline.has(start(block), Marks::FUNCTION | Marks::LANDING) {
            follower.run(block, follower.declared(start(block)).unwrap_or_default());
        }
    }

    // No jump leads to the labels that are left, so a call through a pointer may. Their returns stay in doubt.
    let known_returns = follower.returns.len();
    for block in 0..graph.block_count() {
        if !follower.is_visited[block as usize] && code.outline.has(start(block), Marks::TAKEN) {
            follower.label = Some(start(block));
            follower.run(block, Depths::ON_ENTRY);
        }
    }
    follower.returns.truncate(known_returns);

    let Follower { mut result, mut returns, mut overwriting, .. } = follower;
    result.returns_by_jump.sort_unstable();
    returns.sort_unstable();
    overwriting.sort_unstable();
    let all = (0..graph.block_count())
        .map(|block| graph.last(block))
        .filter(|&it| code.instructions[it].class == Class::Return);
    result.irregular_returns.extend(all.filter_map(|index| {
        let is_overwritten =
            || overwriting.binary_search(&graph.group_at(code, code.instructions[index].start())).is_ok();
        match returns.binary_search_by_key(&index, |&(index, _)| index).map(|found| returns[found].1) {
            _ if is_jump_by_return(code, index) || (!overwriting.is_empty() && is_overwritten()) => {
                Some((index, Irregular::Jump))
            }
            Ok(0) => None,
            Ok(_) => Some((index, Irregular::Jump)),
            Err(_) => Some((index, Irregular::Unknown)),
        }
    }));
    result
}

fn called_blocks(code: &Code, graph: &Graph) -> Vec<bool> {
    let mut is_called = vec![false; graph.node_count()];
    let ends = (0..graph.block_count()).map(|block| &code.instructions[graph.last(block)]);
    let calls = ends.filter(|it| it.is_call() || it.role == Role::CallsWithOriginal);
    for callee in calls.filter(|it| it.certainty != Certainty::Overlapping).filter_map(|it| code.target(it.address)) {
        is_called[graph.block_of(callee) as usize] = true;
    }
    is_called
}

impl Follower<'_> {
    /// Whether a block starts a function, so that the depth of what falls into it says nothing about its callers.
    fn is_function(&self, block: Node) -> bool {
        let start = self.code.instructions[self.graph.instructions(block).start].start();
        self.is_called[block as usize]
            || (self.code.outline.has(start, Marks::ENTRY) && self.code.outline.starts_extent(start))
    }

    /// What the unwind data says.
    fn declared(&self, address: Address) -> Option<Depths> {
        let depth = |offset: i32| offset.checked_sub(self.word);
        Some(match self.unwind.frame_at(address)? {
            Frame::Stack(offset) => {
                Depths { stack: depth(offset), has_callers_frame: offset == 8, ..Depths::default() }
            }
            Frame::Pointer(offset) => Depths { frame: depth(offset), ..Depths::default() },
            Frame::Other => Depths::default(),
        })
    }

    fn run(&mut self, entry: Node, depths: Depths) {
        self.work.push((entry, depths));
        while let Some((node, mut depths)) = self.work.pop().or_else(|| self.later.pop()) {
            if std::mem::replace(&mut self.is_visited[node as usize], true) {
                continue;
            }
            let mut watched = depths.watched();
            for index in self.graph.instructions(node) {
                let effects = self.code.effects[index];
                if (effects.reads | effects.writes).meets(watched) {
                    depths = self.step(index, depths);
                    watched = depths.watched();
                }
            }
            self.leave(node, &mut depths);
            for edge in self.graph.edges_from(node) {
                match edge.kind {
                    _ if edge.to == self.graph.function_hub() => {}
                    _ if edge.to >= self.graph.block_count() => self.jump_through_hub(node, edge.to, depths),
                    EdgeKind::Callee | EdgeKind::Hidden => {}
                    _ if depths.stack != Some(0) && self.is_function(edge.to) => {}
                    EdgeKind::Flow => self.work.push((edge.to, depths)),
                    _ => self.later.push((edge.to, depths)),
                }
            }
        }
    }

    /// Takes the jump that ends `block` to lead to the labels of its group or, if that is open, of its own function.
    fn jump_through_hub(&mut self, block: Node, hub: Node, depths: Depths) {
        let (code, graph) = (self.code, self.graph);
        let jump = &code.instructions[graph.last(block)];
        let (group, function) =
            (&graph.groups[graph.group_at(code, jump.start())], code.outline.function_at(jump.start()));
        let start = |block: Node| code.instructions[graph.instructions(block).start].start();
        let targets = graph.labels_for(code, group, jump.start());
        if jump.class == Class::IndirectJump && self.jumped.insert((hub, group.is_open.then_some(function))) {
            let labels = targets.iter().filter(|&&target| !code.outline.has(start(target), Marks::ENTRY));
            self.later.extend(
                labels.map(|&label| (label, Depths { is_doubtful: depths.is_doubtful || group.is_open, ..depths })),
            );
        }
    }

    fn leave(&mut self, block: Node, depths: &mut Depths) {
        let last = &self.code.instructions[self.graph.last(block)];
        if last.is_call() || last.pushes_and_jumps() {
            depths.alias = None;
        }
        if last.class == Class::IndirectJump && depths.stack.is_some_and(|depth| depth < 0) {
            self.result.returns_by_jump.push(self.graph.last(block));
        }
        if last.class == Class::Jump && !last.pushes_and_jumps() && depths.stack != Some(0) {
            let target = last.address.and_then(|link| self.code.links.get(link).place);
            if target.is_none_or(|place| self.code.outline.has(place.address, Marks::ENTRY)) {
                self.result.irregular_jumps.push(self.graph.last(block));
            }
        }
        if last.role == Role::PushesAddress {
            depths.stack = depths.stack.and_then(|depth| depth.checked_add(self.word));
        } else if last.role == Role::CallsWithOriginal {
            let after = Depths { is_doubtful: true, ..*depths };
            self.later.extend(self.code.at(last.end()).map(|back| (self.graph.block_of(back), after)));
            *depths = Depths::ON_ENTRY;
        } else if last.is_call() && self.word == 4 {
            // A 32-bit callee may pop arguments.
            depths.stack = None;
        }
    }

    /// Takes in an instruction that uses a pointer into the stack, and returns the depths after it.
    fn step(&mut self, index: usize, depths: Depths) -> Depths {
        let (lifted, effects) = (&self.code.instructions[index], self.code.effects[index]);
        let is_copied = matches!(lifted.shortcut, Shortcut::Copied(_));
        let is_simple =
            is_copied && !(effects.reads | effects.writes).meets(depths.watched() - Live::of(Register::RSP));
        let moved = |change| Depths { stack: depths.stack.and_then(|depth| depth.checked_add(change)), ..depths };
        match lifted.class {
            // Most are saves and spills, which need not be decoded.
            _ if is_copied && lifted.code == Opcode::Push_r64 => return moved(self.word),
            _ if is_simple && lifted.code == Opcode::Pop_r64 && depths.stack != Some(0) => return moved(-self.word),
            _ if is_simple && !effects.writes.has(Register::RSP) && !self.may_name_slot(lifted, depths) => {}
            Class::Call => {}
            Class::Return => self.returns.extend(depths.stack.map(|depth| (index, depth))),
            _ => {
                let decoded = self.code.decode(self.text, index);
                self.note_use(index, &decoded, depths);
                return self.after(index, &decoded, depths);
            }
        }
        depths
    }

    /// Whether an operand that is based on `%rsp` may be the return address. The low byte of its displacement then shows it.
    fn may_name_slot(&self, lifted: &Lifted, depths: Depths) -> bool {
        let bytes = &self.text.bytes[lifted.start() as usize..lifted.end() as usize];
        let is_low_byte = |depth: i32| bytes.iter().any(|byte| i32::from(byte.wrapping_sub(depth as u8)) < self.word);
        depths.stack.is_some_and(|depth| depth <= 0 || is_low_byte(depth))
    }

    fn note_use(&mut self, index: usize, lifted: &Decoded, depths: Depths) {
        let instruction = &lifted.instruction;
        let copied = if instruction.op0_register().full_register() == Register::RSP {
            Register::None
        } else {
            instruction.op1_register().full_register()
        };
        let (base, displacement) = match instruction.mnemonic() {
            Mnemonic::Pop | Mnemonic::Popfq if depths.stack == Some(0) => (Register::RSP, 0),
            Mnemonic::Mov if copied == Register::RSP && depths.stack == Some(0) => (Register::RSP, 0),
            _ if instruction.memory_index() != Register::None || lifted.address.is_some() => (Register::None, 0),
            _ => (instruction.memory_base().full_register(), instruction.memory_displacement32() as i32),
        };
        let is_own_frame = depths.frame == Some(self.word);
        let is_load = lifted.class != Class::Lea && base == Register::RBP;
        let reads_link = is_load && (displacement == 0 || (displacement == self.word && !is_own_frame));
        if (reads_link || copied == Register::RBP)
            && (is_own_frame || (depths.has_callers_frame && !self.code.outline.is_compiled(lifted.start())))
        {
            self.result.frame_uses.push(index);
        }

        let depth = depths.of(base);
        let Some(depth) = depth.filter(|&depth| (0..self.word).contains(&displacement.wrapping_sub(depth))) else {
            return;
        };
        // The unwind data knows the depth better.
        let declared = self.declared(lifted.start()).filter(|it| !it.has_callers_frame);
        let declared = declared.and_then(|it| if base == Register::RSP { it.stack } else { it.frame });
        let is_lea = lifted.class == Class::Lea;
        if instruction.memory_size().size() > self.word as usize
            || (is_lea && instruction.op0_register().full_register() == Register::RSP)
            || (matches!(base, Register::RSP | Register::RBP) && declared.is_some_and(|declared| declared != depth))
        {
            return;
        }
        let is_sure = !depths.is_doubtful && lifted.certainty != Certainty::Overlapping;
        let slot = SlotUse { instruction: index, base, displacement: depth, is_sure, label: self.label };
        if is_lea {
            self.result.slot_pointers.push(slot);
            // The end of a compiler's array may have the same address, unless a frame pointer lies between.
            if base == Register::RSP && self.code.outline.is_compiled(lifted.start()) {
                return;
            }
        }
        self.result.slot_uses.push(slot);
        let only_reads = matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Cmp);
        if instruction.mnemonic() == Mnemonic::Pop || (instruction.op0_kind() == OpKind::Memory && !only_reads) {
            self.overwriting.push(self.graph.group_at(self.code, lifted.start()));
        }
    }

    fn after(&mut self, index: usize, lifted: &Decoded, before: Depths) -> Depths {
        let writes = self.code.effects[index].writes;
        let mut after = before;
        if lifted.mnemonic() == Mnemonic::Leave {
            return Depths {
                stack: before.frame.and_then(|it| it.checked_sub(self.word)),
                is_doubtful: before.is_doubtful,
                ..Depths::default()
            };
        }
        let written = lifted.instruction.op0_register().full_register();
        after.alias = match copied_depth(lifted, before) {
            Some(depth) if !matches!(written, Register::RSP | Register::RBP) => Some((written, depth)),
            _ => before.alias.filter(|&(register, _)| !writes.has(register)),
        };
        if writes.has(Register::RBP) {
            (after.frame, after.has_callers_frame) = (copied_depth(lifted, before), false);
            if (after.frame, before.stack) == (Some(self.word), Some(self.word)) {
                self.result.frame_links.push(index);
            }
            if after.frame.is_some() {
                self.result.framed_groups.insert(self.graph.group_at(self.code, lifted.start()));
            }
        }
        if writes.has(Register::RSP) && !lifted.is_call() && !lifted.pushes_and_jumps() {
            after.stack = match lifted.stack_change() {
                Some(change) => before.stack.and_then(|depth| depth.checked_sub(change)),
                None => copied_depth(lifted, before),
            };
        }
        after
    }
}

/// The depth of the pointer that a `mov` or `lea` makes of `%rsp` or `%rbp`.
fn copied_depth(lifted: &Decoded, depths: Depths) -> Option<i32> {
    let (source, offset) = lifted.copies_pointer()?;
    depths.of(source)?.checked_sub(offset)
}
