//! Rewrites every member of an archive, in parallel.

use crate::error::Error;
use crate::options::Options;
use crate::report::Report;
use crate::rewrite::{Rewritten, rewrite_object};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use object::read::archive::ArchiveFile;
use rayon::prelude::*;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One file in an archive.
pub struct Member<'a> {
    /// Its name, safe to print.
    pub name: String,
    /// Its contents.
    pub bytes: Cow<'a, [u8]>,
}

/// Whether `bytes` is an archive, thin or not.
pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::archive::MAGIC) || bytes.starts_with(&object::archive::THIN_MAGIC)
}

/// The members of an archive. Those of a thin archive are read from `directory`, where the archive itself is.
pub fn members<'a>(archive: &'a [u8], directory: &Path) -> Result<Vec<Member<'a>>, Error> {
    let read = |member: object::Result<object::read::archive::ArchiveMember<'a>>| {
        let member = member?;
        let name = member.name().escape_ascii().to_string();
        let bytes = if member.is_thin() {
            let contents = std::fs::read(directory.join(OsStr::from_bytes(member.name())));
            contents
                .map_err(|error| Error::damaged(format_args!("member {name} of this thin archive: {error}")))?
                .into()
        } else {
            member.data(archive)?.into()
        };
        Ok(Member { name, bytes })
    };
    ArchiveFile::parse(archive)?.members().map(read).collect()
}

/// Makes an archive of the rewritten `members`, calling `progress` after each. Members that are not objects are copied.
pub fn rewrite_archive(members: &[Member], options: &Options, progress: impl Fn() + Sync) -> Result<Rewritten, Error> {
    let rewrite = |member: &Member| {
        let result = match rewrite_object(&member.bytes, options) {
            Err(Error::NotAnObject) => Ok(Rewritten { bytes: member.bytes.to_vec(), ..Rewritten::default() }),
            other => other.map_err(|error| Error::Member { name: member.name.clone(), error: Box::new(error) }),
        };
        progress();
        result
    };
    let results: Vec<_> = members.par_iter().map(rewrite).collect();

    let mut report = Report::default();
    let mut new_members = Vec::with_capacity(members.len());
    for (member, result) in members.iter().zip(results) {
        let rewritten = result?;
        report.add_member(&member.name, rewritten.report);
        let name = member.name.rsplit('/').next().unwrap_or_default().to_owned();
        new_members.push(NewArchiveMember::new(rewritten.bytes, &DEFAULT_OBJECT_READER, name));
    }
    let mut file = std::io::Cursor::new(Vec::new());
    write_archive_to_stream(&mut file, &new_members, ArchiveKind::Gnu, false, None).map_err(Error::damaged)?;
    Ok(Rewritten { bytes: file.into_inner(), report })
}
