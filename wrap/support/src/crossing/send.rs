//! The program's values on their way into the guest.

use super::context::{Bytes, Crossing, copy_plain, put_word, size_of, word_at};
use crate::host::{Address, Descriptor, File, Frame, Words};
use crate::plan::{Array, Layout, Length, Life, Pointer, Shape, Value};
use crate::state::{Held, Opened, Output, Slot};
use halite_runtime::Result;
use std::sync::Arc;

/// What the guest gets for user data that is not null.
const DATA: u64 = 1;

/// How the pointers in a value are sent.
#[derive(Clone, Copy)]
pub enum Sending {
    /// They are copied, for this long.
    Copies(Option<&'static Life>),
    /// They are not, because the guest is to supply new ones.
    Nothing,
}

impl Crossing<'_> {
    /// Converts a parameter or a callback's result.
    #[inline]
    pub fn send_value(&mut self, value: &'static Value, from: Words, to: &mut Frame) -> Result<()> {
        match value.shape {
            Shape::Number(number) => to.set(value.words[0], number.of_word(from.get(value.words[0])) as u64),
            Shape::Descriptor { callback, .. } => {
                let number = from.get(value.words[0]) as i32;
                self.notes().file = None;
                let give = || self.give_file(callback, Opened::Descriptor(Descriptor::borrowed(number)));
                to.set(value.words[0], if number < 0 { u64::MAX } else { give()? });
            }
            Shape::Layout(layout) if let Some(pointer) = self.layout(layout).as_pointer() => {
                let word = from.get(value.words[0]);
                to.set(value.words[0], self.send_pointer(pointer, word, &word.to_le_bytes(), None)?);
            }
            Shape::Layout(layout) => {
                let host = Bytes::from_iter(value.words.iter().flat_map(|&word| from.get(word).to_le_bytes()));
                let mut sent = Bytes::from_elem(0, host.len());
                self.send(self.layout(layout), &host, &mut sent, Sending::Copies(None))?;
                value.words.iter().enumerate().for_each(|(index, &word)| to.set(word, word_at(&sent, 8 * index)));
            }
        }
        Ok(())
    }

    /// Converts one value. The bytes of `to` that do not cross are left as they are.
    pub fn send(&mut self, layout: &'static Layout, from: &[u8], to: &mut [u8], how: Sending) -> Result<()> {
        copy_plain(layout, from, to);
        for member in &layout.pointers {
            let word = match (member.case(self, from), how) {
                (None, _) => continue,
                (Some(_), Sending::Nothing) => 0,
                (Some(pointer), Sending::Copies(life)) => {
                    self.send_pointer(pointer, word_at(from, member.offset), from, life)?
                }
            };
            put_word(to, member.offset, word);
        }
        Ok(())
    }

    fn send_pointer(
        &mut self,
        pointer: &'static Pointer,
        word: u64,
        this: &[u8],
        life: Option<&'static Life>,
    ) -> Result<u64> {
        let store = |slot: usize| self.notes().slots[slot] = if word == 0 { Slot::Empty } else { Slot::Word(word) };
        match pointer {
            Pointer::Data(data) => {
                store(data.slots[0]);
                Ok(if word == 0 { 0 } else { DATA })
            }
            Pointer::Callback(index) if self.library.plan.callbacks[*index].is_file => {
                self.notes().file = None;
                if word == 0 { Ok(0) } else { self.give_file(*index, Opened::Stream(File(Address(word)))) }
            }
            Pointer::Path(index, access) => {
                self.notes().file = None;
                if word == 0 { Ok(0) } else { self.give_path(*index, Address(word), *access) }
            }
            Pointer::Callback(index) => {
                store(self.library.plan.callbacks[*index].slot);
                if word == 0 { Ok(0) } else { self.thunk(*index) }
            }
            Pointer::Array(array) if word != 0 => self.send_array(array, Address(word), this, life),
            Pointer::Object(object) if word != 0 => self.send_handle(*object, Address(word)),
            _ => Ok(0),
        }
    }

    fn send_array(
        &mut self,
        array: &'static Array,
        host: Address,
        this: &[u8],
        life: Option<&'static Life>,
    ) -> Result<u64> {
        let (layout, count) = (self.layout(array.element), self.host_count(array, host, this));
        let size = size_of(layout, count)?;
        let life = if array.is_written { None } else { array.life.as_ref().or(life) };
        let guest = match life {
            None => self.scratch(size)?,
            Some(life) => {
                let buffer = self.guest.alloc_uncleared(size)?;
                let (address, held) = (buffer.ptr().offset(), Held::Guest(Arc::new(buffer)));
                match life {
                    Life::Lent => self.notes().lent.push((self.function, 0, held)),
                    _ => self.notes().given.push(held),
                }
                address
            }
        };
        if array.is_read {
            let how = if array.is_written && array.life.is_some() { Sending::Nothing } else { Sending::Copies(life) };
            self.send_elements(layout, host.bytes(size), guest, how)?;
            self.moved[0] += size;
        } else if array.used.is_none() {
            self.write(guest, &Bytes::from_elem(0, if array.holds_string { size.min(1) } else { size }))?;
        }
        // The end of a string is its terminator.
        self.work.spans.push((host, guest..=guest + size as u64 - u64::from(matches!(array.length, Length::String))));
        if array.is_written {
            self.work.outputs.push(Output { array, host, guest, count });
        }
        Ok(guest)
    }

    pub fn send_elements(&mut self, layout: &'static Layout, host: &[u8], guest: u64, how: Sending) -> Result<()> {
        if layout.is_plain() {
            return self.write(guest, host);
        }
        let mut sent = self.work.image();
        sent.bytes.resize(host.len(), 0);
        let mut pairs = host.chunks(layout.size).zip(sent.bytes.chunks_mut(layout.size));
        pairs.try_for_each(|(from, to)| self.send(layout, from, to, how))?;
        self.write(guest, &sent.bytes).map(|()| self.work.recycle(sent))
    }

    /// The length of the program's `array`, with any terminator.
    fn host_count(&self, array: &Array, host: Address, this: &[u8]) -> usize {
        let size = self.layout(array.element).size;
        let elements = (0..).map(|index| host.plus(index * size).bytes(size));
        match &array.length {
            Length::One => 1,
            Length::Count(count) => self.count(count, this),
            Length::String => host.string_length() + 1,
            Length::UntilZero(_) => elements.take_while(|element| element.iter().any(|&byte| byte != 0)).count() + 1,
            Length::Until(is_last) => elements.take_while(|element| !self.holds(is_last, element)).count() + 1,
        }
    }
}
