//! Finds the members of a thin archive, which are files of their own.

use super::{MAX_ARCHIVE_MEMBERS, MAX_ARCHIVE_NESTING};
use crate::format::Magic;
use crate::format::archive::{self, ArchiveMember, Place};
use crate::sys::blob::Blob;
use crate::sys::path_from;
use anyhow::{Context, Result, ensure};
use bstr::BString;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub struct ThinMember {
    pub name: BString,
    pub bytes: Blob,
}

/// A thin archive names its members relative to its own directory.
pub fn member_path(archive: &Path, name: &[u8]) -> PathBuf {
    archive.with_file_name("").join(path_from(name))
}

/// Looks up a [`Place::Nested`] among the `members` of the ordinary archive that it refers to.
/// Returns the member's name and its place there.
pub fn find_nested(members: &[ArchiveMember], header_at: u64) -> Option<(&[u8], Range<u64>)> {
    let index = members.binary_search_by_key(&header_at, |member| member.header_at).ok()?;
    match &members[index].place {
        Place::Inline(range) => Some((&members[index].name, range.clone())),
        Place::File | Place::Nested(_) => None,
    }
}

/// The members of the thin archive `bytes`, which is at `path`, and of the thin archives among
/// them. `open` supplies the files.
pub fn members(
    path: &Path,
    bytes: &[u8],
    open: &mut dyn FnMut(&Path) -> Result<Blob>,
) -> Result<Vec<ThinMember>> {
    let mut finder = MemberFinder { open, members: Vec::new(), visited: 0, nested: HashMap::new() };
    finder.add_archive(path, bytes, 0)?;
    Ok(finder.members)
}

struct MemberFinder<'a> {
    open: &'a mut dyn FnMut(&Path) -> Result<Blob>,
    members: Vec<ThinMember>,
    visited: usize,
    /// A thin archive refers to an ordinary one once for each member, so this opens it only once.
    nested: HashMap<PathBuf, NestedArchive>,
}

struct NestedArchive {
    bytes: Blob,
    members: Vec<ArchiveMember>,
}

impl MemberFinder<'_> {
    fn add_archive(&mut self, path: &Path, bytes: &[u8], depth: usize) -> Result<()> {
        let members = archive::parse(bytes)?;
        self.visited += members.len();
        ensure!(depth <= MAX_ARCHIVE_NESTING, "archives nest more than {MAX_ARCHIVE_NESTING} deep");
        ensure!(
            self.visited <= MAX_ARCHIVE_MEMBERS,
            "archives nest to more than {MAX_ARCHIVE_MEMBERS} members"
        );

        for member in members {
            let path = member_path(path, &member.name);
            if let Place::Nested(header_at) = member.place {
                self.add_nested(&path, header_at)?;
                continue;
            }

            let bytes = (self.open)(&path)?;
            if Magic::of(&bytes) == Magic::ThinArchive {
                self.add_archive(&path, &bytes, depth + 1)?;
            } else {
                self.members.push(ThinMember { name: member.name.into(), bytes });
            }
        }
        Ok(())
    }

    fn add_nested(&mut self, path: &Path, header_at: u64) -> Result<()> {
        let archive = match self.nested.entry(path.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let bytes = (self.open)(path)?;
                let members = archive::parse(&bytes).with_context(|| path.display().to_string())?;
                slot.insert(NestedArchive { bytes, members })
            }
        };

        let (name, range) = find_nested(&archive.members, header_at)
            .with_context(|| format!("{} has changed since it was added", path.display()))?;
        let bytes = archive.bytes.share(&archive.bytes[range.start as usize..range.end as usize]);
        self.members.push(ThinMember { name: name.into(), bytes });
        Ok(())
    }
}
