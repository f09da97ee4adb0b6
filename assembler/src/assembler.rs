//! The builder that users call: sections, symbols, labels, instructions and data.

use crate::atom::{Shape, Stream};
use crate::elf::{Home, Object, Section, SectionId, Symbol, SymbolId};
use crate::guard::GuardState;
use crate::{Conventions, Error, Growth, Label, Op, Reference, Target};
use halite_verifier::layout::BUNDLE_SIZE;
use object::elf;
use rustc_hash::FxHashMap;

/// Builds a sandboxed object from ordinary instructions. See the [crate documentation](crate) for an example.
pub struct Assembler<'a> {
    pub(crate) object: Object<'a>,
    pub(crate) stream: Stream,
    pub(crate) guards: GuardState,
    /// The code sections in order. The last is the current one.
    pub(crate) sections: Vec<CodeSection>,
    /// The atom that each label is bound to.
    pub(crate) labels: Vec<Option<u32>>,
    /// The atom of the latest label.
    last_bound: Option<u32>,
    /// Symbols made by [`Assembler::function`], with their first atoms.
    pub(crate) functions: Vec<(SymbolId, u32)>,
    /// The symbols that stand for labels.
    pub(crate) named_labels: Vec<(SymbolId, Label)>,
    pub(crate) pointers: Vec<Pointer>,
    pub(crate) traps: Vec<Trap>,
    pub(crate) growth: Growth,
    /// The first misuse of a method that returns no `Result`.
    pub(crate) misuse: Option<Error>,
    names: FxHashMap<Vec<u8>, SymbolId>,
}

pub(crate) struct CodeSection {
    pub id: SectionId,
    pub first_atom: u32,
    /// Original offsets and their atoms.
    pub marks: Vec<(u32, u32)>,
    /// For each copied instruction, its site, its original offset and its atom.
    pub copies: Vec<(u32, u32, u32)>,
    /// The atoms that are return sequences.
    pub returns: Vec<(u32, iced_x86::Register)>,
}

/// A field of a data section that is filled in after layout.
pub(crate) struct Pointer {
    pub section: SectionId,
    pub offset: u64,
    pub reference: Reference,
}

/// A record for `.halite.traps`.
pub(crate) struct Trap {
    pub atom: u32,
    pub text: String,
}

/// Whether the guest may write to data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A write traps.
    ReadOnly,
    /// It may.
    Writable,
}

impl Default for Assembler<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Assembler<'a> {
    /// An assembler for a new object. Code goes into `.text`.
    pub fn new() -> Self {
        Self::for_target(Target::default())
    }

    /// Like [`Assembler::new`], for any target.
    pub fn for_target(target: Target) -> Self {
        let mut assembler = Self::extending(Object { target, ..Object::default() });
        assembler.section(".text");
        assembler
    }

    /// An assembler that adds to `object`. Call [`Assembler::fill`] for each of its code sections.
    pub fn extending(object: Object<'a>) -> Self {
        Self {
            stream: Stream::new(object.target.bitness()),
            object,
            guards: GuardState::new(),
            sections: Vec::new(),
            labels: Vec::new(),
            last_bound: None,
            functions: Vec::new(),
            named_labels: Vec::new(),
            pointers: Vec::new(),
            traps: Vec::new(),
            growth: Growth::default(),
            misuse: None,
            names: FxHashMap::default(),
        }
    }

    /// The object so far, for what the other methods do not cover: symbol bindings, groups, further sections.
    pub fn object(&mut self) -> &mut Object<'a> {
        &mut self.object
    }

    /// Makes room for so many more instructions in the current section, which saves growing step by step.
    pub fn reserve(&mut self, instructions: usize) {
        self.stream.atoms.reserve(instructions + instructions / 8 + 8);
        self.stream.fixups.reserve(instructions / 8);
        self.stream.bytes.reserve(6 * instructions + 64);

        self.sections.last_mut().into_iter().for_each(|section| section.marks.reserve(instructions + 1));
    }

    /// What the code is guarded for.
    pub fn target(&self) -> Target {
        self.object.target
    }

    /// Puts the code that follows into a new section, which a linker can drop alone.
    pub fn section(&mut self, name: &str) -> SectionId {
        let id = self.object.add_section(Section::new(name, elf::SHF_ALLOC | elf::SHF_EXECINSTR, 1));
        self.fill(id);
        id
    }

    /// Replaces the contents of a section with the code that follows.
    pub fn fill(&mut self, id: SectionId) {
        self.end_section();
        self.sections.push(CodeSection {
            id,
            first_atom: self.stream.next_atom(),
            marks: Vec::new(),
            copies: Vec::new(),
            returns: Vec::new(),
        });
    }

    /// Closes the current section with an empty atom, which rounds it up to a bundle and carries labels at its end.
    pub(crate) fn end_section(&mut self) {
        if !self.sections.is_empty() {
            self.mark(u32::MAX);
            self.guards.end_straight_line();
            self.align_to_bundle();
            self.stream.end(Shape::Barrier);
        }
    }

    #[inline]
    pub(crate) fn current_section(&mut self) -> &mut CodeSection {
        if self.sections.is_empty() {
            self.section(".text");
        }
        self.sections.last_mut().expect("there is a section now")
    }

    /// The global symbol of this name. It is undefined until [`Assembler::function`] or [`Assembler::data`] defines it.
    pub fn symbol(&mut self, name: impl AsRef<[u8]>) -> SymbolId {
        let name = name.as_ref();
        *self.names.entry(name.to_vec()).or_insert_with(|| self.object.add_symbol(Symbol::undefined(name)))
    }

    fn define(&mut self, name: &[u8], kind: u8, section: SectionId) -> SymbolId {
        let id = self.symbol(name);
        let symbol = &mut self.object[id];
        if symbol.home != Home::Undefined {
            self.misuse.get_or_insert(Error::Redefined(name.escape_ascii().to_string()));
        }
        (symbol.kind, symbol.home) = (kind, Home::Section(section));
        id
    }

    /// Starts a global function, which ends where the next one or the section does.
    pub fn function(&mut self, name: impl AsRef<[u8]>) -> SymbolId {
        let section = self.current_section().id;
        let symbol = self.define(name.as_ref(), elf::STT_FUNC, section);
        self.begin_function();
        self.align_to_bundle();
        self.functions.push((symbol, self.stream.next_atom()));
        symbol
    }

    /// Tells layout that a function starts here, without making a symbol. Jumps between functions are always long.
    pub fn begin_function(&mut self) {
        self.stream.starts_function = true;
    }

    /// Defines a global data object in a section of its own. `pointers` gives the offsets of its 64-bit pointer fields.
    pub fn data(
        &mut self,
        name: impl AsRef<[u8]>,
        bytes: &[u8],
        align: u64,
        access: Access,
        pointers: &[(usize, Reference)],
    ) -> SymbolId {
        let (prefix, flags): (&[u8], _) = match access {
            Access::ReadOnly => (b".rodata.", elf::SHF_ALLOC),
            Access::Writable => (b".data.", elf::SHF_ALLOC | elf::SHF_WRITE),
        };
        let empty = Section::new([prefix, name.as_ref()].concat(), flags, align);
        let section = self.object.add_section(Section { data: bytes.to_vec().into(), ..empty });
        let symbol = self.define(name.as_ref(), elf::STT_OBJECT, section);
        self.object[symbol].size = bytes.len() as u64;
        for &(offset, reference) in pointers {
            if offset.saturating_add(8) > bytes.len() {
                self.misuse.get_or_insert(Error::Pointer(offset));
            }
            self.pointer(section, offset as u64, reference);
        }
        symbol
    }

    /// Makes a field of a data section hold `reference`: 64 bits of address, unless it names another relocation.
    pub fn pointer(&mut self, section: SectionId, offset: u64, reference: Reference) {
        self.pointers.push(Pointer { section, offset, reference });
    }

    /// A new label, to be bound once.
    #[inline]
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as u32 - 1)
    }

    /// Binds a label to the next instruction, as a target for direct branches.
    #[inline]
    pub fn bind(&mut self, label: Label) {
        self.last_bound = Some(self.stream.next_atom());
        match self.labels.get_mut(label.0 as usize) {
            Some(place @ None) => *place = Some(self.stream.next_atom()),
            _ => _ = self.misuse.get_or_insert(Error::Label(label.0)),
        }
    }

    /// Binds a label whose address is taken. It starts a bundle, as the target of an indirect branch must.
    pub fn bind_entry(&mut self, label: Label) {
        self.align_to_bundle();
        self.bind(label);
    }

    /// Binds a label that is pushed as a return address. The byte before it still counts as part of the instruction
    /// that was marked last, since that is where an unwinder looks.
    pub fn bind_return_address(&mut self, label: Label) {
        self.bind_entry(label);
        self.stream.anchor();
    }

    /// Defines `symbol` to be wherever `label` ends up.
    pub fn name_label(&mut self, symbol: SymbolId, label: Label) {
        self.named_labels.push((symbol, label));
    }

    /// Makes the next instruction start a bundle.
    pub fn align_to_bundle(&mut self) {
        self.align(BUNDLE_SIZE as u16);
    }

    /// Makes the next instruction start a bundle, after a [`GAP`](crate::GAP) that traps. The linker may put code
    /// there that falls into the instruction.
    pub fn align_after_gap(&mut self) {
        self.align_to_bundle();
        self.stream.follows_gap = true;
    }

    /// Makes the next instruction start a bundle, on a multiple of `bytes` rounded down to a power of two.
    pub fn align(&mut self, bytes: u16) {
        self.stream.align = self.stream.align.max(1 << bytes.max(BUNDLE_SIZE as u16).ilog2());
    }

    /// Records that the code which follows stands for the original instruction at `offset`. Offsets must ascend.
    #[inline]
    pub fn mark(&mut self, offset: u32) {
        let atom = self.stream.next_atom();
        self.current_section().marks.push((offset, atom));
    }

    /// Records that the code which follows is a further copy of the original instruction at `offset`.
    /// To the address map, it is still part of the instruction that was marked last.
    pub fn mark_copy(&mut self, offset: u32) {
        let atom = self.stream.next_atom();
        let section = self.current_section();
        section.copies.push((section.marks.last().map_or(0, |&(site, _)| site), offset, atom));
    }

    /// Adds an instruction with the guards that it needs. One outside the allow-list becomes a trap that names it.
    #[inline]
    pub fn emit<'op>(&mut self, op: impl Into<Op<'op>>) -> Result<(), Error> {
        self.emit_ref(&op.into())
    }

    /// [`Assembler::emit`] without moving the operation, which is large enough for that to show.
    pub fn emit_ref(&mut self, op: &Op) -> Result<(), Error> {
        let reserved = self.target().reserved();
        if !(reserved - op.live).is_empty() {
            return self.emit_ref(&Op { live: op.live | reserved, ..*op });
        }
        self.guards.spilled = 0;
        let before = self.stream.bytes.len();
        let cause = self.guard(op).inspect_err(|_| self.stream.abandon())?;
        self.growth[cause] += (self.stream.bytes.len() - before) as i64 - op.instruction.len() as i64;
        Ok(())
    }

    /// Adds a one-byte `nop` that, unlike one given to [`Assembler::emit`], is kept.
    pub fn keep_nop(&mut self) {
        self.stream.put_bytes(&[0x90]);
        self.stream.end(Shape::Exact);
    }

    /// Whether control can arrive at the next instruction, from the one before or by a label that is bound to it.
    pub fn falls_through(&self) -> bool {
        self.last_bound == Some(self.stream.next_atom())
            || self.stream.atoms.last().is_some_and(|atom| !atom.is_barrier())
    }

    /// Lays the code out and returns the ELF file.
    pub fn finish(self) -> Result<Vec<u8>, Error> {
        self.assemble()?.object.write()
    }
}
