//! Starting a guest: a program, a library's constructors, or one more thread for the host.

use crate::cage::Kind;
use crate::control::Attention;
use crate::crossing::Registers;
use crate::linux::{self, ThreadState};
use crate::sandbox::{Sandbox, Setup, mapping_failed};
use crate::sys::{self, PAGE, READ_WRITE, address_of_mut, lock};
use crate::thread::{Ending, Parked, Thread};
use crate::{Argument, Config, Error, Guest, Module, Ptr, Result, Target};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// Room above the thread pointer for the words that compilers expect there.
const CONTROL_BLOCK: u64 = 64;

/// Runs a program on this thread, and returns its exit status.
///
/// A trap, timeout or cancellation ends all its threads and is returned as [`Error::Trap`].
pub fn run(module: &Module, config: &Config) -> Result<i32> {
    if module.is_library() {
        return Err(Error::NotAProgram);
    }
    let thread = first_thread(Arc::new(Sandbox::new(&Setup::new(module, config)?)?))?;
    thread.sandbox.load()?;
    set_up_process(&thread)?;
    thread.timed(|| {
        let result = thread.run(Ending::AwaitsExit);
        // A first thread that exits alone leaves the others to finish.
        thread.sandbox.join_workers();
        result
    })??;
    // A thread that has exited is no longer told when the sandbox stops.
    if thread.sandbox.control.is_stopped() {
        thread.status.raise(Attention::STOPPED);
    }
    match (thread.outcome(), thread.ending.get()) {
        (Err(Error::Exit(status)), _) | (Ok(()), Ending::Exited(status)) => Ok(status),
        (Err(error), _) => Err(error),
        (Ok(()), _) => unreachable!("a program ends by exiting or being stopped"),
    }
}

/// The first thread of a sandbox that has none.
pub(crate) fn first_thread(sandbox: Arc<Sandbox>) -> Result<Box<Thread>> {
    if let Some(canceller) = &sandbox.setup.config.canceller {
        canceller.attach(&sandbox.control);
    }
    Thread::new(sandbox, Parked::new(0, ThreadState::first()), true)
}

/// Loads a library into its empty sandbox, and runs it until it is ready for calls.
pub(crate) fn initialise(thread: &Thread) -> Result<()> {
    let sandbox = &thread.sandbox;
    sandbox.load()?;
    if sandbox.setup.module.0.entry.is_none() {
        thread.restore(bare_thread(sandbox, sandbox.stack.end, ThreadState::first())?);
        return sandbox.set_thread_pointer_word(thread.linux.get().pointer);
    }
    thread.restore(Parked::new(0, ThreadState::first()));
    set_up_process(thread)?;
    thread.timed(|| thread.run(Ending::AwaitsReady))??;
    thread.outcome()
}

/// Makes another thread in the sandbox of `guest`, for the host to call.
pub(crate) fn another_thread(guest: &mut Guest) -> Result<Box<Thread>> {
    let sandbox = guest.thread().sandbox.clone();
    guest.thread().outcome()?;
    if sandbox.control.thread_count() >= sandbox.setup.config.max_threads {
        return Err(Error::Limit("threads"));
    }
    let spare = lock(&sandbox.spares).pop();
    if let Some(parked) = spare {
        return Thread::new(sandbox, parked, true);
    }
    if sandbox.setup.module.0.entry.is_none() {
        sandbox.become_threaded(guest.thread())?;
        let state = sandbox.process.new_thread_state();
        let parked = bare_thread(&sandbox, map_stack(&sandbox)?, state)?;
        return Thread::new(sandbox, parked, true);
    }

    // Only the guest's C library can set a thread up. It makes one that starts at the ready slot,
    // and the runtime keeps that one instead of running it on a host thread of its own.
    let create = guest
        .module()
        .export("pthread_create")
        .map_err(|_| Error::Usage("only a library that is linked with `-pthread` can be shared"))?;
    let id = guest.alloc::<u64>(1)?;
    let arguments = [id.ptr().offset(), 0, guest.thread().target.ready_slot().into(), 0].map(Argument::Integer);
    let (called, thread) = linux::capture_thread(guest.base(), || guest.call_raw(create, arguments));
    called?;
    let thread = thread.ok_or(Error::Limit("memory or threads"))?;
    thread.timed(|| thread.run(Ending::AwaitsReady))??;
    thread.outcome().map(|()| thread)
}

/// Maps a stack above a guard, and returns its top.
fn map_stack(sandbox: &Sandbox) -> Result<u64> {
    const GUARD: u64 = 16 * PAGE;
    let mut pages = sandbox.cage.pages();
    let size = GUARD + sandbox.stack.end - sandbox.stack.start;
    let range = pages.find_free(size).map_err(mapping_failed)?;
    let bottom = range.start + GUARD;
    (pages.map(bottom..range.end, Kind::zeros(READ_WRITE)))
        .and_then(|()| pages.map(range.start..bottom, Kind::zeros(libc::PROT_NONE)))
        .map_err(mapping_failed)?;
    Ok(range.end)
}

/// A thread for a library without a C library. Its local storage goes at the `top` of its stack.
fn bare_thread(sandbox: &Sandbox, top: u64, mut state: ThreadState) -> Result<Parked> {
    let module = &sandbox.setup.module.0;
    let (size, align) = (module.tls.size, module.tls.align.max(CONTROL_BLOCK));
    if size + 2 * align > (sandbox.stack.end - sandbox.stack.start) / 2 {
        return Err(Error::Limit("thread-local storage (half the stack size)"));
    }
    let pointer = (top - CONTROL_BLOCK) / align * align;
    let block = pointer - size.next_multiple_of(module.tls.align);
    let template = &module.tls.bytes;
    sandbox.cage.write_slice(Ptr::new(block), template)?;
    sandbox.cage.write(Ptr::new(pointer), pointer)?;
    state.pointer = pointer as u32;
    Ok(Parked::new(block as u32, state))
}

/// The registers of a thread that starts at `pc`.
pub(crate) fn registers_at(sandbox: &Sandbox, pc: u64, rsp: u64) -> Registers {
    let mut registers = Registers { rsp, pc, ..Registers::default() };
    if sandbox.setup.module.0.target == Target::Nacl64 {
        // The verifier takes these two to be in the sandbox at all times.
        (registers.r12_to_r15[3], registers.rbp) = (sandbox.cage.base(), sandbox.cage.base());
    }
    registers
}

/// Builds the stack of a new process, and points the registers at the entry.
fn set_up_process(thread: &Thread) -> Result<()> {
    let sandbox = &*thread.sandbox;
    let mut stack = FirstStack { sandbox, rsp: sandbox.stack.end };
    let (arguments, variables) = stack.push_strings()?;
    let argument = match thread.target {
        Target::X86_64 => stack.push_linux_vectors(&arguments, &variables).map(|()| 0)?,
        Target::Nacl64 | Target::Nacl32 => stack.push_nacl_vectors(&arguments, &variables)?,
    };
    thread.home.set(stack.rsp as u32);
    let entry = sandbox.setup.module.0.entry.unwrap_or(0).into();
    // SAFETY: the thread is not running.
    unsafe { thread.registers.get().write(Registers { rdi: argument, ..registers_at(sandbox, entry, stack.rsp) }) };
    Ok(())
}

/// The first thread's stack, while it is being filled.
struct FirstStack<'a> {
    sandbox: &'a Sandbox,
    rsp: u64,
}

impl FirstStack<'_> {
    fn push(&mut self, bytes: &[u8], align: u64) -> Result<u64> {
        self.rsp = self.rsp.saturating_sub(bytes.len() as u64) / align * align;
        if self.rsp < self.sandbox.stack.start.midpoint(self.sandbox.stack.end) {
            return Err(Error::Limit("arguments (half the stack size)"));
        }
        self.sandbox.cage.write_slice(Ptr::new(self.rsp), bytes).map(|()| self.rsp)
    }

    /// Pushes the arguments and then the environment, end to end as on Linux. Returns where each is.
    fn push_strings(&mut self) -> Result<(Vec<u64>, Vec<u64>)> {
        let config = &self.sandbox.setup.config;
        let mut strings: Vec<Vec<u8>> =
            (config.arguments.iter()).map(|argument| [argument.as_bytes(), b"\0"].concat()).collect();
        if strings.is_empty() {
            strings.push(b"guest\0".into());
        }
        let argument_count = strings.len();
        let variables = config.environment.iter();
        strings.extend(variables.map(|(k, v)| [k.as_bytes(), b"=", v.as_bytes(), b"\0"].concat()));
        let mut next = self.push(&strings.concat(), 1)?;
        let mut place = |string: &Vec<u8>| {
            next += string.len() as u64;
            next - string.len() as u64
        };
        let mut arguments: Vec<u64> = strings.iter().map(&mut place).collect();
        let variables = arguments.split_off(argument_count);
        Ok((arguments, variables))
    }

    fn push_linux_vectors(&mut self, arguments: &[u64], variables: &[u64]) -> Result<()> {
        let mut random = [0_u8; 16];
        // SAFETY: the kernel writes at most 16 bytes, and never fewer.
        unsafe { sys::syscall(libc::SYS_getrandom, [address_of_mut(&mut random), 16, 0]) }
            .map_err(|errno| errno.during("get random bytes"))?;
        let module = &self.sandbox.setup.module.0;
        let auxiliary = [
            [libc::AT_PHDR, module.program_headers.0.into()],
            [libc::AT_PHENT, size_of::<libc::Elf64_Phdr>() as u64],
            [libc::AT_PHNUM, module.program_headers.1.into()],
            [libc::AT_PAGESZ, PAGE],
            [libc::AT_ENTRY, module.entry.unwrap_or(0).into()],
            [libc::AT_CLKTCK, 100],
            [libc::AT_SECURE, 0],
            [libc::AT_RANDOM, self.push(&random, 16)?],
            [libc::AT_PLATFORM, self.push(b"x86_64\0", 1)?],
            [libc::AT_EXECFN, arguments[0]],
            [libc::AT_NULL, 0],
        ];
        let words = [&[arguments.len() as u64], arguments, &[0], variables, &[0], auxiliary.as_flattened()].concat();
        self.push(words.as_bytes(), 16).map(drop)
    }

    /// Native Client's entry is a function, whose argument this returns: a block of 32-bit words.
    fn push_nacl_vectors(&mut self, arguments: &[u64], variables: &[u64]) -> Result<u64> {
        let head = [0, variables.len() as u64, arguments.len() as u64];
        let words = [&head, arguments, &[0], variables, &[0], &[libc::AT_NULL, 0]].concat();
        let words: Vec<u32> = words.into_iter().map(|word| word as u32).collect();
        let block = self.push(words.as_bytes(), 4)?;
        // For `nacl32`, the argument. Then a return address that leads nowhere.
        self.push((block as u32).as_bytes(), 16)?;
        self.push(&[0; 8][..self.sandbox.setup.module.0.target.word_size() as usize], 1)?;
        Ok(block)
    }
}
