//! `offlink shim`: a directory of links to offlink, under the names that compilers look for.

use super::{LINKERS, PACKAGERS, WRAPPER};
use crate::sys::environment::Environment;
use crate::toolchain::is_offlink;
use anyhow::{Context, Result, bail};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// Print a directory of links to offlink, for `clang -B` and `gcc -B`
///
/// The links have the names under which compilers look for the linker wrapper, the packager
/// and the linker. An installed offlink has the directory already; otherwise it is made in
/// the user's cache directory.
#[derive(clap::Args)]
pub struct Args {
    /// Make the links here instead
    directory: Option<PathBuf>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let directory = match self.directory {
            Some(directory) => make_links(&std::path::absolute(directory)?, &executable()?)?,
            None => default_directory(environment)?,
        };
        super::print_path(&directory)
    }
}

pub fn default_directory(environment: &Environment) -> Result<PathBuf> {
    let executable = executable()?;
    if let Some(bin) = executable.parent()
        && let Some(prefix) = bin.parent()
    {
        let installed = prefix.join("libexec/offlink");
        if missing_links(&installed, &executable).is_empty() {
            return Ok(installed);
        }
    }

    // Each executable has a directory of its own, so that two builds of offlink can run at once.
    let hash = blake3::hash(executable.as_os_str().as_bytes());
    let name = format!("shim-{}", &hash.to_hex()[..12]);
    if let Some(cache) = user_cache_directory(environment)
        && let Ok(directory) = make_links(&cache.join("offlink").join(&name), &executable)
    {
        return Ok(directory);
    }

    // Package builds often have no home directory.
    let private = private_directory_in(environment.temporary_directory())?;
    make_links(&private.join(&name), &executable)
}

fn executable() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find the offlink executable")
}

fn user_cache_directory(environment: &Environment) -> Option<PathBuf> {
    match environment.variable("XDG_CACHE_HOME") {
        Some(directory) => Some(directory.into()),
        None => Some(environment.home_directory()?.join(".cache")),
    }
}

/// The links that `directory` should have, and that do not lead to `executable` yet.
fn missing_links(directory: &Path, executable: &Path) -> Vec<PathBuf> {
    let mut missing = Vec::new();
    for name in [WRAPPER].into_iter().chain(PACKAGERS).chain(LINKERS) {
        let link = directory.join(name);
        if !link.canonicalize().is_ok_and(|target| target == executable) {
            missing.push(link);
        }
    }
    missing
}

/// Returns `directory`, once all its links lead to `executable`.
fn make_links(directory: &Path, executable: &Path) -> Result<PathBuf> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;

    let missing = missing_links(directory, executable);
    for link in &missing {
        if link.exists() && !is_offlink(link) {
            bail!("{} exists and is not offlink; choose an empty directory", link.display());
        }
    }

    for link in &missing {
        replace_link(link, directory, executable)
            .with_context(|| format!("cannot make {}", link.display()))?;
    }
    Ok(directory.into())
}

/// The link is renamed into its place, since several builds may make it at once.
fn replace_link(link: &Path, directory: &Path, executable: &Path) -> std::io::Result<()> {
    let new_link = tempfile::Builder::new().make_in(directory, |path| symlink(executable, path))?;
    Ok(new_link.persist(link)?)
}

/// A directory in which no other user can put a linker, though all may write to `parent`.
fn private_directory_in(parent: &Path) -> Result<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let directory = parent.join(format!("offlink-shims-{user}"));

    if let Err(error) = DirBuilder::new().mode(0o700).create(&directory)
        && error.kind() != ErrorKind::AlreadyExists
    {
        bail!("cannot make {}: {error}", directory.display());
    }
    if directory.symlink_metadata()?.uid() != user {
        bail!("{} belongs to another user", directory.display());
    }
    Ok(directory)
}
