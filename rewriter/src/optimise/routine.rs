//! Optimised code, as a graph of pieces of the program's blocks.

use crate::program::Node;

/// A block of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block {
    pub unit: u32,
    pub node: Node,
}

/// The hot blocks of one group of functions, with what is inlined into them.
#[derive(Default)]
pub struct Routine {
    pub pieces: Vec<Piece>,
    /// The indices of the pieces, in the order of their code.
    pub order: Vec<usize>,
}

/// One occurrence of a block in a routine.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub block: Block,
    /// Whether the block has moved here, so that all other code finds it here. Otherwise this is a further copy.
    pub is_home: bool,
    /// Whether it has the instructions before the block's last one. A guess makes pieces of only the last.
    pub has_body: bool,
    /// What becomes of the last instruction.
    pub exit: Exit,
    /// How often it is expected to run.
    pub count: f64,
}

/// Where control goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    /// To the piece with this index in the same routine.
    Piece(usize),
    /// To a block, wherever its home is.
    Home(Block),
    /// To what the last instruction names, which is no block.
    Operand,
}

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// The last instruction stays, and control may go on after it.
    Keep(Option<To>),
    /// It is a jump.
    Jump(To),
    /// It is a conditional jump, which is taken this share of the time.
    Branch { taken: To, next: To, share: f64 },
    /// It is an indirect branch, whose target is compared with the function that it mostly is.
    Guess { callee: Block, hit: To, miss: To, share: f64 },
    /// It is a call through a pointer, whose callee is known here.
    Call { callee: Block, next: To },
    /// It is an inlined call, which only pushes its return address.
    Enter(To),
    /// It is the return from an inlined call, which only pops that.
    Leave(To),
}

impl Piece {
    /// Where control may go on in the same routine, and how often.
    pub fn edges(&self) -> impl Iterator<Item = (usize, f64)> + use<> {
        let edges = match self.exit {
            Exit::Keep(None) => [None; 2],
            Exit::Keep(Some(to)) | Exit::Jump(to) | Exit::Call { next: to, .. } | Exit::Enter(to) | Exit::Leave(to) => {
                [Some((to, 1.0)), None]
            }
            Exit::Branch { taken: one, next: other, share } | Exit::Guess { hit: one, miss: other, share, .. } => {
                [Some((other, 1.0 - share)), Some((one, share))]
            }
        };
        let count = self.count;
        let inside = move |(to, share)| if let To::Piece(index) = to { Some((index, count * share)) } else { None };
        edges.into_iter().flatten().filter_map(inside)
    }
}
