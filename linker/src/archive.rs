//! Reads an archive's members and the index of what they define.

use crate::elf::{LE, Tables, without_default_version};
use crate::error::{Error, Result, printable};
use crate::files::File;
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};
use object::read::elf::Sym;

/// Names a member of one archive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberId(u64);

/// A member's name for messages, and its contents.
pub struct Member<'data> {
    pub origin: String,
    pub bytes: &'data [u8],
}

pub struct Archive<'data> {
    file: &'data File<'data>,
    archive: ArchiveFile<'data>,
    /// The members of an archive with no index, which have no offset to go by.
    unindexed: Vec<ArchiveMember<'data>>,
    /// Each defined symbol with its member, in the archive's order.
    pub index: Vec<(&'data [u8], MemberId)>,
}

impl<'data> Archive<'data> {
    pub fn parse(file: &'data File<'data>) -> Result<Self> {
        let damaged = |cause| Error::damaged(&file.name, cause);
        let archive = ArchiveFile::parse(&*file.bytes).map_err(damaged)?;
        let mut this = Self {
            file,
            archive,
            unindexed: Vec::new(),
            index: Vec::new(),
        };
        match archive.symbols().map_err(damaged)? {
            Some(symbols) => {
                for symbol in symbols {
                    let symbol = symbol.map_err(damaged)?;
                    this.index.push((
                        without_default_version(symbol.name()),
                        MemberId(symbol.offset().0),
                    ));
                }
            }
            None => this.build_index()?,
        }
        Ok(this)
    }

    fn build_index(&mut self) -> Result<()> {
        for member in self.archive.members() {
            let member = member.map_err(|cause| Error::damaged(&self.file.name, cause))?;
            let Member { origin, bytes } = self.contents(&member)?;
            if !is_code(bytes) {
                continue;
            }
            for global in Tables::parse(&origin, bytes)?.globals() {
                let (_, name, symbol) = global.map_err(|cause| Error::damaged(&origin, cause))?;
                if !symbol.is_undefined(LE) {
                    self.index
                        .push((name, MemberId(self.unindexed.len() as u64)));
                }
            }
            self.unindexed.push(member);
        }
        Ok(())
    }

    pub fn member(&self, id: MemberId) -> Result<Member<'data>> {
        if !self.unindexed.is_empty() {
            return self.contents(&self.unindexed[id.0 as usize]);
        }
        let member = self.archive.member(ArchiveOffset(id.0));
        self.contents(&member.map_err(|cause| Error::damaged(&self.file.name, cause))?)
    }

    /// Every member that holds code, for `--whole-archive`.
    pub fn all_members(&self) -> Result<Vec<Member<'data>>> {
        let mut members = Vec::new();
        for member in self.archive.members() {
            let member = member.map_err(|cause| Error::damaged(&self.file.name, cause))?;
            members.extend(Some(self.contents(&member)?).filter(|member| is_code(member.bytes)));
        }
        Ok(members)
    }

    fn contents(&self, member: &ArchiveMember<'data>) -> Result<Member<'data>> {
        let origin = format!("{}({})", self.file.name, printable(member.name()));
        let bytes = if member.is_thin() {
            let bytes = self.file.thin_members.get(member.name());
            bytes.ok_or_else(|| Error::input(&origin, "pass a thin archive by its path"))?
        } else {
            member
                .data(&*self.file.bytes)
                .map_err(|cause| Error::damaged(&origin, cause))?
        };
        Ok(Member { origin, bytes })
    }
}

/// Archives also carry notes and metadata, which no linker reads.
fn is_code(bytes: &[u8]) -> bool {
    [
        &object::elf::ELFMAG[..],
        b"BC\xc0\xde",
        &object::archive::MAGIC,
    ]
    .iter()
    .any(|magic| bytes.starts_with(magic))
}
