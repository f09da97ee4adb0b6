//! The guest's values on their way into the program. Each byte is read once, and lengths are taken from that copy.

use super::context::{Bytes, Crossing, Output, copy_plain, put_word, size_of, violation, word_at};
use crate::host::{Address, Allocation, Frame};
use crate::plan::{Array, Layout, Length, Life, Pointer, Shape, Takes, Value};
use crate::state::{self, Held, Image};
use halite_runtime::{Error, Ptr, Result};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The most that one pointer may lead to. Many pointers to one string would otherwise multiply the guest's memory.
const MAX_IMAGE: usize = 1 << 30;
/// The most that is allocated on the guest's word, before it is known that the guest has that much.
const MAX_UNCHECKED: usize = 4 << 10;
/// Room for a typical list and its strings, so that it need not grow.
const SMALL: usize = 256;

/// What becomes of the pointers in a value that have no life of their own.
#[derive(Clone, Copy)]
pub enum Receiving {
    /// They are copied for this long.
    Copies(&'static Life),
    /// They are copied until the callback returns.
    Temporaries,
    /// The program keeps those that it sent.
    Unchanged,
    /// There must be none.
    Nothing,
}

/// An array of an image whose pointers are still the guest's.
struct Unconverted {
    layout: &'static Layout,
    start: usize,
    original: Vec<u8>,
}

impl Crossing<'_> {
    /// Converts a result or a callback's parameter.
    #[inline]
    pub fn receive_value(&mut self, value: &'static Value, from: &Frame, to: &mut Frame, how: Receiving) -> Result<()> {
        match value.shape {
            Shape::Number(number) => to.set(value.words[0], number.of_word(from.get(value.words[0])) as u64),
            Shape::Layout(layout) if let Some(pointer) = self.layout(layout).as_pointer() => {
                let word = from.get(value.words[0]);
                to.set(value.words[0], self.receive_pointer(pointer, word, &word.to_le_bytes(), how)?);
            }
            Shape::Layout(layout) => {
                let guest = Bytes::from_iter(value.words.iter().flat_map(|&word| from.get(word).to_le_bytes()));
                let mut received = Bytes::from_elem(0, guest.len());
                self.receive(self.layout(layout), &guest, &mut received, how)?;
                value.words.iter().enumerate().for_each(|(index, &word)| to.set(word, word_at(&received, 8 * index)));
            }
        }
        Ok(())
    }

    /// Converts one value. `to` starts as what the program has.
    pub fn receive(&mut self, layout: &'static Layout, from: &[u8], to: &mut [u8], how: Receiving) -> Result<()> {
        let before = matches!(how, Receiving::Unchanged).then(|| Bytes::from_slice(to));
        copy_plain(layout, from, to);
        for member in &layout.pointers {
            let Some(pointer) = member.case(self, from) else { continue };
            let (word, has_life) =
                (word_at(from, member.offset), matches!(pointer, Pointer::Array(Array { life: Some(_), .. })));
            let received = match (&before, pointer) {
                (Some(before), _) if !has_life => {
                    self.check_unchanged(pointer, member.case(self, before), from, before)?;
                    word_at(before, member.offset)
                }
                _ => self.receive_pointer(pointer, word, from, how)?,
            };
            put_word(to, member.offset, received);
        }
        Ok(())
    }

    /// The program will take its own pointer for what the struct now says that it is.
    fn check_unchanged(&self, pointer: &Pointer, earlier: Option<&Pointer>, now: &[u8], before: &[u8]) -> Result<()> {
        let has_grown = match pointer {
            Pointer::Array(Array { length: Length::Count(count), .. }) => {
                self.count(count, now) > self.count(count, before)
            }
            _ => false,
        };
        match earlier {
            Some(earlier) if std::ptr::eq(earlier, pointer) && !has_grown => Ok(()),
            _ => Err(violation("it has changed the type or length of the program's own data")),
        }
    }

    fn receive_pointer(&mut self, pointer: &'static Pointer, word: u64, this: &[u8], how: Receiving) -> Result<u64> {
        match pointer {
            Pointer::Array(array) => self.receive_array(array, word, this, how).map(|address| address.0),
            Pointer::Data { slots, or_self } => {
                let notes = self.object.notes.lock();
                let words = slots.iter().map(|&slot| notes.word(slot));
                Ok(words.chain(or_self.then_some(notes.handle.0)).find(|&word| word != 0).unwrap_or(0))
            }
            Pointer::Callback(index) if word != 0 => {
                Ok(self.object.notes.lock().word(self.library.plan.callbacks[*index].slot))
            }
            Pointer::Object(object) if word != 0 => self.receive_handle(*object, word).map(|handle| handle.0),
            Pointer::Inside(param, is_nullable) if word != 0 || !is_nullable => {
                let span = self.spans.iter().find(|(host, _)| i128::from(host.0) == self.params[*param]);
                let span = span.filter(|(_, guest)| guest.contains(&word));
                span.map(|(host, guest)| host.0 + (word - guest.start()))
                    .ok_or_else(|| violation("a pointer lies outside its buffer"))
            }
            Pointer::Room(size) if word != 0 => self.offer_room(word, self.count(size, this)).map(|room| room.0),
            _ => Ok(0),
        }
    }

    fn offer_room(&mut self, guest: u64, size: usize) -> Result<Address> {
        let room = &mut self.object.notes.lock().room;
        let (stand_in, capacity) = match room.2.take() {
            Some((stand_in, capacity)) if capacity >= size => (stand_in, capacity),
            _ => (Allocation::zeroed(size)?, size),
        };
        let address = stand_in.address();
        *room = (guest, size, Some((stand_in, capacity)));
        Ok(address)
    }

    fn receive_array(&mut self, array: &'static Array, guest: u64, this: &[u8], how: Receiving) -> Result<Address> {
        if self.is_null(array, guest, this)? {
            return Ok(Address(0));
        }
        let (image, count) = self.copy_tree(array, guest, this)?;
        let mut host = match (&array.life, how) {
            (Some(life), _) | (None, Receiving::Copies(life)) => return self.settle(image, life, guest),
            // An expression may look at the first element even if there are none.
            (None, Receiving::Temporaries) => image.link_in_place(self.layout(array.element).size),
            (None, _) => return Err(violation("it has returned a pointer where the interface expects none")),
        };
        if let Length::UntilZero(_) | Length::Until(_) = array.length {
            self.object.notes.lock().listed = Some(count - 1);
        }
        let address = Address::of(host.as_mut_ptr());
        self.outputs.extend(array.is_written.then_some(Output { array, host: address, guest, count }));
        self.temporaries.push(host);
        Ok(address)
    }

    /// Whether `guest` is null. That is an error unless the interface allows it, or there are no elements.
    fn is_null(&self, array: &Array, guest: u64, this: &[u8]) -> Result<bool> {
        let is_empty = || matches!(&array.length, Length::Count(count) if count.evaluate(self, this) == 0);
        if guest != 0 || array.is_nullable || is_empty() { Ok(guest == 0) } else { Err(violation("a pointer is null")) }
    }

    /// Gives `image`, which was copied from `guest`, an address for its `life`.
    fn settle(&mut self, image: Image, life: &Life, guest: u64) -> Result<Address> {
        match life {
            Life::Static => state::intern(image),
            // The stand-in for an object may be replaced at any time.
            Life::Kept if self.object.kind.is_none() => state::intern(image),
            Life::Kept => self.object.notes.lock().kept.intern(image),
            Life::Lent => {
                let block = image.place()?;
                let address = block.address();
                self.object.notes.lock().held.push((Some(self.function), Held::Host(Arc::new(block))));
                Ok(address)
            }
            Life::Owned(by, takes) => {
                let object = self.object.notes.lock().address;
                match takes {
                    Takes::Pointer => self.free_original(by, [guest, 0])?,
                    Takes::ObjectAndPointer => self.free_original(by, [object, guest])?,
                    Takes::Struct => {}
                }
                Ok(self.gifts.push_mut(image.place()?).address())
            }
        }
    }

    fn free_original(&mut self, by: &str, [first, second]: [u64; 2]) -> Result<()> {
        let free = self.guest.module().export(by)?;
        // It is not to call back while this crossing has the guest.
        let active = self.inside.active.take();
        let freed = self.guest.call_registers(free, &[first, second, 0, 0, 0, 0], &[], &[]);
        self.inside.active.set(active);
        freed.map(drop)
    }

    /// Copies `array` and all that it points to, and says how many elements it has. This works through a list, since a
    /// tree may be as deep as the guest likes.
    fn copy_tree(&mut self, array: &'static Array, guest: u64, this: &[u8]) -> Result<(Image, usize)> {
        let layout = self.layout(array.element);
        if layout.is_plain() && array.is_read {
            let bytes = self.read_elements(array, guest, this, MAX_IMAGE)?;
            let count = bytes.len() / layout.size;
            return Ok((Image { bytes, links: Vec::new() }, count));
        }
        let (mut image, mut unconverted, mut seen) = (
            Image { bytes: Vec::with_capacity(SMALL), links: Vec::with_capacity(SMALL / 16) },
            SmallVec::new(),
            BTreeSet::new(),
        );
        let (_, count) = self.append(&mut image, array, guest, this, &mut unconverted)?;
        while let Some(Unconverted { layout, start, original }) = unconverted.pop() {
            for (element, start) in original.chunks(layout.size).zip((start..).step_by(layout.size)) {
                copy_plain(layout, element, &mut image.bytes[start..]);
                for member in &layout.pointers {
                    let word = word_at(element, member.offset);
                    let word = match member.case(self, element) {
                        None => continue,
                        Some(Pointer::Array(inner)) if self.is_null(inner, word, element)? => 0,
                        Some(Pointer::Array(inner)) => {
                            let (offset, count) = self.append(&mut image, inner, word, element, &mut unconverted)?;
                            if count != 0
                                && !self.layout(inner.element).pointers.is_empty()
                                && !seen.insert((word, inner.element))
                            {
                                return Err(violation("a tree leads to one node twice"));
                            }
                            image.links.push(start + member.offset);
                            offset as u64
                        }
                        Some(other) => self.receive_pointer(other, word, element, Receiving::Nothing)?,
                    };
                    put_word(&mut image.bytes, start + member.offset, word);
                }
            }
        }
        Ok((image, count))
    }

    /// Adds the elements of `array` to `image`, and returns their offset and number.
    fn append(
        &self,
        image: &mut Image,
        array: &'static Array,
        guest: u64,
        this: &[u8],
        unconverted: &mut SmallVec<[Unconverted; 2]>,
    ) -> Result<(usize, usize)> {
        let (layout, start) = (self.layout(array.element), image.bytes.len().next_multiple_of(16));
        let mut original = self.read_elements(array, guest, this, MAX_IMAGE.saturating_sub(start))?;
        let size = original.len();
        if !array.is_read {
            original.fill(0);
        }
        image.bytes.try_reserve(start + size - image.bytes.len()).map_err(|_| Error::Limit("host memory"))?;
        image.bytes.resize(start + size, 0);
        if layout.is_plain() {
            image.bytes[start..].copy_from_slice(&original);
        } else if array.is_read {
            // The zeros that end a list are no element.
            original.truncate(size - if matches!(array.length, Length::UntilZero(_)) { layout.size } else { 0 });
            unconverted.push(Unconverted { layout, start, original });
        }
        Ok((start, size / layout.size))
    }

    /// The bytes of the guest's `array`, with any terminator, if they are at most `limit`.
    fn read_elements(&self, array: &Array, guest: u64, this: &[u8], limit: usize) -> Result<Vec<u8>> {
        let layout = self.layout(array.element);
        let too_large = || Error::Limit("what one pointer leads to (1 GiB)");
        let read = |count| {
            let size = Some(size_of(layout, count)?).filter(|&size| size <= limit).ok_or_else(too_large)?;
            if size > MAX_UNCHECKED {
                return self.guest.read_slice(Ptr::new(guest).slice(size));
            }
            let mut bytes = vec![0; size];
            self.guest.read_into(Ptr::new(guest), &mut bytes).map(|()| bytes)
        };
        let list = |is_last: &dyn Fn(&[u8]) -> bool| {
            let mut bytes = Vec::with_capacity(SMALL);
            while bytes.len() < limit {
                let start = bytes.len();
                bytes.resize(start + layout.size, 0);
                self.guest.read_into(Ptr::new(guest).at(start), &mut bytes[start..])?;
                if is_last(&bytes[start..]) {
                    return Ok(bytes);
                }
            }
            Err(too_large())
        };
        match &array.length {
            Length::One => read(1),
            // The program might take a negative length for a huge one.
            Length::Count(count) => {
                read(usize::try_from(count.evaluate(self, this)).map_err(|_| violation("a length is negative"))?)
            }
            Length::String => Ok(self.guest.read_c_string(Ptr::new(guest), limit)?.into_bytes_with_nul()),
            Length::Until(is_last) => list(&|element| self.holds(is_last, element)),
            Length::UntilZero(group) => {
                let bytes = list(&|element| element.iter().all(|&byte| byte == 0))?;
                let is_whole = (bytes.len() / layout.size - 1).is_multiple_of(*group);
                if is_whole { Ok(bytes) } else { Err(violation("a list ends inside a group")) }
            }
        }
    }

    /// Brings back an array that the guest has written for the program.
    pub fn bring_back(&mut self, output: Output) -> Result<()> {
        let (layout, array) = (self.layout(output.array.element), output.array);
        let size = self.used(&output)? * layout.size;
        if layout.is_plain() && !matches!(array.length, Length::One) {
            return self.guest.read_into(Ptr::new(output.guest), output.host.space(size));
        }
        let how = match &array.life {
            Some(life) => Receiving::Copies(life),
            None if array.is_read => Receiving::Unchanged,
            None => Receiving::Nothing,
        };
        let (guest, mut host) = (self.read(output.guest, size)?, Bytes::from_slice(output.host.bytes(size)));
        let mut pairs = guest.chunks(layout.size).zip(host.chunks_mut(layout.size));
        pairs.try_for_each(|(from, to)| self.receive(layout, from, to, how))?;
        self.pending.push((output.host, host));
        match &array.life {
            Some(Life::Owned(by, Takes::Struct)) => self.free_original(by, [output.guest, 0]),
            _ => Ok(()),
        }
    }
}
