//! Makes a routine of each hot group of functions, and inlines into it.

use super::routine::{Block, Exit, Piece, Routine, To};
use super::subject::{End, Subject};
use halite_assembler::Class;
use rustc_hash::{FxHashMap, FxHashSet};

// The first three are shares of all the instructions that ran.
/// A block is hot if it ran this often.
const HOT_BLOCK: f64 = 1e-8;
/// Each instruction that inlining adds must save this many calls.
const CALLS_PER_INSTRUCTION: f64 = 2e-6;
/// A jump that ran this often gets its own copy of a dispatch.
const HOT_DISPATCH: f64 = 1e-6;
/// A copy is charged at least this share of its size, and at least [`LEAST_GROWTH`] instructions.
const LEAST_GROWTH_SHARE: f64 = 0.2;
const LEAST_GROWTH: f64 = 4.0;
/// The most instructions in a copy of a callee.
const LARGEST_BODY: f64 = 400.0;
/// A copy leaves out the blocks that run in less than this share of the calls.
const RARE_BLOCK: f64 = 0.005;
/// The largest share of calls that may leave a copy for the callee's own code.
const MOST_LEAVING: f64 = 0.03;
/// An indirect branch must go to one function this often to inline it, or to branch there directly.
const SHARE_TO_INLINE: f64 = 0.6;
const SHARE_TO_GUESS: f64 = 0.9;
/// Inlining stops at this depth, or once a routine has this many pieces.
const DEEPEST: usize = 4;
const MOST_PIECES: usize = 20_000;

pub fn routines(subject: &Subject) -> Vec<Routine> {
    let blocks = Vec::from_iter(subject.counted_blocks());
    let work: f64 = blocks.iter().map(|&block| subject.count(block) * subject.size(block)).sum();
    let mut hot = Vec::from_iter(blocks.into_iter().filter(|&block| subject.count(block) >= work * HOT_BLOCK));
    hot.sort_by_key(|&block| subject.group(block));
    let mut inliner = Inliner { subject, work, bodies: FxHashMap::default() };
    let groups = hot.chunk_by(|&one, &next| subject.group(one) == subject.group(next));
    groups.map(|blocks| Builder::new(&mut inliner).routine(blocks)).collect()
}

/// Judges what is worth inlining.
struct Inliner<'s> {
    subject: &'s Subject<'s>,
    /// How many instructions ran in all.
    work: f64,
    bodies: FxHashMap<Block, Option<Body>>,
}

/// The part of a callee that a copy would have.
#[derive(Clone)]
struct Body {
    blocks: std::rc::Rc<FxHashSet<Block>>,
    size: f64,
}

impl Inliner<'_> {
    /// The blocks to copy for `calls` calls to `callee`, if that pays.
    fn body(&mut self, callee: Block, calls: f64) -> Option<Body> {
        let subject = self.subject;
        let body = self.bodies.entry(callee).or_insert_with(|| usual_body(subject, callee)).clone()?;
        // The callee's own code leaves the caches as far as these calls are all that it has.
        let growth = body.size * (1.0 - calls / subject.count(callee)).max(LEAST_GROWTH_SHARE);
        (calls >= self.work * CALLS_PER_INSTRUCTION * growth.max(LEAST_GROWTH)).then_some(body)
    }
}

/// The blocks that a call to `entry` usually runs, with those of its tail calls, unless it often runs others.
///
/// A copy that is left for the callee's own code ends in a return that no call matches, which processors mispredict.
fn usual_body(subject: &Subject, entry: Block) -> Option<Body> {
    if !subject.can_inline(entry) {
        return None;
    }
    let (mut blocks, mut size, mut left) = (FxHashSet::from_iter([entry]), 0.0, 0.0);
    // Each block comes with the share of the calls that one of its runs stands for.
    let mut work = vec![(entry, 1.0 / subject.count(entry))];
    while let Some((block, scale)) = work.pop() {
        size += subject.size(block);
        if size > LARGEST_BODY {
            return None;
        }
        let share = subject.count(block) * scale;
        let mut follow = |to: To, share: f64| match to {
            To::Home(next) if blocks.contains(&next) => {}
            To::Home(next) if subject.can_inline(next) => {
                let is_local = subject.group(next) == subject.group(block);
                let scale = if is_local { scale } else { share / subject.count(next) };
                if subject.count(next) * scale < RARE_BLOCK {
                    left += share;
                } else {
                    blocks.insert(next);
                    work.push((next, scale));
                }
            }
            _ => left += share,
        };
        match subject.end(block) {
            End::Jump(to) => follow(to, share),
            End::Branch { taken, next, share: part } => {
                follow(taken, share * part);
                follow(To::Home(next), share * (1.0 - part));
            }
            End::Call { next, .. } | End::Other(Some(next)) => follow(To::Home(next), share),
            End::TailCall { callee, share: part } => {
                follow(To::Home(callee), share * part);
                left += share * (1.0 - part);
            }
            End::Other(None) if subject.instructions(block).last().is_some_and(|it| it.class != Class::Trap) => {
                left += share
            }
            End::Other(None) | End::Return => {}
        }
    }
    (left <= MOST_LEAVING).then(|| Body { blocks: blocks.into(), size })
}

/// The routine's own function, or one inlined call.
struct Frame {
    /// Where its returns go, if it is inlined.
    back: Option<To>,
    depth: usize,
    blocks: std::rc::Rc<FxHashSet<Block>>,
    pieces: FxHashMap<Block, usize>,
    /// For each group that it runs, the share of that group's counts that falls to this frame.
    scales: FxHashMap<(u32, usize), f64>,
}

struct Builder<'b, 's> {
    inliner: &'b mut Inliner<'s>,
    subject: &'s Subject<'s>,
    pieces: Vec<Piece>,
    frames: Vec<Frame>,
    /// The pieces that have no exit yet, with their frames.
    work: Vec<(usize, usize)>,
}

impl<'b, 's> Builder<'b, 's> {
    fn new(inliner: &'b mut Inliner<'s>) -> Self {
        Self { subject: inliner.subject, inliner, pieces: Vec::new(), frames: Vec::new(), work: Vec::new() }
    }

    fn routine(mut self, blocks: &[Block]) -> Routine {
        let scales = FxHashMap::from_iter([(self.subject.group(blocks[0]), 1.0)]);
        let own = FxHashSet::from_iter(blocks.iter().copied()).into();
        self.frames.push(Frame { back: None, depth: 0, blocks: own, pieces: FxHashMap::default(), scales });
        blocks.iter().for_each(|&block| _ = self.reach(0, To::Home(block), 0.0));
        while let Some((index, frame)) = self.work.pop() {
            self.pieces[index].exit = self.exit(self.pieces[index], frame);
        }
        Routine { pieces: self.pieces, order: Vec::new() }
    }

    fn add(&mut self, piece: Piece) -> usize {
        self.pieces.push(piece);
        self.pieces.len() - 1
    }

    /// The frame's piece for a destination, if it has one. Control goes there `count` times.
    fn reach(&mut self, frame: usize, to: To, count: f64) -> To {
        let own = &mut self.frames[frame];
        let (To::Home(block), subject) = (to, self.subject) else { return to };
        if !own.blocks.contains(&block) {
            return to;
        } else if let Some(&index) = own.pieces.get(&block) {
            return To::Piece(index);
        }
        let scale = *own.scales.entry(subject.group(block)).or_insert((count / subject.count(block)).min(1.0));
        own.pieces.insert(block, self.pieces.len());
        self.work.push((self.pieces.len(), frame));
        let count = subject.count(block) * scale;
        To::Piece(self.add(Piece { block, is_home: frame == 0, has_body: true, exit: Exit::Keep(None), count }))
    }

    fn exit(&mut self, piece: Piece, frame: usize) -> Exit {
        let count = piece.count;
        let only_last = |exit, share| Piece { is_home: false, has_body: false, exit, count: count * share, ..piece };
        match self.subject.end(piece.block) {
            End::Jump(To::Home(first)) if let Some(copy) = self.copy_dispatch(piece, first, frame) => Exit::Jump(copy),
            End::Jump(to) => Exit::Jump(self.reach(frame, to, count)),
            End::Branch { taken, next, share } => Exit::Branch {
                taken: self.reach(frame, taken, count * share),
                next: self.reach(frame, To::Home(next), count * (1.0 - share)),
                share,
            },
            End::Call { callee, next, is_direct, share } => {
                let next = self.reach(frame, To::Home(next), count);
                let inlined =
                    (share >= SHARE_TO_INLINE).then(|| self.inline(frame, callee, next, count * share)).flatten();
                match inlined {
                    Some(entry) if is_direct => Exit::Enter(entry),
                    None if is_direct || share < SHARE_TO_GUESS => Exit::Keep(Some(next)),
                    _ => {
                        let hit = self.add(only_last(inlined.map_or(Exit::Call { callee, next }, Exit::Enter), share));
                        let miss = self.add(only_last(Exit::Keep(Some(next)), 1.0 - share));
                        Exit::Guess { callee, hit: To::Piece(hit), miss: To::Piece(miss), share }
                    }
                }
            }
            End::TailCall { callee, share } if share >= SHARE_TO_GUESS => {
                let miss = To::Piece(self.add(only_last(Exit::Keep(None), 1.0 - share)));
                Exit::Guess { callee, hit: self.reach(frame, To::Home(callee), count * share), miss, share }
            }
            End::Return => self.frames[frame].back.map_or(Exit::Keep(None), Exit::Leave),
            End::TailCall { .. } => Exit::Keep(None),
            End::Other(next) => Exit::Keep(next.map(|next| self.reach(frame, To::Home(next), count))),
        }
    }

    /// The entry of a copy of `callee` that returns to `back`, if that pays.
    fn inline(&mut self, caller: usize, callee: Block, back: To, calls: f64) -> Option<To> {
        let depth = self.frames[caller].depth + 1;
        let is_open = depth <= DEEPEST && self.pieces.len() < MOST_PIECES;
        let Body { blocks, .. } = self.inliner.body(callee, calls).filter(|_| is_open)?;
        let (pieces, scales) = Default::default();
        self.frames.push(Frame { back: Some(back), depth, blocks, pieces, scales });
        Some(self.reach(self.frames.len() - 1, To::Home(callee), calls))
    }

    /// A copy of the dispatch that starts at `first`, for the jump that ends `piece`.
    fn copy_dispatch(&mut self, piece: Piece, first: Block, frame: usize) -> Option<To> {
        let last = self.subject.dispatch_after(piece.block).filter(|last| last.unit == first.unit)?;
        let blocks = Vec::from_iter((first.node..=last.node).map(|node| Block { node, ..first }));
        if !blocks.iter().all(|block| self.frames[frame].blocks.contains(block))
            || piece.count < self.inliner.work * HOT_DISPATCH
        {
            return None;
        }
        let (start, mut count) = (self.pieces.len(), piece.count);
        self.pieces.extend(blocks.iter().map(|&block| Piece { block, is_home: false, ..piece }));
        for (index, &block) in (start..).zip(&blocks) {
            let next = To::Piece(index + 1);
            self.pieces[index].count = count;
            self.pieces[index].exit = match self.subject.end(block) {
                _ if block == last => Exit::Keep(None),
                End::Branch { taken, share, .. } => {
                    let taken = self.reach(frame, taken, count * share);
                    count *= 1.0 - share;
                    Exit::Branch { taken, next, share }
                }
                _ => Exit::Keep(Some(next)),
            };
        }
        Some(To::Piece(start))
    }
}
