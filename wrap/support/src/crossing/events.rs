//! The quick way for *events*: callbacks that take only numbers, user data and text.
//!
//! A parser may have one for every few bytes. They need no expression, layout or list of outputs, so all their text
//! goes into one image, in one pass. The checks are those that `trees` makes of the same values.

use super::context::{put_word, violation, word_at};
use super::program;
use super::trees::{append_bytes, append_list, append_string, check_groups, length_of};
use crate::host::{Address, Words};
use crate::plan::{Callback, EventParam, Text};
use crate::state::{Image, Inside, Library, Notes, Object};
use halite_runtime::{Cage, Guest, Result};

/// The arguments for the program's function.
#[derive(Default)]
struct Converted {
    /// One that is text starts as its offset in the image, which may yet move.
    arguments: [u64; 6],
    is_text: [bool; 6],
    /// The length of the list among them.
    listed: Option<usize>,
}

/// Converts the guest's `words`, which are as `params` say, and returns the result of the program's function.
#[inline(always)]
pub fn answer(
    library: &Library,
    guest: &mut Guest,
    inside: &Inside,
    object: &Object,
    target: (&Callback, Address),
    (params, words): (&[EventParam], &[u64; 6]),
) -> Result<u64> {
    let mut image = inside.spare_image.take().unwrap_or_default();
    let mut converted = Converted::default();
    Cage::batch(
        #[inline(always)]
        || convert(library, guest, &object.notes.get(inside), (params, words), &mut image, &mut converted),
    )?;
    let Converted { arguments, is_text, listed } = &mut converted;
    if library.is_sanitized {
        image.bytes.shrink_to_fit();
    }
    let start = image.link_in_place();
    (0..params.len()).filter(|&index| is_text[index]).for_each(|index| arguments[index] += start.0);

    let arguments = Words { integers: arguments, floats: &[0; 8], stack: &[] };
    let returned = program::run(guest, inside, object, target, arguments, *listed)?;

    inside.spare_image.set(image.emptied().filter(|_| !library.is_sanitized));
    Ok(target.0.signature.result.as_ref().map_or(0, |result| result.first_word(returned.integers[0]) as u64))
}

#[inline(always)]
fn convert(
    library: &Library,
    guest: &Guest,
    notes: &Notes,
    (params, words): (&[EventParam], &[u64; 6]),
    image: &mut Image,
    Converted { arguments, is_text, listed }: &mut Converted,
) -> Result<()> {
    for (index, (param, &word)) in params.iter().zip(words).enumerate() {
        let (start, bytes) = (image.bytes.len(), &mut image.bytes);
        (arguments[index], is_text[index]) = match *param {
            EventParam::Number(number) => (number.of_word(word) as u64, false),
            EventParam::Data(ref data) => (notes.data(data), false),
            EventParam::Text(text, is_nullable) if word == 0 => match text {
                Text::Bytes(length, number) if number.of_word(words[length]) == 0 => (0, false),
                _ if is_nullable => (0, false),
                _ => return Err(violation("a pointer is null")),
            },
            EventParam::Text(Text::String, _) => {
                append_string(library, guest, bytes, word).map(|_| (start as u64, true))?
            }
            EventParam::Text(Text::Bytes(length, number), _) => {
                append_bytes(library, guest, bytes, word, length_of(number.of_word(words[length]))?)?;
                (start as u64, true)
            }
            EventParam::Text(Text::Strings(group), _) => {
                let (start, count) = append_strings(library, guest, image, word, group)?;
                *listed = Some(count);
                (start as u64, true)
            }
        };
    }
    Ok(())
}

/// Adds a list of strings, and returns its offset and how many it has.
#[inline(always)]
fn append_strings(
    library: &Library,
    guest: &Guest,
    image: &mut Image,
    list: u64,
    group: usize,
) -> Result<(usize, usize)> {
    let start = image.align();
    let count = append_list(library, guest, &mut image.bytes, list, 8, |element| element == [0; 8])? - 1;
    check_groups(count, group)?;
    for link in (0..count).map(|index| start + 8 * index) {
        let (string, offset) = (word_at(&image.bytes, link), image.bytes.len());
        append_string(library, guest, &mut image.bytes, string)?;
        put_word(&mut image.bytes, link, offset as u64);
        image.links.push(link);
    }
    Ok((start, count))
}
