//! One object file or archive member.

use super::device_code::SelfRegistered;
use super::{Convention, DeviceCode, DeviceImage};
use crate::format::Magic;
use crate::format::entry::OffloadEntry;
use crate::format::symbols::{self, Symbol};
use crate::sys::blob::{Blob, FileIdentity};
use crate::target::OffloadKind;
use anyhow::{Context, Result};
use bstr::BString;
use foldhash::HashSet;
use std::collections::BTreeSet;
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
    /// The host code, if it is inside a bundle, where no host linker would find it. It is then
    /// what `magic` and `bytes` stand for.
    pub unbundled: Option<Blob>,
    pub(super) source: Arc<Source>,
    pub(super) range: Range<u64>,
}

/// A kernel or device variable that an object registers, by any convention.
#[derive(Clone, Copy)]
pub struct Registered<'a> {
    /// The symbol on the device.
    pub name: &'a [u8],
    pub kind: OffloadKind,
    pub is_kernel: bool,
}

impl Object {
    pub fn bytes(&self) -> Result<&[u8]> {
        if let Some(host_code) = &self.unbundled {
            return Ok(host_code);
        }
        let bytes = self.source.contents()?.get(self.range.start as usize..self.range.end as usize);
        bytes.with_context(|| format!("{} changed during the link", self.source.path.display()))
    }

    /// Its size in the file.
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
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

    /// The conventions of the source files that the object was made from.
    pub fn conventions(&self) -> BTreeSet<&Convention> {
        self.images().iter().map(|image| &image.convention).collect()
    }

    pub fn is_device_runtime(&self) -> bool {
        self.images().first().is_some_and(|image| image.convention.is_device_runtime())
    }

    /// The symbols that the object needs from a registration.
    pub fn expected_symbols(&self) -> Vec<&[u8]> {
        self.conventions().into_iter().flat_map(Convention::expected_symbols).collect()
    }

    /// What the runtimes will look for in the images, if the object is linked.
    pub fn registered(&self) -> Vec<Registered<'_>> {
        let mut registered = Vec::new();
        for entry in self.entries().iter().filter(|entry| entry.is_registered()) {
            let Some(kind) = entry.kind else { continue };
            registered.push(Registered { name: &entry.name, kind, is_kernel: entry.is_kernel() });
        }

        // The image for each target lists the same names, as a rule.
        let mut seen = HashSet::default();
        for image in self.images() {
            let Some(kind) = image.kind else { continue };
            for SelfRegistered { name, is_kernel } in &image.self_registered {
                if seen.insert(name) {
                    registered.push(Registered { name, kind, is_kernel: *is_kernel });
                }
            }
        }
        registered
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
