//! What a subcommand is given to work on: a file, a directory or a Python wheel.
//!
//! Each is a [`Source`] of [`InputFile`]s, so no subcommand has to tell the three apart. One that
//! rewrites files collects their new contents in [`Changes`], and [`Source::write`] then writes
//! the same kind of thing that was read.

mod directory;
mod input;
mod record;
mod wheel;

pub use input::{Contents, InputFile};
pub use wheel::Wheel;

use crate::sys::blob::Blob;
use crate::sys::output::Output;
use crate::sys::rope::Rope;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use anyhow::{Result, bail};
use directory::Directory;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub enum Source {
    File(InputFile),
    Directory(Directory),
    Wheel(Wheel),
}

/// New contents, by the [`path`](InputFile::path) of the file.
pub type Changes = HashMap<PathBuf, Rope>;

impl Source {
    pub fn open(path: &Path, transaction: &mut Transaction) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Directory(Directory::open(path, transaction)?));
        }

        Self::of_bytes(path, transaction.open(path)?, transaction)
    }

    /// The wheel or the other file at `path`, whose `bytes` have been read.
    pub fn of_bytes(path: &Path, bytes: Blob, transaction: &mut Transaction) -> Result<Self> {
        if bytes.starts_with(wheel::MAGIC) {
            return Ok(Self::Wheel(Wheel::open(path, bytes)?));
        }
        Ok(Self::File(InputFile::named(path, bytes, transaction)?))
    }

    pub fn open_all(paths: &[PathBuf], transaction: &mut Transaction) -> Result<Vec<Self>> {
        paths.iter().map(|path| Self::open(path, transaction)).collect()
    }

    /// As the user gave it.
    pub fn path(&self) -> &Path {
        match self {
            Self::File(file) => &file.path,
            Self::Directory(directory) => &directory.path,
            Self::Wheel(wheel) => &wheel.path,
        }
    }

    /// The files that may hold device code, in an order that depends only on their names.
    pub fn files(&self) -> Vec<&InputFile> {
        match self {
            Self::File(file) => vec![file],
            Self::Directory(directory) => directory.sources().flat_map(Self::files).collect(),
            Self::Wheel(wheel) => wheel.files.iter().collect(),
        }
    }

    /// Writes a copy with `changes` to `output`, which may be the source itself.
    pub fn write(
        &self,
        changes: &Changes,
        output: &Path,
        transaction: &mut Transaction,
        workers: &Workers,
    ) -> Result<()> {
        if let Self::Directory(directory) = self {
            return directory.write(changes, output, transaction, workers);
        }

        let contents = self.contents(changes, workers)?;
        transaction.write(&Output::new(output)?.with_permissions_of(self.path()), &contents)
    }

    fn is_changed_by(&self, changes: &Changes) -> bool {
        self.files().iter().any(|file| changes.contains_key(&file.path))
    }

    /// The bytes of a file or a wheel, with `changes`.
    fn contents(&self, changes: &Changes, workers: &Workers) -> Result<Rope> {
        match self {
            Self::File(file) => file.contents(changes, &workers.spool),
            Self::Wheel(wheel) => wheel.contents(changes, workers),
            Self::Directory(directory) => bail!("{} is a directory", directory.path.display()),
        }
    }
}
