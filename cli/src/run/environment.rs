//! The guest's environment variables, and the files that glibc reads because of them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const LOCALES: &str = "/usr/lib/locale";
const TIME_ZONES: &str = "/usr/share/zoneinfo";

pub struct Environment(pub Vec<(OsString, OsString)>);

impl Environment {
    /// Each setting is `NAME=VALUE`, or a name whose value is the host's.
    pub fn new(settings: &[OsString]) -> Self {
        let variable = |setting: &OsString| {
            let mut parts =
                setting.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
            let name = parts.next()?;
            let value = parts.next().or_else(|| std::env::var_os(&name))?;
            Some((name, value))
        };
        Self(settings.iter().filter_map(variable).collect())
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_os_str())
    }

    /// The parts of a variable between any of the `separators`.
    pub fn list(&self, name: &str, separators: &[u8]) -> impl Iterator<Item = &OsStr> {
        let parts = self.get(name).unwrap_or_default().as_bytes().split(|byte| separators.contains(byte));
        parts.filter(|part| !part.is_empty()).map(OsStr::from_bytes)
    }

    /// The variables that name a locale which glibc does not have built in, with their values.
    fn locales(&self) -> impl Iterator<Item = &(OsString, OsString)> {
        let all = self.get("LC_ALL").filter(|all| !all.is_empty());
        self.0.iter().filter(move |(name, value)| {
            let counts =
                if all.is_some() { name == "LC_ALL" } else { name == "LANG" || name.as_bytes().starts_with(b"LC_") };
            counts && !matches!(value.as_bytes(), b"" | b"C" | b"POSIX")
        })
    }

    /// Whether a locale has a character set that needs one of glibc's converters.
    pub fn has_legacy_charset(&self) -> bool {
        self.locales()
            .any(|(_, value)| !value.to_string_lossy().to_ascii_lowercase().replace('-', "").contains(".utf8"))
    }

    /// glibc quietly uses the C locale and UTC if it cannot read the data of others. `grants` are real paths.
    pub fn warnings(&self, grants: &[PathBuf]) -> Vec<String> {
        let is_hidden =
            |path: &Path| path.canonicalize().is_ok_and(|real| !grants.iter().any(|it| real.starts_with(it)));
        let warning = |name: &OsStr, directory: &Path| {
            format!("{} has no effect without `--dir-ro {}`", name.display(), directory.display())
        };
        let locales = Path::new(self.get("LOCPATH").unwrap_or(LOCALES.as_ref()));
        let locale = self.locales().next().filter(|_| is_hidden(locales)).map(|(name, _)| warning(name, locales));

        let zone = self.get("TZ").map(OsStr::as_bytes).map(|zone| zone.strip_prefix(b":").unwrap_or(zone));
        let zone = zone.filter(|zone| !matches!(*zone, b"" | b"UTC" | b"GMT" | b"GMT0" | b"Etc/UTC"));
        let zones = Path::new(self.get("TZDIR").unwrap_or(TIME_ZONES.as_ref()));
        let zone = zone.map(|zone| zones.join(OsStr::from_bytes(zone))).filter(|file| is_hidden(file));
        let zone = zone.map(|file| {
            warning("TZ".as_ref(), if file.starts_with(zones) { zones } else { file.parent().unwrap_or(zones) })
        });
        locale.into_iter().chain(zone).collect()
    }
}
