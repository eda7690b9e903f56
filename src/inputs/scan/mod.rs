//! Finds out what one file is and holds, reading as little of it as possible.

mod archive;
mod device_code;
mod open_file;

use super::object::{Object, Source};
use crate::format::Magic;
use crate::format::elf::ElfHeader;
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result, bail};
use archive::ArchiveScanner;
use open_file::OpenFile;
use std::path::Path;
use std::sync::Arc;

const MAX_SCRIPT_SIZE: u64 = 64 << 20;

pub enum Kind {
    Object,
    Shared,
    Archive,
    Script(Blob),
    /// The file shows no sign of device code, so the linker may judge it.
    Unreadable(String),
}

pub struct Scanned {
    pub source: Arc<Source>,
    pub kind: Kind,
    pub objects: Vec<Object>,
    /// For an archive, the header of its first ELF member.
    pub header: Option<ElfHeader>,
}

impl Scanned {
    fn without_objects(source: Arc<Source>, kind: Kind) -> Self {
        Self { source, kind, objects: Vec::new(), header: None }
    }
}

/// Returns `None` if `path` is not a regular file. Opening a pipe would take its contents from the
/// linker.
pub fn scan(path: &Path, scheduler: &Scheduler) -> Option<Result<Scanned>> {
    let identity = FileIdentity::of(path)?;
    match OpenFile::new(path) {
        Ok(file) => Some(scan_file(&file, scheduler)),
        Err(error) => {
            let source = Source::new(path, identity).into();
            Some(Ok(Scanned::without_objects(source, Kind::Unreadable(error.to_string()))))
        }
    }
}

fn scan_file(file: &OpenFile, scheduler: &Scheduler) -> Result<Scanned> {
    let name: Arc<Path> = file.source.path.as_path().into();
    let start = file.read_start(&file.whole()).with_context(|| name.display().to_string())?;
    let magic = Magic::of(&start);
    if matches!(magic, Magic::Archive | Magic::ThinArchive) {
        return scan_archive(file, &name, magic, scheduler);
    }
    if magic == Magic::Unknown
        && !start.contains(&0)
        && let Some(script) = read_script(file)?
    {
        return Ok(Scanned::without_objects(file.source.clone(), Kind::Script(script)));
    }

    let header = ElfHeader::parse(&start).ok();
    let object = file.object(&name, None, file.whole(), magic);
    if header.is_some_and(|header| !header.is_relocatable()) {
        let source = file.source.clone();
        return Ok(Scanned { source, kind: Kind::Shared, objects: vec![object], header });
    }
    scan_object(file, object, header)
}

fn scan_archive(
    file: &OpenFile,
    name: &Arc<Path>,
    magic: Magic,
    scheduler: &Scheduler,
) -> Result<Scanned> {
    let mut scanner = ArchiveScanner::new(name, scheduler);
    let kind = match scanner.scan(file) {
        Ok(()) => Kind::Archive,
        // A thin archive's own bytes say nothing of what its members hold.
        Err(error) if magic == Magic::ThinArchive => return Err(error),
        Err(error) => unreadable(error, &file.map()?)?,
    };
    Ok(Scanned {
        source: file.source.clone(),
        kind,
        objects: scanner.objects,
        header: scanner.header,
    })
}

fn scan_object(file: &OpenFile, mut object: Object, header: Option<ElfHeader>) -> Result<Scanned> {
    let source = file.source.clone();
    let contents = file.map()?;
    if let Err(error) = device_code::read(&mut object, &contents) {
        let kind = unreadable(error.context(object.to_string()), &contents)?;
        return Ok(Scanned { source, kind, objects: Vec::new(), header });
    }

    // Most objects hold no device code, and need not stay mapped.
    if object.device.is_some() {
        source.keep(contents);
    }
    Ok(Scanned { source, kind: Kind::Object, objects: vec![object], header })
}

/// Reads a file that starts like text. Returns `None` for a large file that turns out to be binary.
fn read_script(file: &OpenFile) -> Result<Option<Blob>> {
    if file.whole().end <= MAX_SCRIPT_SIZE {
        return Ok(Some(file.read(&file.whole(), 0, usize::MAX)?.into()));
    }
    if file.map()?.contains(&0) {
        return Ok(None);
    }
    let mebibytes = MAX_SCRIPT_SIZE >> 20;
    bail!("{}: the linker script passes the limit of {mebibytes} MiB", file.source.path.display());
}

/// Whatever the linker accepts we accept, unless that could lose device code.
fn unreadable(error: anyhow::Error, contents: &[u8]) -> Result<Kind> {
    if device_code::may_be_lost(&error, contents) {
        return Err(error);
    }
    Ok(Kind::Unreadable(error.root_cause().to_string()))
}
