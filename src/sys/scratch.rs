//! The one private directory that holds all of a link's temporary files.

use super::{file_name, rope, signals};
use anyhow::{Context, Result};
use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::TempDir;

pub struct Scratch {
    /// The name under which tools see the directory.
    path: PathBuf,
    /// What every file's name starts with: the output's name, made harmless.
    stem: String,
    next_number: AtomicUsize,
    directory: Option<TempDir>,
    _alias: Option<File>,
}

impl Scratch {
    /// Makes the directory in `parent`.
    pub fn new(parent: &Path, output: &Path) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("offlink-").permissions(Permissions::from_mode(0o700));
        // Linkers tidy the paths that they report, and we must recognise ours in their words.
        let directory = (parent.canonicalize().and_then(|parent| builder.tempdir_in(parent)))
            .map_err(rope::without_path)
            .with_context(|| format!("cannot make a scratch directory in {}", parent.display()))?;
        // LLVM's tools take a per cent sign in a path for a placeholder, and NVIDIA's take a
        // comma for a separator. Through an open descriptor the directory has neither.
        let is_awkward = directory.path().as_os_str().as_bytes().iter().any(|b| b"%,".contains(b));
        let alias = is_awkward.then(|| File::open(directory.path())).transpose()?;
        let path = match &alias {
            Some(alias) => format!("/proc/{}/fd/{}", std::process::id(), alias.as_raw_fd()).into(),
            None => directory.path().into(),
        };
        Ok(Self {
            path,
            stem: sanitized_file_name(output),
            next_number: 0.into(),
            directory: Some(directory),
            _alias: alias,
        })
    }

    /// Uses the current directory instead, and removes nothing.
    pub fn kept(output: &Path) -> Self {
        let stem = sanitized_file_name(output);
        Self { path: PathBuf::new(), stem, next_number: 0.into(), directory: None, _alias: None }
    }

    pub fn is_kept(&self) -> bool {
        self.directory.is_none()
    }

    pub fn directory(&self) -> &Path {
        &self.path
    }

    /// Where children should put their own temporaries, if not where they would anyway.
    pub fn for_children(&self) -> Option<&Path> {
        (!self.is_kept()).then_some(&self.path)
    }

    /// `OUTPUT.suffix` in the directory.
    pub fn file(&self, suffix: &str) -> PathBuf {
        self.path.join(format!("{}.{suffix}", self.stem))
    }

    /// A name that no other call returns.
    pub fn numbered(&self, extension: &str) -> PathBuf {
        self.file(&format!("{}.{extension}", self.next_number.fetch_add(1, Ordering::Relaxed)))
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

/// The last component of `path`, fit to start a file's name.
pub fn sanitized_file_name(path: &Path) -> String {
    match sanitize(&file_name(path)).trim_start_matches(['-', '.']) {
        "" => "out".into(),
        name => name.into(),
    }
}

/// `text` in letters that no tool or file system gives a meaning to.
pub fn sanitize(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "+-._".contains(letter);
    text.chars().take(64).map(|letter| if is_plain(letter) { letter } else { '_' }).collect()
}
