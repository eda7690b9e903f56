//! The one private directory that holds all of a link's temporary files.

use super::{file_name, signals, without_path};
use anyhow::{Context, Result};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::TempDir;

const MAX_NAME_LENGTH: usize = 64;

pub struct Scratch {
    /// The name under which tools see the directory.
    path: PathBuf,
    /// What every file's name starts with: the output's name, sanitized.
    stem: String,
    next_number: AtomicUsize,
    /// `None` if the files are kept.
    directory: Option<TempDir>,
    /// The descriptor that `path` leads through, if it does.
    _descriptor: Option<File>,
}

impl Scratch {
    /// Makes the directory in `parent`, for the link that writes `output`.
    pub fn new(parent: &Path, output: &Path) -> Result<Self> {
        let directory = make_private_directory(parent)
            .with_context(|| format!("cannot make a scratch directory in {}", parent.display()))?;
        let mut path = directory.path().to_owned();

        // LLVM's tools take a per cent sign in a path for a placeholder, and NVIDIA's take a
        // comma for a separator. Through an open descriptor the directory has neither.
        let mut descriptor = None;
        if path.as_os_str().as_bytes().iter().any(|byte| b"%,".contains(byte)) {
            let file = File::open(&path)?;
            path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
            descriptor = Some(file);
        }

        Ok(Self {
            path,
            stem: sanitized_file_name(output),
            next_number: 0.into(),
            directory: Some(directory),
            _descriptor: descriptor,
        })
    }

    /// Uses the current directory instead, and removes nothing.
    pub fn kept(output: &Path) -> Self {
        Self {
            path: PathBuf::new(),
            stem: sanitized_file_name(output),
            next_number: 0.into(),
            directory: None,
            _descriptor: None,
        }
    }

    pub fn is_kept(&self) -> bool {
        self.directory.is_none()
    }

    pub fn directory(&self) -> &Path {
        &self.path
    }

    /// `OUTPUT.suffix` in the directory.
    pub fn file(&self, suffix: &str) -> PathBuf {
        self.path.join(format!("{}.{suffix}", self.stem))
    }

    /// A name that no other call returns.
    pub fn numbered(&self, extension: &str) -> PathBuf {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        self.file(&format!("{number}.{extension}"))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A child that still ran could put files back.
        if signals::check().is_err() {
            signals::stop_descendants();
        }
    }
}

fn make_private_directory(parent: &Path) -> io::Result<TempDir> {
    // Linkers tidy the paths that they report, and we must recognise ours in their messages.
    let parent = parent.canonicalize()?;
    let mut builder = tempfile::Builder::new();
    builder.prefix("offlink-").permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(parent).map_err(without_path)
}

/// The last component of `path`, fit to start a file's name.
pub fn sanitized_file_name(path: &Path) -> String {
    match sanitize(&file_name(path)).trim_start_matches(['-', '.']) {
        "" => "out".into(),
        name => name.into(),
    }
}

/// `text` with an underscore for each character that a tool or file system may give a meaning to.
pub fn sanitize(text: &str) -> String {
    let characters = text.chars().take(MAX_NAME_LENGTH);
    characters.map(|c| if is_safe_in_file_name(c) { c } else { '_' }).collect()
}

pub fn is_safe_in_file_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+-._".contains(character)
}
