//! A few random programs. `halite-bench csmith` runs thousands.

mod common;

use common::{Program, Scratch};

#[test]
fn random_programs_match_native() {
    // Many seeds give programs that never end. These end.
    for (seed, compiler, flags) in
        [(3, "gcc", "-O1 -fno-inline"), (4, "clang-19", "-Os -fPIC"), (5, "gcc", "-O3 -fno-pie")]
    {
        let source = Scratch::new().tool(&format!("csmith --seed {seed} --max-funcs 6")).stdout;
        let program = Program::c(&source).compiler(compiler).flags(&format!("-w -I/usr/include/csmith {flags}"));
        assert!(program.build().compare_with_profiles(seed..seed + 1).succeeded().stdout.starts_with("checksum = "));
    }
}
