//! `offlink prune`: writes a file again with code for fewer GPUs.

use super::{size, with_files};
use crate::container::{self, ContainerError, Edits, FoundImage};
use crate::files::{Changes, Contents, InputFile, Source};
use crate::rewrite::prune::{Coverage, Pruner};
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::report::list_all;
use crate::sys::rope::Rope;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use crate::target::Arch;
use anyhow::{Context, Result, anyhow, bail};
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
    /// A file, a directory or a Python wheel
    file: PathBuf,
    /// The result, which may be FILE itself
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

/// What became of one file that has device code.
enum Outcome {
    Pruned(PrunedFile),
    LeftWhole(anyhow::Error),
}

struct PrunedFile {
    /// `None` if it keeps every image.
    contents: Option<Rope>,
    totals: Totals,
    warnings: Vec<String>,
}

#[derive(Default)]
struct Totals {
    images: usize,
    removed: usize,
    removed_size: u64,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let is_standard_output = Output::new(&self.output)?.is_standard_output();
        let Totals { images, removed, removed_size } =
            with_files(environment, |transaction, workers| self.prune(transaction, workers))?;

        if is_standard_output {
            return Ok(());
        }
        super::print(format!("removed {removed} of {images} images, {}\n", size(removed_size)))
    }

    fn prune(&self, transaction: &mut Transaction, workers: &Workers) -> Result<Totals> {
        let source = Source::open(&self.file, transaction)?;
        let pruner = Pruner::new(self.keep.iter().map(|id| Arch::new(id.trim())).collect());
        let outcomes =
            workers.try_map(source.files(), |file| prune_file(file, &pruner, workers))?;

        let mut changes = Changes::new();
        let mut totals = Totals::default();
        let mut refusals = Vec::new();
        for (file, outcome) in source.files().into_iter().zip(outcomes) {
            match outcome {
                Some(Outcome::Pruned(pruned)) => {
                    pruned.warnings.into_iter().for_each(|warning| workers.warn(warning));
                    changes.extend(pruned.contents.map(|contents| (file.path.clone(), contents)));
                    totals.add(&pruned.totals);
                }
                Some(Outcome::LeftWhole(why)) => refusals.push(why),
                None => {}
            }
        }

        // One file is no reason to give up on a package, but a mere copy would be no success.
        if totals.images == 0 {
            let no_code = anyhow!("{} holds no device code", self.file.display());
            return Err(refusals.into_iter().next().unwrap_or(no_code));
        }
        for why in refusals {
            workers.warn(format!("{why:#}; it is left whole"));
        }

        source.write(&changes, &self.output, transaction, workers)?;
        Ok(totals)
    }
}

/// `None` if the file has no device code.
fn prune_file(file: &InputFile, pruner: &Pruner, workers: &Workers) -> Result<Option<Outcome>> {
    let name = file.name(None);
    let tree = match file.read(&workers.spool)? {
        Contents::Tree(tree) => tree,
        Contents::Unread(why) => return Ok(Some(Outcome::LeftWhole(anyhow!("{name}: {why}")))),
        Contents::Foreign => return Ok(None),
    };
    let images = tree.images();
    if images.is_empty() {
        return Ok(None);
    }

    let decision = pruner.decide(&tree.groups());
    let warnings = match check_gpus(&name, &decision.coverage, &images) {
        Ok(warnings) => warnings,
        Err(why) => return Ok(Some(Outcome::LeftWhole(why))),
    };

    let totals = Totals::of(&decision.edits, &images);
    let contents = match container::rebuild(&tree, &decision.edits, &workers.spool) {
        Ok(contents) => (totals.removed > 0).then_some(contents),
        Err(ContainerError::Unsupported(why)) => {
            return Ok(Some(Outcome::LeftWhole(anyhow!("{name}: {why}"))));
        }
        Err(error) => return Err(error).context(name),
    };
    Ok(Some(Outcome::Pruned(PrunedFile { contents, totals, warnings })))
}

/// Returns a warning for each GPU that the file lacks code for, and fails if it has none for any.
fn check_gpus(name: &str, coverage: &[Coverage], images: &[FoundImage]) -> Result<Vec<String>> {
    let targets = list_all(BTreeSet::from_iter(images.iter().map(|image| image.label.target())));
    if coverage.iter().all(|gpu| gpu.best_path.is_none()) {
        let gpus = list_all(coverage.iter().map(|gpu| &gpu.gpu));
        bail!("{name} has no code for {gpus}, only for {targets}, so nothing would be left");
    }

    let mut warnings = Vec::new();
    for Coverage { gpu, best_path, gaps } in coverage {
        if best_path.is_none() {
            warnings.push(format!("{name} has no code for {gpu}, only for {targets}"));
        } else if !gaps.is_empty() {
            let count = gaps.len();
            warnings.push(format!("{name} has no code for {gpu} in {count} of its fat binaries"));
        }
    }
    Ok(warnings)
}

impl Totals {
    fn of(edits: &Edits, images: &[FoundImage]) -> Self {
        let removed = images.iter().filter(|image| edits.dropped.contains(&image.id));
        let removed_size = removed.map(|image| image.data.stored_size()).sum();
        Self { images: images.len(), removed: edits.dropped.len(), removed_size }
    }

    fn add(&mut self, other: &Self) {
        self.images += other.images;
        self.removed += other.removed;
        self.removed_size += other.removed_size;
    }
}
