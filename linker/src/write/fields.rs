//! Writes ELF's structures field by field, so that one description serves both ELF32 and ELF64.

use crate::target::Descriptor;

/// A cursor in zeroed bytes that have room for all that is written.
pub struct Fields<'a> {
    output: &'a mut [u8],
    position: usize,
    word: usize,
}

impl<'a> Fields<'a> {
    pub fn new(output: &'a mut [u8], descriptor: &Descriptor) -> Self {
        Self { output, position: 0, word: descriptor.word }
    }

    pub fn is_64_bit(&self) -> bool {
        self.word == 8
    }

    pub fn seek(&mut self, position: u64) -> &mut Self {
        self.position = position as usize;
        self
    }

    pub fn align(&mut self, alignment: usize) -> &mut Self {
        self.position = self.position.next_multiple_of(alignment);
        self
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.output[self.position..][..bytes.len()].copy_from_slice(bytes);
        self.position += bytes.len();
        self
    }

    /// With a zero byte after it.
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(text).bytes(&[0])
    }

    #[inline]
    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    /// A field that is as wide as a pointer.
    #[inline]
    pub fn word(&mut self, value: u64) -> &mut Self {
        if self.is_64_bit() { self.bytes(&value.to_le_bytes()) } else { self.u32(value as u32) }
    }
}
