//! `halite run` of a native executable: what its link may read, and the cache of its modules.

mod common;

use common::{HALITE, Outcome, Scratch};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::PathBuf;

/// A directory with `program`, which prints the word of `private/libword.so` and then any files that it is given.
struct Stage(Scratch);

impl Stage {
    fn new(link_flags: &str) -> Self {
        let main = r#"#include <stdio.h>
            const char *word(void);
            int main(int count, char **paths) {
                printf("%s", word());
                for (int i = 1; i < count; i++) printf(fopen(paths[i], "r") ? " opened" : " refused");
            }"#;
        let stage = Self(Scratch::new());
        stage.0.write("main.c", main).write("granted/file", "");
        stage.library("private", "swordfish");
        stage.0.tool(&format!("cc main.c {link_flags} -o program"));
        stage
    }

    fn library(&self, directory: &str, word: &str) {
        self.0.write(&format!("{directory}/word.c"), format!("const char *word(void) {{ return \"{word}\"; }}"));
        self.0.tool(&format!("cc -shared -fPIC {directory}/word.c -o {directory}/libword.so"));
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self.0.command(HALITE, &format!("run {arguments}"));
        command.env("XDG_CACHE_HOME", self.0.path("cache"));
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    #[track_caller]
    fn prints(&self, arguments: &str) -> String {
        self.run(arguments).succeeded().stdout
    }

    fn entries(&self) -> Vec<PathBuf> {
        self.0.path("cache/halite").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// The only entry, and a number that changes when it is made again.
    #[track_caller]
    fn entry(&self) -> (PathBuf, (u64, Option<std::time::SystemTime>)) {
        let [entry] = &self.entries()[..] else { panic!("{:?}", self.entries()) };
        let metadata = entry.metadata().unwrap();
        (entry.clone(), (metadata.ino(), metadata.created().ok()))
    }
}

const BY_RUNPATH: &str = "-Lprivate -lword -Wl,-rpath,$ORIGIN/granted:$ORIGIN/private";

#[test]
fn an_executable_gets_no_library_that_was_not_granted() {
    let refused =
        |outcome: Outcome| assert!(outcome.failed(125, &["libword.so", "--dir-ro", "private"]).stdout.is_empty());
    for flags in [BY_RUNPATH, "private/libword.so"] {
        let stage = Stage::new(flags);
        refused(stage.run("program"));
        assert_eq!(stage.prints("--dir-ro private program"), "swordfish");
        // It is in the cache now.
        refused(stage.run("program"));
        refused(stage.run("--dir-ro granted program"));
        symlink("../private/libword.so", stage.0.path("granted/libword.so")).unwrap();
        refused(stage.run("--dir-ro granted program"));
    }
    let stage = Stage::new("-Lprivate -lword");
    stage.run("--dir-ro . program").failed(125, &["program", "needs libword.so", "LD_LIBRARY_PATH"]);
    refused(stage.run("--env LD_LIBRARY_PATH=private program"));
    stage.library("granted", "preloaded");
    assert_eq!(
        stage.prints("--dir-ro . --env LD_LIBRARY_PATH=private --env LD_PRELOAD=granted/libword.so program"),
        "preloaded"
    );
    // A directory of plugins is no way round.
    symlink("../private/libword.so", stage.0.path("granted/libother.so")).unwrap();
    stage.run("--plugin granted /bin/true").failed(125, &["libother.so", "--dir-ro"]);
}

#[test]
fn the_cache_notices_each_change() {
    let stage = Stage::new(BY_RUNPATH);
    let run = || stage.prints("--dir-ro . program");
    assert_eq!(run(), "swordfish");
    let first = stage.entry();
    assert_eq!((run(), stage.entry()), ("swordfish".into(), first));

    // This keeps the file's size and its time of modification.
    let (library, at) = (stage.0.path("private/libword.so"), stage.0.read("private/libword.so"));
    let file = std::fs::File::options().write(true).open(&library).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_at(b"star fish", at.windows(9).position(|it| it == b"swordfish").unwrap() as u64).unwrap();
    file.set_modified(modified).unwrap();
    assert_eq!(run(), "star fish");
    // A library appears earlier in the search.
    stage.library("granted", "nearer");
    assert_eq!(run(), "nearer");
}

#[test]
fn a_damaged_or_forged_entry_is_made_again() {
    let stage = Stage::new(BY_RUNPATH);
    let run = || assert_eq!(stage.prints("--dir-ro . program"), "swordfish");
    run();
    let (entry, _) = stage.entry();
    let bytes = std::fs::read(&entry).unwrap();
    let at = bytes.windows(9).position(|it| it == b"swordfish").unwrap();
    let forged = [&bytes[..at], b"red herri", &bytes[at + 9..]].concat();
    for contents in [&forged, &bytes[..1000]] {
        std::fs::write(&entry, contents).unwrap();
        run();
        assert!(std::fs::read(&entry).unwrap() == bytes, "the entry is mended");
    }
    std::fs::remove_file(&entry).unwrap();
    stage.0.tool(&format!("mkfifo {}", entry.display()));
    run();
    // No guest reaches an entry, even below its grant.
    let arguments = format!("--dir . program main.c cache/halite {}", stage.entry().0.display());
    assert_eq!(stage.prints(&arguments), "swordfish opened refused refused");
}

#[test]
fn the_cache_is_bounded_and_shared_by_concurrent_runs() {
    let stage = Stage::new(BY_RUNPATH);
    let start = || stage.command("--dir-ro . program").stdout(std::process::Stdio::piped()).spawn().unwrap();
    for child in [start(), start(), start()] {
        assert_eq!(child.wait_with_output().unwrap().stdout, b"swordfish");
    }
    let (oldest, _) = stage.entry();
    let limit = oldest.metadata().unwrap().len() * 5 / 2;
    stage.0.write("cache/halite/unrelated", "");
    for copy in ["second", "third"] {
        std::fs::copy(stage.0.path("program"), stage.0.path(copy)).unwrap();
        assert_eq!(stage.prints(&format!("--cache-size {limit} --dir-ro . {copy}")), "swordfish");
    }
    let entries = stage.entries();
    assert!(
        entries.len() == 3 && !entries.contains(&oldest) && stage.0.path("cache/halite/unrelated").exists(),
        "{entries:?}"
    );
    // A cache that cannot be written changes nothing.
    let outcome = Outcome::of(stage.command("--dir-ro . program").env("XDG_CACHE_HOME", "/dev/null"));
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("swordfish", ""));
}

#[test]
fn what_is_left_out_is_said() {
    let stage = Stage::new(BY_RUNPATH);
    let main = r#"#include <dlfcn.h>
        #include <stdio.h>
        int main(void) { void *plugin = dlopen("./private/libword.so", RTLD_NOW); puts(plugin ? ((char *(*)(void))dlsym(plugin, "word"))() : "none"); }"#;
    stage.0.write("host.c", main).write("script", "#!/bin/sh\n").tool("cc -no-pie host.c -o host");
    assert_eq!(stage.prints("--plugin private host"), "swordfish\n");
    assert_eq!(
        stage.run("--dir-ro . host").failed(0, &["cannot load ./private/libword.so", "--plugin"]).stdout,
        "none\n"
    );
    stage
        .run("--env LOCPATH=private --env LANG=de_DE.UTF-8 host")
        .failed(0, &["LANG has no effect without `--dir-ro private`"]);
    stage.run("--env TZDIR=granted --env TZ=file host").failed(0, &["TZ has no effect without `--dir-ro granted`"]);
    assert_eq!(stage.run("--dir-ro granted --env TZDIR=granted --env TZ=file --env LANG=C host").stderr, "");
    stage.0.write("host.c", main.replace("libword.so", "word.cm")).tool("cc host.c -o other");
    stage.0.tool("cp private/libword.so private/word.cm");
    stage.run("--dir-ro . --plugin private other").failed(0, &["word.cm", "give --plugin that file"]);
    assert_eq!(stage.prints("--plugin private/word.cm other"), "swordfish\n");
    stage.run("script").failed(125, &["script", "run its interpreter"]);
    stage.run("--dir-ro . private/libword.so").failed(125, &["libword.so", "shared library", "--library"]);
    stage.run("--plugin private main.c").failed(125, &["main.c", "for a native executable"]);
}

#[test]
fn an_executable_finds_itself_but_reads_itself_only_with_a_grant() {
    let stage = Stage(Scratch::new());
    let main = r#"#include <fcntl.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) {
            char whole[4096] = "", part[4] = "", magic[5] = "none", *link = "/proc/self/exe";
            readlink(link, whole, sizeof whole);
            read(open(link, O_RDONLY), magic, 4);
            printf("%s %zd %s %s", whole, readlink(link, part, 3), part, magic);
            printf(" %d %s", open(link, O_RDONLY | O_NOFOLLOW), realpath(link, NULL) ?: "unknown");
        }"#;
    stage.0.write("bin/main.c", main).tool("cc bin/main.c -o bin/real");
    symlink("bin/real", stage.0.path("alias")).unwrap();
    let native = Outcome::of(&mut stage.0.command(stage.0.path("alias"), "")).succeeded().stdout;
    assert!(native.contains("ELF -1 /") && native.ends_with("/bin/real"), "{native}");
    assert_eq!(stage.prints("--dir-ro . alias"), native);
    symlink("bin", stage.0.path("linked")).unwrap();
    assert_eq!(stage.prints("--dir-ro linked alias"), native.replace("/bin/real", "/linked/real"));
    let start = native.split('\x7f').next().unwrap();
    assert_eq!(stage.prints("alias"), format!("{start}none -1 unknown"));
}

#[test]
fn no_thread_of_the_link_or_the_load_stays_outside_the_second_wall() {
    use std::io::Read;
    use std::process::Stdio;
    let stage = Stage(Scratch::new());
    let main = "#include <unistd.h>\nint main(void) { char byte; write(1, \"!\", 1); return read(0, &byte, 1); }";
    stage.0.write("main.c", main).tool("cc main.c -o program");
    // The first run links, the second finds its entry, and the third finds one that is out of date.
    for is_replaced in [false, false, true] {
        is_replaced.then(|| stage.0.tool("cc -O2 main.c -o program"));
        let mut child = stage.command("program").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let filters = |process: &std::path::Path| {
            let status = std::fs::read_to_string(process.join("status")).ok()?;
            // A thread that has been joined may still be listed, but has no memory to run in.
            let line = status.lines().find(|line| line.starts_with("Seccomp_filters:") && status.contains("VmSize"));
            line.map(str::to_owned)
        };
        let tasks = std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
        let of_tasks = Vec::from_iter(tasks.filter_map(|task| filters(&task.unwrap().path())));
        assert!(child.wait().unwrap().success());
        assert!(!of_tasks.is_empty() && !of_tasks.contains(&filters("/proc/self".as_ref()).unwrap()), "{of_tasks:?}");
    }
}

#[test]
fn what_the_runtimes_of_other_languages_do_works_or_is_refused() {
    let stage = Stage::new(BY_RUNPATH);
    let main = r#"#define _GNU_SOURCE
        #include <link.h>
        #include <stdio.h>
        void *__tls_get_addr(size_t *);
        __thread int local;
        static int holds_local(struct dl_phdr_info *info, size_t size, void *data) {
            return __tls_get_addr((size_t[]){info->dlpi_tls_modid, 8}) == info->dlpi_tls_data + 8 ? 1 : 2;
        }
        __attribute__((aligned(16))) int scale(int x) { return x * 7 + 1; }
        char *volatile tagged = (char *)scale + 2;
        int main(void) {
            printf("%d %d", dl_iterate_phdr(holds_local, &local), ((int (*)(int))((size_t)tagged & ~7ul))(5));
        }"#;
    for flags in ["-pie -fPIE", "-no-pie -fno-pie"] {
        stage.0.write("tags.c", main).tool(&format!("cc -O2 -fcf-protection=none {flags} tags.c -o tags"));
        assert_eq!(stage.prints("tags"), "1 36");
    }
}

#[test]
fn a_program_that_cannot_work_in_a_sandbox_is_refused_with_the_cause() {
    let stage = Stage(Scratch::new());
    for (mark, language) in [
        (r#"char go __attribute__((section(".go.buildinfo")));"#, "Go"),
        (r#"const char failure[] = "osReserveHeapMemory: Failed to allocate heap storage";"#, "Haskell"),
        (r#"const char help[] = "Disable runtime allocation of executable memory.";"#, "V8"),
    ] {
        stage.0.write("marked.c", format!("{mark} int main(void) {{}}")).tool("cc marked.c -o marked");
        stage.run("marked").failed(125, &[language]);
    }
    stage.0.write("narrow.s", ".globl _start; _start: hlt").tool("cc -m32 -nostdlib -static narrow.s -o narrow");
    stage.run("narrow").failed(125, &["narrow", "32-bit executable"]);
}
