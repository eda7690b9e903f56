//! A directory and all that is below it. Symbolic links are kept as links, and never followed.

use super::wheel::{self, Wheel};
use super::{Changes, InputFile, Source};
use crate::container::{self, RECOGNITION_SIZE};
use crate::sys::output::{Output, StagedDirectory};
use crate::sys::signals;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// A copy has another owner, so it never gets the set-ID bits.
const FILE_MODE_BITS: u32 = 0o777;

pub struct Directory {
    pub(super) path: PathBuf,
    /// Each directory comes before what it holds. The first entry is the directory itself.
    entries: Vec<Entry>,
}

struct Entry {
    relative_path: PathBuf,
    metadata: Metadata,
    kind: EntryKind,
}

enum EntryKind {
    Directory,
    SymbolicLink,
    /// Another name for the earlier entry with this relative path.
    HardLink(PathBuf),
    /// A wheel, or a file that may hold device code.
    Source(Source),
    OtherFile,
    /// A pipe, a socket or a device.
    Special,
}

impl Directory {
    pub(super) fn open(path: &Path, transaction: &mut Transaction) -> Result<Self> {
        let mut entries = Vec::new();
        let mut first_names = HashMap::<_, PathBuf>::new();

        // With a slash at its end, even a symbolic link stands for the directory.
        for found in WalkDir::new(path.join("")).sort_by_file_name() {
            let found = found.map_err(|error| cannot_walk(path, error))?;
            let metadata = fs::symlink_metadata(found.path());
            let metadata = metadata.with_context(|| cannot_read(found.path()))?;
            let relative_path = found.path().strip_prefix(path)?.to_owned();
            let inode = (metadata.dev(), metadata.ino());

            let kind = if metadata.is_dir() {
                EntryKind::Directory
            } else if metadata.is_symlink() {
                EntryKind::SymbolicLink
            } else if !metadata.is_file() {
                EntryKind::Special
            } else if let Some(first_name) = first_names.get(&inode) {
                EntryKind::HardLink(first_name.clone())
            } else {
                first_names.insert(inode, relative_path.clone());
                open_file(found.path(), transaction)?
            };
            entries.push(Entry { relative_path, metadata, kind });
        }
        Ok(Self { path: path.into(), entries })
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.entries.iter().filter_map(|entry| match &entry.kind {
            EntryKind::Source(source) => Some(source),
            _ => None,
        })
    }

    pub(super) fn write(
        &self,
        changes: &Changes,
        output: &Path,
        transaction: &mut Transaction,
        workers: &Workers,
    ) -> Result<()> {
        if output.canonicalize().ok() == Some(self.path.canonicalize()?) {
            return self.edit_in_place(changes, transaction, workers);
        }

        let staged = StagedDirectory::new(output)?;
        self.copy_to(staged.path(), changes, workers)
            .with_context(|| format!("cannot write {}", output.display()))?;
        transaction.add(staged.into());
        Ok(())
    }

    fn edit_in_place(
        &self,
        changes: &Changes,
        transaction: &mut Transaction,
        workers: &Workers,
    ) -> Result<()> {
        for source in self.sources().filter(|source| source.is_changed_by(changes)) {
            let contents = source.contents(changes, workers)?;
            transaction.write(&Output::exactly_at(source.path()), &contents)?;
        }
        Ok(())
    }

    /// Fills `copy`, which is an empty directory of ours.
    fn copy_to(&self, copy: &Path, changes: &Changes, workers: &Workers) -> Result<()> {
        for entry in &self.entries[1..] {
            signals::check()?;
            self.copy_entry(entry, copy, changes, workers)
                .with_context(|| entry.relative_path.display().to_string())?;
        }

        // A directory may be read-only, so it gets its mode once it is full.
        for entry in self.entries.iter().rev().filter(|entry| entry.metadata.is_dir()) {
            fs::set_permissions(copy.join(&entry.relative_path), entry.metadata.permissions())?;
        }
        Ok(())
    }

    fn copy_entry(
        &self,
        entry: &Entry,
        copy: &Path,
        changes: &Changes,
        workers: &Workers,
    ) -> Result<()> {
        let old = self.path.join(&entry.relative_path);
        let new = copy.join(&entry.relative_path);
        match &entry.kind {
            EntryKind::Directory => fs::create_dir(new)?,
            EntryKind::SymbolicLink => symlink(old.read_link()?, new)?,
            EntryKind::HardLink(first_name) => fs::hard_link(copy.join(first_name), new)?,
            EntryKind::Source(source) if source.is_changed_by(changes) => {
                source.contents(changes, workers)?.write_to(&entry.create_at(&new)?)?;
            }
            EntryKind::Source(_) | EntryKind::OtherFile => {
                let mut file = entry.create_at(&new)?;
                io::copy(&mut File::open(old)?, &mut file)?;

                // Python compiles a source file again if its time has changed.
                file.set_modified(entry.metadata.modified()?)?;
            }
            EntryKind::Special => bail!("a pipe, a socket or a device cannot be copied"),
        }
        Ok(())
    }
}

impl Entry {
    /// A new file with this entry's permissions.
    fn create_at(&self, path: &Path) -> io::Result<File> {
        let file = File::create_new(path)?;
        file.set_permissions(Permissions::from_mode(self.metadata.mode() & FILE_MODE_BITS))?;
        Ok(file)
    }
}

/// Maps the file only if its first bytes make that worthwhile.
fn open_file(path: &Path, transaction: &mut Transaction) -> Result<EntryKind> {
    let start = read_start(path).with_context(|| cannot_read(path))?;

    let source = if path.extension() == Some("whl".as_ref()) && start.starts_with(wheel::MAGIC) {
        Source::Wheel(Wheel::open(path, transaction.open(path)?)?)
    } else if container::is_known_format(&start) {
        Source::File(InputFile::in_directory(path.into(), transaction.open(path)?))
    } else {
        return Ok(EntryKind::OtherFile);
    };
    Ok(EntryKind::Source(source))
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(RECOGNITION_SIZE);
    File::open(path)?.take(RECOGNITION_SIZE as u64).read_to_end(&mut start)?;
    Ok(start)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn cannot_walk(root: &Path, error: walkdir::Error) -> anyhow::Error {
    let context = cannot_read(error.path().unwrap_or(root));
    match error.into_io_error() {
        Some(cause) => anyhow::Error::from(cause).context(context),
        None => anyhow::Error::msg(context),
    }
}
