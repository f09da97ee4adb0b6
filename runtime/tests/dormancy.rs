//! The dormant text: when it comes and goes, and that neither guest nor host can tell.

mod common;

use common::{assemble, at_both_bases, is_dormant, linux, make_dormant, trap_kind};
use halite_runtime::{Config, Instance, Module, TrapKind};
use std::arch::asm;
use std::sync::LazyLock;
use std::time::Duration;

static GUEST: LazyLock<Module> = LazyLock::new(|| {
    let source = r#"
linux_function
function nothing
    return
function halt
    hlt
function read_mxcsr
    stmxcsr -8(%rsp)
    mov -8(%rsp), %eax
    return
# Divides in the middle of a bundle, with the carry flag and a register live across that.
function divide
    mov $5, %eax
    stc
    divsd %xmm1, %xmm0
    adc $1, %eax
    return
function call_host_often
    mov $40000, %ebx
1:  direct_call host
    dec %ebx
    jnz 1b
    return
function mxcsr_after_callback
    direct_call host
    jmp read_mxcsr
function mxcsr_after_mapping
    direct_call linux
    jmp read_mxcsr
"#;
    assemble(source, &["host"])
});

const DEFAULT: u32 = 0x1f80;
/// Rounds up, and has every exception flag set.
const HOSTS: u32 = 0x5fbf;

fn config() -> Config {
    Config::new().import("host", |_, (): ()| Ok(()))
}

fn each_dormant(config: &Config, mut check: impl FnMut(&mut Instance)) {
    at_both_bases(&GUEST, config, |mut guest| {
        make_dormant(&mut guest, "nothing", "read_mxcsr");
        check(&mut guest);
    });
}

/// Runs `work` under the host's odd MXCSR, which it must leave as it is.
fn with_odd_mxcsr<T>(work: impl FnOnce() -> T) -> T {
    let mut after = 0;
    // SAFETY: only the guest computes with floats until the default is back.
    let result = unsafe {
        asm!("ldmxcsr [{}]", in(reg) &HOSTS);
        let result = work();
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut after, in(reg) &DEFAULT);
        result
    };
    assert_eq!(HOSTS, after);
    result
}

#[test]
fn arithmetic_wakes_the_guest_for_good_and_rounds_as_ever() {
    each_dormant(&config(), |guest| {
        let quotient = with_odd_mxcsr(|| guest.call::<_, (i32, f64)>("divide", (1.0, 3.0)).unwrap());
        assert_eq!(quotient, (7, 1.0 / 3.0));
        (0..40_000).for_each(|_| guest.call("nothing", ()).unwrap());
        assert!(!is_dormant(guest, "read_mxcsr"));
    });
}

#[test]
fn the_guest_wakes_to_its_own_mxcsr() {
    each_dormant(&config(), |guest| {
        assert_eq!(with_odd_mxcsr(|| guest.call::<_, u32>("read_mxcsr", ()).unwrap()), DEFAULT);
    });
}

#[test]
fn an_outer_call_follows_a_nested_one_that_woke() {
    each_dormant(&Config::new().import("host", |guest, (): ()| guest.call::<_, ()>("read_mxcsr", ())), |guest| {
        assert_eq!(with_odd_mxcsr(|| guest.call::<_, u32>("mxcsr_after_callback", ()).unwrap()), DEFAULT);
    });
}

#[test]
fn a_system_call_that_brings_the_threaded_text_switches_the_state() {
    let file = tempfile::tempfile().unwrap();
    each_dormant(&config().descriptor(3, file), |guest| {
        let arguments = (libc::SYS_mmap, 0, 4096, libc::PROT_READ, libc::MAP_SHARED, 3);
        assert_eq!(with_odd_mxcsr(|| guest.call::<_, u32>("mxcsr_after_mapping", arguments).unwrap()), DEFAULT);
        assert!(guest.is_threaded());
    });
}

#[test]
fn the_guests_own_hlt_still_traps() {
    each_dormant(&config(), |guest| {
        assert_eq!(trap_kind(guest.call::<_, ()>("halt", ())), TrapKind::Protection);
    });
}

#[test]
fn a_reset_or_reused_sandbox_stays_dormant_and_can_wake() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    make_dormant(&mut guest, "nothing", "read_mxcsr");
    guest.reset().unwrap();
    let template = guest.template();
    drop(guest);
    let mut guest = template.instantiate().unwrap();
    assert!(linux(&mut guest, libc::SYS_getpid, [0; 5]) > 0 && is_dormant(&guest, "read_mxcsr"));
    assert_eq!(with_odd_mxcsr(|| guest.call::<_, u32>("read_mxcsr", ()).unwrap()), DEFAULT);
}

#[test]
fn calls_out_count_but_never_change_the_text_under_a_timeout() {
    for (config, is_timed) in [(config(), false), (config().timeout(Duration::from_secs(60)), true)] {
        let mut guest = Instance::new(&GUEST, &config).unwrap();
        guest.call::<_, ()>("call_host_often", ()).unwrap();
        assert_eq!(is_dormant(&guest, "read_mxcsr"), !is_timed);
        guest.call::<_, ()>("nothing", ()).unwrap();
        assert!(is_dormant(&guest, "read_mxcsr"));
    }
}

#[test]
fn glibc_sleeps_through_integer_work_and_wakes_for_printf() {
    let source = r#"
        #define _GNU_SOURCE
        #include <stdio.h>
        #include <stdlib.h>
        void churn(int number) { char *text; if (asprintf(&text, "%d", number) > 0) free(text); }
        char *third(int x) { static char text[99]; sprintf(text, "%.20Lf %g", x / 3.0L, x / 3.0); return text; }"#;
    at_both_bases(&common::compile(source, &[]), &Config::new(), |mut guest| {
        let text = format!("{:08x}-", guest.base() + u64::from(halite_verifier::layout::TEXT_START));
        let has_dormant_text = || {
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            maps.lines().any(|line| line.starts_with(&text) && line.contains("halite-code-dormant"))
        };
        (0..40_000).for_each(|number| guest.call("churn", number).unwrap());
        assert!(has_dormant_text());
        let third = with_odd_mxcsr(|| guest.call("third", 1).unwrap());
        assert_eq!(guest.read_c_string(third, 99).unwrap(), c"0.33333333333333333334 0.333333");
        assert!(!has_dormant_text());
    });
}
