//! Bindings for the system's headers: their layouts are the C compiler's, and they compile.

use halite_bind::Bind;
use halite_bind::header::{Header, Literal};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// The libraries are those that `scripts/install-packages` installs.
const HEADERS: &str = "bzlib.h expat.h jpeglib.h lz4frame.h lzma.h png.h sodium.h sqlite3.h zlib.h zstd.h \
    brotli/decode.h freetype/freetype.h libxml/parser.h lua5.4/lauxlib.h openssl/evp.h unicode/ucnv.h dirent.h elf.h \
    fenv.h link.h math.h netdb.h netinet/ip.h netinet/tcp.h pthread.h regex.h signal.h stdio.h stdlib.h sys/epoll.h \
    sys/socket.h termios.h time.h linux/perf_event.h";
const INCLUDES: [&str; 2] = ["-I/usr/include/freetype2", "-I/usr/include/libxml2"];

fn read(header: &str) -> (String, halite_bind::Bindings) {
    let name = header.replace(['/', '.'], "_");
    (name.clone(), Bind::new(header).flag(INCLUDES[0]).flag(INCLUDES[1]).read(&name).unwrap())
}

fn shell(directory: &Path, line: &str) {
    let output = Command::new("sh").args(["-c", line]).current_dir(directory).output().unwrap();
    assert!(
        output.status.success(),
        "{line}\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A C program that fails unless each size, alignment, offset, bit-field and integer constant is as in `header`.
fn checks(header: &Header) -> Vec<String> {
    let mut checks = Vec::new();
    // Some macros describe the compiler itself.
    let is_portable = |name: &str| !name.starts_with('_') && !name.contains("GNUC") && !name.contains("GCC");
    for constant in header.constants.iter().filter(|constant| is_portable(&constant.name)) {
        if let Literal::Integer(value) = constant.value {
            checks.push(format!("CHECK((unsigned long long)({}) == {}ull);", constant.name, value as u64));
        }
    }
    for (record, name) in
        header.records.iter().filter(|it| it.is_complete).filter_map(|it| Some((it, it.spelling.as_ref()?)))
    {
        checks.push(format!("CHECK(sizeof({name}) == {} && _Alignof({name}) == {});", record.size, record.align));
        for field in &record.fields {
            let (member, start) = (&field.declared.name, field.bit_offset);
            let check = match (field.width, header.size_of(&field.declared.ty)) {
                (Some(width), _) => format!("BITS({name}, {member}, {start}, {width});"),
                (None, 0) => format!("CHECK(__builtin_offsetof({name}, {member}) * 8 == {start});"),
                (None, size) => format!(
                    "CHECK(__builtin_offsetof({name}, {member}) * 8 == {start} \
                     && sizeof((({name} *)0)->{member}) == {size});"
                ),
            };
            checks.push(format!("#undef {member}\n{check}"));
        }
    }
    checks
}

const PRELUDE: &str = r#"
#define CHECK(condition) if (!(condition)) __builtin_puts(#condition), status = 1
#define BITS(type, member, start, width) { \
    union { type value; unsigned char bytes[sizeof(type)]; } both = {.bytes = {0}}; \
    both.value.member = -1; \
    for (int bit = 0; bit < 8 * sizeof(type); bit++) \
        CHECK((both.bytes[bit / 8] >> bit % 8 & 1) == (bit >= start && bit < start + width) && #member); \
}
"#;

#[test]
fn layouts_and_constants_are_gccs() {
    let (directory, mut count) = (halite_build::Scratch::new().unwrap(), 0);
    for (name, bindings) in HEADERS.split_whitespace().map(read) {
        let (includes, checks) = (&bindings.header().includes, checks(bindings.header()));
        let program =
            format!("{includes}{PRELUDE}int status;\nint main(void) {{\n{}\nreturn status;\n}}\n", checks.join("\n"));
        std::fs::write(directory.file(&format!("{name}.c")), program).unwrap();
        shell(directory.path(), &format!("gcc -w {} {name}.c && ./a.out", INCLUDES.join(" ")));
        assert!(!checks.is_empty(), "{name}");
        count += checks.len();
    }
    println!("{count} checks of {} headers", HEADERS.split_whitespace().count());
}

/// Debian's `libclang1-19` comes without Clang's `stddef.h`. The flag hides that file where it is installed.
#[test]
fn libclang_needs_no_headers_of_its_own() {
    for header in ["bzlib.h", "expat.h", "jpeglib.h", "lzma.h", "png.h", "sqlite3.h", "zlib.h", "zstd.h"] {
        let (name, usual) = read(header);
        let bare = Bind::new(header).flag("-nobuiltininc").read(&name).unwrap();
        assert_eq!(checks(bare.header()), checks(usual.header()), "{header}");
        assert_eq!(bare.header().functions.len(), usual.header().functions.len(), "{header}");
    }
}

/// The public methods that the runtime's sources in `folder` give these `types`.
fn methods_in(folder: &Path, types: &[&str]) -> BTreeSet<String> {
    let mut methods = BTreeSet::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            methods.extend(methods_in(&path, types));
            continue;
        }
        for block in std::fs::read_to_string(path).unwrap().split("\nimpl").skip(1) {
            let (head, body) = block.split_once('{').unwrap();
            if !head.contains(" for ") && head.split([' ', '<']).any(|word| types.contains(&word)) {
                let items = body.split("\n}").next().unwrap().split("\n    pub ").skip(1);
                let heads = items.filter_map(|item| item.split_once("fn ")?.1.split_once(')'));
                let takes_self = heads.filter(|(head, _)| head.contains("self"));
                methods.extend(takes_self.map(|(head, _)| head.split(['(', '<']).next().unwrap().to_owned()));
            }
        }
    }
    methods
}

/// Rust prefers a type's own method to a trait's, so `lib.recover()` would never reach a C function of that name.
#[test]
fn no_method_of_the_runtime_hides_a_function_or_field() {
    let api = Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src/api");
    let (functions, fields) = (methods_in(&api, &["Instance", "Guest", "Cage"]), methods_in(&api, &["Ptr", "Buffer"]));
    assert!(functions.contains("recover") && fields.contains("offset"));
    let declare =
        |names: &BTreeSet<String>, form: &str| String::from_iter(names.iter().map(|name| form.replace('@', name)));
    let header = format!("{}struct all {{ {} }};", declare(&functions, "void @(void);"), declare(&fields, "int @;"));
    let directory = halite_build::Scratch::new().unwrap();
    std::fs::write(directory.file("names.h"), header).unwrap();
    let bindings = Bind::new(directory.file("names.h").to_str().unwrap()).read("names").unwrap().rust();
    let renamed =
        functions.iter().map(|name| format!("fn {name}_(")).chain(fields.iter().map(|name| format!(" {name}_: ")));
    assert_eq!(Vec::from_iter(renamed.filter(|name| !bindings.contains(name))), [""; 0]);
}

#[test]
#[ignore = "takes minutes; it needs the C interface installed where pkg-config finds it"]
fn bindings_compile() {
    let (directory, mut modules) = (halite_build::Scratch::new().unwrap(), String::new());
    let write = |name: String, text: String| std::fs::write(directory.file(&name), text).unwrap();
    for (name, bindings) in HEADERS.split_whitespace().map(read) {
        write(format!("{name}.rs"), bindings.rust());
        write(format!("{name}.hpp"), bindings.cpp());
        write(format!("{name}.c"), bindings.guest());
        shell(directory.path(), &format!("gcc -c {} {name}.c", INCLUDES.join(" ")));
        shell(
            directory.path(),
            &format!(
                "g++ -std=c++17 -fsyntax-only -Wall -Wextra -Werror \
                 $(pkg-config --cflags halite) -include {name}.hpp -xc++ /dev/null"
            ),
        );
        modules += &format!("pub mod {name};\n");
    }
    let support = Path::new(env!("CARGO_MANIFEST_DIR")).join("support");
    let manifest =
        "[package]\nname = 'all'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[dependencies]\nhalite-bindings.path";
    write("Cargo.toml".into(), format!("{manifest} = {support:?}\n"));
    write("lib.rs".into(), format!("#![deny(warnings)]\n{modules}"));
    shell(
        directory.path(),
        &format!("{} check --offline --target-dir {:?}", env!("CARGO"), env!("CARGO_TARGET_TMPDIR")),
    );
}
