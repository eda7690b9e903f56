use super::{PACKAGERS, WRAPPER};
use crate::sys::environment::Environment;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

const LINKERS: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];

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
            Some(directory) => fill(&std::path::absolute(directory)?, &program()?)?,
            None => directory(environment)?,
        };
        super::print_path(&directory)
    }
}

pub fn directory(environment: &Environment) -> Result<PathBuf> {
    let program = program()?;
    let installed = program.ancestors().nth(2).map(|prefix| prefix.join("libexec/offlink"));
    if let Some(installed) =
        installed.filter(|directory| names().all(|name| leads_to(&directory.join(name), &program)))
    {
        return Ok(installed);
    }
    // One per executable, so that two builds of offlink do not take each other's.
    let name = format!("shim-{}", &blake3::hash(program.as_os_str().as_bytes()).to_hex()[..12]);
    let cache = environment
        .variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(environment.home_directory()?.join(".cache")));
    let in_cache = cache.and_then(|cache| fill(&cache.join("offlink").join(&name), &program).ok());
    // Package builds often have no home directory.
    in_cache
        .map_or_else(|| fill(&private_temporary_directory(environment)?.join(&name), &program), Ok)
}

fn program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find the offlink executable")
}

fn names() -> impl Iterator<Item = &'static str> {
    [WRAPPER].into_iter().chain(PACKAGERS).chain(LINKERS)
}

fn leads_to(link: &Path, program: &Path) -> bool {
    link.canonicalize().is_ok_and(|real| real == program)
}

/// Several builds may do this at once.
fn fill(directory: &Path, program: &Path) -> Result<PathBuf> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    let missing: Vec<_> =
        names().map(|name| directory.join(name)).filter(|link| !leads_to(link, program)).collect();
    let is_foreign = |link: &&PathBuf| link.exists() && !crate::toolchain::is_offlink(link);
    if let Some(foreign) = missing.iter().find(is_foreign) {
        bail!("{} exists and is not offlink; choose an empty directory", foreign.display());
    }
    for link in missing {
        let fresh = tempfile::Builder::new().make_in(directory, |path| symlink(program, path));
        fresh
            .and_then(|fresh| Ok(fresh.persist(&link)?))
            .with_context(|| format!("cannot make {}", link.display()))?;
    }
    Ok(directory.into())
}

fn private_temporary_directory(environment: &Environment) -> Result<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let directory = environment.temporary_directory().join(format!("offlink-shims-{user}"));
    match DirBuilder::new().mode(0o700).create(&directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            bail!("cannot make {}: {error}", directory.display())
        }
        _ => ensure!(
            directory.symlink_metadata()?.uid() == user,
            "{} belongs to another user",
            directory.display()
        ),
    }
    Ok(directory)
}
