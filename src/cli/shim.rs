//! `offlink shim`: a directory of links to offlink, under the names that compilers look for.

use super::LINKERS;
use super::links::Links;
use crate::sys::environment::Environment;
use anyhow::Result;
use std::path::PathBuf;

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
        let links = Links::new(LINKERS.map(String::from))?;
        let directory = match self.directory {
            Some(directory) => links.make_in(&std::path::absolute(directory)?)?,
            None => default_directory(&links, environment)?,
        };
        super::print_path(&directory)
    }
}

fn default_directory(links: &Links, environment: &Environment) -> Result<PathBuf> {
    if let Some(bin) = links.executable.parent()
        && let Some(prefix) = bin.parent()
    {
        let installed = prefix.join("libexec/offlink");
        if links.are_in(&installed) {
            return Ok(installed);
        }
    }

    if let Some(cache) = user_cache_directory(environment)
        && let Ok(directory) = links.make_in(&cache.join("offlink").join(links.unique_name("shim")))
    {
        return Ok(directory);
    }

    // Package builds often have no home directory.
    links.make_private(environment.temporary_directory(), "shim")
}

fn user_cache_directory(environment: &Environment) -> Option<PathBuf> {
    match environment.variable("XDG_CACHE_HOME") {
        Some(directory) => Some(directory.into()),
        None => Some(environment.home_directory()?.join(".cache")),
    }
}
