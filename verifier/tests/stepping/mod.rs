//! Runs accepted code one instruction at a time, and checks the invariants after each.
//!
//! The sandboxes are the runtime's own: each form of the code, at base zero and between two neighbours. Some runs are
//! interrupted as by a signal or a time slice, and go on with every register rewritten.

mod generate;
mod trace;

pub use generate::{Random, program};

use halite_runtime::{Config, Instance, Module, Ptr};
use halite_verifier::layout::*;
use halite_verifier::{Mode, verify, verify_addition};
use iced_x86::{Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};
use trace::{RSP, Rewrite, Step};

const GUARD: u64 = GUARD_SIZE as u64;
/// Where code is added to an instance of [`library`].
pub const ROOM: u32 = DATA as u32 + PAGE_SIZE;
/// How many bundles are added to a page while it runs.
const LATE_ADDITIONS: usize = 32;
const UD2: &[u8] = [[0x0f, 0x0b]; 16].as_flattened();
const CANARY: [u64; 8] = [0x5afe_5afe_5afe_5afe; 8];

/// What a campaign has seen.
#[derive(Default)]
pub struct Tally {
    pub steps: u64,
    pub kinds: BTreeSet<Code>,
    pub faults: u64,
    pub faults_beyond_edge: u64,
    pub stack_outside: u64,
    pub fast_returns: u64,
    pub rewrites: u64,
    pub additions_under_way: u64,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Tally { steps, kinds, faults, faults_beyond_edge, stack_outside, fast_returns, rewrites, .. } = self;
        write!(
            f,
            "{steps} steps of {} kinds of instruction, {fast_returns} fast returns, {rewrites} rewritten contexts, ",
            kinds.len()
        )?;
        write!(
            f,
            "{stack_outside} with %rsp in an outer guard; {faults} faults, {faults_beyond_edge} in an outer guard"
        )
    }
}

/// Fills with `hlt` each bundle of a `text` that the verifier refuses. Returns the places where its instructions may start.
fn weed(text: &mut [u8], start: u32) -> Vec<u32> {
    let verified = loop {
        match if start == TEXT_START { verify(text, Mode::Module) } else { verify_addition(start, text, Mode::Module) }
        {
            Ok(verified) => break verified,
            Err(rejection) => rejection.violations().iter().for_each(|violation| {
                text[(violation.address as usize - start as usize) & !31..][..32].fill(0xf4);
            }),
        }
    };
    let is_start = |&address: &u32| verified.may_land(address) && text[(address - start) as usize] != 0xf4;
    (start..start + text.len() as u32).filter(is_start).collect()
}

/// Runs the bundles of `code` that the verifier accepts, at `start`.
///
/// At [`TEXT_START`] they are a module's text. At [`ROOM`] they are added in pieces: half before a second thread starts, and
/// the rest by that thread, which then adds more to the same page while they run.
pub fn judge(code: &[u8], start: u32, random: &mut Random, tally: &mut Tally) {
    // Signal handlers and base zero belong to the whole process.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(|poison| poison.into_inner());

    let (is_added, mut text) = (start == ROOM, code.to_vec());
    text.resize(text.len().max(PAGE_SIZE as usize), 0xf4);
    let (mut pieces, mut starts) = (Vec::new(), Vec::new());
    let mut rest = &mut text[..PAGE_SIZE as usize - if is_added { 32 * LATE_ADDITIONS } else { 0 }];
    while !rest.is_empty() {
        let size = if is_added { rest.len().min(32 * (1 + random.below(8) as usize)) } else { rest.len() };
        let address = start + pieces.iter().map(|piece: &&[u8]| piece.len() as u32).sum::<u32>();
        let piece = rest.split_off_mut(..size).unwrap();
        starts.extend(weed(piece, address));
        pieces.push(piece);
    }
    if starts.is_empty() {
        return;
    }

    let module = Module::new(library(if is_added { &[0xf4; PAGE_SIZE as usize] } else { pieces[0] })).unwrap();
    let room = if is_added { PAGE_SIZE.into() } else { 0 };
    let config = Config::new().stack_size(64 << 10).return_by_jump(false).room_for_code(room);
    let (early, late) = if is_added { pieces.split_at(pieces.len() / 2) } else { Default::default() };
    let mut row = Vec::new();
    let (below, mut middle, above) = loop {
        row.push(Instance::new(&module, &config).unwrap());
        row.sort_by_key(|instance| instance.base());
        if let Some(first) = row.windows(3).position(|three| three[2].base() - three[0].base() == 2 * REGION_SIZE) {
            break (row.remove(first), row.remove(first), row.remove(first));
        }
    };
    // The last words of the neighbour below, the first writable ones above, and some of the host's.
    let canaries = [(&below, Ptr::new(REGION_SIZE - GUARD - 64)), (&above, Ptr::new(DATA))];
    canaries.iter().for_each(|(neighbour, place)| neighbour.write(*place, CANARY).unwrap());
    let host = Box::new(CANARY);
    let outside = [below.base() + canaries[0].1.offset(), above.base() + DATA, host.as_ptr() as u64];

    let mut zero = Instance::new(&module, &config.clone().zero_base(true)).unwrap();
    for guest in [&mut middle, &mut zero] {
        early.iter().for_each(|piece| add(guest, piece));
        let end = if is_added { guest.free_room().ptr().offset() as u32 } else { u32::MAX };
        let present = &starts[..starts.partition_point(|&start| start < end)];
        step_through(guest, present, &outside, random, tally, || {});

        let mut other = guest.share().unwrap();
        late.iter().for_each(|piece| add(&mut other, piece));
        let (cue, cues) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            // To the judge, a bundle of `ud2` is the same as the `hlt` that it replaces: it faults where it starts.
            let count = if is_added { LATE_ADDITIONS } else { 0 };
            let adder = scope.spawn(move || cues.iter().step_by(8).take(count).map(|()| add(&mut other, UD2)).count());
            step_through(guest, &starts, &outside, random, tally, move || _ = cue.send(()));
            tally.additions_under_way += adder.join().unwrap() as u64;
        });
    }
    assert!(canaries.iter().all(|(neighbour, place)| neighbour.read(*place).unwrap() == CANARY));
    assert_eq!(*std::hint::black_box(host), CANARY);
}

fn add(guest: &mut Instance, code: &[u8]) {
    let start = guest.free_room().ptr();
    guest.add_code(start, code).unwrap();
}

/// Runs from some of the `starts`, which are in one page, and calls `cue` before each run.
fn step_through(
    guest: &Instance,
    starts: &[u32],
    outside: &[u64],
    random: &mut Random,
    tally: &mut Tally,
    cue: impl Fn(),
) {
    let Some(start) = starts.first().map(|first| first / PAGE_SIZE * PAGE_SIZE) else { return };
    let (base, image) = (guest.base(), guest.read(Ptr::<[u8; PAGE_SIZE as usize]>::new(start.into())).unwrap());
    let judge = Judge { base, start, image: &image };
    let places = std::rc::Rc::new(BTreeSet::from_iter(starts.iter().map(|&start| base + u64::from(start))));
    for _ in 0..(starts.len() / 2).min(300) {
        let pc = base + u64::from(*random.pick(starts));
        let context = |random: &mut Random| {
            let mut registers: [u64; 16] = std::array::from_fn(|_| extreme(random, base, start, outside));
            registers[RSP] = base + (registers[RSP] & 0xffff_ffff);
            registers
        };
        let vectors = std::array::from_fn(|_| extreme(random, base, start, outside));
        let rewrite =
            |_| Rewrite { delay: random.below(16) as usize, places: places.clone(), registers: context(random) };
        let rewrites = (0..2).map(rewrite).collect();
        cue();
        let steps = trace::run(base, pc, context(random), &vectors, rewrites);
        steps.windows(2).for_each(|pair| judge.step(&pair[0], &pair[1], tally));
    }
}

/// A value at or near an edge that matters: as an offset, as an address, or with any upper half.
fn extreme(random: &mut Random, base: u64, code: u32, outside: &[u64]) -> u64 {
    let top = REGION_SIZE - GUARD;
    let edge = *random.pick(&[0, 0, GUARD, DATA, DATA + 2048, top - 4096, top - 4096, top, REGION_SIZE, 1 << 31]);
    let offset = match random.below(8) {
        0 => u64::from(code + random.below(PAGE_SIZE.into()) as u32),
        1 => edge.wrapping_add(random.below(2 * GUARD)).wrapping_sub(GUARD),
        2..5 => edge.wrapping_add(32 * random.below(4)).wrapping_sub(64),
        _ => edge.wrapping_add(random.below(32)).wrapping_sub(16),
    };
    match random.below(12) {
        0 => *random.pick(outside),
        1 => random.pick(outside).wrapping_sub(base),
        2 => *random.pick(&[u64::MAX, 1 << 63, 1 << 47, 1]),
        3..6 => random.next() << 32 | offset & 0xffff_ffff,
        6..8 => base.wrapping_add(offset),
        _ => offset,
    }
}

struct Judge<'a> {
    base: u64,
    /// The offset of the image.
    start: u32,
    image: &'a [u8],
}

impl Judge<'_> {
    /// Whether `address` is in the region, or within `margin` of it.
    fn is_near(&self, address: u64, margin: u64) -> bool {
        address.wrapping_sub(self.base).wrapping_add(margin) < REGION_SIZE + 2 * margin
    }

    fn step(&self, before: &Step, after: &Step, tally: &mut Tally) {
        if after.is_rewritten {
            tally.rewrites += 1;
            return;
        }
        let offset = (before.pc - self.base) as usize - self.start as usize;
        let i = Decoder::with_ip(64, &self.image[offset..], before.pc, 0).decode();
        let check = |holds: bool, complaint: &str| {
            assert!(holds, "{complaint}: {i} {:02x?}\n{before:x?}\n{after:x?}", &self.image[offset..][..i.len()]);
        };
        check(after.segments == before.segments, "a segment changed");
        check(self.is_near(after.registers[RSP], MAX_STACK_STEP.into()), "%rsp left the guards");
        check(self.is_near(after.pc, 0), "%rip left the region");
        let accesses = self.accesses(&i, before);
        check(accesses.iter().all(|&(start, size)| self.is_near(start, GUARD - size)), "an operand is outside");

        if let Some(fault) = after.fault {
            check(after.pc == before.pc, "a fault moved %rip");
            if fault.is_page_fault {
                check(self.is_near(fault.address, GUARD), "a fault is outside");
                let accesses = self.wrapped_elements(&i, &accesses).unwrap_or(accesses);
                let is_predicted = accesses.iter().any(|&(start, size)| fault.address.wrapping_sub(start) < size);
                check(is_predicted || i.is_vsib(), "the processor computed another address");
                tally.faults_beyond_edge += u64::from(!self.is_near(fault.address, 0));
            }
            tally.faults += 1;
            return;
        }
        let falls_through = after.pc == i.next_ip();
        let arrives = match i.flow_control() {
            FlowControl::Next => falls_through || after.pc == before.pc && (i.is_string_instruction() || i.is_vsib()),
            FlowControl::ConditionalBranch => falls_through || after.pc == i.near_branch64(),
            FlowControl::UnconditionalBranch | FlowControl::Call => after.pc == i.near_branch64(),
            _ => after.pc.is_multiple_of(BUNDLE_SIZE.into()),
        };
        check(arrives, "the processor went elsewhere");
        let is_outside = !self.is_near(after.registers[RSP], 0);
        check(!is_outside || i.flow_control() == FlowControl::Next, "a branch has %rsp outside");
        tally.steps += 1;
        tally.kinds.insert(i.code());
        tally.stack_outside += u64::from(is_outside);
        tally.fast_returns += u64::from(i.mnemonic() == Mnemonic::Ret);
    }

    /// The address and size of what `i` should access, but for gathers and the thread pointer.
    fn accesses(&self, i: &Instruction, state: &Step) -> Vec<(u64, u64)> {
        let value = |register: Register, _, _| match register {
            Register::GS => Some(self.base),
            Register::FS => None,
            _ if register.is_segment_register() => Some(0),
            _ => register.is_gpr().then(|| state.registers[register.full_register().number()]),
        };
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(i).used_memory().iter().filter(|memory| memory.access() != OpAccess::NoMemAccess);
        // A repeated string instruction has no one size, and steps by at most a word.
        used.filter_map(|memory| Some((memory.virtual_address(0, value)?, memory.memory_size().size().max(8) as u64)))
            .collect()
    }

    /// The address and size of each element, if `i` is a masked move whose elements this processor wraps.
    fn wrapped_elements(&self, i: &Instruction, accesses: &[(u64, u64)]) -> Option<Vec<(u64, u64)>> {
        use Mnemonic::{Vmaskmovpd, Vmaskmovps, Vpmaskmovd, Vpmaskmovq};
        static WRAPS: LazyLock<bool> = LazyLock::new(processor_wraps_elements);
        let is_masked_move = matches!(i.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq);
        (is_masked_move && i.memory_segment() == Register::GS && *WRAPS).then(|| {
            let ((start, size), step) = (accesses[0], i.memory_size().element_size());
            let element = |offset| (self.base + (start - self.base + offset) % REGION_SIZE, step as u64);
            (0..size).step_by(step).map(element).collect()
        })
    }
}

/// Whether the offset of each element of a masked move is cut to 32 bits, as on Zen 3, and not only that of the first.
fn processor_wraps_elements() -> bool {
    // This is `vmaskmovps %gs:(%eax),%ymm0,%ymm1`. The mask selects the second element, whose offset is 4 GiB.
    let mut text = vec![0x65, 0x67, 0xc4, 0xe2, 0x7d, 0x2c, 0x08];
    text.resize(PAGE_SIZE as usize, 0xf4);
    let guest = Instance::new(&Module::new(library(&text)).unwrap(), &Config::new()).unwrap();
    let (base, mut registers, mut vectors) = (guest.base(), [0; 16], [0; 256]);
    (registers[0], registers[RSP], vectors[0]) = (REGION_SIZE - 4, base + DATA, 1 << 63);
    let steps = trace::run(base, base + u64::from(TEXT_START), registers, &vectors, Vec::new());
    steps[1].fault.is_some_and(|fault| fault.is_page_fault && fault.address == base)
}

/// Where [`library`] puts a page of data.
const DATA: u64 = (TEXT_START + 2 * PAGE_SIZE) as u64;

/// A module that exports nothing, with this page of text.
fn library(text: &[u8]) -> Vec<u8> {
    let note = |kind: u32, content: &[u8]| {
        [&[7, content.len() as u32, kind].map(u32::to_le_bytes).concat(), &b"Halite\0\0"[..], content].concat()
    };
    let notes = [note(NOTE_FORMAT, &u64::from(FORMAT_VERSION).to_le_bytes()), note(NOTE_EXPORTS, &[])].concat();
    let (page, start) = (u64::from(PAGE_SIZE), u64::from(TEXT_START));
    let headers: [&[u64]; 5] = [
        &[0x0001_0102_464c_457f, 0, 0x0001_003e_0002, 0, 64, 0, 0x0038_0040 << 32, 4],
        &[5 << 32 | 1, page, start, 0, page, page, page],
        &[4 << 32 | 1, 0, start + page, 0, page, page, page],
        &[6 << 32 | 1, 0, DATA, 0, 0, page, page],
        &[4 << 32 | 4, 64 + 4 * 56, 0, 0, notes.len() as u64, 0, 4],
    ];
    let mut file: Vec<u8> = headers.concat().into_iter().flat_map(u64::to_le_bytes).chain(notes).collect();
    file.resize(PAGE_SIZE as usize, 0);
    [&file, text].concat()
}
