//! One object file or archive member, and the device code in it.

use crate::format::bitcode::Bitcode;
use crate::format::entry::OffloadEntry;
use crate::format::host::HostObject;
use crate::format::symbols::{self, Symbol};
use crate::format::{self, Magic, offload};
use crate::sys::blob::{Blob, FileIdentity};
use crate::target::{OffloadKind, Target};
use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// A file that is mapped only if someone needs more than its headers.
pub struct Source {
    pub path: PathBuf,
    pub identity: FileIdentity,
    contents: OnceLock<Blob>,
}

impl Source {
    pub fn new(path: &Path, identity: FileIdentity) -> Self {
        Self { path: path.into(), identity, contents: OnceLock::new() }
    }

    pub fn contents(&self) -> Result<&Blob> {
        match self.contents.get() {
            Some(blob) => Ok(blob),
            None => Blob::open(&self.path).map(|blob| self.keep(blob)),
        }
    }

    pub fn keep(&self, contents: Blob) -> &Blob {
        self.contents.get_or_init(|| contents)
    }

    pub fn has_changed(&self) -> bool {
        FileIdentity::of(&self.path) != Some(self.identity)
    }
}

pub struct Object {
    /// The file that the line names.
    pub file: Arc<Path>,
    pub member: Option<BString>,
    pub magic: Magic,
    /// Linkers do not look into an archive within an archive, though upstream does.
    pub is_hidden_from_host: bool,
    pub device: Option<Box<DeviceCode>>,
    pub(super) source: Arc<Source>,
    pub(super) range: Range<u64>,
}

pub struct DeviceCode {
    pub images: Vec<DeviceImage>,
    pub entries: Vec<OffloadEntry>,
    pub producer: Option<u32>,
    pub is_old_hip: bool,
    pub is_registration: bool,
}

pub struct DeviceImage {
    pub target: Target,
    /// `None` for a library that any language may use.
    pub kind: Option<OffloadKind>,
    pub bytes: Blob,
    /// That of the offload binary around it.
    pub version: u32,
}

impl Object {
    pub fn bytes(&self) -> Result<&[u8]> {
        let bytes = self.source.contents()?.get(self.range.start as usize..self.range.end as usize);
        bytes.with_context(|| format!("{} changed during the link", self.source.path.display()))
    }

    pub fn blob(&self) -> Result<Blob> {
        Ok(self.source.contents()?.share(self.bytes()?))
    }

    /// Its host symbols; none if it is not an object, as Rust's metadata members are not.
    pub fn symbols(&self) -> Result<Vec<Symbol<'_>>> {
        if self.is_hidden_from_host
            || !matches!(self.magic, Magic::Elf | Magic::Coff | Magic::Bitcode)
        {
            return Ok(Vec::new());
        }
        let symbols = symbols::read(self.bytes()?).with_context(|| self.to_string())?;
        symbols.with_context(|| format!("{self} has no symbol table"))
    }

    /// For a member of a thin archive, the file that really holds it.
    pub fn own_file(&self) -> Option<PathBuf> {
        (*self.file != self.source.path).then(|| self.source.path.clone())
    }

    pub fn images(&self) -> &[DeviceImage] {
        self.device.as_ref().map_or(&[], |device| &device.images)
    }

    pub fn entries(&self) -> &[OffloadEntry] {
        self.device.as_ref().map_or(&[], |device| &device.entries)
    }
}

/// `libk.a(k.o)`, as linkers write it.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.member.iter().try_for_each(|member| write!(f, "({})", member.as_bstr()))
    }
}

impl DeviceCode {
    /// What `host` holds, which was parsed from a part of `file`.
    pub fn new(host: HostObject, file: &Blob) -> format::Result<Self> {
        let mut images = Vec::new();
        let has_section = !host.offload_sections.is_empty();
        for section in host.offload_sections {
            let section = match section {
                std::borrow::Cow::Borrowed(bytes) => file.share(bytes),
                std::borrow::Cow::Owned(bytes) => bytes.into(),
            };
            for offload::OffloadImage { header, image } in offload::parse_all(&section)? {
                let target = Target::new(header.word("triple")?, header.word("arch")?);
                if target.triple.text().is_empty() {
                    return Err(format::Error("the offload binary names no triple".into()));
                }
                images.push(DeviceImage {
                    target,
                    kind: header.kind(),
                    bytes: section.share(image),
                    version: header.version,
                });
            }
        }
        if has_section && images.is_empty() && host.entries.iter().any(OffloadEntry::is_kernel) {
            return Err(format::Error(
                "the offload section is empty, though the object registers kernels".into(),
            ));
        }
        let producer = host.producer.or_else(|| {
            images.iter().find_map(|image| Bitcode::parse(&image.bytes).ok()?.producer)
        });
        let HostObject { entries, is_old_hip, is_registration, .. } = host;
        Ok(Self { images, entries, producer, is_old_hip, is_registration })
    }
}
