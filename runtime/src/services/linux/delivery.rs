//! Running a guest's signal handlers, and returning from them.
//!
//! A handler gets Linux's frame on the guest's own stack. It is built field by field from what the guest could see
//! anyway, so it holds nothing of the host's. Nothing that comes back in it is trusted: the core masks the stack pointer,
//! the flags and MXCSR, and the program counter too unless a direct branch could land there.

use super::frame::{Context, FloatState, Frame};
use crate::core::crossing::{Attention, FloatControls, Registers};
use crate::core::os::mask;
use crate::core::sandbox::empty_x87;
use crate::error::{Fault, Position, TrapKind};
use crate::services::call::{Call, Reply, fail};
use crate::services::state::AlternateStack;
use crate::services::supervisor::{Action, Info};
use crate::services::xsave;
use halite_verifier::layout::{BUNDLE_SIZE, REGION_SIZE, RESTORE_VECTORS, STACK_RESERVE, SYSCALL_SLOT};
use libc::*;
use std::mem::offset_of;

const DIRECTION_FLAG: u64 = 1 << 10;
/// The code of a fault at an address that is not mapped.
const UNMAPPED: c_int = 1;

/// A guest that is on its way back to its code.
struct Resumption {
    registers: Registers,
    /// Whether it is to make the system call in `%rax` again, and only then go on from `pc`.
    repeats_call: bool,
}

impl Call<'_> {
    /// The registers to go on with, if the system call that has given this `result` does not simply return.
    #[inline(always)]
    pub(in crate::services) fn finish(&self, result: u64) -> Option<Box<Registers>> {
        let number = self.registers.rax as c_long;
        let is_diverted = number == SYS_rt_sigreturn
            || number == RESTORE_VECTORS.into()
            || self.thread.status().has(Attention::ALERTED);
        is_diverted.then(|| self.divert(number, result).into())
    }

    #[cold]
    fn divert(&self, number: c_long, result: u64) -> Registers {
        let mut next = Resumption { registers: Registers { rax: result, ..*self.registers }, repeats_call: false };
        let has_failed = match number {
            _ if number == SYS_rt_sigreturn => self.return_from_handler(&mut next).is_err(),
            _ if number == RESTORE_VECTORS.into() => {
                let request = self.registers.rdx;
                self.restore_vectors(&mut next.registers, request % REGION_SIZE, request >> 32).is_err()
            }
            _ => false,
        };
        if has_failed {
            self.thread.trap(TrapKind::Signal(SIGSEGV), self.registers.caller());
        } else if let Some((_, action)) = self.task.taken.get()
            && result == -EINTR as u64
            && self.repeats_after(number, &action)
        {
            (next.registers.rax, next.repeats_call) = (number as u64, true);
        }
        self.deliver(next)
    }

    /// The registers to go on with, for a guest that has made a `fault` or been alerted.
    pub(crate) fn interrupted(&self, fault: Option<Fault>) -> Registers {
        let mut next = Resumption { registers: *self.registers, repeats_call: false };
        self.rewind_guard(&mut next.registers);
        let Some(fault) = fault else { return self.deliver(next) };
        match self.process.supervisor.catch(&self.task.ward, fault.signal) {
            Some(action) if self.catch(fault, &action, &mut next).is_ok() => self.deliver(next),
            _ => {
                let Registers { pc, rsp, rbp, .. } = *self.registers;
                self.thread.halt_at(Position::new(pc, rsp, rbp), Some(fault));
                next.registers
            }
        }
    }

    /// The stand-in for `xsave`, which faults as that would.
    pub(super) fn save_asked_vectors(&self, request: u64) -> Reply {
        let saved = self.save_vectors(self.registers, request % REGION_SIZE, request >> 32);
        saved.inspect_err(|_| self.thread.trap(TrapKind::Signal(SIGSEGV), self.registers.caller()))
    }

    /// Whether the call `number`, which a signal with this `action` has interrupted, starts again after the handler.
    #[allow(non_upper_case_globals)]
    fn repeats_after(&self, number: c_long, action: &Action) -> bool {
        let (operation, has_timeout) = (self.registers.rsi as c_int & FUTEX_CMD_MASK, self.registers.r10 != 0);
        match number {
            SYS_futex if matches!(operation, FUTEX_LOCK_PI | FUTEX_LOCK_PI2) => true,
            SYS_futex if has_timeout => false,
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => {
                false
            }
            SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => false,
            _ => action.has(SA_RESTART),
        }
    }

    /// Acts on every signal that waits for the thread. The last handler to be entered runs first.
    fn deliver(&self, mut next: Resumption) -> Registers {
        while self.is_interrupted()
            && let Some((info, action)) = self.task.taken.take()
        {
            let kind = match info.signal {
                _ if action.has_handler() => match self.enter_handler(&info, &action, [0; 2], &mut next) {
                    Ok(()) => continue,
                    Err(_) => TrapKind::StackOverflow,
                },
                SIGABRT => TrapKind::Abort,
                SIGPIPE => TrapKind::BrokenPipe,
                signal => TrapKind::Signal(signal),
            };
            self.thread.trap(kind, next.registers.caller());
        }
        let Resumption { registers, repeats_call } = next;
        if repeats_call { Registers { rcx: registers.pc, pc: SYSCALL_SLOT.into(), ..registers } } else { registers }
    }

    /// Takes a guest that is inside a guard sequence back to its start, from where it can run again.
    fn rewind_guard(&self, registers: &mut Registers) {
        let (pc, room) = (registers.pc as u32, &self.thread.sandbox.room);
        let start = (pc & !(BUNDLE_SIZE - 1)..=pc).rfind(|&start| room.may_resume(start)).unwrap_or(pc);
        if start == pc {
            return;
        }
        // A string instruction's pointers have had the base added, and a return has popped its address.
        let byte = |address: u32| self.load::<u8>(address.into()).ok();
        let opcode = (pc..).map_while(byte).find(|byte| !matches!(byte, 0xf2 | 0xf3 | 0x66 | 0x40..=0x4f));
        let pointers = match opcode {
            Some(0xa4..=0xa7) => [Some(&mut registers.rsi), Some(&mut registers.rdi)],
            Some(0xaa | 0xab | 0xae | 0xaf) => [Some(&mut registers.rdi), None],
            Some(0xac | 0xad) => [Some(&mut registers.rsi), None],
            _ => [None, None],
        };
        pointers.into_iter().flatten().for_each(|pointer| *pointer %= REGION_SIZE);
        let has_popped = matches!(self.load::<[u8; 2]>(start.into()), Ok([0x58..=0x5f, _] | [0x41, 0x58..=0x5f]));
        registers.rsp = registers.rsp.wrapping_sub(if has_popped { 8 } else { 0 });
        registers.pc = start.into();
    }

    /// Enters the handler of a `fault`.
    fn catch(&self, fault: Fault, action: &Action, next: &mut Resumption) -> Reply<()> {
        let address = if fault.code == SI_KERNEL { 0 } else { fault.address % REGION_SIZE };
        let is_unmapped = || {
            let code = &self.thread.sandbox.code;
            !(code.text.start..code.constants.end).contains(&address)
                && !self.thread.sandbox.room.pages.contains(&address)
                && !self.memory().pages().covers(address..address + 1, |_| true)
        };
        let code =
            if fault.signal == SIGSEGV && fault.code != SI_KERNEL && is_unmapped() { UNMAPPED } else { fault.code };
        self.enter_handler(&Info::new(fault.signal, code, address, 0), action, fault.cause, next)
    }

    /// Saves `next` in a frame, and makes it the start of the handler. A fault has a `cause`.
    fn enter_handler(&self, info: &Info, action: &Action, cause: [u64; 2], next: &mut Resumption) -> Reply<()> {
        let (state, registers) = (self.task.state(), &mut next.registers);
        registers.rsp %= REGION_SIZE;
        let stack = state.alternate_stack;
        let switches = action.has(SA_ONSTACK) && stack.size != 0 && !stack.holds(registers.rsp);
        let top = if switches {
            stack.start.wrapping_add(stack.size)
        } else {
            registers.rsp.wrapping_sub(STACK_RESERVE.into())
        };
        let extent @ (_, size) = xsave::extent(self.components());
        let floats_at = top.wrapping_sub(u64::from(size) + 4) & !63;
        let frame_at = (floats_at.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        if (switches || stack.holds(registers.rsp)) && frame_at < stack.start {
            return fail(EFAULT);
        }

        let blocked = self.task.mask_to_restore.take().unwrap_or(state.blocked);
        let mut context = Context::new(registers, stack.as_seen_from(registers.rsp), blocked, floats_at);
        context.note_fault(cause, info.fields[0]);
        if std::mem::take(&mut next.repeats_call) {
            context.note_repeated_call();
        }
        // An unwinder knows a signal's frame by the byte before the return address, which must therefore be the
        // restorer's own. The return rounds it down again. A module's entry for handlers does the same.
        let return_address = action.restorer | u64::from(self.policy().handler_entry.is_none());
        self.store(frame_at, &Frame::new(return_address, context, *info))?;
        let mxcsr = self.thread.floats().replace(FloatControls::DEFAULT).mxcsr();
        let x87 = self.thread.exchange_x87(&empty_x87(FloatControls::DEFAULT.x87));
        self.store(floats_at, &FloatState::new(&x87, mxcsr, &self.own_vectors(registers), extent))?;
        self.save_vectors(registers, floats_at, !0)?;
        self.store(floats_at + u64::from(size), &FloatState::END_MARK)?;
        (registers.vectors, registers.masks) = Default::default();

        let [info_at, context_at] =
            [offset_of!(Frame, info), offset_of!(Frame, context)].map(|at| frame_at + at as u64);
        (registers.rdi, registers.rsi, registers.rdx) = (info.signal as u64, info_at, context_at);
        (registers.rsp, registers.flags) = (frame_at, registers.flags & !DIRECTION_FLAG);
        // A module that has original addresses translates both the handler's and the one that it returns to.
        (registers.pc, registers.rax) = match self.policy().handler_entry {
            Some(entry) => (entry.into(), action.handler),
            None => (action.handler, 0),
        };
        if stack.flags as c_int & AlternateStack::AUTO_DISARM != 0 {
            self.task.change(|state| state.alternate_stack = AlternateStack::default());
        }
        self.block(state.blocked | action.mask | if action.has(SA_NODEFER) { 0 } else { mask(&[info.signal]) });
        Ok(())
    }

    fn return_from_handler(&self, next: &mut Resumption) -> Reply<()> {
        let context: Context = self.load(self.registers.rsp % REGION_SIZE)?;
        let floats = self.load_optional::<FloatState>(context.floats)?.unwrap_or_else(FloatState::initial);
        next.repeats_call = context.restore(&mut next.registers);
        floats.restore_xmm(&mut next.registers);
        if context.floats != 0 {
            self.restore_vectors(&mut next.registers, context.floats % REGION_SIZE, !0)?;
        }
        self.thread.floats().update(|controls| controls.with_mxcsr(floats.mxcsr));
        self.thread.exchange_x87(&floats.x87());
        // Linux keeps the present stack if the saved one is no good.
        let _ = self.set_signal_stack(context.stack, next.registers.rsp);
        self.block(context.blocked);
        Ok(())
    }
}
