//! `offlink cache`: counts, trims or clears the cache.

use super::{print, size};
use crate::cache::{Cache, FORMAT_VERSION, parse_size};
use crate::sys::environment::Environment;
use anyhow::{Context, Result, ensure};
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Show, trim or empty the cache of device links
#[derive(clap::Args)]
pub struct Args {
    action: Action,
    /// The cache; OFFLINK_CACHE_DIR by default
    #[arg(long, visible_alias = "cache-dir", alias = "wrapper-cache-dir")]
    dir: Option<PathBuf>,
    /// The size limit, such as 500M; OFFLINK_CACHE_SIZE or 5G by default
    #[arg(long, visible_alias = "max-size", alias = "wrapper-cache-size", value_parser = parse_size)]
    size: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Count the entries and their bytes
    Stats,
    /// Remove the entries used longest ago until the rest fit the limit
    Trim,
    /// Remove every entry
    Clear,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let options = crate::args::from_environment(environment)?;
        let directory = self
            .dir
            .or(options.cache_dir)
            .context("no cache is named; set OFFLINK_CACHE_DIR or pass --dir")?;

        // The first link makes the directory, and scripts clear or count the cache before that.
        if directory.exists() {
            ensure!(directory.is_dir(), "{} is not a directory", directory.display());
        }

        let cache = Cache::new(&directory, self.size.or(options.cache_size));
        match self.action {
            Action::Stats => print_stats(&cache, &directory),
            Action::Trim => trim(&cache, cache.size_limit),
            Action::Clear => trim(&cache, 0),
        }
    }
}

fn print_stats(cache: &Cache, directory: &Path) -> Result<()> {
    let usage = cache.usage();
    let remark = if directory.exists() { "" } else { " (does not exist)" };

    let mut text = String::new();
    writeln!(text, "directory  {}{remark}", directory.display())?;
    writeln!(text, "format     {FORMAT_VERSION}")?;
    writeln!(text, "entries    {}", usage.entries)?;
    writeln!(text, "size       {} of {}", size(usage.bytes), size(cache.size_limit))?;
    print(text)
}

fn trim(cache: &Cache, limit: u64) -> Result<()> {
    let removed = cache.trim(limit)?;
    print(format!("removed {} entries, {}\n", removed.entries, size(removed.bytes)))
}
