use super::{print, size};
use crate::cache::{Cache, FORMAT_VERSION, parse_size};
use crate::sys::environment::Environment;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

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
        // The first link makes the directory, and scripts clear or count before it.
        let exists = directory.exists();
        ensure!(!exists || directory.is_dir(), "{} is not a directory", directory.display());
        let cache = Cache::new(&directory, self.size.or(options.cache_size));
        let removed = match self.action {
            Action::Trim => cache.trim(cache.size_limit)?,
            Action::Clear => cache.trim(0)?,
            Action::Stats => {
                let usage = cache.usage();
                let (used, limit) = (size(usage.bytes), size(cache.size_limit));
                let remark = if exists { "" } else { " (does not exist)" };
                return print(format!(
                    "directory  {}{remark}\nformat     {FORMAT_VERSION}\nentries    {}\nsize       {used} of {limit}\n",
                    directory.display(),
                    usage.entries
                ));
            }
        };
        print(format!("removed {} entries, {}\n", removed.entries, size(removed.bytes)))
    }
}
