//! The stack that a new process starts with: its arguments, environment and auxiliary vector.

use super::local::Setup;
use crate::core::crossing::Registers;
use crate::core::memory::Memory;
use crate::core::os::PAGE;
use crate::error::{Error, Result};
use halite_verifier::Target;
use rustix::rand::{GetRandomFlags, getrandom};
use std::os::unix::ffi::OsStrExt;
use zerocopy::IntoBytes;

/// Builds the stack, and returns the registers that start the module's entry on it.
pub(super) fn build(memory: &Memory, setup: &Setup) -> Result<Registers> {
    let mut stack = FirstStack { memory, setup, rsp: setup.layout.stack.end };
    let (arguments, variables) = stack.push_strings()?;
    let rdi = match setup.module.target() {
        Target::X86_64 => stack.push_linux_vectors(&arguments, &variables).map(|()| 0)?,
        Target::Nacl64 | Target::Nacl32 => stack.push_nacl_vectors(&arguments, &variables)?,
    };
    Ok(Registers { rdi, rsp: stack.rsp, pc: setup.module.0.entry.unwrap_or(0).into(), ..Registers::default() })
}

/// The first thread's stack, while it is being filled.
struct FirstStack<'a> {
    memory: &'a Memory,
    setup: &'a Setup,
    rsp: u64,
}

impl FirstStack<'_> {
    fn push(&mut self, bytes: &[u8], align: u64) -> Result<u64> {
        self.rsp = self.rsp.saturating_sub(bytes.len() as u64) / align * align;
        if self.rsp < self.setup.layout.stack.start.midpoint(self.setup.layout.stack.end) {
            return Err(Error::Limit("arguments (half the stack size)"));
        }
        self.memory.write(self.rsp, bytes).map(|()| self.rsp)
    }

    /// Pushes the arguments and then the environment, end to end as on Linux. Returns where each is.
    fn push_strings(&mut self) -> Result<(Vec<u64>, Vec<u64>)> {
        let terminated = |text: &std::ffi::OsString| [text.as_bytes(), b"\0"].concat();
        let mut strings: Vec<Vec<u8>> = self.setup.arguments.iter().map(terminated).collect();
        if strings.is_empty() {
            strings.push(b"guest\0".into());
        }
        let argument_count = strings.len();
        strings.extend(self.setup.environment.iter().map(terminated));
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
        // So few bytes always come whole.
        getrandom(&mut random, GetRandomFlags::empty()).map_err(Error::system("get random bytes"))?;
        let module = &self.setup.module.0;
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
        self.push(&[0; 8][..self.setup.module.target().word_size() as usize], 1)?;
        Ok(block)
    }
}
