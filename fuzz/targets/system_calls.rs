//! Sequences of system calls or NaCl services with any arguments, in a guest that is granted one directory.
//!
//! The guest's fixed pages, and a file beside that directory, must come through unchanged.

#![no_main]

use halite_assembler::Target;
use halite_runtime::{Config, Instance, Module, Ptr};
use halite_verifier::layout::*;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;
use std::time::Duration;

const LINUX: &str = r#"
    long any_call(long n, long a, long b, long c, long d, long e, long f) {
        register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
        __asm__ volatile("syscall" : "+a"(n) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
        return n;
    }"#;
const NACL: &str = "
    typedef long long word;
    word any_call(word n, word a, word b, word c, word d, word e, word f) {
        return ((unsigned (*)(int, int, int, int, int, int))(0x10000 + 32 * (long)n))(a, b, c, d, e, f);
    }";

static GUESTS: LazyLock<[Module; 3]> = LazyLock::new(|| {
    let limit = libc::rlimit { rlim_cur: 16 << 20, rlim_max: 16 << 20 };
    // SAFETY: this only reads `limit`.
    unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
    Target::ALL.map(|target| {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("guest.c"), if target == Target::X86_64 { LINUX } else { NACL }).unwrap();
        let flags = format!("-O2 -c guest.c -fno-pic -ffixed-rbp -m{}", target.bitness());
        assert!(
            std::process::Command::new("cc").args(flags.split(' ')).current_dir(&directory).status().unwrap().success()
        );
        let object = std::fs::read(directory.path().join("guest.o")).unwrap();
        Module::new(halite_fuzz::link(&object, target).unwrap()).unwrap()
    })
});

const PATHS: [&str; 12] = ["", ".", "..", "a", "a/", "b", "a/b", "a/../b", "../secret", "out", "out/secret", "a/.."];

/// Runs `work` with no more right to files than anyone has, in case the fuzzer runs as root.
fn unprivileged<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: this changes only the thread's file-system user, and fails unless that is allowed.
    let set_user = |user| unsafe { libc::setfsuid(user) } as u32;
    let user = set_user(65534);
    let result = work();
    set_user(user);
    result
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // What is left over after whole calls chooses the target and the base.
    let target = [0, 0, 0, 1, 1, 2, 2][data.len() % 14 / 2];
    let (module, is_linux, outer) = (&GUESTS[target], target == 0, tempfile::tempdir().unwrap());
    let (granted, secret) = (outer.path().join("granted"), outer.path().join("secret"));
    std::fs::create_dir(&granted).unwrap();
    std::fs::write(&secret, "secret").unwrap();
    std::os::unix::fs::symlink("..", granted.join("out")).unwrap();
    for path in [outer.path(), &granted, &secret] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    }

    let config = Config::new().dir(&granted).timeout(Duration::from_millis(3)).max_memory(16 << 20).max_threads(4);
    let mut guest = Instance::new(module, &config.stack_size(64 << 10).zero_base(data.len() % 2 == 1)).unwrap();
    let size = guest.size();
    let fixed = |guest: &Instance| {
        let mut slots = vec![0; (TRAMPOLINE_END - TRAMPOLINE_START) as usize];
        guest.read_into(Ptr::<u8>::new(TRAMPOLINE_START.into()), &mut slots).unwrap();
        let is_writable = |offset: u32| guest.write(Ptr::new(offset.into()), 0_u8).is_ok();
        assert!(
            ![0, GUARD_SIZE - 1, THREAD_POINTER_WORD, BASE_WORD, TEXT_START, (size - u64::from(GUARD_SIZE)) as u32]
                .map(is_writable)
                .contains(&true)
        );
        (
            slots,
            guest.read(Ptr::<[u64; 4]>::new(TEXT_START.into())).unwrap(),
            guest.read(Ptr::<u64>::new(BASE_WORD.into())).ok(),
        )
    };
    let before = fixed(&guest);
    // A NaCl guest cannot change its directory.
    let paths = PATHS.map(|path| if is_linux { path.into() } else { granted.join(path) });
    let paths = paths.map(|path| guest.alloc_c_string(path.to_str().unwrap()).unwrap().leak().ptr().offset());
    let own = guest.alloc_slice(data).unwrap().leak().ptr().offset();
    let home = guest.alloc_c_string(granted.to_str().unwrap()).unwrap().leak().ptr().offset();
    let function = module.func::<_, u64>("any_call").unwrap();

    unprivileged(|| {
        let call = |guest: &mut Instance, [n, a, b, c, d, e, f]: [u64; 7]| function.call(guest, (n, a, b, c, d, e, f));
        let mut last = 0;
        // On a busy machine even this can time out, and then so does the rest.
        let _ = call(&mut guest, [libc::SYS_chdir as u64, home, 0, 0, 0, 0, 0]);
        // Each call is its number and six arguments, in two bytes each: a kind and a value.
        for pairs in data.as_chunks::<2>().0.as_chunks::<7>().0.iter().take(16) {
            let mut words = pairs.map(|[kind, value]| (kind, u64::from(value))).map(|(kind, value)| match kind % 16 {
                0..4 => value % 8,
                4 => value,
                5 | 6 => paths[value as usize % paths.len()],
                7 => own + value,
                8 => last,
                9 => value * u64::from(PAGE_SIZE),
                10 => size - value * u64::from(PAGE_SIZE),
                11 => libc::AT_FDCWD as u64,
                12 => value.wrapping_neg(),
                13 => (1 << (value % 64)) - u64::from(kind >> 7),
                14 => value << (kind >> 4),
                _ => 0x10f00 | value << 16,
            });
            words[0] = u64::from(u16::from_le_bytes(pairs[0]) % if is_linux { 450 } else { 160 });
            if words[0] == libc::SYS_fallocate as u64 {
                // A grant has no quota, and this call can pass the limit on a file's size.
                words[4] %= 1 << 20;
            }
            let Ok(returned) = call(&mut guest, words) else { break };
            last = returned;
        }
    });
    let after = fixed(&guest);
    assert!(after.0 == before.0 && after.2 == before.2 && (after.1 == before.1 || guest.is_threaded()));
    guest.reset().unwrap();
    assert!(fixed(&guest) == before);
    assert_eq!(std::fs::read(&secret).unwrap(), b"secret");
    assert_eq!(std::fs::metadata(&secret).unwrap().permissions().mode() & 0o777, 0o777);
    assert_eq!(std::fs::read_dir(&outer).unwrap().count(), 2);
});
