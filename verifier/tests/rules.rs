//! Accepted and rejected cases for each rule about code.

mod common;

use halite_verifier::Target;
use halite_verifier::layout::{BASE_WORD, IMAGE_LIMIT, TEXT_START, TRAMPOLINE_START};
use halite_verifier::{
    Addition, Job, MachineState, Mode, Rule, verify, verify_addition, verify_at, verify_in_parallel,
};

const THREADED: Mode = Mode::Threaded { fs_offset: -64 };

fn check(source: &str) {
    let mut wrong = Vec::new();
    for case in common::cases(source) {
        let (verdict, mode) = case.verdict.split_once(' ').unwrap_or((&case.verdict, "module"));
        let verify = |jobs, spread: &dyn Fn(&mut [Job])| match mode {
            "module" => verify_in_parallel(&case.text, Mode::Module, jobs, spread),
            "fast" => verify_in_parallel(&case.text, Mode::Fast, jobs, spread),
            "zero" => verify_in_parallel(&case.text, Mode::FastAtZero, jobs, spread),
            "threaded" => verify_in_parallel(&case.text, THREADED, jobs, spread),
            "addition" => verify_addition(TEXT_START, &case.text, Mode::Module),
            "nacl32" => Target::Nacl32.verify_in_parallel(&case.text, jobs, spread),
            "nacl64" => Target::Nacl64.verify_in_parallel(&case.text, jobs, spread),
            _ => panic!("no such mode: {mode}"),
        };
        let expected = Vec::from_iter((verdict != "accept").then_some((verdict, case.blamed)));
        let result = verify(1, &|_| {});
        let violations = result.as_ref().map_or_else(|rejection| rejection.violations(), |_| &[]);
        // The first is what the case is about. What follows a bad instruction may be garbage.
        let found = Vec::from_iter(violations.first().map(|first| (first.rule.name(), first.address)));
        if found != expected {
            wrong.push(format!("{}: expected {expected:x?}, found {found:x?}", case.name));
        }
        let backwards = |jobs: &mut [Job]| {
            jobs.reverse();
            jobs.iter_mut().step_by(2).for_each(Job::run);
        };
        assert_eq!(verify(5, &backwards), result, "{}", case.name);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

macro_rules! case_files {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("cases/", stringify!($name), ".s")));
        }
    )*};
}

case_files!(additions allow_list avx512 branches memory nacl32 nacl64 patches stack strings);

fn assemble(code: &str) -> Vec<u8> {
    common::cases(&format!("=== accept: code\n{code}")).remove(0).text
}

#[test]
fn a_branch_is_judged_by_its_own_target_however_the_text_is_split() {
    const BUNDLES: usize = 6;
    for (from, to) in (0..BUNDLES).flat_map(|from| (0..BUNDLES).map(move |to| (from, to))) {
        // A branch may land at the tenth byte of any bundle but its target's, where that is inside a `mov`.
        let mut text = vec![0x90; 32 * BUNDLES];
        let distance = 32 * (to as i32 - from as i32) + 9 - 5;
        text[32 * from..][..5].copy_from_slice(&[&[0xe9][..], &distance.to_le_bytes()].concat());
        text[32 * to + 8] = 0xb8;
        for jobs in 1..=BUNDLES {
            let rejection = verify_in_parallel(&text, Mode::Module, jobs, |_| {}).unwrap_err();
            let found = Vec::from_iter(rejection.violations().iter().map(|it| (it.rule, it.address)));
            assert_eq!(found, [(Rule::BranchTarget, u64::from(TEXT_START) + 32 * from as u64)]);
        }
    }
}

#[test]
fn a_text_is_whole_bundles() {
    assert!(verify(&[], Mode::Module).is_ok());
    let rejection = verify(&[0x90; 33], Mode::Module).unwrap_err();
    assert_eq!(rejection.violations()[0].rule, Rule::TextSize);
    assert!(rejection.to_string().starts_with("rule `text-size` at 0x20021: the text is not"));
}

#[test]
fn a_text_that_starts_elsewhere_is_judged_by_its_own_addresses() {
    const START: u32 = 0x40_0000;
    let rule =
        |start, text: &[u8]| verify_at(start, text, Mode::Module, 1, |_| {}).err().map(|it| it.violations()[0].rule);
    // The code is `before`, the distance to `target` from a text at `start`, and `after`.
    let text = |start: u32, before: &[u8], target: i64, after: &[u8]| {
        let distance = (target - i64::from(start) - before.len() as i64 - 4) as i32;
        let mut text = [before, &distance.to_le_bytes(), after].concat();
        text.resize(32, 0xf4);
        text
    };
    let (load, jump, guard) = (&[0x8b, 0x05][..], &[0xe9][..], &[0x83, 0xe0, 0xe0, 0x48, 0x03, 0x05][..]);
    for (before, target, after, expected) in [
        (load, 0, &[][..], None),
        (load, -1, &[], Some(Rule::MemoryOperand)),
        (jump, TRAMPOLINE_START.into(), &[], None),
        (jump, START.into(), &[], None),
        (jump, TEXT_START.into(), &[], Some(Rule::BranchTarget)),
        (guard, BASE_WORD.into(), &[0xff, 0xe0], None),
    ] {
        assert_eq!(rule(START, &text(START, before, target, after)), expected, "{before:x?} {target:#x}");
    }
    // These would be right at the usual start. Here they lead into the data.
    assert_eq!(rule(START, &text(TEXT_START, guard, BASE_WORD.into(), &[0xff, 0xe0])), Some(Rule::IndirectBranch));
    assert_eq!(rule(START, &text(TEXT_START, jump, TRAMPOLINE_START.into(), &[])), Some(Rule::BranchTarget));
    let verified = verify_at(START, &[0xf4; 32], Mode::Module, 1, |_| {}).unwrap();
    assert!(verified.may_land(START) && !verified.may_land(TEXT_START));
    let patched =
        |start| verified.verify_patched(&[0xf4; 32], &text(start, jump, TRAMPOLINE_START.into(), &[]), Mode::Module);
    let strays = |start| patched(start).unwrap_err().violations().iter().any(|it| it.rule == Rule::BranchTarget);
    assert!(strays(TEXT_START) && !strays(START));

    let starts = [TEXT_START - 0x1000, START + 32, IMAGE_LIMIT];
    assert_eq!(
        starts.map(|start| rule(start, &[0xf4; 32])),
        [Rule::SegmentBounds, Rule::SegmentBounds, Rule::TextSize].map(Some)
    );
}

#[test]
fn an_addition_is_whole_bundles_at_any_bundle_of_the_modules_range() {
    let rule =
        |start, size| Addition::new(start, &vec![0x90; size], Mode::Module).err().map(|it| it.violations()[0].rule);
    assert_eq!([rule(TEXT_START + 32, 32), rule(IMAGE_LIMIT - 32, 32)], [None; 2]);
    assert_eq!([rule(TEXT_START + 16, 32), rule(TEXT_START - 32, 32)], [Some(Rule::SegmentBounds); 2]);
    assert_eq!([rule(TEXT_START, 31), rule(IMAGE_LIMIT - 32, 64)], [Some(Rule::TextSize); 2]);
}

#[test]
fn an_addition_is_padded_and_may_be_resumed_only_where_all_its_images_agree() {
    let text = assemble(
        "at 22\n.byte 0x0f,0x1f,0x44,0,1\ncall start\npop %rcx\nand $-32,%ecx\nadd base(%rip),%rcx\njmp *%rcx",
    );
    for (mode, marker) in [(Mode::Module, 0x68), (THREADED, 0x68), (Mode::Fast, 0x0f), (Mode::FastAtZero, 0x0f)] {
        let Addition { image, places, .. } = Addition::new(TEXT_START, &text, mode).unwrap();
        assert_eq!((image[22], &image[64..]), (marker, &[0xf4; 4096 - 64][..]));
        assert_eq!(places, [(1 << 23) - 1, u32::MAX << 13 | 1]);
    }
}

#[test]
fn a_text_ends_below_the_limit() {
    assert!(verify(&vec![0xf4; 1 << 20], Mode::Module).is_ok());
    // These pages are never touched.
    let rejection = verify(&vec![0; (IMAGE_LIMIT - TEXT_START) as usize + 32], Mode::Module).unwrap_err();
    assert!(rejection.violations().len() == 1 && rejection.violations()[0].rule == Rule::TextSize);
}

#[test]
fn a_patch_may_touch_only_the_state_that_the_text_does() {
    for (before, after, is_allowed) in [("xmm", "xmm", true), ("ymm", "ymm", true), ("xmm", "ymm", false)] {
        let [text, image] =
            [(before, 0), (after, 1)].map(|(kind, n)| assemble(&format!("vmovaps %{kind}{n},%{kind}2")));
        let verdict = verify(&text, Mode::Module).unwrap().verify_patched(&text, &image, Mode::Fast);
        assert_eq!(verdict.is_ok(), is_allowed, "{before} to {after}");
    }
}

#[test]
fn each_bad_bundle_is_reported_once_and_in_order() {
    let text = assemble("jmp 1f; jmp start+1; at 32; ret; 1: ret; at 64; nop; mov (%rax),%eax");
    let rejection = verify(&text, Mode::Module).unwrap_err();
    let found = Vec::from_iter(rejection.violations().iter().map(|v| (v.address, v.rule)));
    let expected = [(0x2_0002, Rule::BranchTarget), (0x2_0020, Rule::Instruction), (0x2_0041, Rule::MemoryOperand)];
    assert_eq!(found, expected);
    assert!(rejection.to_string().ends_with("(and 2 more)"));
}

#[test]
fn patches_make_exactly_the_loaders_images() {
    let program = |returns: &dyn Fn(&str, &str, usize) -> String, thread_pointer| {
        assemble(&format!(
            "{}; {}
             at 32; and $-32,%ecx; add base(%rip),%rcx; jmp *%rcx
             mov {thread_pointer},%r9; mov %gs:0x1e008,%r9
             at 64; mov %gs:0x1e000,%r9d; add %gs:0x1e000,%r9",
            returns("rcx", "ecx", 13),
            returns("r11", "r11d", 16),
        ))
    };
    let masked = |r: &str, e: &str| format!("pop %{r}; and $-32,%{e}; add base(%rip),%{r}");
    let jump = |r: &str, e: &str, _| format!("{}; jmp *%{r}", masked(r, e));
    let push = |r: &str, e: &str, _| format!("{}; push %{r}; ret", masked(r, e));
    let in_place = |_: &str, _: &str, size: usize| format!("andq $0x7fffffe0,(%rsp); ret; .fill {},1,0xf4", size - 9);

    let text = program(&jump, "%gs:0x1e000");
    let verified = verify(&text, Mode::Module).unwrap();
    assert_eq!(Vec::from_iter(verified.returns()), [TEXT_START, TEXT_START + 13]);
    assert_eq!(verified.thread_pointer_loads(), [TEXT_START + 44]);
    let images = [
        (Mode::Module, text.clone()),
        (Mode::Fast, program(&push, "%gs:0x1e000")),
        (Mode::FastAtZero, program(&in_place, "%gs:0x1e000")),
        (THREADED, program(&jump, "%fs:-64")),
    ];
    for (mode, expected) in &images {
        assert!(verify(expected, *mode).is_ok());
        for (other_mode, other_image) in &images {
            let mut image = other_image.clone();
            verified.patch(&mut image, *mode);
            assert_eq!(&image, expected, "from {other_mode:?} to {mode:?}");
            let is_allowed = mode == other_mode || *mode == Mode::Module;
            assert_eq!(verified.verify_patched(&text, &image, *other_mode).is_ok(), is_allowed);
        }
    }
}

#[test]
fn a_patch_may_not_undermine_other_bundles() {
    let program = |code| assemble(&format!("jmp start+34; sub $8,%rsp; at 32; {code}; at 64"));
    let text = program("mov %eax,%eax; push %rax; mov %eax,%eax");
    let verified = verify(&text, Mode::Module).unwrap();
    let broken = |text: &[u8], image: &[u8]| {
        let rejection = verified.verify_patched(text, image, Mode::Fast).err()?;
        Some((rejection.violations()[0].rule, rejection.violations()[0].address))
    };
    for (code, expected) in [
        ("mov %ebx,%ebx; push %rbx; mov %eax,%eax", None),
        ("mov %rax,%rax; push %rax", Some((Rule::Patch, 0x2_0020))),
        ("mov %eax,%eax; nop; mov %eax,%eax", Some((Rule::Patch, 0x2_0006))),
        ("fld1; push %rax; mov %eax,%eax", Some((Rule::Patch, 0x2_0000))),
        ("mov (%rax),%eax; push %rax", Some((Rule::MemoryOperand, 0x2_0020))),
        ("rex push %rax; push %rax; jmp start+1", Some((Rule::BranchTarget, 0x2_0023))),
    ] {
        let image = program(code);
        assert_eq!(broken(&text, &image), expected, "{code}");
    }
    assert_eq!(broken(&text, &text[..32]), Some((Rule::TextSize, 0x2_0000)));
    assert_eq!(broken(&text[..32], &text), Some((Rule::TextSize, 0x2_0000)));
}

#[test]
fn the_machine_state_is_what_the_code_touches() {
    let none = MachineState::default();
    for (code, expected) in [
        ("add %eax,%ebx; cld; mulx %rax,%rbx,%rcx", none),
        ("fwait", MachineState { x87: true, ..none }),
        ("pxor %mm0,%mm0", MachineState { x87: true, ..none }),
        ("fnstenv (%rsp)", MachineState { x87: true, x87_pointers: true, ..none }),
        ("vpxor %xmm0,%xmm0,%xmm0", MachineState { xmm: true, ..none }),
        ("vpxor %ymm0,%ymm0,%ymm0", MachineState { xmm: true, ymm: true, ..none }),
        ("vpxord %xmm16,%xmm16,%xmm16", MachineState { xmm: true, ymm: true, avx512: true, ..none }),
        ("kmovw %k1,%eax", MachineState { ymm: true, avx512: true, ..none }),
        ("stmxcsr (%rsp)", MachineState { reads_mxcsr: true, ..none }),
        ("vldmxcsr (%rsp)", MachineState { writes_mxcsr: true, ..none }),
        ("std", MachineState { direction_flag: true, ..none }),
    ] {
        let text = assemble(&format!("{code}; {code}; at 32; {code}; at 64; nop"));
        for jobs in [1, 3] {
            let verified = verify_in_parallel(&text, Mode::Module, jobs, |_| {}).unwrap();
            assert_eq!(verified.state(), expected, "{code}");
        }
    }
}
