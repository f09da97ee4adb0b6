//! One line for each system call.

use super::call::{Call, Failure, Reply};
use std::io;

impl Call<'_> {
    /// The call with its arguments, as they are before it is served.
    #[cold]
    pub(super) fn describe(&self, name: &str, parameters: &[&str], arguments: &[u64]) -> String {
        let shown: Vec<_> = parameters.iter().zip(arguments).map(|(name, &value)| self.show(name, value)).collect();
        format!("{name}({})", shown.join(", "))
    }

    /// Prints a call that has been served.
    #[cold]
    pub(super) fn trace(&self, call: &str, reply: Reply) {
        let result = match (reply, call.split('(').next().unwrap_or_default()) {
            (_, "exit" | "exit_group" | "rt_sigreturn" | "thread_exit") => "?".into(),
            (Ok(value), "brk" | "mmap" | "mremap") => format!("{value:#x}"),
            (Ok(value), _) => value.to_string(),
            (Err(Failure { errno, reason }), _) => {
                let reason = reason.map(|reason| format!(", refused: {reason}"));
                let error = io::Error::from_raw_os_error(errno);
                format!("{error}{}", reason.unwrap_or_default())
            }
        };
        let line = format!("[{}] {call} = {result}\n", self.task.state().id);
        if self.embedder.trace(self.thread, line.trim_end()) {
            return;
        }
        // The standard library would wait for a full pipe even after a timeout, and under a lock.
        let mut rest = line.as_bytes();
        while let Ok(count @ 1..) = self.kernel(|| rustix::io::write(io::stderr(), rest))
            && count < rest.len()
        {
            rest = &rest[count..];
        }
    }

    fn show(&self, name: &str, value: u64) -> String {
        match name.strip_prefix("new_").unwrap_or(name) {
            "path" => match self.memory().read_c_string(value, 4096) {
                Ok(path) => format!("{path:?}"),
                Err(_) => format!("{value:#x}"),
            },
            "fd" if value as i32 == libc::AT_FDCWD => "AT_FDCWD".into(),
            "fd" | "id" | "thread_id" | "status" | "signal" | "clock" | "operation" | "count" | "milliseconds"
            | "whence" | "advice" | "resource" | "who" => (value as i32).to_string(),
            "size" | "offset" => (value as i64).to_string(),
            "mode" => format!("{:#o}", value as u32),
            _ => format!("{value:#x}"),
        }
    }
}
