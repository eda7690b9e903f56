//! A new directory, which is filled under a temporary name and then appears as a whole.

use super::destination::directory_of;
use super::{Commit, StagedOutput, TEMPORARY_PREFIX, cannot_write};
use crate::sys::{signals, without_path};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct StagedDirectory {
    name: PathBuf,
    /// Where `name` leads.
    destination: PathBuf,
    staged: TempDir,
}

impl StagedDirectory {
    pub fn new(name: &Path) -> Result<Self> {
        signals::watch()?;
        Self::beside(name).with_context(|| cannot_write(name))
    }

    fn beside(name: &Path) -> Result<Self> {
        ensure!(name != "-", "the result is a directory");

        // Merging would mix old files into the result, and replacing would destroy them.
        let mut destination = name.to_owned();
        if name.symlink_metadata().is_ok() {
            let is_empty = name.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            ensure!(is_empty, "it exists, and is not an empty directory");
            destination = name.canonicalize()?;
        }

        let mut builder = tempfile::Builder::new();
        let staged = builder.prefix(TEMPORARY_PREFIX).tempdir_in(directory_of(&destination));
        Ok(Self { name: name.into(), destination, staged: staged.map_err(without_path)? })
    }

    /// Where to put the contents.
    pub fn path(&self) -> &Path {
        self.staged.path()
    }
}

impl From<StagedDirectory> for StagedOutput {
    fn from(StagedDirectory { name, destination, staged }: StagedDirectory) -> Self {
        Self { name, commit: Commit::RenameDirectory { staged, path: destination } }
    }
}
