//! What the rewriter makes of stock objects on the NaCl targets, compared with their native runs.

mod common;

use common::{Outcome, Scratch};

fn compare(target: &str, width: &str, build: &str) {
    eprintln!("{target}: {build}");
    let scratch = Scratch::new();
    scratch.write("main.c", include_str!("hard-inputs/nacl.c"));
    scratch.tool(&format!("{build} {width} -U_FORTIFY_SOURCE -c main.c"));
    scratch.tool(&format!("gcc {width} -no-pie main.o -o native"));
    scratch.halite(&format!("link --target {target} main.o -o main.nexe")).succeeded();
    let native = Outcome::of(&mut scratch.command(scratch.path("native"), "")).succeeded();
    assert_eq!(native, scratch.halite("run main.nexe"));
}

#[test]
fn nacl64_with_and_without_a_free_register() {
    for flags in ["-O0", "-O2 -fPIC -fstack-protector-all", "-O2 -fno-pie -ffixed-r11", "-Os"] {
        compare("nacl64", "-m64", &format!("gcc -ffixed-r15 -fno-omit-frame-pointer {flags}"));
    }
}

#[test]
fn nacl32_from_any_producer() {
    let gcc = ["gcc -O0 -fPIC", "gcc -O2 -fno-pie", "gcc -O2 -fPIC -fno-plt -g -fstack-protector-all", "gcc -Os -fPIC"];
    for build in gcc.into_iter().chain(["clang-19 -O0 -fPIC", "clang-19 -O2 -fPIC"]) {
        compare("nacl32", "-m32", build);
    }
}

/// `%ecx` is the scratch register, and an argument too.
#[test]
fn fastcall_across_objects() {
    let header =
        "#define F __attribute__((fastcall))\ntypedef int F Function(int, int); extern Function *pointer, direct;";
    let main = "
        Function forward, tests_a_bit; int through(Function *);
        int F direct(int a, int b) { return 10 * a + b; }
        static int F local(int a, int b) { return a - b; }
        Function *pointer = direct, *volatile indirect = tests_a_bit; unsigned mask = 8;
        int main(void) { return forward(7, 3) + through(local) + tests_a_bit(2, 3) + indirect(1, 3); }";
    let other = r#"
        extern unsigned mask;
        int F forward(int a, int b) { return pointer(a, b); }
        int F tests_a_bit(int a, int b) { return mask >> b & 1 ? direct(a, b) : 0; }
        int through(Function *f) { __asm__("" : "+a"(f)); return f(9, 3) + 1; }"#;
    let scratch = Scratch::new();
    scratch.write("main.c", [header, main].concat()).write("other.c", [header, other].concat());
    scratch.tool("gcc -m32 -O2 -fno-pie -c main.c other.c");
    scratch.halite("link --target nacl32 main.o other.o -o main.nexe").succeeded();
    assert_eq!(scratch.run("main.nexe").status, 73 + 7 + 23 + 13);
}

/// GCC sees that `local` leaves `%ecx` alone, and so keeps the argument of the next call there.
#[test]
fn an_argument_in_the_scratch_register_survives_a_local_call() {
    let main = "
        #define F __attribute__((fastcall, noinline))
        int F other(int, int), (F *volatile pointer)(int, int) = other;
        static __attribute__((noinline)) int local(int x) { return x + 1; }
        int F direct(int a, int b) { return other(a, local(b)) + 1; }
        int F indirect(int a, int b) { b = local(b); return pointer(a, b) + 1; }
        int main(int count, char **arguments) { return direct(count, count) + indirect(count + 1, count); }";
    let scratch = Scratch::new();
    scratch
        .write("main.c", main)
        .write("other.c", "int __attribute__((fastcall)) other(int a, int b) { return 10 * a + b; }");
    scratch.tool("gcc -m32 -O2 -fno-pie -c main.c other.c");
    scratch.halite("link --target nacl32 main.o other.o -o main.nexe").succeeded();
    assert_eq!(scratch.run("main.nexe").status, 13 + 23);
}

#[test]
fn cpuid_hides_what_native_client_lacks() {
    let source = r#"
        #include <cpuid.h>
        int main(void) {
            unsigned a, b, c, d, newer, less;
            __cpuid_count(7, 0, a, newer, c, d);
            __asm__("cmp $2,%%eax; cpuid; sbb %%esi,%%esi" : "=a"(a), "=b"(b), "=c"(c), "=d"(d), "=S"(less) : "a"(1));
            return !newer + 2 * !(c & (bit_AES | bit_AVX)) + 4 * !!(d & bit_SSE2) + (less & 8);
        }"#;
    for target in ["nacl64", "nacl32"] {
        let scratch = Scratch::new();
        scratch.write("main.c", source).halite(&format!("cc --target {target} -O2 main.c -o main.nexe")).succeeded();
        assert_eq!(scratch.halite("run main.nexe").status, 15);
    }
}

#[test]
fn what_a_target_cannot_keep_is_refused_with_the_remedy() {
    let cases = [
        ("nacl64", "--64", "mov %rax, %r15", "%r15; rebuild with -ffixed-r15"),
        ("nacl64", "--64", "mov (%rdi), %rbp", "-ffixed-rbp"),
        ("nacl64", "--64", "mov %fs:0, %rax", "thread-local"),
        ("nacl64", "--32", "cld", "-m64"),
        ("x86_64", "--32", "cld", "--target"),
        ("nacl32", "--64", "cld", "-m32"),
        ("nacl32", "--32", "mov %gs:x@ntpoff, %eax", "thread-local"),
        ("x86_64", "--64", "call 1f; mov %r11, (%rdi); ret; 1: ret $128", "pop the arguments"),
        ("nacl32", "--32", "1: add $_GLOBAL_OFFSET_TABLE_, %ebx", "-fPIC"),
    ];
    for (target, width, code, remedy) in cases {
        let scratch = Scratch::new();
        scratch
            .write("bad.s", format!(".type f, @function\nf: {code}\nret\n"))
            .tool(&format!("as {width} bad.s -o bad.o"));
        scratch.halite(&format!("rewrite --target {target} bad.o -o out.o")).failed(1, &["bad.o", remedy]);
    }
}
