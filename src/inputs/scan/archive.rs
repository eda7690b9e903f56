//! Lists an archive's objects from their headers alone.
//!
//! Most archives hold no device code, and some are gigabytes long. So a member is mapped and
//! handed to `container` only if its section table leaves room for doubt.

use super::device_code::{self, DamagedDeviceCode};
use super::open_file::OpenFile;
use crate::container::{MAX_ARCHIVE_MEMBERS, MAX_ARCHIVE_NESTING, thin};
use crate::format::archive::{self, ArchiveMember, Place};
use crate::format::elf::ElfHeader;
use crate::format::{self, Magic};
use crate::inputs::object::Object;
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result, anyhow, bail};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// Collects the objects of one archive on the command line, and of the archives within it.
pub struct ArchiveScanner<'a> {
    name: &'a Arc<Path>,
    scheduler: &'a Scheduler,
    visited_members: usize,
    pub objects: Vec<Object>,
    /// The header of the first ELF member.
    pub header: Option<ElfHeader>,
}

/// An archive whose members have been listed.
struct ListedArchive<'a> {
    /// What messages call the archive.
    name: &'a str,
    file: &'a OpenFile,
    /// Where the archive starts in `file`.
    start: u64,
    /// The ordinary archives that a thin one refers into, by name.
    nested: HashMap<&'a [u8], NestedArchive>,
}

struct NestedArchive {
    file: OpenFile,
    members: Vec<ArchiveMember>,
}

struct ScannedMember {
    object: Object,
    header: Option<ElfHeader>,
}

impl<'a> ArchiveScanner<'a> {
    pub fn new(name: &'a Arc<Path>, scheduler: &'a Scheduler) -> Self {
        Self { name, scheduler, visited_members: 0, objects: Vec::new(), header: None }
    }

    pub fn scan(&mut self, file: &OpenFile) -> Result<()> {
        file.expect_many_reads();
        self.add_archive(file, file.whole(), None, 0)
    }

    /// Adds the members of the archive at `range`. If that is a member of another archive,
    /// `as_member` describes it, and `depth` counts the archives around it.
    fn add_archive(
        &mut self,
        file: &OpenFile,
        range: Range<u64>,
        as_member: Option<&Object>,
        depth: usize,
    ) -> Result<()> {
        let name = match as_member {
            Some(member) => member.to_string(),
            None => self.name.display().to_string(),
        };
        let members = list_members(file, &range).with_context(|| name.clone())?;
        self.visited_members += members.len();
        if depth > MAX_ARCHIVE_NESTING || self.visited_members > MAX_ARCHIVE_MEMBERS {
            bail!(DamagedDeviceCode(anyhow!(
                "{name}: archives nest more than {MAX_ARCHIVE_NESTING} deep \
                 or to more than {MAX_ARCHIVE_MEMBERS} members"
            )));
        }

        let nested = open_nested_archives(file, &members).with_context(|| name.clone())?;
        let archive = ListedArchive { name: &name, file, start: range.start, nested };
        let scanned = self.scheduler.map(&members, |member| self.find_and_scan(&archive, member));

        // Linkers follow a thin archive to another file, but ignore an archive that is stored
        // within an archive.
        let is_hidden_from_host =
            as_member.is_some_and(|outer| outer.is_hidden_from_host || outer.range.start != 0);

        for (result, member) in scanned.into_iter().zip(&members) {
            let ScannedMember { mut object, header } = result?;
            self.header = self.header.or(header);
            object.is_hidden_from_host = is_hidden_from_host;

            match (object.magic, &member.place) {
                (Magic::Archive, Place::Inline(_)) => {
                    self.add_archive(file, object.range.clone(), Some(&object), depth + 1)?;
                }
                (Magic::Archive | Magic::ThinArchive, Place::File) => {
                    let inner = open_thin_member(file, &member.name)?;
                    self.add_archive(&inner, inner.whole(), Some(&object), depth + 1)?;
                }
                _ => self.objects.push(object),
            }
        }
        Ok(())
    }

    fn find_and_scan(
        &self,
        archive: &ListedArchive,
        member: &ArchiveMember,
    ) -> Result<ScannedMember> {
        match &member.place {
            Place::Inline(range) => {
                let range = archive.start + range.start..archive.start + range.end;
                self.scan_member(archive.file, &member.name, range)
            }
            Place::File => {
                let file = open_thin_member(archive.file, &member.name)
                    .with_context(|| archive.name.to_owned())?;
                self.scan_member(&file, &member.name, file.whole())
            }
            Place::Nested(header_at) => {
                let nested = &archive.nested[&member.name[..]];
                let Some((name, range)) = thin::find_nested(&nested.members, *header_at) else {
                    let path = nested.file.source.path.display();
                    bail!("{}: {path} has changed since it was added", archive.name);
                };
                self.scan_member(&nested.file, name, range)
            }
        }
    }

    fn scan_member(
        &self,
        file: &OpenFile,
        name: &[u8],
        range: Range<u64>,
    ) -> Result<ScannedMember> {
        let start = file.read_start(&range)?;
        let header = ElfHeader::parse(&start).ok();
        let mut object = file.object(self.name, Some(name.into()), range, Magic::of(&start));

        if may_hold_device_code(file, &object, header)? {
            let bytes = object.blob()?;
            // The linker reports any other damage to a member if it extracts it.
            if let Err(error) = device_code::read(&mut object, &bytes)
                && device_code::may_be_lost(&error, &bytes)
            {
                return Err(error.context(object.to_string()));
            }
        }
        Ok(ScannedMember { object, header })
    }
}

/// The test that spares most members from being mapped.
fn may_hold_device_code(
    file: &OpenFile,
    member: &Object,
    header: Option<ElfHeader>,
) -> Result<bool> {
    if matches!(member.magic, Magic::Unknown | Magic::Archive | Magic::ThinArchive) {
        return Ok(false);
    }
    let Some(header) = header else { return Ok(true) };
    let Some((offset, size)) = header.section_table() else { return Ok(true) };

    let table = file.read(&member.range, offset, size)?;
    Ok(table.len() != size || header.may_concern_devices(&table))
}

fn list_members(file: &OpenFile, range: &Range<u64>) -> format::Result<Vec<ArchiveMember>> {
    archive::members(range.end - range.start, |offset, size| file.read(range, offset, size))
}

fn open_thin_member(archive: &OpenFile, name: &[u8]) -> Result<OpenFile> {
    let path = thin::member_path(&archive.source.path, name);
    // Opening a pipe could block for ever.
    let file = if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        Err(std::io::Error::other("not a regular file"))
    } else {
        OpenFile::new(&path)
    };
    file.with_context(|| format!("cannot read the member {}", path.display()))
}

fn open_nested_archives<'a>(
    thin: &OpenFile,
    members: &'a [ArchiveMember],
) -> Result<HashMap<&'a [u8], NestedArchive>> {
    let mut nested = HashMap::new();
    for member in members {
        let name = &member.name[..];
        if matches!(member.place, Place::Nested(_)) && !nested.contains_key(name) {
            let file = open_thin_member(thin, name)?;
            let members = list_members(&file, &file.whole())
                .with_context(|| file.source.path.display().to_string())?;
            nested.insert(name, NestedArchive { file, members });
        }
    }
    Ok(nested)
}
