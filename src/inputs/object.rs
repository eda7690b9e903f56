//! One object file or archive member, and the device code in it.

use crate::container::HostObject;
use crate::format::Magic;
use crate::format::bitcode::Bitcode;
use crate::format::entry::OffloadEntry;
use crate::format::symbols::{self, Symbol};
use crate::sys::blob::{Blob, FileIdentity};
use crate::target::{OffloadKind, Target};
use anyhow::{Context, Result, ensure};
use bstr::BString;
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
            None => Ok(self.keep(Blob::open(&self.path)?)),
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
    /// The version of the offload binary around the image.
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
        if *self.file == self.source.path { None } else { Some(self.source.path.clone()) }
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
        if let Some(member) = &self.member {
            write!(f, "({member})")?;
        }
        Ok(())
    }
}

impl DeviceCode {
    pub fn new(host: HostObject) -> Result<Self> {
        let mut images = Vec::new();
        for image in host.unlinked_images()? {
            let target = image.label.target();
            ensure!(!target.triple.text().is_empty(), "the offload binary names no triple");
            let kind = OffloadKind::from_name(&image.label.language);
            images.push(DeviceImage { target, kind, bytes: image.bytes, version: image.version });
        }

        if images.is_empty() && host.has_unlinked_section() {
            let has_kernels = host.entries.iter().any(OffloadEntry::is_kernel);
            ensure!(
                !has_kernels,
                "the offload section is empty, though the object registers kernels"
            );
        }

        // An object need not have a `.comment` section, but bitcode always names its producer.
        let producer = host.producer.or_else(|| images.iter().find_map(DeviceImage::producer));
        Ok(Self {
            images,
            entries: host.entries,
            producer,
            is_old_hip: host.is_old_hip,
            is_registration: host.is_registration,
        })
    }
}

impl DeviceImage {
    fn producer(&self) -> Option<u32> {
        Bitcode::parse(&self.bytes).ok()?.producer
    }
}
