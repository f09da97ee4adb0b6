//! Orders the pieces of each routine so that the likely paths fall through, and the routines so that hot code lies together.

use super::routine::{Exit, Routine};
use super::subject::Subject;
use crate::program::Marks;
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;

/// Joins pieces into chains along the heaviest edges first, as Pettis and Hansen do. Each next chain is then the one
/// that those before it branch to most.
pub fn order_pieces(routine: &mut Routine, subject: &Subject) {
    let pieces = &routine.pieces;
    let is_entry = |index: usize| pieces[index].is_home && subject.has_marks(pieces[index].block, Marks::FUNCTION);
    let mut edges = Vec::new();
    for (from, piece) in pieces.iter().enumerate() {
        // Falling through saves a whole jump after most exits, and only a taken branch after a conditional one.
        let worth = if piece.edges().count() == 1 && !matches!(piece.exit, Exit::Branch { .. } | Exit::Guess { .. }) {
            1.1
        } else {
            1.0
        };
        edges.extend(piece.edges().filter(|&(to, _)| !is_entry(to)).map(|(to, count)| (from, to, count * worth)));
    }
    edges.sort_by(|one, other| other.2.total_cmp(&one.2));

    // The two ends of a chain know each other.
    let (mut next, mut has_previous) = (vec![None; pieces.len()], vec![false; pieces.len()]);
    let mut other_end = Vec::from_iter(0..pieces.len());
    for &(from, to, _) in &edges {
        if next[from].is_none() && !has_previous[to] && other_end[from] != to {
            let (head, tail) = (other_end[from], other_end[to]);
            (next[from], has_previous[to], other_end[head], other_end[tail]) = (Some(to), true, tail, head);
        }
    }
    let chain = |head: usize| std::iter::successors(Some(head), |&piece| next[piece]);
    let heads = || (0..pieces.len()).filter(|&piece| !has_previous[piece]);
    let mut head_of = vec![0; pieces.len()];
    heads().for_each(|head| chain(head).for_each(|piece| head_of[piece] = head));

    // Nothing is seen to branch to the cases of a table, so they count by themselves.
    let start = |head: usize| if head == 0 { u64::MAX / 2 } else { pieces[head].count as u64 };
    let mut waiting = BinaryHeap::from_iter(heads().map(|head| (start(head), std::cmp::Reverse(head))));
    let (mut pull, mut is_placed) = (vec![0u64; pieces.len()], vec![false; pieces.len()]);
    let mut order = Vec::with_capacity(pieces.len());
    while let Some((_, std::cmp::Reverse(head))) = waiting.pop() {
        if std::mem::replace(&mut is_placed[head], true) {
            continue;
        }
        order.extend(chain(head));
        for (to, count) in chain(head).flat_map(|piece| pieces[piece].edges()) {
            let head = head_of[to];
            pull[head] = pull[head].saturating_add(count as u64);
            waiting.push((start(head).saturating_add(pull[head]), std::cmp::Reverse(head)));
        }
    }
    routine.order = order;
}

/// Puts the routines that run most for their size first. What has been inlined elsewhere no longer counts.
pub fn order_routines(routines: &mut [Routine], subject: &Subject) {
    let mut copied = FxHashMap::default();
    for piece in routines.iter().flat_map(|routine| &routine.pieces).filter(|it| !it.is_home && it.has_body) {
        *copied.entry(piece.block).or_insert(0.0) += piece.count;
    }
    routines.sort_by_cached_key(|routine| {
        let (mut work, mut size) = (0.0, 1.0);
        for piece in routine.pieces.iter().filter(|piece| piece.is_home) {
            let count = (piece.count - copied.get(&piece.block).unwrap_or(&0.0)).max(0.0);
            (work, size) = (work + count * subject.size(piece.block), size + subject.size(piece.block));
        }
        std::cmp::Reverse((work / size) as u64)
    });
}
