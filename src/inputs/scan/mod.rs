//! Finds out what one file is and holds, reading as little of it as possible.

use super::object::{DeviceCode, Object, Source};
use crate::container::HostObject;
use crate::format::archive::{self, Place};
use crate::format::host::hints_at_device_code;
use crate::format::{self, Magic, elf};
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::path_from;
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result, anyhow, bail};
use bstr::BString;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

const MAX_ARCHIVE_NESTING: usize = 16;
const MAX_MEMBERS: usize = 4_000_000;
const MAX_SCRIPT_SIZE: u64 = 64 << 20;

pub enum Kind {
    Object,
    Shared,
    Archive,
    Script(Blob),
    /// It shows no sign of device code, so the linker may judge it.
    Unreadable(String),
}

pub struct Scanned {
    pub source: Arc<Source>,
    pub kind: Kind,
    pub objects: Vec<Object>,
    /// For an archive, its first ELF member's.
    pub header: Option<elf::ElfHeader>,
}

/// An open file, from which headers are read without mapping it.
struct Open {
    file: File,
    source: Arc<Source>,
}

impl Open {
    fn new(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let source = Source::new(path, FileIdentity::new(&file.metadata()?)).into();
        Ok(Self { file, source })
    }

    /// Up to `size` bytes at `offset` within `range`.
    fn read(&self, range: &Range<u64>, offset: u64, size: usize) -> format::Result<Vec<u8>> {
        let start = range.start.saturating_add(offset).min(range.end);
        let mut bytes = vec![0; size.min((range.end - start) as usize)];
        self.file
            .read_exact_at(&mut bytes, start)
            .map_err(|error| format::Error(error.to_string()))?;
        Ok(bytes)
    }

    fn whole(&self) -> Range<u64> {
        0..self.source.identity.length
    }

    fn map(&self) -> Result<Blob> {
        Blob::map(&self.file, &self.source.path, self.source.identity)
            .with_context(|| format!("cannot read {}", self.source.path.display()))
    }

    fn object(
        &self,
        file: &Arc<Path>,
        member: Option<BString>,
        range: Range<u64>,
        magic: Magic,
    ) -> Object {
        let (file, source) = (file.clone(), self.source.clone());
        Object { file, member, magic, is_hidden_from_host: false, device: None, source, range }
    }
}

/// `None` if there is no such regular file.
pub fn scan(path: &Path, scheduler: &Scheduler) -> Option<Result<Scanned>> {
    // Opening a pipe would take its contents from the linker.
    let identity = FileIdentity::of(path)?;
    Some(match Open::new(path) {
        Ok(open) => scan_open(&open, scheduler),
        Err(error) => {
            let (source, kind) =
                (Source::new(path, identity).into(), Kind::Unreadable(error.to_string()));
            Ok(Scanned { source, kind, objects: Vec::new(), header: None })
        }
    })
}

fn scan_open(open: &Open, scheduler: &Scheduler) -> Result<Scanned> {
    let name: Arc<Path> = open.source.path.as_path().into();
    let start = open
        .read(&open.whole(), 0, elf::HEADER_SIZE)
        .with_context(|| name.display().to_string())?;
    let (magic, mut header) = (Magic::of(&start), elf::ElfHeader::parse(&start).ok());
    let mut object = open.object(&name, None, open.whole(), magic);
    let (kind, objects) = match magic {
        Magic::Archive | Magic::ThinArchive => {
            let mut scanner = ArchiveScanner {
                name: &name,
                scheduler,
                objects: Vec::new(),
                header: None,
                visited: 0,
            };
            let kind = match scanner.add(open, open.whole(), None, 0) {
                Ok(()) => Kind::Archive,
                Err(error) => unreadable(error, &open.map()?, magic == Magic::ThinArchive)?,
            };
            header = scanner.header;
            (kind, scanner.objects)
        }
        Magic::Elf if header.is_some_and(|header| !header.is_relocatable()) => {
            (Kind::Shared, vec![object])
        }
        Magic::Unknown if !start.contains(&0) && open.whole().end <= MAX_SCRIPT_SIZE => {
            (Kind::Script(open.read(&open.whole(), 0, usize::MAX)?.into()), Vec::new())
        }
        Magic::Unknown if !start.contains(&0) && !open.map()?.contains(&0) => {
            let mebibytes = MAX_SCRIPT_SIZE >> 20;
            bail!("{}: the linker script passes the limit of {mebibytes} MiB", name.display());
        }
        _ => {
            let contents = open.map()?;
            match device_code(&contents) {
                Ok(device) => {
                    // Most objects hold none, and need not stay mapped.
                    object.device = device.inspect(|_| _ = open.source.keep(contents));
                    (Kind::Object, vec![object])
                }
                Err(error) => (
                    unreadable(anyhow!(error).context(object.to_string()), &contents, false)?,
                    Vec::new(),
                ),
            }
        }
    };
    Ok(Scanned { source: open.source.clone(), kind, objects, header })
}

/// Whatever the linker accepts we accept, unless that could lose device code.
fn unreadable(error: anyhow::Error, contents: &[u8], may_hide_code: bool) -> Result<Kind> {
    if may_hide_code || error.is::<DamagedDeviceCode>() || hints_at_device_code(contents) {
        return Err(error);
    }
    Ok(Kind::Unreadable(error.root_cause().to_string()))
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct DamagedDeviceCode(anyhow::Error);

fn device_code(object: &Blob) -> Result<Option<Box<DeviceCode>>> {
    let host = HostObject::parse(object)?;
    if !host.concerns_devices() {
        return Ok(None);
    }
    Ok(Some(DeviceCode::new(host).map_err(DamagedDeviceCode)?.into()))
}

struct ArchiveScanner<'a> {
    name: &'a Arc<Path>,
    scheduler: &'a Scheduler,
    objects: Vec<Object>,
    header: Option<elf::ElfHeader>,
    visited: usize,
}

impl ArchiveScanner<'_> {
    /// Adds the members of the archive at `range`, which is the member `outer` of another.
    fn add(
        &mut self,
        open: &Open,
        range: Range<u64>,
        outer: Option<&Object>,
        depth: usize,
    ) -> Result<()> {
        let name = outer.map_or_else(|| self.name.display().to_string(), Object::to_string);
        let members = list(open, &range).with_context(|| name.clone())?;
        self.visited += members.len();
        if depth > MAX_ARCHIVE_NESTING || self.visited > MAX_MEMBERS {
            let limits = format!(
                "more than {MAX_ARCHIVE_NESTING} deep or to more than {MAX_MEMBERS} members"
            );
            bail!(DamagedDeviceCode(anyhow!("{name}: archives nest {limits}")));
        }
        let nested = nested_archives(open, &members).with_context(|| name.clone())?;
        let scanned = self.scheduler.map(&members, |member| {
            let own_file;
            let (open, name, range) = match &member.place {
                Place::Inline(at) => {
                    (open, &member.name, range.start + at.start..range.start + at.end)
                }
                Place::File => {
                    own_file = open_member(open, &member.name).with_context(|| name.clone())?;
                    (&own_file, &member.name, own_file.whole())
                }
                Place::Nested(header_at) => {
                    let (open, members) = &nested[&member.name[..]];
                    match members
                        .binary_search_by_key(header_at, |inner| inner.header_at)
                        .map(|at| &members[at])
                    {
                        Ok(archive::ArchiveMember { name, place: Place::Inline(at), .. }) => {
                            (open, name, at.clone())
                        }
                        _ => bail!(
                            "{name}: {} has changed since it was added",
                            open.source.path.display()
                        ),
                    }
                }
            };
            self.member(open, name, range)
        });
        for (result, member) in scanned.into_iter().zip(&members) {
            let (mut object, header) = result?;
            self.header = self.header.or(header);
            object.is_hidden_from_host =
                outer.is_some_and(|outer| outer.is_hidden_from_host || outer.range.start != 0);
            match (object.magic, &member.place) {
                (Magic::Archive, Place::Inline(_)) => {
                    self.add(open, object.range.clone(), Some(&object), depth + 1)?
                }
                (Magic::Archive | Magic::ThinArchive, Place::File) => {
                    let inner = open_member(open, &member.name)?;
                    self.add(&inner, inner.whole(), Some(&object), depth + 1)?;
                }
                _ => self.objects.push(object),
            }
        }
        Ok(())
    }

    fn member(
        &self,
        open: &Open,
        name: &[u8],
        range: Range<u64>,
    ) -> Result<(Object, Option<elf::ElfHeader>)> {
        let start = open.read(&range, 0, elf::HEADER_SIZE)?;
        let header = elf::ElfHeader::parse(&start).ok();
        let mut object =
            open.object(self.name, Some(name.into()), range.clone(), Magic::of(&start));
        let is_plain =
            match (object.magic, header.and_then(|header| Some((header, header.section_table()?))))
            {
                (Magic::Unknown | Magic::Archive | Magic::ThinArchive, _) => true,
                (_, Some((header, (offset, size)))) => {
                    let table = open.read(&range, offset, size)?;
                    table.len() == size && !header.may_concern_devices(&table)
                }
                _ => false,
            };
        if !is_plain {
            let bytes = &object.blob()?;
            match device_code(bytes).with_context(|| object.to_string()) {
                Ok(device) => object.device = device,
                Err(error) => drop(unreadable(error, bytes, false)?),
            }
        }
        Ok((object, header))
    }
}

fn list(open: &Open, range: &Range<u64>) -> format::Result<Vec<archive::ArchiveMember>> {
    archive::members(range.end - range.start, |offset, size| open.read(range, offset, size))
}

/// A thin archive names its members relative to itself.
fn open_member(archive: &Open, name: &[u8]) -> Result<Open> {
    let path = archive.source.path.with_file_name("").join(path_from(name));
    let is_special = path.metadata().is_ok_and(|file| !file.is_file());
    let open = if is_special {
        Err(std::io::Error::other("not a regular file"))
    } else {
        Open::new(&path)
    };
    open.with_context(|| format!("cannot read the member {}", path.display()))
}

type Nested<'a> = HashMap<&'a [u8], (Open, Vec<archive::ArchiveMember>)>;

/// The ordinary archives that a thin one refers into, by name.
fn nested_archives<'a>(thin: &Open, members: &'a [archive::ArchiveMember]) -> Result<Nested<'a>> {
    let mut nested = Nested::new();
    for member in members.iter().filter(|member| matches!(member.place, Place::Nested(_))) {
        if !nested.contains_key(&member.name[..]) {
            let open = open_member(thin, &member.name)?;
            let members = list(&open, &open.whole())
                .with_context(|| open.source.path.display().to_string())?;
            nested.insert(&member.name, (open, members));
        }
    }
    Ok(nested)
}
