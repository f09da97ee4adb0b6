//! Guarded code before layout: a list of atoms, each of which must lie within one bundle.

use crate::elf::R_HALITE_ORIGIN;
use crate::{Error, Label, Op, Reference};
use iced_x86::{Encoder, Instruction, OpKind, Register};
use object::elf;

/// The longest instruction that the processor decodes.
pub const MAX_INSTRUCTION: usize = 15;
/// More padding prefixes than this slow the decoders of common processors.
const MAX_PADDING_PREFIXES: usize = 5;

const VEX_LENGTH: u8 = 0x04;
pub const GS_PREFIX: u8 = 0x65;
pub const ADDRESS_SIZE_PREFIX: u8 = 0x67;

/// How control leaves an atom, which decides where padding may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Falls through, and may be padded with prefixes.
    Paddable,
    /// Falls through, and must keep its exact encoding.
    Exact,
    /// Ends its bundle, so that the return address starts the next.
    Call,
    /// Never falls through, so padding after it is free.
    Barrier,
    /// A jump to a label, which layout encodes. The opcode is that of the short form.
    Jump { opcode: u8, long: bool },
}

// The opcodes of short jumps.
pub const JAE_SHORT: u8 = 0x73;
pub const JB_SHORT: u8 = 0x72;
pub const JE_SHORT: u8 = 0x74;
pub const JRCXZ_SHORT: u8 = 0xe3;
pub const JMP_SHORT: u8 = 0xeb;
pub const JNE_SHORT: u8 = 0x75;

/// One instruction, or one guard sequence.
#[derive(Clone, Copy, Debug)]
pub struct Atom {
    /// Where its bytes start in [`Stream::bytes`]; for a jump, its label and then its target atom.
    pub data: u32,
    /// Its size without padding. Zero for an atom that only carries labels, or that turned out to be needless.
    pub size: u8,
    pub shape: Shape,
    /// It starts on a multiple of this.
    pub align: u16,
    /// Layout may settle everything before it: a function starts here.
    pub starts_function: bool,
    /// An empty bundle comes before it.
    pub follows_gap: bool,
    /// It sets flags that a conditional jump can fuse with.
    pub fuses: bool,
}

impl Atom {
    pub fn is_barrier(&self) -> bool {
        matches!(self.shape, Shape::Barrier | Shape::Jump { opcode: JMP_SHORT, .. })
    }

    /// How many padding prefixes it can take.
    pub fn room(&self) -> u32 {
        let room = MAX_INSTRUCTION.saturating_sub(self.size.into()).min(MAX_PADDING_PREFIXES) as u32;
        room * u32::from(matches!(self.shape, Shape::Paddable) & (self.size > 0))
    }
}

/// A field of an atom that is filled in after layout.
#[derive(Clone, Copy, Debug)]
pub struct Fixup {
    pub atom: u32,
    /// The field's offset in the atom.
    pub field: u8,
    /// The `R_X86_64_*` type.
    pub kind: u32,
    /// The value, with the addend as ELF counts it.
    pub reference: Reference,
}

/// The atoms of a whole object, and the one being built.
pub struct Stream {
    pub bytes: Vec<u8>,
    pub atoms: Vec<Atom>,
    pub fixups: Vec<Fixup>,
    bitness: u32,
    encoder: Option<Encoder>,
    /// Where the open atom's bytes start.
    open: usize,
    /// The alignment of the next atom.
    pub align: u16,
    /// Whether the next atom starts a function.
    pub starts_function: bool,
    /// Whether an empty bundle comes before the next atom.
    pub follows_gap: bool,
    /// What a distance counts from, if not from its own field.
    pub origin: Option<Reference>,
}

impl Stream {
    pub fn new(bitness: u32) -> Self {
        Self {
            bytes: Vec::new(),
            atoms: Vec::new(),
            fixups: Vec::new(),
            bitness,
            encoder: None,
            open: 0,
            align: 1,
            starts_function: false,
            follows_gap: false,
            origin: None,
        }
    }

    /// The index of the open atom.
    pub fn next_atom(&self) -> u32 {
        self.atoms.len() as u32
    }

    pub fn open_size(&self) -> usize {
        self.bytes.len() - self.open
    }

    pub fn open_bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[self.open..]
    }

    /// Adds bytes to the open atom.
    #[inline]
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Adds a zeroed 32-bit field that ends its instruction.
    pub fn put_field(&mut self, kind: u32, reference: Reference) {
        let relative = matches!(kind, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32);
        self.fix(self.open_size(), kind, reference.plus(if relative { -4 } else { 0 }));
        self.put_bytes(&[0; 4]);
    }

    /// Adds an instruction, exactly as it is, to the open atom.
    #[inline]
    pub fn put(&mut self, op: &Op) -> Result<(), Error> {
        if op.address.is_some() || op.immediate.is_some() || !is_plain(&op.instruction, op.encoding) {
            return self.encode(op);
        }
        self.put_bytes(op.encoding);
        Ok(())
    }

    fn encode(&mut self, op: &Op) -> Result<(), Error> {
        let start = self.open_size();
        let instruction = with_blank_fields(op, self.bitness)?;
        let encoder = self.encoder.get_or_insert_with(|| Encoder::new(self.bitness));
        encoder.set_buffer(std::mem::take(&mut self.bytes));
        let encoded = encoder.encode(&instruction, 0);
        self.bytes = encoder.take_buffer();
        let size = encoded.map_err(|error| Error::refuse(&op.instruction, error))?;
        let fields = encoder.get_constant_offsets();

        if let Some(reference) = op.address {
            if fields.displacement_size() != 4 {
                return Err(Error::refuse(&op.instruction, "it has no 32-bit displacement to hold an address"));
            }
            let field = start + fields.displacement_offset();
            self.bytes[self.open + field..][..4].fill(0);
            if instruction.is_ip_rel_memory_operand() {
                let to_end = (size - fields.displacement_offset()) as i64;
                self.fix(field, elf::R_X86_64_PC32, reference.plus(-to_end));
            } else {
                self.fix(field, elf::R_X86_64_32S, reference);
            }
        }
        if let Some(reference) = op.immediate {
            let kind = match instruction.op_kinds().last() {
                Some(OpKind::Immediate32) => elf::R_X86_64_32,
                Some(OpKind::Immediate32to64) => elf::R_X86_64_32S,
                Some(OpKind::Immediate64) => elf::R_X86_64_64,
                _ if reference.relocation.is_some() && fields.has_immediate() => elf::R_X86_64_NONE,
                _ => {
                    return Err(Error::refuse(&op.instruction, "it has no 32- or 64-bit immediate to hold an address"));
                }
            };
            let field = start + fields.immediate_offset();
            self.bytes[self.open + field..][..fields.immediate_size()].fill(0);
            self.fix(field, kind, reference);
        }
        Ok(())
    }

    fn fix(&mut self, field: usize, usual_kind: u32, reference: Reference) {
        let kind = reference.relocation.unwrap_or(usual_kind);
        self.fixups.push(Fixup { atom: self.next_atom(), field: field as u8, kind, reference });
        if let Some(origin) = self.origin.filter(|_| reference.relocation == Some(elf::R_X86_64_PC32)) {
            self.fixups.push(Fixup {
                atom: self.next_atom(),
                field: field as u8,
                kind: R_HALITE_ORIGIN,
                reference: origin,
            });
        }
    }

    /// Closes the open atom.
    #[inline]
    pub fn end(&mut self, shape: Shape) -> &mut Atom {
        let (data, size) = (self.open as u32, self.open_size() as u8);
        self.open = self.bytes.len();
        self.push(data, size, shape)
    }

    /// Gives a pending alignment, with its labels, an empty atom of its own: a call is moved to the end of its bundle.
    pub fn anchor(&mut self) {
        if self.align > 1 {
            self.end(Shape::Exact);
        }
    }

    /// Forgets the open atom.
    pub fn abandon(&mut self) {
        self.bytes.truncate(self.open);
        let open = self.next_atom();
        self.fixups.truncate(self.fixups.partition_point(|fixup| fixup.atom < open));
    }

    /// Adds a jump to a label.
    pub fn jump(&mut self, opcode: u8, label: Label) {
        self.push(label.0, 2, Shape::Jump { opcode, long: false });
    }

    #[inline]
    fn push(&mut self, data: u32, size: u8, shape: Shape) -> &mut Atom {
        let align = std::mem::replace(&mut self.align, 1);
        let starts_function = std::mem::take(&mut self.starts_function);
        let follows_gap = std::mem::take(&mut self.follows_gap);
        self.atoms.push(Atom { data, size, shape, align, starts_function, follows_gap, fuses: false });
        self.atoms.last_mut().expect("it was just pushed")
    }
}

/// Appends the first `count` of `bytes`, which takes no call and no branch.
#[inline]
pub fn append_first<const SIZE: usize>(output: &mut Vec<u8>, bytes: &[u8; SIZE], count: usize) {
    let end = output.len() + count;
    output.extend_from_slice(bytes);
    output.truncate(end);
}

/// Whether an encoding surely has no redundant prefix. Hand-written code adds them for alignment, and the verifier refuses them.
#[inline]
pub fn is_plain(instruction: &Instruction, encoding: &[u8]) -> bool {
    // Most have a one-byte opcode. A branch on whether a REX prefix comes before it would often be mispredicted.
    let has_rex = encoding.first().is_some_and(|first| first & 0xf0 == 0x40);
    let is_usual = encoding.get(usize::from(has_rex)).is_some_and(|&opcode| USUAL_OPCODES[usize::from(opcode)]);
    (is_usual & (instruction.op_count() > 0)) || is_otherwise_plain(instruction, encoding)
}

/// Whether each byte is an opcode that [`is_otherwise_plain`] need not look at.
static USUAL_OPCODES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = !is_prefix(byte as u8) && !matches!(byte, 0x0f | 0x50..=0x5f | 0x62 | 0xc4 | 0xc5);
        byte += 1;
    }
    table
};

fn is_otherwise_plain(instruction: &Instruction, encoding: &[u8]) -> bool {
    let has = |kind: fn(Register) -> bool| kind(instruction.op0_register()) || kind(instruction.op1_register());
    match encoding {
        [0x66 | 0xf2 | 0xf3, 0x0f, ..] | [0x66 | 0xf2 | 0xf3, 0x40..=0x4f, 0x0f, ..] => has(Register::is_xmm),
        [0xc5, fields, ..] | [0xc4, _, fields, ..] => fields & VEX_LENGTH == 0 || has(Register::is_ymm),
        // EVEX has many bits that an instruction may ignore.
        [0x62, ..] | [0x48..=0x4f, 0x50..=0x5f, ..] => false,
        // `setcc` ignores these bits.
        [0x0f, 0x90..=0x9f, modrm, ..] | [0x40..=0x4f, 0x0f, 0x90..=0x9f, modrm, ..] => modrm & 0x38 == 0,
        [0x40..=0x4f, next, ..] => !is_prefix(*next) && instruction.op_count() > 0,
        [first, ..] => !is_prefix(*first),
        [] => false,
    }
}

const fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// The instruction with a full-width, zero displacement where a reference will go.
fn with_blank_fields(op: &Op, bitness: u32) -> Result<Instruction, Error> {
    let mut instruction = op.instruction;
    if op.address.is_some() {
        let narrow = bitness == 32 || has_narrow_address(&instruction);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(if narrow { 4 } else { 8 });
    } else if instruction.is_ip_rel_memory_operand() {
        return Err(Error::refuse(&instruction, "code moves, so a %rip-relative operand needs a label or a symbol"));
    }
    Ok(instruction)
}

/// Whether the memory operand is encoded with the address-size prefix.
#[inline]
pub fn has_narrow_address(instruction: &Instruction) -> bool {
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    base.is_gpr32()
        | (base == Register::EIP)
        | index.is_gpr32()
        | ((base == Register::None) & !index.is_gpr() & (instruction.memory_displ_size() == 4))
}
