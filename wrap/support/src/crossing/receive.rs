//! The guest's values on their way into the program. Each byte is read once, and lengths are taken from that copy.

use super::context::{Bytes, Crossing, check_strings, copy_plain, put_word, violation, word_at};
use crate::host::{Address, Allocation, Frame, Words};
use crate::plan::{Array, Layout, Length, Life, Member, Pointer, Shape, Takes, Value};
use crate::state::{self, Held, Image, Output, Room};
use halite_runtime::{Error, Ptr, Result};
use std::sync::Arc;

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

impl Crossing<'_> {
    /// Converts a result or a callback's parameter, and returns its first word.
    #[inline(always)]
    pub fn receive_value(&mut self, value: &'static Value, from: Words, to: &mut Frame, how: Receiving) -> Result<u64> {
        let place = value.words[0];
        let word = match value.shape {
            Shape::Number(number) => number.of_word(from.get(place)) as u64,
            Shape::Descriptor { .. } => unreachable!("only the program gives a descriptor"),
            Shape::Layout(layout) if let Some(pointer) = self.layout(layout).as_pointer() => {
                let word = from.get(place);
                self.receive_pointer(pointer, word, &word.to_le_bytes(), how)?
            }
            Shape::Layout(layout) => self.receive_struct(value, self.layout(layout), from, to, how)?,
        };
        to.set(place, word);
        Ok(word)
    }

    fn receive_struct(
        &mut self,
        value: &Value,
        layout: &'static Layout,
        from: Words,
        to: &mut Frame,
        how: Receiving,
    ) -> Result<u64> {
        let guest = Bytes::from_iter(value.words.iter().flat_map(|&word| from.get(word).to_le_bytes()));
        let mut received = Bytes::from_elem(0, guest.len());
        self.receive(layout, &guest, &mut received, how)?;
        value.words.iter().enumerate().for_each(|(index, &word)| to.set(word, word_at(&received, 8 * index)));
        Ok(word_at(&received, 0))
    }

    /// Converts one value. `to` starts as what the program has.
    pub fn receive(&mut self, layout: &'static Layout, from: &[u8], to: &mut [u8], how: Receiving) -> Result<()> {
        let before = matches!(how, Receiving::Unchanged).then(|| Bytes::from_slice(to));
        check_strings(layout, from)?;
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

    #[inline(always)]
    fn receive_pointer(&mut self, pointer: &'static Pointer, word: u64, this: &[u8], how: Receiving) -> Result<u64> {
        match pointer {
            Pointer::Array(array) => self.receive_array(array, word, this, how).map(|address| address.0),
            Pointer::Data(data) => Ok(self.notes().data(data)),
            _ => self.receive_reference(pointer, word, this),
        }
    }

    /// Converts a pointer to something that is not copied.
    pub fn receive_reference(&mut self, pointer: &'static Pointer, word: u64, this: &[u8]) -> Result<u64> {
        match pointer {
            Pointer::Array(_) | Pointer::Data(_) => self.receive_pointer(pointer, word, this, Receiving::Nothing),
            Pointer::Callback(index) if word != 0 => Ok(self.notes().word(self.library.plan.callbacks[*index].slot)),
            Pointer::Object(object) if word != 0 => self.receive_handle(*object, word).map(|handle| handle.0),
            Pointer::Object(object) if !object.is_nullable => Err(violation("a handle is null")),
            Pointer::Inside(param, is_nullable) if word != 0 || !is_nullable => {
                let mut spans =
                    self.work.spans.iter().filter(|(host, _)| i128::from(host.0) == self.work.params[*param]);
                let span = spans.find(|(_, guest)| guest.contains(&word));
                span.map(|(host, guest)| host.0 + (word - guest.start()))
                    .ok_or_else(|| violation("a pointer lies outside its buffer"))
            }
            Pointer::Room(size) if word != 0 => self.offer_room(word, self.count(size, this)).map(|room| room.0),
            _ => Ok(0),
        }
    }

    fn offer_room(&mut self, guest: u64, size: usize) -> Result<Address> {
        let room = &mut self.notes().room;
        let (stand_in, capacity) = match room.take() {
            Some(Room { stand_in, capacity, .. }) if capacity >= size => (stand_in, capacity),
            _ => (Allocation::zeroed(size)?, size),
        };
        let address = stand_in.address();
        *room = Some(Room { guest, stand_in, capacity, unused: 0..size });
        Ok(address)
    }

    fn receive_array(&mut self, array: &'static Array, guest: u64, this: &[u8], how: Receiving) -> Result<Address> {
        if self.is_null(array, guest, this)? {
            return Ok(Address(0));
        }
        let mut image = self.work.image();
        let count = self.copy_tree(&mut image, array, guest, this)?;
        match (&array.life, how) {
            (Some(life), _) | (None, Receiving::Copies(life)) => {
                return self.settle(&image, life, guest).inspect(|_| self.work.recycle(image));
            }
            (None, Receiving::Temporaries) => {}
            (None, _) => return Err(violation("it has returned a pointer where the interface expects none")),
        }
        if count == 0 {
            // An expression may look at the first element even if there are none.
            image.bytes.resize(self.layout(array.element).size, 0);
        }
        if self.library.is_sanitized {
            image.bytes.shrink_to_fit();
        }
        if let Length::UntilZero(_) | Length::Until(_) = array.length {
            self.listed = Some(count - 1);
        }
        let host = image.link_in_place();
        if array.is_written {
            self.work.outputs.push(Output { array, host, guest, count });
        }
        self.work.temporaries.push(image);
        Ok(host)
    }

    /// Gives `image`, which was copied from `guest`, an address for its `life`.
    fn settle(&mut self, image: &Image, life: &Life, guest: u64) -> Result<Address> {
        match life {
            // The stand-in for an object may be replaced at any time.
            Life::Kept if self.object.kind.is_some() => self.notes().kept.intern(image, usize::MAX),
            Life::Static | Life::Kept => state::intern(image, &self.object.sandbox, self.inside),
            Life::Lent => {
                // The guest chooses how often a callback is lent something. The last call's copies are still there.
                let mut notes = self.notes();
                if notes.lent_cost > 2 * self.library.max_copy {
                    return Err(Error::Limit("data that is lent to the program"));
                }
                // An answer that has not changed stays where it is, as the library's own would.
                let block = match notes.lent.last() {
                    Some((_, cost, Held::Host(last)))
                        if *cost == image.cost()
                            && image.links.is_empty()
                            && last.address().bytes(image.bytes.len()) == image.bytes =>
                    {
                        last.clone()
                    }
                    _ => Arc::new(image.place()?),
                };
                let address = block.address();
                notes.lent.push((self.function, image.cost(), Held::Host(block)));
                notes.lent_cost += image.cost();
                Ok(address)
            }
            Life::Owned(by, takes) => {
                let object = self.notes().address;
                match takes {
                    Takes::Pointer => _ = self.call_helper(by, [guest, 0])?,
                    Takes::ObjectAndPointer => _ = self.call_helper(by, [object, guest])?,
                    Takes::Struct => {}
                }
                Ok(self.work.gifts.push_mut(image.place()?).address())
            }
        }
    }

    /// Brings back a string that the guest has written. A pointer `inside` it may then go no further than its end.
    fn bring_back_string(&mut self, output @ Output { array, host, guest, count }: Output) -> Result<()> {
        let Some(limit) = count.checked_sub(1) else { return Ok(()) };
        let string = match array.used {
            None => self.guest.read_c_string(Ptr::new(guest), limit)?.into_bytes_with_nul(),
            Some(_) => {
                let length = self.used(&Output { count: limit, ..output })?;
                self.guest.read_slice(Ptr::<u8>::new(guest).slice(length + 1))?
            }
        };
        if string.last() != Some(&0) {
            return Err(violation("a string does not end where it is said to"));
        }
        host.write(&string);
        let spans = self.work.spans.iter_mut().filter(|(_, span)| *span.start() == guest);
        spans.for_each(|(_, span)| *span = guest..=guest + string.len() as u64 - 1);
        Ok(())
    }

    /// Brings back an array that the guest has written for the program.
    pub fn bring_back(&mut self, output: Output) -> Result<()> {
        let (layout, array) = (self.layout(output.array.element), output.array);
        let size = self.used(&output)? * layout.size;
        if array.holds_string {
            return self.bring_back_string(output);
        } else if layout.is_plain() && !matches!(array.length, Length::One) {
            return self.guest.read_into(Ptr::new(output.guest), output.host.space(size));
        }
        let how = match &array.life {
            Some(life) => Receiving::Copies(life),
            None if array.is_read => Receiving::Unchanged,
            None => Receiving::Nothing,
        };
        let (guest, mut host) = (self.read(output.guest, size)?, self.read_host(output.host, size));
        let mut pairs = guest.bytes.chunks(layout.size).zip(host.bytes.chunks_mut(layout.size));
        pairs.try_for_each(|(from, to)| {
            let case = |member: &Member, this: &[u8]| member.case(self, this).map(std::ptr::from_ref);
            let is_replaced = array.is_read && array.life.is_some();
            if is_replaced && layout.pointers.iter().any(|member| case(member, from) != case(member, to)) {
                return Err(violation("it has returned another type than the program asked for"));
            }
            self.receive(layout, from, to, how)
        })?;
        self.work.recycle(guest);
        self.work.pending.push((output.host, host));
        match &array.life {
            Some(Life::Owned(by, Takes::Struct)) => self.call_helper(by, [output.guest, 0]).map(drop),
            _ => Ok(()),
        }
    }
}
