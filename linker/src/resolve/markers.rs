//! Symbols that the linker defines when something uses them and no object does.

use halite_assembler::{ORIGINAL_END, ORIGINAL_SECTION, ORIGINAL_START, TRANSLATION};

/// An address that the layout decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marker<'data> {
    /// The start of the output section of this name.
    Start(&'data [u8]),
    /// Its end. If there is no such section, both are the same address.
    End(&'data [u8]),
    /// The start of the original code of the input sections of this name.
    OriginalStart(&'data [u8]),
    /// Its end.
    OriginalEnd(&'data [u8]),
    /// What four times an original address is added to, to find its translation.
    Translation,
    Headers,
    TextStart,
    TextEnd,
    DataEnd,
    ImageEnd,
    ThreadPointer,
}

impl<'data> Marker<'data> {
    /// The marker that `name` stands for. `has_section` says whether any input section has a name.
    pub fn named(name: &'data [u8], has_section: impl Fn(&[u8]) -> bool) -> Option<Self> {
        Some(match name {
            b"__preinit_array_start" => Self::Start(b".preinit_array"),
            b"__preinit_array_end" => Self::End(b".preinit_array"),
            b"__init_array_start" => Self::Start(b".init_array"),
            b"__init_array_end" => Self::End(b".init_array"),
            b"__fini_array_start" => Self::Start(b".fini_array"),
            b"__fini_array_end" => Self::End(b".fini_array"),
            b"__rela_iplt_start" => Self::Start(b".rela.iplt"),
            b"__rela_iplt_end" => Self::End(b".rela.iplt"),
            b"_GLOBAL_OFFSET_TABLE_" => Self::Start(b".got"),
            b"__GNU_EH_FRAME_HDR" => Self::Start(b".eh_frame_hdr"),
            b"__ehdr_start" | b"__dso_handle" => Self::Headers,
            b"__executable_start" => Self::TextStart,
            b"etext" | b"_etext" | b"__etext" => Self::TextEnd,
            b"edata" | b"_edata" | b"__bss_start" => Self::DataEnd,
            b"end" | b"_end" => Self::ImageEnd,
            // Relaxed local-dynamic code adds offsets from the thread pointer to this symbol's.
            b"_TLS_MODULE_BASE_" => Self::ThreadPointer,
            _ if name == ORIGINAL_START.as_bytes() => Self::Start(ORIGINAL_SECTION.as_bytes()),
            _ if name == ORIGINAL_END.as_bytes() => Self::End(ORIGINAL_SECTION.as_bytes()),
            _ if name == TRANSLATION.as_bytes() => Self::Translation,
            _ => match (name.strip_prefix(b"__start_"), name.strip_prefix(b"__stop_")) {
                (Some(section), _) if has_section(section) => Self::Start(section),
                (_, Some(section)) if has_section(section) => Self::End(section),
                _ => return None,
            },
        })
    }

    /// The same end of the original code, if this is an end of code sections that have some.
    pub fn in_original(self, has_section: impl Fn(&[u8]) -> bool) -> Option<Self> {
        match self {
            Self::Start(name) if has_section(&original_name(name)) => Some(Self::OriginalStart(name)),
            Self::End(name) if has_section(&original_name(name)) => Some(Self::OriginalEnd(name)),
            _ => None,
        }
    }
}

/// Whether C can spell a section's `__start_` and `__stop_` symbols.
pub fn is_c_identifier(name: &[u8]) -> bool {
    name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The name of the copy of a code section whose own name is a C identifier.
pub fn original_name(name: &[u8]) -> Vec<u8> {
    [ORIGINAL_SECTION.as_bytes(), b".", name].concat()
}
