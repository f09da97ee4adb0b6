//! The programs in `workloads/`, and the libraries that each needs.

use std::path::{Path, PathBuf};

pub struct Workload {
    /// Its source file in `workloads/`.
    pub file: &'static str,
    /// What links it with the system's libraries.
    pub libraries: &'static str,
    /// What finds their headers.
    pub headers: &'static str,
    /// The options of `halite run` that let it read what it needs.
    pub grants: &'static str,
    /// Debian has no archive of its library, so every scheme links shared libraries.
    pub only_shared: bool,
    /// The toolchain is never tuned on it, so it is timed only on request.
    pub held_out: bool,
    /// How to build it without them, for the sandboxes that cannot take them.
    pub port: Option<Port>,
}

/// A library as portable C, with the same settings on every target.
pub struct Port {
    /// The crate in `sources/Cargo.toml` that bundles it, or nothing if the compiler's libraries do.
    pub package: &'static str,
    /// The folder in that crate, whose C files are compiled.
    pub folder: &'static str,
    /// Files are left out if their path in the folder starts with one of these words.
    pub skipped: &'static str,
    pub flags: &'static str,
    /// Whether the NaCl targets' support library has all that it calls.
    pub on_nacl: bool,
}

const fn library(package: &'static str, folder: &'static str, skipped: &'static str, flags: &'static str) -> Port {
    Port { package, folder, skipped, flags, on_nacl: true }
}

const ZLIB: Port = library("libz-sys", "src/zlib", "gz contrib", "");
const ZSTD: Port = library(
    "zstd-sys",
    "zstd/lib",
    "deprecated dictBuilder legacy",
    "-DZSTD_DISABLE_ASM -DDYNAMIC_BMI2=0 -DZSTD_TRACE=0",
);
const SQLITE: Port = library(
    "libsqlite3-sys",
    "sqlite3",
    "wasm32",
    "-DSQLITE_OS_OTHER -DSQLITE_THREADSAFE=0 -DSQLITE_TEMP_STORE=3 -DSQLITE_OMIT_LOCALTIME -DSQLITE_OMIT_LOAD_EXTENSION",
);
const LUA: Port = Port {
    on_nacl: false,
    ..library("lua-src", "lua-5.4.9", "lua.c luac ldblib linit liolib lmathlib loadlib loslib", "-Dl_signalT=int")
};
const EXPAT: Port = library("expat-sys", "expat/lib", "xmltok_", "-DHAVE_MEMMOVE -DXML_DTD -DXML_NS -DBYTEORDER=1234");
const SODIUM: Port = Port {
    on_nacl: false,
    ..library("libsodium-sys-stable", "libsodium-stable/src/libsodium", "", "-DCONFIGURED -DNATIVE_LITTLE_ENDIAN")
};
const BZIP2: Port = library("bzip2-sys", "bzip2-1.0.8", "bzip2 dlltest mk251 spewG unzcrash", "");
const LIBCXX: Port = Port { on_nacl: false, ..library("", "", "", "-stdlib=libc++ -fno-exceptions") };

const fn tuned(file: &'static str, libraries: &'static str) -> Workload {
    Workload { file, libraries, headers: "", grants: "", only_shared: false, held_out: false, port: None }
}

const fn held_out(file: &'static str, libraries: &'static str) -> Workload {
    Workload { held_out: true, ..tuned(file, libraries) }
}

pub const WORKLOADS: &[Workload] = &[
    Workload { port: Some(ZLIB), ..tuned("zlib.c", "-lz") },
    Workload { port: Some(ZSTD), ..tuned("zstd.c", "-lzstd") },
    Workload { port: Some(SQLITE), ..tuned("sqlite.c", "-lsqlite3 -lm") },
    Workload { port: Some(LUA), headers: "-I/usr/include/lua5.4", ..tuned("lua.c", "-llua5.4 -lm") },
    tuned("jpeg.c", "-ljpeg"),
    Workload { port: Some(EXPAT), ..tuned("expat.c", "-lexpat") },
    Workload { port: Some(SODIUM), ..tuned("crypto.c", "-lsodium") },
    Workload { port: Some(LIBCXX), ..tuned("containers.cpp", "") },
    Workload { port: Some(BZIP2), ..tuned("bzip2.c", "-lbz2") },
    Workload { port: Some(LIBCXX), ..tuned("regex.cpp", "") },
    tuned("words.rs", ""),
    tuned("threads.c", "-llzma -pthread"),
    Workload {
        headers: "-I/usr/include/python3.11",
        grants: "--dir-ro /usr/lib/python3.11",
        ..tuned("python.c", "-lpython3.11 -lexpat -lz -lm")
    },
    Workload { only_shared: true, ..tuned("duktape.c", "-lduktape") },
    tuned("sorting.c", "-lsqlite3 -lm"),
    tuned("jansson.c", "-ljansson"),
    tuned("protobuf.cpp", "-lprotobuf"),
    tuned("openblas.c", "-lopenblas -lm"),
    Workload { only_shared: true, ..tuned("dav1d.c", "-ldav1d") },
    tuned("openssl.c", "-lcrypto"),
    held_out("mujs.c", "-lmujs -lm"),
    Workload { headers: "-I/usr/include/tcl8.6", ..held_out("tcl.c", "-ltcl8.6 -lz -lm") },
    held_out("cmark.c", "-lcmark"),
    Workload { headers: "-I/usr/include/libxml2", only_shared: true, ..held_out("xslt.c", "-lxslt -lxml2") },
    held_out("yaml.cpp", "-lyaml-cpp"),
    held_out("re2.cpp", "-lre2"),
    held_out("leveldb.cpp", "-lleveldb -lsnappy -pthread"),
    Workload { headers: "-I/usr/include/harfbuzz", only_shared: true, ..held_out("harfbuzz.c", "-lharfbuzz") },
    held_out("webp.c", "-lwebp -lm"),
    held_out("gmp.c", "-lgmp"),
];

impl Workload {
    pub fn name(&self) -> &'static str {
        self.file.split('.').next().unwrap_or_default()
    }

    pub fn source(&self) -> PathBuf {
        own_file("workloads").join(self.file)
    }

    /// What links it with the shared libraries instead. A module always has the C library's archive.
    pub fn shared_libraries(&self) -> String {
        let shared = |flag: &str| {
            flag.strip_prefix("-l").filter(|&name| name != "m").map_or(flag.into(), |name| format!("-l:lib{name}.so"))
        };
        Vec::from_iter(self.libraries.split_whitespace().map(shared)).join(" ")
    }

    pub fn is_rust(&self) -> bool {
        self.file.ends_with(".rs")
    }

    /// The name of the command that compiles and links it.
    pub fn driver(&self) -> &'static str {
        if self.file.ends_with(".cpp") { "c++" } else { "cc" }
    }
}

/// A file or folder in `bench/`.
pub fn own_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}
