//! The bytes that no known branch reaches. In an open function, a computed branch may.

use super::discovery::Discovery;
use super::kinds::{is_padding, is_senseless, is_unsupported, stops};
use crate::program::{Certainty, Marks};
use crate::read::Address;
use halite_assembler::Class;
use std::ops::Range;

/// Nothing shows where data ends, so any byte of a gap this small, or this near to a sign of data, may start code.
const DOUBT: u32 = 256;
/// How many instructions must make sense, from a byte that may start code, for it to be decoded.
const PROBE: usize = 12;

impl Discovery<'_> {
    /// Decodes whatever could be code in the open functions.
    pub fn open_functions(&mut self) {
        let requests = self.requests;
        let spans: Vec<_> = requests.open.iter().map(|&function| self.outline.span(self.text, function)).collect();
        let gaps: Vec<_> = spans.iter().flat_map(|span| self.unreached(span.clone())).collect();
        let mut doubtful: Vec<_> = gaps.into_iter().flat_map(|gap| self.sweep(gap)).collect();
        // A callee that takes data from after its call returns to some byte past it.
        for &call in
            requests.original_calls.iter().filter(|&&call| requests.open.contains(&self.outline.function_at(call)))
        {
            doubtful
                .extend(call + 1..(call + DOUBT).min(self.outline.span(self.text, self.outline.function_at(call)).end));
        }
        for address in doubtful {
            if !self.list.has(address) && self.may_be_code(address) {
                self.branch_to(address);
                self.descend(Certainty::Possible);
            }
        }
        self.explore();
        self.decode_after_stops();

        for pair in
            spans.windows(2).filter(|pair| self.text.index_at(pair[0].start) == self.text.index_at(pair[1].start))
        {
            self.ties.push((pair[0].start, pair[1].start));
        }
        for start in spans.into_iter().map(|span| span.start).filter(|&start| self.list.has(start)) {
            if self.outline.has(start, Marks::FUNCTION)
                && requests.original_sections.contains(&self.text.index_at(start))
            {
                self.outline.set(start, Marks::TAKEN);
            }
        }
    }

    /// Decodes what follows each jump and return. Data that was decoded first may have run over its start.
    fn decode_after_stops(&mut self) {
        let mut index = 0;
        while let Some(&lifted) = self.list.instructions.get(index).filter(|_| !self.requests.open.is_empty()) {
            let next = lifted.end();
            let is_hidden = matches!(lifted.class, Class::Jump | Class::IndirectJump | Class::Return)
                && !self.list.has(next)
                && self.list.covers(next);
            if is_hidden && self.requests.open.contains(&self.outline.function_at(next)) && self.may_be_code(next) {
                self.branch_to(next);
                self.descend(Certainty::Possible);
            }
            index += 1;
        }
    }

    /// The parts of `span` that no instruction holds.
    fn unreached(&self, span: Range<Address>) -> Vec<Range<Address>> {
        let mut gaps: Vec<Range<Address>> = Vec::new();
        let mut reached = span.start;
        for address in span {
            match (self.list.end_of(address), gaps.last_mut()) {
                (Some(end), _) => reached = reached.max(end),
                _ if address < reached => {}
                (None, Some(gap)) if gap.end == address => gap.end += 1,
                (None, _) => gaps.push(address..address + 1),
            }
        }
        gaps
    }

    /// Decodes the runs of code in a gap, one after the other. Returns the other bytes that may start code.
    fn sweep(&mut self, gap: Range<Address>) -> Vec<Address> {
        let mut doubtful = Vec::new();
        let mut doubt_until =
            if gap.len() as u32 <= DOUBT && self.skip_padding(gap.clone()).is_some() { gap.end } else { gap.start };
        // A table may be addressed from a little before its start.
        let is_read = |address| {
            self.outline.has(address, Marks::DATA) || (self.pointed_at.contains(&address) && !self.list.has(address))
        };
        if (gap.start.saturating_sub(DOUBT / 4)..gap.start).any(is_read) {
            doubt_until = doubt_until.max(gap.start + DOUBT);
        }
        let is_cut_short = self.cut_short.contains(&self.outline.function_at(gap.start));
        let (mut address, mut is_in_run) = (gap.start, false);
        while address < gap.end {
            let instruction = self.lifter.peek(address);
            let mut end = (instruction.next_ip() as Address).min(gap.end);
            if self.pointed_at.contains(&address) || self.outline.has(address, Marks::DATA) {
                doubt_until = address + DOUBT;
            }
            if let Some(lifted) = self.list.at(address) {
                if !is_in_run && !is_padding(&instruction) {
                    self.take_address(address);
                    is_in_run = true;
                }
                is_in_run &= self.outline.continues_after(&lifted);
            } else if is_cut_short || is_unsupported(&instruction) {
                // What follows an unsupported instruction never runs.
                is_in_run = !stops(&instruction) && (is_in_run || is_unsupported(&instruction));
                if !is_in_run && !stops(&instruction) && !is_padding(&instruction) && self.is_code(address) {
                    self.take_address(address);
                    self.descend(Certainty::Possible);
                    continue;
                }
                address = end;
                continue;
            } else if is_padding(&instruction) {
                doubtful.push(address);
            } else if self.is_code(address) {
                self.take_address(address);
                self.descend(Certainty::Possible);
                continue;
            } else {
                (doubt_until, end) = (address + DOUBT, address + 1);
                doubtful.push(address);
            }
            doubtful.extend(address + 1..end.min(doubt_until));
            address = end;
        }
        doubtful
    }

    /// Whether the bytes at `address` could run at all.
    fn may_be_code(&mut self, mut address: Address) -> bool {
        let end = self.text.section_at(address).end;
        for _ in 0..PROBE {
            if address == end || self.list.has(address) {
                break;
            }
            let instruction = self.lifter.peek(address);
            address = instruction.next_ip() as Address;
            if is_senseless(&instruction) || address > end || !self.lifter.fits_relocations(&instruction) {
                return false;
            }
            if stops(&instruction)
                || instruction.is_jcc_short_or_near()
                || instruction.is_call_near()
                || instruction.is_call_near_indirect()
            {
                break;
            }
        }
        true
    }

    /// The gaps that are more than padding, and the functions that follow what may be data. The instructions are in order.
    pub fn find_gaps(&mut self) -> (Vec<Range<Address>>, Vec<Address>) {
        let (mut gaps, mut after_data) = (Vec::new(), Vec::new());
        let mut index = 0;
        for section in &self.text.sections {
            // The end of the code so far, and the last bytes before it that are not padding, if they may be data.
            let (mut reached, mut suspect) = (section.start, None);
            while reached < section.end || self.list.instructions.get(index).is_some_and(|it| it.start() <= section.end)
            {
                let next = self.list.instructions.get(index).map_or(section.end, |next| next.start().min(section.end));
                if reached < next {
                    if let Some(start) = self.skip_padding(reached..next) {
                        gaps.push(start..next);
                        suspect = Some(start);
                    }
                    reached = next;
                    continue;
                }
                let lifted = &self.list.instructions[index];
                if let Some(data) = suspect
                    && self.outline.has(next, Marks::FUNCTION)
                    && !self.outline.in_extent(data)
                {
                    after_data.push(next);
                }
                if lifted.certainty == Certainty::Sure {
                    suspect = None;
                } else if !lifted.is_padding() {
                    suspect = Some(next);
                }
                (reached, index) = (reached.max(lifted.end()), index + 1);
            }
        }
        (gaps, after_data)
    }

    /// Where the first bytes of an unreached range are that padding and unsupported instructions do not explain.
    fn skip_padding(&mut self, range: Range<Address>) -> Option<Address> {
        if !self.cut_short.is_empty() && self.cut_short.contains(&self.outline.function_at(range.start)) {
            return None;
        }
        let mut address = range.start;
        while address < range.end {
            let instruction = self.lifter.peek(address);
            let skips_padding =
                instruction.is_jmp_short_or_near() && instruction.near_branch_target() == range.end.into();
            if !(is_padding(&instruction) || skips_padding) || instruction.next_ip() > range.end.into() {
                return Some(address);
            }
            address = instruction.next_ip() as Address;
        }
        None
    }
}
