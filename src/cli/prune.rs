//! `offlink prune`: writes a file again with code for fewer GPUs.

use super::size;
use crate::container::{self, Data, Edits, FoundImage};
use crate::rewrite::prune::{Coverage, Pruner};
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
        let decision = pruner.decide(&root.groups());
        self.check_gpus(&decision.coverage, &images)?;

        let pruned = container::rebuild(&root, &decision.edits, spool);
        transaction.write(output, &pruned.with_context(|| name.to_string())?)?;
        Ok(summary(&decision.edits, &images))
    }

    /// Warns if the file lacks code for some of the GPUs, and fails if it has none for any.
    fn check_gpus(&self, coverage: &[Coverage], images: &[FoundImage]) -> Result<()> {
        let name = self.file.display();
        let targets: BTreeSet<_> = images.iter().map(|image| image.label.target()).collect();
        if targets.is_empty() {
            bail!("{name} holds no device code");
        }

        let targets = list_all(&targets);
        if coverage.iter().all(|gpu| gpu.best_path.is_none()) {
            let gpus = list_all(coverage.iter().map(|gpu| &gpu.gpu));
            bail!("{name} has no code for {gpus}, only for {targets}, so nothing would be left");
        }

        for Coverage { gpu, best_path, gaps } in coverage {
            if best_path.is_none() {
                report::warning(format!("{name} has no code for {gpu}, only for {targets}"));
            } else if !gaps.is_empty() {
                let count = gaps.len();
                report::warning(format!(
                    "{name} has no code for {gpu} in {count} of its fat binaries"
                ));
            }
        }
        Ok(())
    }
}

fn summary(edits: &Edits, images: &[FoundImage]) -> String {
    let removed = images.iter().filter(|image| edits.dropped.contains(&image.id));
    let removed_size = removed.map(|image| image.data.stored_size()).sum();
    format!("removed {} of {} images, {}\n", edits.dropped.len(), images.len(), size(removed_size))
}
