//! `offlink prune`: writes a file again with code for fewer GPUs.

use super::size;
use crate::container::{self, Data, FoundImage};
use crate::rewrite::prune::Pruner;
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::report::{self, list_all};
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::target::Arch;
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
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
        let spool = Spool::with_files_in(environment.temporary_directory());
        let output = Output::new(&self.output)?.with_permissions_of(&self.file);
        let summary =
            Transaction::run(&spool, |transaction| self.prune(&output, transaction, &spool))?;

        if output.is_standard_output() {
            return Ok(());
        }
        super::print(summary)
    }

    /// Returns a summary for the user.
    fn prune(
        &self,
        output: &Output,
        transaction: &mut Transaction,
        spool: &Spool,
    ) -> Result<String> {
        let name = self.file.display();
        let bytes = transaction.open(&self.file)?;
        let root = container::parse(Data::Shared(bytes)).with_context(|| name.to_string())?;
        let images = root.images();

        let pruner = Pruner::new(self.keep.iter().map(|id| Arch::new(id.trim())).collect());
        self.check_gpus(&pruner, &images)?;

        let pruned = pruner.prune(&root, spool).with_context(|| name.to_string())?;
        transaction.write(output, &pruned)?;
        Ok(summary(&pruner, &images))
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
