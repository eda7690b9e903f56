use anyhow::{Context, Result};
use std::path::PathBuf;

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
            let write = || {
                std::fs::create_dir_all(&directory)
                    .and_then(|()| clap_mangen::generate_to(super::command(), &directory))
            };
            return write()
                .with_context(|| format!("cannot write man pages to {}", directory.display()));
        }
        let mut script = Vec::new();
        self.shell.into_iter().for_each(|shell| {
            clap_complete::generate(shell, &mut super::command(), "offlink", &mut script)
        });
        super::print(script)
    }
}
