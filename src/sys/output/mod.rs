//! The one way in which a file reaches a user: whole, or not at all.
//!
//! [`Output::stage`] writes the contents to a temporary file beside their destination, and
//! [`StagedOutput::commit`] puts that in place. Between the two, a `Transaction` checks its
//! inputs. Dropping a staged output leaves the old file as it was.
//!
//! | The name leads to | The result |
//! |---|---|
//! | Nothing | A new file |
//! | A file that the command has read | An edit in place, as by GNU `strip`. The file keeps all its attributes and hard links |
//! | Another file | A replacement, with the old attributes but no privileges. Other hard links keep the old contents, as after a link |
//! | A pipe, a device or an open descriptor | The contents are written through, at once |

mod attributes;
mod destination;
mod directory;

pub use directory::StagedDirectory;

use super::blob::Blob;
use super::rope::Rope;
use super::{signals, without_path};
use anyhow::{Context, Result, bail};
use attributes::Attributes;
use destination::{Destination, directory_of, is_same_file, standard_output};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir, TempPath};

/// How the name of a file starts until it is committed.
pub const TEMPORARY_PREFIX: &str = ".offlink-tmp-";

const DEFAULT_MODE: u32 = 0o666;
const PERMISSION_BITS: u32 = 0o777;
const OWNER_BITS: u32 = 0o700;
const OWNER_READ_AND_WRITE: u32 = 0o600;

pub struct Output {
    /// As the user gave it.
    name: PathBuf,
    destination: Destination,
    /// The mode of a new file, before the umask.
    mode: u32,
}

/// Contents that are complete, but not yet in their place.
#[must_use]
pub struct StagedOutput {
    name: PathBuf,
    commit: Commit,
}

enum Commit {
    /// A stream has the contents already.
    Done,
    Rename {
        staged: TempPath,
        path: PathBuf,
    },
    RenameDirectory {
        staged: TempDir,
        path: PathBuf,
    },
    /// Only the old inode has the file's other hard links, or attributes that we may not give to
    /// a new one.
    Overwrite {
        staged: NamedTempFile,
        old: File,
        attributes: Attributes,
    },
}

/// Writes a file at once, for a caller that has no inputs to check.
pub fn publish(contents: &Rope, name: &Path) -> Result<()> {
    let staged = Output::new(name)?.stage(contents)?;
    signals::check()?;
    staged.commit()
}

impl Output {
    pub fn new(name: &Path) -> Result<Self> {
        let destination = Destination::of(name).with_context(|| cannot_write(name))?;
        Ok(Self { name: name.into(), destination, mode: DEFAULT_MODE })
    }

    /// The output at exactly `path`, even if a symbolic link or a pipe is there. This is for names
    /// that come from a file's contents, and not from the user.
    pub fn exactly_at(path: &Path) -> Self {
        Self { name: path.into(), destination: Destination::File(path.into()), mode: DEFAULT_MODE }
    }

    /// Gives a new file the permissions of `source`, as `cp` does. It never gets the set-ID bits,
    /// because it has another owner.
    pub fn with_permissions_of(mut self, source: &Path) -> Self {
        if let Ok(source) = source.metadata()
            && source.is_file()
        {
            self.mode = source.mode() & PERMISSION_BITS;
        }
        self
    }

    pub fn is_stream(&self) -> bool {
        !matches!(self.destination, Destination::File(_))
    }

    /// Whether anything that is printed would become a part of the contents.
    pub fn is_standard_output(&self) -> bool {
        matches!(self.destination, Destination::StandardOutput)
    }

    /// The regular file that the output would replace or write to.
    pub fn existing_file(&self) -> Option<Metadata> {
        let metadata = match &self.destination {
            Destination::StandardOutput => standard_output().and_then(|file| file.metadata()),
            Destination::Stream => self.name.metadata(),
            Destination::File(path) => path.symlink_metadata(),
        };
        metadata.ok().filter(Metadata::is_file)
    }

    pub fn stage(&self, contents: &Rope) -> Result<StagedOutput> {
        self.staged(match &self.destination {
            Destination::StandardOutput => write_through(standard_output(), contents),
            Destination::Stream => write_through(File::create(&self.name), contents),
            Destination::File(path) => self.prepare_replacement(contents, path),
        })
    }

    /// Stages `contents` that were made from the existing file.
    pub fn stage_edit(&self, contents: &Rope) -> Result<StagedOutput> {
        let Destination::File(path) = &self.destination else {
            bail!("{}: that would overwrite an input while it is read", cannot_write(&self.name));
        };
        self.staged(prepare_edit(contents, path))
    }

    fn staged(&self, commit: io::Result<Commit>) -> Result<StagedOutput> {
        let commit = commit.with_context(|| cannot_write(&self.name))?;
        Ok(StagedOutput { name: self.name.clone(), commit })
    }

    fn prepare_replacement(&self, contents: &Rope, path: &Path) -> io::Result<Commit> {
        let Some(old) = self.existing_file() else {
            let staged = write_beside(path, contents, self.mode)?;
            return Ok(Commit::rename(staged, path));
        };

        // Whoever may write to the directory may replace another user's file, which then becomes
        // their own. It is never open to more users than the old one was.
        let staged = write_beside(path, contents, self.mode & (old.mode() | OWNER_BITS))?;
        if let Ok(attributes) = Attributes::read(path, &old) {
            let _ = attributes.for_other_contents(self.mode).apply(staged.as_file());
        }
        Ok(Commit::rename(staged, path))
    }
}

impl StagedOutput {
    /// Maps what has been written. It is empty if that went through a stream, or is a directory.
    pub fn read_back(&self) -> Result<Blob> {
        match &self.commit {
            Commit::Rename { staged, .. } => Blob::open(staged),
            Commit::Overwrite { staged, .. } => Blob::open(staged.path()),
            Commit::Done | Commit::RenameDirectory { .. } => Ok(Blob::default()),
        }
    }

    pub fn commit(self) -> Result<()> {
        let result = match self.commit {
            Commit::Done => Ok(()),
            Commit::Rename { staged, path } => {
                staged.persist(path).map_err(|failure| failure.error.into())
            }
            Commit::RenameDirectory { staged, path } => rename_directory(staged, &path),
            Commit::Overwrite { staged, old, attributes } => overwrite(&old, staged, &attributes),
        };
        result.with_context(|| cannot_write(&self.name))
    }
}

impl Commit {
    /// The file is closed now, so that a command can stage more outputs than it may keep open.
    fn rename(staged: NamedTempFile, path: &Path) -> Self {
        Self::Rename { staged: staged.into_temp_path(), path: path.into() }
    }
}

fn rename_directory(staged: TempDir, path: &Path) -> Result<()> {
    std::fs::rename(staged.path(), path)?;
    let _ = staged.keep();
    Ok(())
}

fn write_through(stream: io::Result<File>, contents: &Rope) -> io::Result<Commit> {
    contents.write_to(stream?)?;
    Ok(Commit::Done)
}

fn write_beside(path: &Path, contents: &Rope, mode: u32) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX).permissions(Permissions::from_mode(mode));
    let staged = builder.tempfile_in(directory_of(path)).map_err(without_path)?;

    contents.write_to(staged.as_file())?;
    Ok(staged)
}

fn prepare_edit(contents: &Rope, path: &Path) -> io::Result<Commit> {
    let old = path.metadata()?;
    let attributes = Attributes::read(path, &old)?;
    let staged = write_beside(path, contents, OWNER_READ_AND_WRITE)?;
    let can_rename = old.nlink() == 1 && attributes.apply(staged.as_file()).is_ok();

    // The old contents exist nowhere else, so the new ones must be on the disk before those go.
    staged.as_file().sync_all()?;

    if can_rename {
        return Ok(Commit::rename(staged, path));
    }
    Ok(Commit::Overwrite { staged, old: open_to_overwrite(path, &old)?, attributes })
}

fn open_to_overwrite(path: &Path, expected: &Metadata) -> io::Result<File> {
    let file = File::options().write(true).open(path)?;
    if !is_same_file(&file.metadata()?, expected) {
        return Err(io::Error::other("another process has replaced it"));
    }
    Ok(file)
}

/// Copies `staged` over `old`. This cannot be atomic, so a full disk must show before the first
/// byte changes, and no signal that we can catch interrupts it.
fn overwrite(old: &File, staged: NamedTempFile, attributes: &Attributes) -> Result<()> {
    let length = staged.as_file().metadata()?.len();
    match fallocate(old, FallocateFlags::KEEP_SIZE, 0, length.max(1)) {
        Ok(()) | Err(Errno::OPNOTSUPP) => {}
        Err(error) => return Err(io::Error::from(error).into()),
    }

    if let Err(error) = copy_contents(staged.as_file(), old) {
        let (_, rescued) = staged.keep()?;
        let advice = format!("it is now damaged, but {} holds the result", rescued.display());
        return Err(anyhow::Error::from(error).context(advice));
    }

    // The write has cleared any privileges. Only the file's owner or root can restore them.
    let _ = attributes.apply(old);
    Ok(())
}

fn copy_contents(mut from: &File, mut to: &File) -> io::Result<()> {
    from.rewind()?;
    let length = io::copy(&mut from, &mut to)?;
    to.set_len(length)?;
    to.sync_all()
}

fn cannot_write(name: &Path) -> String {
    if name == "-" {
        return "cannot write to standard output".into();
    }
    format!("cannot write {}", name.display())
}
