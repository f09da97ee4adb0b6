//! What is gathered during one call. A sandbox keeps these lists between calls, so that a call allocates nothing.

use super::image::Image;
use crate::host::{Address, Allocation};
use crate::plan::{Array, Number};
use std::ops::RangeInclusive;

#[derive(Default)]
#[expect(clippy::vec_box, reason = "an image moves between the lists for each value that is copied")]
pub struct Work {
    /// Each parameter's first word, as the program sees it.
    pub params: Vec<i128>,
    /// The arrays that the other side writes, to be brought back afterwards.
    pub outputs: Vec<Output>,
    /// Each array that was sent, and the addresses of its copy up to its end.
    pub spans: Vec<(Address, RangeInclusive<u64>)>,
    /// What the program will be told if every check passes. Expressions see it already.
    pub pending: Vec<(Address, Box<Image>)>,
    /// The same for single numbers, which go on top.
    pub pending_numbers: Vec<(Address, Number, u64)>,
    /// Copies that end with this call.
    pub temporaries: Vec<Box<Image>>,
    /// Copies that are the program's if every check passes.
    pub gifts: Vec<Allocation>,
    spares: Vec<Box<Image>>,
}

/// An array that the side which was called may write.
#[derive(Clone, Copy)]
pub struct Output {
    pub array: &'static Array,
    pub host: Address,
    pub guest: u64,
    pub count: usize,
}

impl Work {
    /// An empty image.
    #[inline(always)]
    pub fn image(&mut self) -> Box<Image> {
        self.spares.pop().unwrap_or_default()
    }

    /// Keeps the memory of a small `image` for the next.
    #[inline(always)]
    pub fn recycle(&mut self, image: Box<Image>) {
        if let Some(image) = image.emptied() {
            self.spares.push(image);
        }
    }

    /// Forgets the call.
    #[inline(always)]
    pub fn clear(&mut self) {
        while let Some(image) = self.temporaries.pop().or_else(|| self.pending.pop().map(|(_, image)| image)) {
            self.recycle(image);
        }
        self.params.clear();
        self.outputs.clear();
        self.spans.clear();
        self.pending_numbers.clear();
        self.gifts.clear();
    }
}
