//! All that the toolchain knows about glibc in particular: its shared libraries, its `iconv`, and how
//! the versions of its IFUNCs are named.
//!
//! Some versions of its string functions are not worth their room in a sandbox. An IFUNC's resolver refers to one version for each family of processors, as `__NAME_FAMILY`, and they all compute
//! the same. So a reference to any of them may go to an older one, which the same processors run.

mod iconv;
mod versions;

pub use iconv::*;
pub use versions::current_name;

pub const SONAME: &[u8] = b"libc.so.6";

/// The calls by which glibc loads converters and name services, each with what replaces it in `support/supplement/libraries.c`.
pub const LOADER_CALLS: [(&[u8], &[u8]); 4] = [
    (b"__libc_dlopen_mode", b"__halite_glibc_open"),
    (b"__libc_dlsym", b"__halite_glibc_symbol"),
    (b"__libc_dlvsym", b"__halite_glibc_versioned_symbol"),
    (b"__libc_dlclose", b"__halite_glibc_close"),
];

/// The call by which a linked file's own unwinder finds its tables, and what replaces it in `support/supplement/objects.c`.
pub const FIND_OBJECT: (&[u8], &[u8]) = (b"_dl_find_object", b"__halite_find_object");

/// Only glibc's start-up code has this function.
pub const SETUP_TLS: &[u8] = b"__libc_setup_tls";

/// AVX-512 would slow every crossing, and `cpuid` hides transactional memory. The other two serve only processors that have
/// no AVX2.
const LEFT_OUT: [&str; 5] = ["evex", "avx512", "rtm", "ssse3", "sse42"];
/// What a family's name may start with.
const FAMILIES: [&str; 3] = ["_avx", "_evex", "_ss"];
/// The better first.
const BASELINES: &[&str] = &["_sse2_unaligned", "_sse2"];
/// The SSE2 string comparisons are large, and the SSE4.2 ones do not depend on them, as some other functions do.
const COMPARISON_BASELINES: &[&str] = &["_sse2_unaligned", "_sse42", "_sse2"];
/// A module with AVX-512 code of its own does choose those versions. Every processor that has it runs these.
const AVX512_BASELINES: &[&str] =
    &["_avx2", "_avx2_movbe", "_avx2_unaligned_erms", "_avx2_unaligned", "_avx_unaligned_erms"];

/// How the names end of the versions that are chosen on a processor with x86-64-v3.
const LIKELY_VERSIONS: [&str; 6] =
    ["_avx2", "_avx2_movbe", "_avx2_unaligned_erms", "_avx_unaligned_erms", "_fma", "_sse41"];

/// An object with more references than this is no resolver of glibc's, and is not searched.
const MAX_REFERENCES: usize = 64;

/// Whether a member of the archive at `path` that defines an IFUNC, and has so many references, is one of glibc's.
pub fn is_resolver(path: &str, references: usize) -> bool {
    path.ends_with("/libc.a") && references <= MAX_REFERENCES
}

/// Whether a resolver is likely to choose the function of this name, so that a shortcut to it pays.
pub fn is_likely_version(name: &[u8]) -> bool {
    name.starts_with(b"__") && LIKELY_VERSIONS.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

/// The value of `-l` for the archive that has what one of glibc's shared libraries has.
pub fn archive_for(soname: &[u8]) -> Option<&'static str> {
    Some(match soname {
        b"libc.so.6" | b"ld-linux-x86-64.so.2" => "c",
        b"libm.so.6" => "m",
        b"libmvec.so.1" => "mvec",
        b"libpthread.so.0" => "pthread",
        b"libdl.so.2" => "dl",
        b"librt.so.1" => "rt",
        b"libutil.so.1" => "util",
        b"libresolv.so.2" => "resolv",
        b"libanl.so.1" => "anl",
        _ => return None,
    })
}

/// The symbol to use in place of `name`, among the `references` of an object that defines an IFUNC.
pub fn stand_in<'data>(name: &[u8], references: &[&'data [u8]]) -> Option<&'data [u8]> {
    // Such names belong to the implementation.
    let name = str::from_utf8(name).ok().filter(|name| name.starts_with("__"))?;
    let (function, family) = name.split_at(FAMILIES.iter().filter_map(|start| name.find(start)).min()?);
    let is_comparison = function.contains("cmp");
    family.split('_').find(|word| LEFT_OUT.contains(word) || (is_comparison && *word == "sse2"))?;
    let baselines = if is_comparison { COMPARISON_BASELINES } else { BASELINES };
    let first = if family.contains("evex") || family.contains("avx512") { AVX512_BASELINES } else { &[] };
    let stand_in = first.iter().chain(baselines).find_map(|baseline| {
        let is_wanted = |other: &&[u8]| other.strip_prefix(function.as_bytes()) == Some(baseline.as_bytes());
        references.iter().copied().find(is_wanted)
    });
    stand_in.filter(|&stand_in| stand_in != name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_with_a_baseline_is_replaced() {
        let references = ["__f_sse2", "__f_sse2_unaligned", "__f_l_sse2", "g_sse2"].map(str::as_bytes);
        let replace = |name: &str| stand_in(name.as_bytes(), &references).map(|name| str::from_utf8(name).unwrap());
        assert_eq!(["__f_avx2_rtm", "__f_evex_movbe", "__f_ssse3"].map(replace), [Some("__f_sse2_unaligned"); 3]);
        assert_eq!(stand_in(b"__f_evex", &[b"__f_sse2", b"__f_avx2"]), Some(&b"__f_avx2"[..]));
        assert_eq!(replace("__f_l_sse42"), Some("__f_l_sse2"));
        assert_eq!(["__f_avx2", "__f_sse2", "__h_sse42", "g_evex"].map(replace), [None; 4]);
    }

    #[test]
    fn only_a_comparison_loses_its_sse2_version() {
        let references = ["__cmp_sse2", "__cmp_sse42", "__span_sse2", "__span_sse42"].map(str::as_bytes);
        let replaced = references.map(|name| stand_in(name, &references));
        assert_eq!(replaced, [Some(references[1]), None, None, Some(references[2])]);
    }
}
