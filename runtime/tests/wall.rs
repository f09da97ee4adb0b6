//! The second wall, tried by the host's own code on a thread of its own.

use halite_runtime::{Config, confine_process};
use libc::*;

#[test]
fn only_what_the_runtime_needs_gets_through() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    std::fs::create_dir(path("granted")).unwrap();
    ["granted/file", "secret"].into_iter().for_each(|name| std::fs::write(path(name), "text").unwrap());

    let confined = || {
        let wall = confine_process(&Config::new().dir_read_only(path("granted"))).unwrap();
        assert_eq!(std::fs::read(path("granted/file")).unwrap(), b"text");
        match wall.landlock {
            true => {
                assert!(std::fs::read(path("secret")).is_err() && std::fs::write(path("granted/file"), "").is_err())
            }
            false => println!("skipped: this kernel has no Landlock"),
        }
        if !wall.seccomp {
            return println!("skipped: this kernel has no seccomp");
        }
        let is_denied = |call: c_long, first: c_long, second: c_long| {
            // SAFETY: each call below has an invalid argument or none, so it has no effect even if allowed.
            let result = unsafe { syscall(call, first, second, 0, 0, 0, 0) };
            result == -1 && std::io::Error::last_os_error().raw_os_error() == Some(ENOSYS)
        };
        let refused = [SYS_socket, SYS_execve, SYS_ptrace, SYS_unlinkat, SYS_open, SYS_dup, SYS_getppid, SYS_mount];
        assert!(refused.into_iter().chain([SYS_setxattr, SYS_fsetxattr]).all(|call| is_denied(call, -1, 0)));
        assert!(
            [SYS_read, SYS_write, SYS_close, SYS_getpid, SYS_faccessat2]
                .into_iter()
                .all(|call| !is_denied(call, -1, 0))
        );
        assert!(is_denied(SYS_clone, CLONE_SIGHAND.into(), 0) && !is_denied(SYS_clone, CLONE_THREAD.into(), 0));
        assert!(is_denied(SYS_tgkill, -1, 0) && !is_denied(SYS_tgkill, std::process::id().into(), 0));
        assert!(is_denied(SYS_ioctl, -1, TIOCSTI as c_long) && !is_denied(SYS_ioctl, -1, FIONREAD as c_long));
        assert!(is_denied(SYS_fcntl, -1, F_SETOWN.into()) && !is_denied(SYS_fcntl, -1, F_GETFD.into()));
    };
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
}
