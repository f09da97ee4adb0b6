//! How glibc's `iconv` finds its converters.

/// The function that programs call, and the one behind it, which locales and `gettext` use too.
pub const ICONV_OPEN: &[u8] = b"iconv_open";
pub const GCONV_OPEN: &[u8] = b"__gconv_open";
/// The function that reads the list of converters for all of those, and its name in older versions such as 2.28.
pub const GCONV_LOADS: [&[u8]; 2] = [b"__gconv_load_conf", b"__gconv_read_conf"];

/// The directory of the converters, beside the C library.
pub const CONVERTER_DIRECTORY: &str = "gconv";
/// The file in it that lists them, and the directory that has more such files.
pub const CONVERTER_LISTS: [&str; 2] = ["gconv-modules", "gconv-modules.d"];
/// The character set that all others are converted through.
pub const INTERNAL_CHARSET: &str = "INTERNAL";

/// The call by which glibc reads that list, with what replaces it in `support/supplement/iconv.c`, and the way back.
pub const CONVERTER_CALLS: [(&[u8], &[u8]); 2] =
    [(b"_IO_new_fopen", b"__halite_gconv_fopen"), (b"__halite_original_fopen", b"_IO_new_fopen")];

/// Whether glibc converts a character set by itself.
pub fn is_built_in(charset: &str) -> bool {
    matches!(charset, "UTF-8" | "UTF8" | "ASCII" | "US-ASCII" | "WCHAR_T") || charset.starts_with("UCS")
}

/// A line of the list. The names of character sets are without their slashes at the end.
pub enum ConverterLine<'a> {
    Alias { name: &'a str, charset: &'a str },
    Module { from: &'a str, to: &'a str, file: &'a str },
}

impl<'a> ConverterLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_whitespace().map(|word| word.trim_end_matches('/'));
        match words.next()? {
            "alias" => Some(Self::Alias { name: words.next()?, charset: words.next()? }),
            "module" => Some(Self::Module { from: words.next()?, to: words.next()?, file: words.next()? }),
            _ => None,
        }
    }

    /// The name of the converter's file.
    pub fn file(&self) -> Option<String> {
        let Self::Module { file, .. } = self else { return None };
        Some(format!("{}.so", file.trim_end_matches(".so")))
    }

    /// The character sets that the line is about.
    pub fn charsets(&self) -> [&'a str; 2] {
        match *self {
            Self::Alias { charset, .. } => [charset; 2],
            Self::Module { from, to, .. } => [from, to],
        }
    }

    /// The character set that `wanted` means, if this line says.
    pub fn charset_called(&self, wanted: &str) -> Option<&'a str> {
        match *self {
            Self::Alias { name, charset } => (name == wanted).then_some(charset),
            Self::Module { .. } => self.charsets().into_iter().find(|&charset| charset == wanted),
        }
    }
}
