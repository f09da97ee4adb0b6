//! Reads an archive's members and the index of what they define.

use crate::error::{Error, Result, printable};
use crate::input::elf::{Global, globals, without_default_version};
use crate::input::file::File;
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};
use std::borrow::Cow;

/// Names a member of one archive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberId(u64);

/// A member's name for messages, and its contents.
#[derive(Clone)]
pub struct Member<'data> {
    pub origin: Cow<'data, str>,
    pub bytes: &'data [u8],
}

enum Members<'data> {
    /// Read when they are taken. An id is an offset in the file.
    Unread(&'data File<'data>, ArchiveFile<'data>),
    /// An id is an index.
    Listed(Vec<Member<'data>>),
}

/// Objects that are linked only on demand.
pub struct Archive<'data> {
    members: Members<'data>,
    /// Each defined symbol with its member, in the archive's order.
    pub index: Vec<(&'data [u8], MemberId)>,
}

impl<'data> Archive<'data> {
    pub fn parse(file: &'data File<'data>) -> Result<Self> {
        let damaged = |cause| Error::damaged(&file.name, cause);
        let archive = ArchiveFile::parse(&*file.bytes).map_err(damaged)?;
        let Some(symbols) = archive.symbols().map_err(damaged)? else {
            return Self::of_members(all_members(file)?);
        };
        let entry = |symbol: object::read::archive::ArchiveSymbol<'data>| {
            (without_default_version(symbol.name()), MemberId(symbol.offset().0))
        };
        let index = symbols.map(|symbol| symbol.map(entry)).collect::<Result<_, _>>().map_err(damaged)?;
        Ok(Self { members: Members::Unread(file, archive), index })
    }

    /// Indexes objects that come with no index.
    pub fn of_members(members: Vec<Member<'data>>) -> Result<Self> {
        Self::indexing(members, |_| true)
    }

    /// The same, without their hidden symbols.
    pub fn of_visible(members: Vec<Member<'data>>) -> Result<Self> {
        Self::indexing(members, |global| !global.is_hidden)
    }

    fn indexing(members: Vec<Member<'data>>, lists: fn(&Global) -> bool) -> Result<Self> {
        let mut index = Vec::new();
        for (number, Member { origin, bytes }) in members.iter().enumerate() {
            let id = MemberId(number as u64);
            let listed = globals(origin, bytes)?.into_iter().filter(|global| global.is_defined && lists(global));
            index.extend(listed.map(|global| (global.name, id)));
        }
        Ok(Self { members: Members::Listed(members), index })
    }

    pub fn member(&self, id: MemberId) -> Result<Member<'data>> {
        match &self.members {
            Members::Listed(members) => Ok(members[id.0 as usize].clone()),
            Members::Unread(file, archive) => read_member(file, archive.member(ArchiveOffset(id.0))),
        }
    }
}

/// Every member that holds code. Archives also carry notes and metadata, which no linker reads.
pub fn all_members<'data>(file: &'data File<'data>) -> Result<Vec<Member<'data>>> {
    let magics = [&object::elf::ELFMAG[..], b"BC\xc0\xde", &object::archive::MAGIC];
    let archive = ArchiveFile::parse(&*file.bytes).map_err(|cause| Error::damaged(&file.name, cause))?;
    let mut members = archive.members().map(|member| read_member(file, member)).collect::<Result<Vec<_>>>()?;
    members.retain(|member| magics.iter().any(|magic| member.bytes.starts_with(magic)));
    Ok(members)
}

fn read_member<'data>(file: &'data File<'data>, member: object::Result<ArchiveMember<'data>>) -> Result<Member<'data>> {
    let member = member.map_err(|cause| Error::damaged(&file.name, cause))?;
    let origin = format!("{}({})", file.name, printable(member.name()));
    let bytes = if member.is_thin() {
        let bytes = file.thin_members.get(member.name());
        bytes.ok_or_else(|| Error::input(&origin, "pass a thin archive by its path"))?
    } else {
        member.data(&*file.bytes).map_err(|cause| Error::damaged(&origin, cause))?
    };
    Ok(Member { origin: origin.into(), bytes })
}
