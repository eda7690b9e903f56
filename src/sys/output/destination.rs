//! Finds out what an output's name leads to.

use rustix::fs::{PROC_SUPER_MAGIC, statfs};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Linux follows no more symbolic links than this.
const MAX_LINKS: usize = 40;

pub enum Destination {
    /// `-`, or another name for the file that is our standard output.
    StandardOutput,
    /// A pipe, a device, or a file that is open under a descriptor such as `/dev/fd/3`. Its reader
    /// waits on that very file, so it must be written through and never replaced.
    Stream,
    /// A regular file, or the place for a new one. The last component is not a symbolic link.
    File(PathBuf),
}

impl Destination {
    pub fn of(name: &Path) -> io::Result<Self> {
        if name == "-" {
            return Ok(Self::StandardOutput);
        }

        // The kernel follows the links first, because it may forbid one in a sticky directory.
        let existing = metadata_if_present(name)?;
        let is_special = existing.as_ref().is_some_and(|file| !file.is_file());
        if !is_special && let Some(path) = follow_links(name)? {
            return Ok(Self::File(path));
        }

        // Opening standard output again would truncate a file that the shell appends to.
        if existing.is_some_and(|file| is_standard_output(&file)) {
            return Ok(Self::StandardOutput);
        }
        Ok(Self::Stream)
    }
}

fn metadata_if_present(path: &Path) -> io::Result<Option<Metadata>> {
    match path.metadata() {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// A descriptor of our own for standard output, without the buffering of `io::Stdout`.
pub fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub fn directory_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.dev() == other.dev() && one.ino() == other.ino()
}

fn is_standard_output(file: &Metadata) -> bool {
    let output = standard_output().and_then(|output| output.metadata());
    output.is_ok_and(|output| is_same_file(&output, file))
}

/// The end of the chain of symbolic links at `name`, which need not exist. Returns `None` if a link
/// is in `/proc`, where it stands for an open descriptor and its text is only a description.
fn follow_links(name: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = name.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(Some(path));
        }

        let directory = directory_of(&path);
        if statfs(&directory)?.f_type == PROC_SUPER_MAGIC {
            return Ok(None);
        }
        path = directory.join(path.read_link()?);
    }
    Err(rustix::io::Errno::LOOP.into())
}
