//! Copies what a pointer of the guest's leads to into an image: an array, and all that its elements point to.

use super::context::{Bytes, Crossing, check_strings, copy_plain, put_word, violation, word_at};
use crate::plan::{Array, Layout, Length, Pointer};
use crate::state::{Image, Library};
use halite_runtime::{Error, Guest, Ptr, Result};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::ops::Range;

/// The work on one tree. It goes through a list, since a tree may be as deep as the guest likes.
#[derive(Default)]
struct Walk {
    /// The parts of the image that are still as the guest had them, with the layout of their elements.
    unconverted: SmallVec<[(&'static Layout, Range<usize>); 2]>,
    /// The arrays with pointers that it has reached, by their address and layout.
    seen: BTreeSet<(u64, usize)>,
}

const TOO_LARGE: Error = Error::Limit("what one pointer leads to");

impl Crossing<'_> {
    /// Whether `guest` is null. That is an error unless the interface allows it, or there are no elements.
    #[inline]
    pub fn is_null(&self, array: &Array, guest: u64, this: &[u8]) -> Result<bool> {
        let is_empty = || matches!(&array.length, Length::Count(count) if count.evaluate(self, this) == 0);
        if guest != 0 || array.is_nullable || is_empty() { Ok(guest == 0) } else { Err(violation("a pointer is null")) }
    }

    /// Fills the empty `image` from the `array` at `guest`, and says how many elements that has.
    #[inline(always)]
    pub fn copy_tree(&mut self, image: &mut Image, array: &'static Array, guest: u64, this: &[u8]) -> Result<usize> {
        let (layout, count) = (self.layout(array.element), self.append(&mut image.bytes, array, guest, this)?);
        if !array.is_read {
            image.bytes.fill(0);
        } else if !layout.is_plain() {
            self.convert(image, layout, elements(array, layout, 0, count))?;
        }
        Ok(count)
    }

    /// Converts the elements in `part` of the image, and adds and converts what they lead to.
    fn convert(&mut self, image: &mut Image, layout: &'static Layout, part: Range<usize>) -> Result<()> {
        let (mut walk, mut next) = (Walk::default(), Some((layout, part)));
        while let Some((layout, Range { mut start, end })) = next.take().or_else(|| walk.unconverted.pop()) {
            while start < end {
                if let Some(pointer) = layout.as_pointer() {
                    let element = word_at(&image.bytes, start).to_le_bytes();
                    self.convert_pointer(image, &mut walk, pointer, start, &element, 0)?;
                } else {
                    let element = Bytes::from_slice(&image.bytes[start..][..layout.size]);
                    check_strings(layout, &element)?;
                    image.bytes[start..][..layout.size].fill(0);
                    copy_plain(layout, &element, &mut image.bytes[start..]);
                    for member in &layout.pointers {
                        if let Some(pointer) = member.case(self, &element) {
                            self.convert_pointer(image, &mut walk, pointer, start, &element, member.offset)?;
                        }
                    }
                }
                start += layout.size;
            }
        }
        Ok(())
    }

    /// Converts the pointer at `offset` in the guest's `element`, whose place in the image is `start`.
    #[inline(always)]
    fn convert_pointer(
        &mut self,
        image: &mut Image,
        walk: &mut Walk,
        pointer: &'static Pointer,
        start: usize,
        element: &[u8],
        offset: usize,
    ) -> Result<()> {
        let guest = word_at(element, offset);
        let word = match pointer {
            Pointer::Array(array) if self.is_null(array, guest, element)? => 0,
            Pointer::Array(array) => {
                let layout = self.layout(array.element);
                if layout.size > 1 {
                    image.align();
                }
                let (target, count) = (image.bytes.len(), self.append(&mut image.bytes, array, guest, element)?);
                if count != 0 && !layout.pointers.is_empty() && !walk.seen.insert((guest, array.element)) {
                    return Err(violation("a tree leads to one node twice"));
                } else if !array.is_read {
                    image.bytes[target..].fill(0);
                } else if !layout.is_plain() {
                    walk.unconverted.push((layout, elements(array, layout, target, count)));
                }
                image.links.push(start + offset);
                target as u64
            }
            other => self.receive_reference(other, guest, element)?,
        };
        put_word(&mut image.bytes, start + offset, word);
        Ok(())
    }

    /// Adds the bytes of the `array` at `guest`, with any terminator, and returns the number of its elements.
    #[inline(always)]
    fn append(&self, bytes: &mut Vec<u8>, array: &Array, guest: u64, this: &[u8]) -> Result<usize> {
        let (library, size) = (self.library, self.layout(array.element).size);
        let count = match &array.length {
            Length::One => 1,
            Length::Count(count) => length_of(count.evaluate(self, this))?,
            Length::String => return append_string(library, self.guest, bytes, guest),
            Length::Until(is_last) => {
                return append_list(library, self.guest, bytes, guest, size, |element| self.holds(is_last, element));
            }
            Length::UntilZero(group) => {
                let is_zero = |element: &[u8]| element.iter().all(|&byte| byte == 0);
                let count = append_list(library, self.guest, bytes, guest, size, is_zero)?;
                return check_groups(count - 1, *group).map(|()| count);
            }
        };
        append_bytes(library, self.guest, bytes, guest, count.saturating_mul(size)).map(|()| count)
    }
}

/// The program might take a negative length for a huge one.
#[inline(always)]
pub fn length_of(length: i128) -> Result<usize> {
    usize::try_from(length).map_err(|_| violation("a length is negative"))
}

#[inline(always)]
pub fn check_groups(count: usize, group: usize) -> Result<()> {
    // An image is too small for more elements than this, and a narrow division is quicker.
    if (count as u32).is_multiple_of(group as u32) { Ok(()) } else { Err(violation("a list ends inside a group")) }
}

/// How many more `bytes` an image may have.
#[inline(always)]
fn room(library: &Library, bytes: &[u8]) -> Result<usize> {
    let Some(room) = library.max_copy.checked_sub(bytes.len()) else { return Err(TOO_LARGE) };
    Ok(room)
}

/// Adds `size` bytes from the guest's `address`.
#[inline(always)]
pub fn append_bytes(library: &Library, guest: &Guest, bytes: &mut Vec<u8>, address: u64, size: usize) -> Result<()> {
    if size > room(library, bytes)? { Err(TOO_LARGE) } else { guest.read_onto(Ptr::new(address).slice(size), bytes) }
}

/// Adds a string, and returns its size with its terminator.
#[inline(always)]
pub fn append_string(library: &Library, guest: &Guest, bytes: &mut Vec<u8>, address: u64) -> Result<usize> {
    let start = bytes.len();
    guest.read_c_string_onto(Ptr::new(address), room(library, bytes)?, bytes).map(|()| bytes.len() - start)
}

/// Adds elements of this `size` up to one that `is_last`, and returns how many that makes.
#[inline(always)]
pub fn append_list(
    library: &Library,
    guest: &Guest,
    bytes: &mut Vec<u8>,
    address: u64,
    size: usize,
    is_last: impl Fn(&[u8]) -> bool,
) -> Result<usize> {
    let mut count = 0;
    loop {
        append_bytes(library, guest, bytes, address.saturating_add((count * size) as u64), size)?;
        count += 1;
        if is_last(&bytes[bytes.len() - size..]) {
            return Ok(count);
        }
    }
}

/// Where the `count` elements of `array` are, from `start` on. The zeros that end a list are no element.
#[inline]
fn elements(array: &Array, layout: &Layout, start: usize, count: usize) -> Range<usize> {
    start..start + (count - usize::from(matches!(array.length, Length::UntilZero(_)))) * layout.size
}
