//! Gives every chunk its address and its place in the file.
//!
//! In memory the text comes first. In the file the read-only segment does, because it starts with
//! the ELF header. Both orders are fixed by `docs/abi.md`.

use crate::error::{Error, Result};
use crate::plan::sections::{Class, Content, Table};
use crate::plan::shortcuts::CHECK_SIZE;
use crate::plan::{Plan, WORD};
use crate::resolve::markers::{Marker, original_name};
use crate::resolve::objects::{HasRole, PerSection, Role, SectionId};
use crate::resolve::symbols::{GlobalId, Meaning, Place};
use halite_assembler::{ORIGINAL_SECTION, TRANSLATION_SECTION};
use halite_verifier::layout::{BUNDLE_SIZE, PAGE_SIZE, TEXT_START};
use object::elf;
use rustc_hash::FxHashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

/// Room for the ELF header and every program header that a module can have.
const HEADERS_SIZE: u64 = 64 + 8 * 56;
/// The null section, and those that follow the output sections.
pub const MAX_EXTRA_SECTIONS: usize = 5;
/// Leaves room for the symbol and string tables below ELF's reserved section indices.
const MAX_OUTPUT_SECTIONS: usize = elf::SHN_LORESERVE as usize - MAX_EXTRA_SECTIONS;

/// Where an output section or a segment is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub address: u64,
    pub memory_size: u64,
    pub offset: u64,
    pub file_size: u64,
}

impl Extent {
    pub fn end(&self) -> u64 {
        self.address + self.memory_size
    }

    pub fn file_range(&self) -> Range<usize> {
        self.offset as usize..(self.offset + self.file_size) as usize
    }
}

/// Where a chunk is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    /// For an unloaded chunk, its offset in its section.
    pub address: u64,
    /// An index into [`Plan::sections`].
    pub section: usize,
}

pub struct Layout<'a> {
    pub plan: &'a Plan<'a>,
    /// For each of [`Plan::sections`].
    pub sections: Vec<Extent>,
    pub text: Extent,
    pub read_only: Extent,
    pub writable: Extent,
    /// The initial image of a thread's variables, and its alignment.
    pub thread_local: Option<(Extent, u64)>,
    /// The end of the output sections in the file.
    pub file_size: u64,
    /// The index of the first output section of each class, and then their number.
    class_starts: [usize; Class::Unloaded as usize + 2],
    inputs: PerSection<Option<Position>>,
    pools: Vec<Position>,
    tables: [Option<Position>; Table::COUNT],
    commons: FxHashMap<GlobalId, Position>,
    /// Most small links use no marker, and so never fill it.
    by_name: OnceLock<FxHashMap<Vec<u8>, usize>>,
}

impl<'a> Layout<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Result<Self> {
        let mut layout = Self {
            plan,
            sections: vec![Extent::default(); plan.sections.len()],
            text: Extent::default(),
            read_only: Extent::default(),
            writable: Extent::default(),
            thread_local: None,
            file_size: 0,
            class_starts: [0; _],
            inputs: PerSection::new(plan.program.objects, None),
            pools: vec![Position::default(); plan.merged.pools.len()],
            tables: [None; _],
            commons: FxHashMap::default(),
            by_name: OnceLock::new(),
        };
        for section in &plan.sections {
            layout.class_starts[section.class as usize + 1..].iter_mut().for_each(|start| *start += 1);
        }
        layout.assign_addresses()?;
        layout.assign_offsets();
        layout.thread_local = layout.thread_local_extent();
        layout.check_limits()?;
        Ok(layout)
    }

    /// The indices of the output sections of these classes.
    fn of_classes(&self, classes: RangeInclusive<Class>) -> Range<usize> {
        self.class_starts[*classes.start() as usize]..self.class_starts[*classes.end() as usize + 1]
    }

    /// The indices of the output sections, in the order that the file has them.
    pub fn in_file_order(&self) -> impl Iterator<Item = usize> {
        let classes = [Class::Note..=Class::ReadOnly, Class::Text..=Class::Text, Class::ThreadData..=Class::Unloaded];
        classes.into_iter().flat_map(|classes| self.of_classes(classes))
    }

    fn thread_local_alignment(&self) -> Option<u64> {
        let sections = &self.plan.sections[self.of_classes(Class::ThreadData..=Class::ThreadZeroed)];
        sections.iter().map(|section| section.alignment).max()
    }

    fn assign_addresses(&mut self) -> Result<()> {
        let (descriptor, demands) = (self.plan.program.descriptor, self.plan.demands);
        let alignment = self.thread_local_alignment().unwrap_or(1).max(descriptor.segment_alignment);
        let mut start = TEXT_START.into();
        if let Some(address) = demands.fixed_address {
            self.place_data_around(address, alignment)?;
            start = self.writable.end().next_multiple_of(descriptor.segment_alignment);
        }
        self.text = self.place_segment(Class::Text..=Class::Text, start, 0);
        self.text.memory_size = self.text.memory_size.next_multiple_of(PAGE_SIZE.into());
        self.text.file_size = self.text.memory_size;
        // `strip` and `objcopy` keep only what is in a section, so the padding must be in one.
        let last = self.of_classes(Class::Text..=Class::Text).end - 1;
        let size = self.text.end() - self.sections[last].address;
        (self.sections[last].memory_size, self.sections[last].file_size) = (size, size);
        let start =
            (self.text.end() + descriptor.gap_after_text + demands.gap).next_multiple_of(descriptor.segment_alignment);
        self.read_only = self.place_segment(Class::Note..=Class::ReadOnly, start, HEADERS_SIZE);
        if demands.fixed_address.is_none() {
            let start = self.read_only.end().next_multiple_of(alignment);
            self.writable = self.place_segment(Class::ThreadData..=Class::Zeroed, start, 0);
        }
        for index in self.of_classes(Class::Unloaded..=Class::Unloaded) {
            self.place_section(index, 0);
        }
        Ok(())
    }

    /// Places the writable segment so that a fixed executable's image, which is its first ordinary data, has its `address`.
    fn place_data_around(&mut self, address: u64, alignment: u64) -> Result<()> {
        let image = self.of_classes(Class::Data..=Class::Data).start;
        self.place_segment(Class::ThreadData..=Class::Zeroed, 0, 0);
        let start = address.saturating_sub(self.sections[image].address);
        self.writable = self.place_segment(Class::ThreadData..=Class::Zeroed, start, 0);
        if self.sections[image].address != address || start < TEXT_START.into() || !start.is_multiple_of(alignment) {
            let problem = format!(
                "the executable must lie at {address:#x}, where a module has no room; build it with -fPIE -pie"
            );
            return Err(Error::TooLarge(problem));
        }
        Ok(())
    }

    fn place_segment(&mut self, classes: RangeInclusive<Class>, address: u64, reserved: u64) -> Extent {
        let mut segment = Extent { address, memory_size: reserved, offset: 0, file_size: reserved };
        let mut thread_local_end = 0;
        for index in self.of_classes(classes) {
            let class = self.plan.sections[index].class;
            if class == Class::ThreadZeroed {
                // Each thread has its own copy, so this takes no room in the image.
                thread_local_end = self.place_section(index, segment.end().max(thread_local_end));
                continue;
            }
            let (section, mut start) = (&self.plan.sections[index], segment.end());
            if section.ends_at_thread_pointer() {
                let size: u64 = section.chunks.iter().map(|chunk| chunk.size).sum();
                start = (start + size).next_multiple_of(self.thread_local_alignment().unwrap_or(1)) - size;
            }
            segment.memory_size = self.place_section(index, start) - address;
            // Protection goes by pages.
            if class == Class::Relro && index + 1 == self.of_classes(class..=class).end {
                segment.memory_size = segment.memory_size.next_multiple_of(PAGE_SIZE.into());
            }
            if class != Class::Zeroed {
                segment.file_size = segment.memory_size;
            }
        }
        segment
    }

    /// Places a section at or after `start`, and returns its end.
    fn place_section(&mut self, index: usize, start: u64) -> u64 {
        let section = &self.plan.sections[index];
        let address = start.next_multiple_of(section.alignment);
        let mut end = address;
        for chunk in &section.chunks {
            let position = Position { address: end.next_multiple_of(chunk.alignment), section: index };
            match chunk.content {
                Content::Input(id) => self.inputs[id] = Some(position),
                Content::Pool(number) => self.pools[number] = position,
                Content::Table(table) => self.tables[table as usize] = Some(position),
                Content::Common(id) => drop(self.commons.insert(id, position)),
            }
            end = position.address + chunk.size;
        }
        let memory_size = end - address;
        let file_size = if section.kind == elf::SHT_NOBITS { 0 } else { memory_size };
        self.sections[index] = Extent { address, memory_size, offset: 0, file_size };
        end
    }

    fn assign_offsets(&mut self) {
        let alignment = self.plan.program.descriptor.segment_alignment;
        self.text.offset = self.read_only.file_size.next_multiple_of(alignment);
        self.file_size = self.text.offset + self.text.file_size;
        self.writable.offset = self.file_size.next_multiple_of(alignment);
        if self.writable.memory_size > 0 {
            self.file_size = self.writable.offset + self.writable.file_size;
        }
        for (section, extent) in self.plan.sections.iter().zip(&mut self.sections) {
            let segment = match section.class {
                Class::Text => self.text,
                Class::Note | Class::ReadOnly => self.read_only,
                Class::Unloaded => {
                    extent.offset = self.file_size.next_multiple_of(section.alignment);
                    self.file_size = extent.offset + extent.file_size;
                    continue;
                }
                _ => self.writable,
            };
            extent.offset = segment.offset + (extent.address - segment.address).min(segment.file_size);
        }
    }

    fn thread_local_extent(&self) -> Option<(Extent, u64)> {
        let Extent { address, offset, .. } = self.writable;
        let size = |last| {
            self.sections[self.of_classes(Class::ThreadData..=last)].last().map_or(0, |last| last.end() - address)
        };
        let extent =
            Extent { address, offset, file_size: size(Class::ThreadData), memory_size: size(Class::ThreadZeroed) };
        Some((extent, self.thread_local_alignment()?))
    }

    /// The pages that the C library makes read-only after start-up. They begin with the thread-local image.
    pub fn relro(&self) -> Option<Extent> {
        let end = self.sections[self.of_classes(Class::Relro..=Class::Relro)].last()?.end();
        let size = (end - self.writable.address).next_multiple_of(PAGE_SIZE.into());
        Some(Extent { memory_size: size, file_size: size, ..self.writable })
    }

    /// All the notes, which lie together.
    pub fn notes(&self) -> Extent {
        let notes = &self.sections[self.of_classes(Class::Note..=Class::Note)];
        let size = notes[notes.len() - 1].end() - notes[0].address;
        Extent { memory_size: size, file_size: size, ..notes[0] }
    }

    fn check_limits(&self) -> Result<()> {
        let end = self.writable.end().max(self.read_only.end()).max(self.thread_pointer());
        let limit = self.plan.program.descriptor.limit;
        let problem = if end > limit {
            let limit = if limit >> 30 > 0 { format!("{} GiB", limit >> 30) } else { format!("{} MiB", limit >> 20) };
            format!("the module needs {} MiB and the limit is {limit}; allocate large arrays at run time", end >> 20)
        } else if self.sections.len() > MAX_OUTPUT_SECTIONS {
            format!("the module would have more than {MAX_OUTPUT_SECTIONS} sections; use fewer section names")
        } else if self.file_size > u32::MAX.into() {
            "the module's file would be larger than 4 GiB; link with --strip-debug".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::TooLarge(problem))
    }

    /// The address in the thread-local image that the thread pointer corresponds to.
    pub fn thread_pointer(&self) -> u64 {
        self.thread_local.map_or(0, |(extent, alignment)| extent.end().next_multiple_of(alignment))
    }

    pub fn table(&self, table: Table) -> Position {
        self.tables[table as usize].expect("the plan has the table")
    }

    /// Where a chunk of an output section is.
    pub fn chunk(&self, content: Content) -> Position {
        match content {
            Content::Input(id) => self.inputs[id].expect("every chunk is placed"),
            Content::Pool(number) => self.pools[number],
            Content::Table(table) => self.table(table),
            Content::Common(id) => self.commons[&id],
        }
    }

    /// Where a place ended up, if it is in an output section.
    pub fn position(&self, place: Place) -> Option<Position> {
        let (chunk, offset) = match place {
            Place::Section { id, offset } => match self.inputs[id] {
                Some(chunk) => (chunk, offset),
                None => self.substitute(id, offset)?,
            },
            Place::Common { id, .. } => (*self.commons.get(&id)?, 0),
            _ => return None,
        };
        Some(Position { address: chunk.address.wrapping_add(offset), ..chunk })
    }

    /// Where the `size` bytes at a place are in the file, if they are stored there.
    pub fn in_file(&self, place: Place, size: u64) -> Option<Range<usize>> {
        let Position { address, section } = self.position(place)?;
        let (extent, offset) = (self.sections[section], address.checked_sub(self.sections[section].address)?);
        (offset.checked_add(size)? <= extent.file_size)
            .then(|| (extent.offset + offset) as usize..(extent.offset + offset + size) as usize)
    }

    /// The chunk and offset that stand for a place in a section that is no chunk itself.
    fn substitute(&self, id: SectionId, offset: u64) -> Option<(Position, u64)> {
        let program = self.plan.program;
        if let Some(pieces) = self.plan.merged.pieces.get(&id) {
            Some((self.pools[pieces.pool], pieces.translate(offset)))
        } else if program.section(id).role() == Role::Unwind {
            // Start files mark the beginning of the unwind data this way.
            Some((self.table(Table::Frames), 0))
        } else {
            Some((self.inputs[program.symbols.discarded.twin(id)?]?, offset))
        }
    }

    /// The address of a place, or `None` if it is undefined or was dropped.
    pub fn place_address(&self, place: Place) -> Option<u64> {
        match place {
            Place::Absolute(address) => Some(address),
            Place::Marker(marker) => Some(self.marker_address(marker)),
            Place::Undefined(id) => {
                let slot = self.plan.needs.imports.get_index_of(&id)? as u32;
                Some(self.plan.program.options.target.slot_address(slot).into())
            }
            Place::Section { .. } | Place::Common { .. } => Some(self.position(place)?.address),
        }
    }

    /// The address that code sees for a symbol. That of an indirect function is its stub's.
    pub fn address(&self, meaning: Meaning) -> Option<u64> {
        self.ifunc_number(meaning).map(|number| self.stub(number)).or_else(|| self.place_address(meaning.place))
    }

    /// Where a direct branch to an indirect function goes, if it has a shortcut.
    pub fn shortcut(&self, meaning: Meaning) -> Option<u64> {
        Some(self.place_address(self.plan.shortcuts.versions[self.ifunc_number(meaning)?]?)? - CHECK_SIZE as u64)
    }

    fn ifunc_number(&self, meaning: Meaning) -> Option<usize> {
        (meaning.kind == elf::STT_GNU_IFUNC).then(|| self.plan.needs.ifuncs.get_index_of(&meaning.place))?
    }

    /// The address of an indirect function's stub.
    pub fn stub(&self, number: usize) -> u64 {
        self.table(Table::IfuncStubs).address + number as u64 * self.plan.stub.as_ref().map_or(0, |stub| stub.size())
    }

    /// The address of the word that holds the choice of an indirect function's resolver.
    pub fn slot(&self, number: usize) -> u64 {
        self.table(Table::IfuncSlots).address + WORD * number as u64
    }

    /// Where a branch ends up whose target is an original address at which no instruction starts.
    pub fn miss(&self) -> u64 {
        self.table(Table::Trap).address + u64::from(BUNDLE_SIZE)
    }

    /// The addresses of the original code of the input sections of this name, in order.
    fn originals_of(&self, name: &[u8]) -> impl Iterator<Item = Range<u64>> {
        let (name, sections) = (original_name(name), self.plan.sections.iter());
        sections.filter(|it| it.name == ORIGINAL_SECTION.as_bytes()).flat_map(|it| &it.chunks).filter_map(
            move |chunk| {
                let address = self.chunk(chunk.content).address;
                matches!(chunk.content, Content::Input(id) if *self.plan.program.section(id).name == *name)
                    .then_some(address..address + chunk.size)
            },
        )
    }

    fn marker_address(&self, marker: Marker) -> u64 {
        let names = || self.plan.sections.iter().map(|section| section.name.to_vec()).zip(0..).collect();
        let section = |name| self.by_name.get_or_init(names).get(name).map(|&index| self.sections[index]);
        let original = || section(ORIGINAL_SECTION.as_bytes());
        match marker {
            Marker::Start(name) => section(name).map_or(self.read_only.address, |extent| extent.address),
            Marker::End(name) => section(name).map_or(self.read_only.address, |extent| extent.end()),
            Marker::Headers => self.read_only.address,
            Marker::TextStart => self.text.address,
            Marker::TextEnd => original().map_or(self.text.end(), |original| original.end()),
            Marker::OriginalStart(name) => self.originals_of(name).next().map_or(0, |range| range.start),
            Marker::OriginalEnd(name) => self.originals_of(name).last().map_or(0, |range| range.end),
            Marker::Translation => {
                let [table, original] =
                    [section(TRANSLATION_SECTION.as_bytes()), original()].map(|it| it.map_or(0, |it| it.address));
                table.wrapping_sub(4 * original) as i32 as u64
            }
            Marker::DataEnd => self.writable.address + self.writable.file_size,
            Marker::ImageEnd => self.writable.end(),
            Marker::ThreadPointer => self.thread_pointer(),
        }
    }

    /// Names the input that an address of the text came from.
    pub fn describe(&self, address: u64) -> Option<String> {
        let text = &self.plan.sections[self.of_classes(Class::Text..=Class::Text)];
        text.iter().flat_map(|section| &section.chunks).find_map(|chunk| {
            let Content::Input(id) = chunk.content else {
                return None;
            };
            let offset = address.checked_sub(self.inputs[id]?.address)?;
            (offset < chunk.size).then(|| self.plan.program.describe(id, offset))
        })
    }
}
