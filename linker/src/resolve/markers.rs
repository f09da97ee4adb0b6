//! Symbols that the linker defines when something uses them and no object does.

/// An address that the layout decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marker<'data> {
    /// The start of the output section of this name.
    Start(&'data [u8]),
    /// Its end. If there is no such section, both are the same address.
    End(&'data [u8]),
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
            _ => match (name.strip_prefix(b"__start_"), name.strip_prefix(b"__stop_")) {
                (Some(section), _) if has_section(section) => Self::Start(section),
                (_, Some(section)) if has_section(section) => Self::End(section),
                _ => return None,
            },
        })
    }
}

/// Whether C can spell a section's `__start_` and `__stop_` symbols.
pub fn is_c_identifier(name: &[u8]) -> bool {
    name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
