//! `offlink prune`: writes a file again with code for fewer GPUs.

use super::size;
use crate::container::{self, Data, FoundImage};
use crate::rewrite::prune::Pruner;
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::report::{self, list_all};
use crate::sys::signals;
use crate::sys::spool::Spool;
use crate::target::Arch;
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// Remove the device code that the given GPUs cannot use
///
/// Bundles, objects and archives shrink. A linked HIP program or library keeps its size, but
/// the removed images become zeros, which cost nothing in a package.
#[derive(clap::Args)]
pub struct Args {
    /// The target IDs to keep, such as gfx90a or gfx90a:xnack+
    #[arg(long, required = true, value_name = "ID", value_delimiter = ',')]
    keep: Vec<String>,
    file: PathBuf,
    /// The result, which may be FILE itself
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        signals::watch()?;
        let name = self.file.display();
        let bytes = Blob::open(&self.file)?;
        let root = container::parse(Data::Shared(bytes)).with_context(|| name.to_string())?;
        let images = root.images();

        let pruner = Pruner::new(self.keep.iter().map(|id| Arch::new(id.trim())).collect());
        self.check_gpus(&pruner, &images)?;

        let spool = Spool::with_files_in(environment.temporary_directory());
        let pruned = pruner.prune(&root, &spool).with_context(|| name.to_string())?;
        pruned.publish(&self.output, self.file.metadata()?.permissions().mode())?;

        // A summary on standard output would become a part of the file.
        if self.output.as_os_str() == "-" {
            return Ok(());
        }
        super::print(summary(&pruner, &images))
    }

    /// Warns if the file has no code for some of the GPUs, and fails if it has none for any.
    fn check_gpus(&self, pruner: &Pruner, images: &[FoundImage]) -> Result<()> {
        let name = self.file.display();
        let targets: BTreeSet<_> = images.iter().map(|image| image.label.target()).collect();
        if targets.is_empty() {
            bail!("{name} holds no device code");
        }

        let missing = pruner.gpus_without_code(&targets);
        if missing.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{name} has no code for {}, only for {}",
            list_all(&missing),
            list_all(&targets)
        );
        if missing.len() == pruner.gpus().len() {
            bail!("{message}, so nothing would be left");
        }
        report::warning(message);
        Ok(())
    }
}

fn summary(pruner: &Pruner, images: &[FoundImage]) -> String {
    let mut removed = 0;
    let mut removed_size = 0;
    for image in images {
        if !pruner.keeps(&image.label.target()) {
            removed += 1;
            removed_size += image.data.stored_size();
        }
    }
    format!("removed {removed} of {} images, {}\n", images.len(), size(removed_size))
}
