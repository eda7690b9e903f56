//! `offlink completions`: shell completions and man pages, which clap derives from the subcommands.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// Print completions for a shell, or write the man pages
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    shell: Option<clap_complete::Shell>,
    /// Write the man pages to this directory instead
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(directory) = self.man {
            return write_man_pages(&directory)
                .with_context(|| format!("cannot write man pages to {}", directory.display()));
        }

        // Clap would panic if it wrote to a closed pipe itself.
        let mut script = Vec::new();
        if let Some(shell) = self.shell {
            clap_complete::generate(shell, &mut super::command(), "offlink", &mut script);
        }
        super::print(script)
    }
}

fn write_man_pages(directory: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(super::command(), directory)
}
