//! Makes random assembly programs of several objects, full of what a rewriter finds hard.
//!
//! Thirteen registers and the flags are the program's state. All of it is live everywhere, across every kind of branch, and
//! is written out at the end. `%rbp` and `%r15` hold addresses, which differ from the native ones, and so never reach the
//! state. A function only calls later ones, so every program ends.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const STATE: [&str; 13] = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14"];
const CONDITIONS: [&str; 8] = ["o", "c", "z", "s", "p", "a", "l", "le"];
/// How many cases a table has.
const CASES: usize = 4;

/// How much a function says about itself.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Declaration {
    Untyped,
    Typed,
    Sized,
    /// It has an unwind entry too, as a compiler's function would.
    Unwound,
}

struct Function {
    object: usize,
    is_global: bool,
    declaration: Declaration,
}

struct Generator {
    random: SmallRng,
    functions: Vec<Function>,
    /// The text of each object.
    objects: Vec<String>,
    /// The function that is being written.
    current: usize,
    /// What follows its last instruction.
    trailer: String,
    /// Whether a jump is about to be written, and what follows it.
    is_before_jump: bool,
    after_jump: String,
    calls_left: u32,
    labels: usize,
    /// A bit for each statement still to come, set if it is left out.
    omitted: u64,
}

/// Appends a line to the current object.
macro_rules! put {
    ($generator:ident, $($format:tt)*) => {{
        let line = format!($($format)*) + "\n";
        let object = $generator.functions[$generator.current].object;
        $generator.objects[object] += &line;
    }};
}

/// The most statements that a program has.
pub const STATEMENTS: u32 = 35;

/// The source of each object of the program with this seed, without the statements whose bits are set in `omitted`.
fn program(seed: u64, omitted: u64) -> Vec<String> {
    let mut random = SmallRng::seed_from_u64(seed);
    let (objects, count) = (random.random_range(1..=3), random.random_range(2..=7));
    let function = |number| Function {
        object: random.random_range(0..objects),
        is_global: number == 0 || random.random_bool(0.7),
        declaration: *[Declaration::Untyped, Declaration::Typed, Declaration::Sized, Declaration::Unwound]
            .choose(&mut random)
            .unwrap(),
    };
    let functions = (0..count).map(function).collect();
    let objects = vec![String::new(); objects];
    let mut generator = Generator {
        random,
        functions,
        objects,
        current: 0,
        trailer: String::new(),
        is_before_jump: false,
        after_jump: String::new(),
        calls_left: 0,
        labels: 0,
        omitted,
    };
    (0..count).for_each(|number| generator.function(number));
    generator.start();
    generator.objects
}

/// The source of each object of a link that runs these programs, one after the other. Each has sections of its own.
pub fn programs(seeds: std::ops::Range<u64>, omitted: u64) -> Vec<String> {
    const NAMES: [&str; 12] =
        ["label", "enter", "take_data", "read_word", "get_pc", "f0", "f1", "f2", "f3", "f4", "f5", "f6"];
    let calls: String = seeds.clone().map(|seed| format!("call enter_{seed}_\n")).collect();
    let mut objects = vec![format!(".globl _start\n_start:\n{calls}mov $231, %eax\nxor %edi, %edi\nsyscall\nud2\n")];
    for seed in seeds {
        for (number, text) in program(seed, omitted).into_iter().enumerate() {
            let text = NAMES.iter().fold(text, |text, name| text.replace(name, &format!("{name}_{seed}_")));
            objects.resize(objects.len().max(number + 1), String::new());
            objects[number] += &format!(".section .text.{seed}, \"ax\"\n{text}");
        }
    }
    objects
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn either(&mut self) -> bool {
        self.random.random()
    }

    fn register(&mut self) -> &'static str {
        self.pick(&STATE)
    }

    fn constant(&mut self) -> i32 {
        self.random.random()
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("{}label{}", self.pick(&[".L", ".L", ""]), self.labels)
    }

    /// Writes the entry point, and the helpers that any object may call.
    fn start(&mut self) {
        self.current = self.random.random_range(0..self.functions.len());
        put!(self, ".globl enter\nenter:");
        for register in STATE {
            put!(self, "movabs ${}, %{register}", self.random.random::<i64>());
        }
        put!(self, "cmp %rax, %rbx\ncall f0\ncall f0\npushf\nandq $0x8c5, (%rsp)");
        STATE.into_iter().for_each(|register| put!(self, "push %{register}"));
        put!(self, "mov $1, %eax\nmov $1, %edi\nmov %rsp, %rsi\nmov $112, %edx\nsyscall");
        put!(self, "add $112, %rsp\nret");
        let takes_data = self.pick(&[
            "mov (%rsp), %rbp\nmov (%rbp), %r13d\nlea 4(%rbp), %rbp\nmov %rbp, (%rsp)\nret",
            "pop %rbp\nmov (%rbp), %r13d\nlea 4(%rbp), %rbp\njmp *%rbp",
            "mov (%rsp), %rbp\nmov (%rbp), %r13d\naddq $4, (%rsp)\ncmp %r13, %rax\nret",
        ]);
        for (name, body) in
            [("take_data", takes_data), ("read_word", "mov (%rbp), %r12d\nret"), ("get_pc", "mov (%rsp), %rbp\nret")]
        {
            self.current = self.random.random_range(0..self.functions.len());
            put!(self, ".globl {name}\n.type {name}, @function\n{name}:\n{body}\n.size {name}, . - {name}");
        }
    }

    fn function(&mut self, number: usize) {
        (self.current, self.calls_left) = (number, 2);
        let Function { is_global, declaration, .. } = self.functions[number];
        if self.either() {
            put!(self, ".p2align 4");
        }
        if is_global {
            put!(self, ".globl f{number}");
        }
        if declaration >= Declaration::Typed {
            put!(self, ".type f{number}, @function");
        }
        // Other functions read this constant.
        put!(self, "f{number}: {}", if declaration == Declaration::Unwound { ".cfi_startproc" } else { "" });
        put!(self, "mov ${}, %ebp\nlea (%r14, %rbp), %r14", self.constant());
        for _ in 0..self.random.random_range(1..=5) {
            // A statement has random numbers of its own, so that leaving it out does not change the others.
            let own = SmallRng::from_rng(&mut self.random);
            let outer = std::mem::replace(&mut self.random, own);
            if self.omitted & 1 == 0 {
                self.statement();
            }
            (self.random, self.omitted) = (outer, self.omitted >> 1);
        }
        let next =
            (number + 1..self.functions.len()).find(|&it| self.functions[it].object == self.functions[number].object);
        match (self.random.random_range(0..6), self.callee()) {
            (0, _) if next.is_some() && self.trailer.is_empty() => {}
            (1, Some(callee)) => self.branch("jmp", callee),
            _ => put!(self, "ret"),
        }
        let trailer = std::mem::take(&mut self.trailer);
        let (inside, outside) = if self.either() { (&*trailer, "") } else { ("", &*trailer) };
        let size =
            if declaration >= Declaration::Sized { format!(".size f{number}, . - f{number}") } else { String::new() };
        let end = if declaration == Declaration::Unwound { ".cfi_endproc" } else { "" };
        put!(self, "{inside}\n{end}\n{size}\n{outside}");
    }

    fn statement(&mut self) {
        self.arithmetic();
        match self.random.random_range(0..14) {
            0..=2 => self.switch(),
            3 => self.stride(),
            4 | 5 => self.read_data(),
            6..=8 => self.call(),
            9 => self.use_function_as_number(),
            10 => self.use_return_address(),
            11 => {
                let skip = self.label();
                put!(self, "j{} {skip}", self.pick(&CONDITIONS));
                self.arithmetic();
                put!(self, "{skip}:");
            }
            _ => {}
        }
    }

    /// A few instructions of at most 16 bytes together, which leave the flags defined.
    fn arithmetic(&mut self) {
        let (to, from, condition) = (self.register(), self.register(), self.pick(&CONDITIONS));
        match self.random.random_range(0..7) {
            0 | 1 => put!(self, "{} %{from}, %{to}", self.pick(&["add", "sub", "adc", "sbb", "cmp", "xchg"])),
            2 => put!(self, "cmov{condition} %{from}, %{to}"),
            3 => put!(self, "set{condition} %bpl\nmovzbl %bpl, %ebp\nlea (%rbp, %{to}, 2), %{to}"),
            4 => put!(self, "push %{from}\nadc (%rsp), %{to}\npop %{from}"),
            5 => put!(self, "mov %{from}, -24(%rsp)\nsbb -24(%rsp), %{to}"),
            _ => put!(self, "lea {}(%{to}, %{from}, 4), %{to}", self.constant()),
        }
    }

    fn define_flags(&mut self) {
        put!(self, "cmp %{}, %{}", self.register(), self.register());
    }

    /// Puts a number below [`CASES`] in `%rbp`.
    fn index(&mut self) {
        put!(self, "mov %{}, %rbp\nand ${}, %ebp", self.register(), CASES - 1);
        self.define_flags();
    }

    fn take_address(&mut self, place: &str, register: &str) {
        match self.random.random_range(0..3) {
            0 => put!(self, "mov ${place}, %{register}"),
            _ => put!(self, "lea {place}(%rip), %{register}"),
        }
    }

    /// Adds `%r15` to `%rbp`.
    fn add_up(&mut self) {
        if self.either() {
            put!(self, "lea (%r15, %rbp), %rbp");
        } else {
            put!(self, "add %r15, %rbp");
            self.define_flags();
        }
    }

    /// Branches to `%rbp`, perhaps by way of memory.
    fn branch_to_register(&mut self, how: &str) {
        match self.random.random_range(0..7) {
            0 if how == "jmp" => put!(self, "push %rbp\nret"),
            1 => put!(self, "mov %rbp, -16(%rsp)\n{how} *-16(%rsp)"),
            2 => {
                let variable = self.label();
                put!(
                    self,
                    ".lcomm {variable}, 16\nlea {variable}(%rip), %r15\nmov %rbp, 8(%r15)\n{how} *{variable}+8(%rip)"
                );
            }
            _ => put!(self, "{how} *%rbp"),
        }
    }

    /// Writes data in a section, or among the code: after the next jump, jumped over here, or after the function.
    fn place(&mut self, section: &str, data: &str) {
        match section {
            ".text" if self.either() => self.trailer += &format!("{data}\n"),
            ".text" if self.is_before_jump && self.either() => self.after_jump += &format!("{data}\n"),
            ".text" => {
                let over = self.label();
                put!(self, "jmp {over}\n{data}\n{over}:");
            }
            _ => put!(self, ".pushsection {section}\n{data}\n.popsection"),
        }
    }

    /// Writes a table of `targets` and leaves one of them in `%rbp`. `near` is a place in the same section as they, if any.
    fn look_up(&mut self, targets: &[String], near: Option<&str>, is_small: bool) {
        let (table, section) = (self.label(), self.pick(&[".text", ".rodata", ".rodata", ".data"]));
        let bias = self.pick(&[0, 0, 1, 2]);
        let biased = |width: usize| format!("({table} - {})", bias * width);
        let (width, origin) = match (self.random.random_range(0..6), near) {
            (0, _) => (self.pick(&[4, 8]), "0".to_owned()),
            (1, _) => (4, ".".to_owned()),
            (2 | 3, Some(near)) => (self.pick(&[if is_small { 1 } else { 2 }, 2, 4, 8]), near.to_owned()),
            _ => {
                let width = self.pick(&[if section == ".text" && near.is_some() { 2 } else { 4 }, 4, 4, 8]);
                (width, biased(width))
            }
        };
        let (directive, load) =
            [(".byte", "movsbq"), (".short", "movswq"), (".long", "movslq"), (".quad", "mov")][width.ilog2() as usize];
        let entries: Vec<_> = targets.iter().map(|target| format!("{directive} {target} - {origin}")).collect();
        self.place(section, &format!("{table}:\n{}", entries.join("\n")));

        self.index();
        put!(self, "lea {bias}(%rbp), %rbp");
        self.take_address(&biased(width), "r15");
        if origin == "." {
            put!(self, "lea (%r15, %rbp, 4), %r15\nmovslq (%r15), %rbp");
        } else {
            put!(self, "{load} (%r15, %rbp, {width}), %rbp");
        }
        if Some(&*origin) == near {
            self.take_address(&origin, "r15");
        }
        if origin != "0" {
            self.add_up();
        }
    }

    fn switch(&mut self) {
        let (cases, end): (Vec<_>, _) = ((0..CASES).map(|_| self.label()).collect(), self.label());
        let how = self.pick(&["jmp", "jmp", "call"]);
        if how == "jmp" && self.random.random_ratio(1, 5) {
            let table = self.label();
            self.place(".rodata", &format!("{table}: .quad {}", cases.join(", ")));
            self.index();
            put!(self, "jmp *{table}(, %rbp, 8)");
        } else {
            let near = cases[self.random.random_range(0..CASES)].clone();
            self.is_before_jump = how == "jmp";
            self.look_up(&cases, Some(&near), true);
            self.branch_to_register(how);
            self.is_before_jump = false;
            put!(self, "{}", std::mem::take(&mut self.after_jump));
        }
        if how == "call" {
            put!(self, "jmp {end}");
        }
        for (number, case) in cases.iter().enumerate() {
            put!(self, "{case}:\nlea {number}(%r14, %r14, 4), %r14");
            self.arithmetic();
            if number + 1 == CASES || self.random.random_ratio(2, 3) {
                put!(self, "{}", if how == "call" { "ret".to_owned() } else { format!("jmp {end}") });
            }
        }
        put!(self, "{end}:");
    }

    /// Jumps into a run of instructions of four bytes each.
    fn stride(&mut self) {
        let start = self.label();
        self.index();
        put!(self, "lea (, %rbp, 4), %rbp");
        self.take_address(&start, "r15");
        self.add_up();
        self.branch_to_register("jmp");
        put!(self, "{start}:");
        for _ in 0..CASES {
            put!(self, "{} ${}, %{}", self.pick(&["adc", "sbb", "add"]), self.random.random::<i8>(), self.register());
        }
    }

    /// Bytes that are random, or text, or look like code.
    fn bytes(&mut self, count: usize) -> String {
        let alphabet = self.pick(&[&[][..], b"PUSHSTVWXYZ[]^_\0", b"\x90\xc3\x48\x89\xe8\xeb\x01\xff\xe0\x74\0"]);
        let bytes = (0..count).map(|_| if alphabet.is_empty() { self.random.random() } else { self.pick(alphabet) });
        format!(".byte {}", bytes.map(|byte: u8| byte.to_string()).collect::<Vec<_>>().join(", "))
    }

    fn read_data(&mut self) {
        let (data, bytes, to) = (self.label(), self.bytes(8 + CASES), self.register());
        let way = self.random.random_range(0..5);
        self.place(if way == 0 { ".rodata" } else { ".text" }, &format!("{data}: {bytes}"));
        self.index();
        match way {
            0 => {
                let here = self.label();
                put!(self, "{here}: lea {here}(%rip), %r15\nadc {data} - {here}(%r15, %rbp), %{to}");
            }
            1 => put!(self, "adc {data}(%rip), %{to}"),
            2 => put!(self, "lea {data}(%rip), %r15\nadc (%r15, %rbp), %{to}"),
            3 => {
                let pointer = self.label();
                self.place(".data", &format!("{pointer}: .quad {data}"));
                put!(self, "mov {pointer}(%rip), %r15\nadc (%r15, %rbp), %{to}");
            }
            _ => put!(self, "lea {data}(%rip), %rbp\ncall read_word"),
        }
    }

    /// A later function that this one can name, if it may still call any.
    fn callee(&mut self) -> Option<usize> {
        self.calls_left = self.calls_left.checked_sub(1)?;
        self.visible(self.current + 1)
    }

    fn visible(&mut self, first: usize) -> Option<usize> {
        let own = self.functions[self.current].object;
        let visible = (first..self.functions.len())
            .filter(|&it| self.functions[it].is_global || self.functions[it].object == own);
        visible.collect::<Vec<_>>().choose(&mut self.random).copied()
    }

    fn is_near(&self, function: usize) -> bool {
        self.functions[function].object == self.functions[self.current].object
    }

    fn call(&mut self) {
        if let Some(callee) = self.callee() {
            self.branch("call", callee);
        }
    }

    fn branch(&mut self, how: &str, callee: usize) {
        match self.random.random_range(0..6) {
            0 | 1 => put!(self, "{how} f{callee}"),
            2 => put!(self, "{how} *f{callee}@GOTPCREL(%rip)"),
            3 => {
                self.load_function(callee, "rbp");
                self.branch_to_register(how);
            }
            _ => {
                let callees: Vec<_> = (0..CASES).map(|_| self.visible(self.current + 1).unwrap_or(callee)).collect();
                let near = callees.iter().all(|&it| self.is_near(it)).then(|| format!("f{}", callees[0]));
                self.look_up(&callees.iter().map(|it| format!("f{it}")).collect::<Vec<_>>(), near.as_deref(), false);
                self.branch_to_register(how);
            }
        }
    }

    fn load_function(&mut self, function: usize, register: &str) {
        match self.random.random_range(0..4) {
            0 => put!(self, "mov f{function}@GOTPCREL(%rip), %{register}"),
            1 => {
                let (pointer, section) = (self.label(), self.pick(&[".data", ".rodata"]));
                self.place(section, &format!("{pointer}: .quad f{function}"));
                put!(self, "mov {pointer}(%rip), %{register}");
            }
            _ => self.take_address(&format!("f{function}"), register),
        }
    }

    /// Reads a function's code, or takes the difference of two addresses in one section.
    fn use_function_as_number(&mut self) {
        let (Some(one), Some(other)) = (self.visible(0), self.visible(0)) else { return };
        let to = self.register();
        self.load_function(one, "rbp");
        match self.random.random_range(0..4) {
            0 => put!(self, "mov 1(%rbp), %ebp\nadc %rbp, %{to}"),
            1 => put!(self, "push %rbp\npop %r15\nlea 1(%r15), %rbp\ncall read_word"),
            2 if self.functions[one].object == self.functions[other].object => {
                self.load_function(other, "r15");
                put!(self, "sub %r15, %rbp\nadd %rbp, %{to}");
            }
            _ => {
                self.load_function(one, "r15");
                put!(self, "cmp %r15, %rbp");
            }
        }
    }

    fn use_return_address(&mut self) {
        let (back, to) = (self.label(), self.register());
        match self.random.random_range(0..4) {
            0 => put!(self, "call take_data\n{}", self.bytes(4)),
            1 => put!(self, "call {back}\n{}\n{back}: pop %rbp\nadc (%rbp), %{to}", self.bytes(8)),
            2 => put!(self, "call {back}\n{back}: pop %rbp\nlea {back}(%rip), %r15\ncmp %r15, %rbp"),
            _ => put!(self, "call get_pc\n{back}: lea {back}(%rip), %r15\ncmp %r15, %rbp"),
        }
    }
}
