//! One file that may hold device code, wherever its bytes are.

use super::Changes;
use crate::container::thin::{self, ThinMember};
use crate::container::{self, ContainerError, Data, FoundImage, Node};
use crate::format::Magic;
use crate::format::host::{hints_at_device_code, hints_at_fat_binary};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};

pub struct InputFile {
    /// For a member of a wheel, its name follows the wheel's path as if that were a directory.
    pub path: PathBuf,
    /// For a thin archive, the size of its members.
    pub size: u64,
    origin: Origin,
}

/// Expands a member of a wheel.
type Expand = Box<dyn Fn(&Spool) -> Result<Blob> + Send + Sync>;

enum Origin {
    Named(Blob),
    ThinArchive { bytes: Blob, members: Vec<ThinMember> },
    InDirectory(Blob),
    InWheel(Expand),
}

pub enum Contents {
    Tree(Node<'static>),
    /// The file has device code that we cannot read; the text says why.
    Unread(String),
    /// A file that was found, not named, and that only starts like one of the formats.
    Foreign,
}

impl InputFile {
    /// A file that the user named, and so expects to be of a format that we know.
    pub fn named(path: &Path, bytes: Blob, transaction: &mut Transaction) -> Result<Self> {
        if Magic::of(&bytes) != Magic::ThinArchive {
            let size = bytes.len() as u64;
            return Ok(Self { path: path.into(), size, origin: Origin::Named(bytes) });
        }

        let members = thin::members(path, &bytes, &mut |member| transaction.open(member));
        let members = members.with_context(|| path.display().to_string())?;
        let size = members.iter().map(|member| member.bytes.len() as u64).sum();
        Ok(Self { path: path.into(), size, origin: Origin::ThinArchive { bytes, members } })
    }

    pub(super) fn in_directory(path: PathBuf, bytes: Blob) -> Self {
        Self { path, size: bytes.len() as u64, origin: Origin::InDirectory(bytes) }
    }

    pub(super) fn in_wheel(path: PathBuf, size: u64, expand: Expand) -> Self {
        Self { path, size, origin: Origin::InWheel(expand) }
    }

    /// Whether the user named this very file, and not a directory or a wheel around it.
    pub fn is_named(&self) -> bool {
        matches!(self.origin, Origin::Named(_) | Origin::ThinArchive { .. })
    }

    /// Reads the file's headers. A member of a wheel is first expanded into `spool`.
    pub fn read(&self, spool: &Spool) -> Result<Contents> {
        let bytes = self.bytes(spool)?;
        let data = Data::Shared(bytes.clone());
        let tree = match &self.origin {
            Origin::ThinArchive { members, .. } => container::parse_thin_archive(data, members),
            _ => container::parse(data),
        };

        match tree {
            Ok(tree) => Ok(Contents::Tree(tree)),
            Err(ContainerError::Unread(why)) => Ok(Contents::Unread(why)),
            Err(_) if !self.is_named() && !shows_signs_of_device_code(&bytes) => {
                Ok(Contents::Foreign)
            }
            Err(error) => Err(error).with_context(|| self.name(None)),
        }
    }

    /// [`read`](Self::read), for a command that can only pass over code that it cannot read. That
    /// is an error if the user named the file, and otherwise a warning.
    pub fn tree(&self, workers: &Workers) -> Result<Option<Node<'static>>> {
        match self.read(&workers.spool)? {
            Contents::Tree(tree) => return Ok(Some(tree)),
            Contents::Unread(why) if self.is_named() => bail!("{}: {why}", self.name(None)),
            Contents::Unread(why) => workers.warn(format!("{}: {why}", self.name(None))),
            Contents::Foreign => {}
        }
        Ok(None)
    }

    /// `libk.a(k.o)`, for messages.
    pub fn name(&self, member: Option<&str>) -> String {
        match member {
            Some(member) => format!("{}({member})", self.path.display()),
            None => self.path.display().to_string(),
        }
    }

    /// What to put before an error about `image`.
    pub fn describe(&self, image: &FoundImage) -> String {
        format!("{}: the image for {}", self.name(image.member.as_deref()), image.label.target())
    }

    pub(super) fn contents(&self, changes: &Changes, spool: &Spool) -> Result<Rope> {
        if let Origin::ThinArchive { .. } = self.origin {
            bail!("{}: a thin archive holds no bytes of its members", self.name(None));
        }
        match changes.get(&self.path) {
            Some(contents) => Ok(contents.clone()),
            None => Ok(self.bytes(spool)?.into()),
        }
    }

    pub fn bytes(&self, spool: &Spool) -> Result<Blob> {
        match &self.origin {
            Origin::Named(bytes)
            | Origin::ThinArchive { bytes, .. }
            | Origin::InDirectory(bytes) => Ok(bytes.clone()),
            Origin::InWheel(expand) => {
                expand(spool).with_context(|| format!("cannot expand {}", self.name(None)))
            }
        }
    }
}

/// Whether a file that cannot be parsed is a loss. A package may well have test data that starts
/// like an object, and COFF's magic number is only two bytes.
fn shows_signs_of_device_code(bytes: &[u8]) -> bool {
    let is_device_format = matches!(
        Magic::of(bytes),
        Magic::Bundle | Magic::CompressedBundle | Magic::NvidiaFatbinary
    );
    is_device_format || hints_at_device_code(bytes) || hints_at_fat_binary(bytes)
}
