//! Reads a file, a directory or a wheel once, and writes pruned copies of it.

use super::outcome::{FileOutcome, Gap, Outcome};
use crate::container::{self, ContainerError, Edits, FoundImage, Node};
use crate::fatbin::Image;
use crate::files::{Changes, Contents, InputFile, Source};
use crate::rewrite::lower::Lowerer;
use crate::rewrite::prune::{Decision, Keep, Pruner};
use crate::sys::blob::Blob;
use crate::sys::output::Output;
use crate::sys::report::list_all;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use crate::target::Target;
use crate::target::loading::LoadPath;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::Path;

pub struct Job<'a> {
    source: &'a Source,
    /// The files that have device code.
    files: Vec<DeviceFile<'a>>,
    /// Those whose device code we cannot read.
    unread: Vec<FileOutcome>,
    workers: &'a Workers,
}

struct DeviceFile<'a> {
    input: &'a InputFile,
    tree: Node<'static>,
}

impl<'a> Job<'a> {
    pub fn read(source: &'a Source, workers: &'a Workers) -> Result<Self> {
        let mut job = Self { source, files: Vec::new(), unread: Vec::new(), workers };
        let inputs = source.files();
        let contents = workers.try_map(inputs.clone(), |input| read_device_code(input, workers))?;
        for (input, contents) in inputs.into_iter().zip(contents) {
            match contents {
                Contents::Tree(tree) => job.files.push(DeviceFile { input, tree }),
                Contents::Unread(why) if input.is_named() => bail!("{}: {why}", input.name(None)),
                Contents::Unread(why) => job.unread.push(FileOutcome::refused(input, why)),
                Contents::Foreign => {}
            }
        }

        let is_empty = job.files.is_empty() && job.unread.is_empty();
        ensure!(!is_empty, "{} holds no device code", source.path().display());
        Ok(job)
    }

    pub fn targets(&self) -> BTreeSet<Target> {
        let images = self.files.iter().flat_map(|file| file.tree.images());
        images.map(|image| image.label.target()).collect()
    }

    pub fn write(
        &self,
        pruner: &Pruner,
        lowerer: Option<&Lowerer>,
        output: &Path,
        transaction: &mut Transaction,
    ) -> Result<Outcome> {
        let mut decisions: Vec<_> =
            self.files.iter().map(|file| pruner.decide(&file.tree)).collect();
        let mut outcome = Outcome::new(output, &pruner.keep);
        for (file, decision) in self.files.iter().zip(&mut decisions) {
            if let Some(lowerer) = lowerer {
                let name = file.input.name(None);
                pruner.lower(&file.tree, &name, decision, lowerer, &self.workers.spool)?;
            } else {
                outcome.could_lower |= !pruner.compiled_at_launch(&file.tree).is_empty();
            }
        }
        outcome.warnings = self.check_gpus(&pruner.keep, &decisions)?;

        if let (Source::File(_), [file], [decision]) =
            (self.source, &self.files[..], &decisions[..])
        {
            let written = self.write_one(file, decision, pruner, output, transaction);
            outcome.files.push(written?);
            return Ok(outcome);
        }

        let work = self.files.iter().zip(&decisions).collect();
        let results =
            self.workers.try_map(work, |(file, decision)| self.stage(file, decision, pruner))?;
        let mut changes = Changes::new();
        for (file, (file_outcome, contents)) in self.files.iter().zip(results) {
            outcome.files.push(file_outcome);
            changes.extend(contents.map(|contents| (file.input.path.clone(), contents.into())));
        }
        outcome.files.extend(self.unread.iter().cloned());

        self.source.write(&changes, output, transaction, self.workers)?;
        Ok(outcome)
    }

    /// Fails if nothing would be left, and returns warnings of the GPUs that are served badly.
    fn check_gpus(&self, keep: &[Keep], decisions: &[Decision]) -> Result<Vec<String>> {
        let name = self.source.path().display();
        let targets = list_all(self.targets());

        let mut warnings = Vec::new();
        let mut unserved = 0;
        for (index, gpu) in keep.iter().enumerate() {
            let paths = decisions.iter().map(|decision| decision.service[index].best_path);
            match paths.max().flatten() {
                None => {
                    unserved += 1;
                    warnings.push(format!("{name} has no code for {gpu}, only for {targets}"));
                }
                Some(LoadPath::Compiled) if matches!(gpu, Keep::Gpu(_)) => warnings.push(format!(
                    "{name} has no machine code for {gpu}, only PTX or SPIR-V for the runtime to compile"
                )),
                Some(_) => {}
            }
        }

        if unserved > 0 && unserved == keep.len() {
            let gpus = list_all(keep);
            bail!("{name} has no code for {gpus}, only for {targets}, so nothing would be left");
        }
        Ok(warnings)
    }

    /// A file by itself is checked where it is staged, which saves a copy.
    fn write_one(
        &self,
        file: &DeviceFile,
        decision: &Decision<'static>,
        pruner: &Pruner,
        output: &Path,
        transaction: &mut Transaction,
    ) -> Result<FileOutcome> {
        let name = || file.input.name(None);
        let mut outcome = self.outcome(file, decision, pruner);
        let rebuilt =
            container::rebuild(&file.tree, &decision.edits, self.workers).with_context(name)?;
        let Some(rebuilt) = rebuilt else {
            self.source.write(&Changes::new(), output, transaction, self.workers)?;
            return Ok(outcome);
        };

        outcome.set_result(&rebuilt);
        let output = Output::new(output)?.with_permissions_of(&file.input.path);
        transaction.write_checked(&output, &rebuilt.contents, |result| {
            container::verify(&file.tree, &decision.edits, result, self.workers).with_context(name)
        })?;
        Ok(outcome)
    }

    /// Among other files, one that cannot be rewritten stays as it is.
    fn stage(
        &self,
        file: &DeviceFile,
        decision: &Decision<'static>,
        pruner: &Pruner,
    ) -> Result<(FileOutcome, Option<Blob>)> {
        let mut outcome = self.outcome(file, decision, pruner);
        match self.verified(file, &decision.edits, &mut outcome) {
            Ok(contents) => Ok((outcome, contents)),
            Err(ContainerError::Unsupported(why)) => {
                let mut refused = FileOutcome::refused(file.input, why);
                refused.images = outcome.images;
                Ok((refused, None))
            }
            Err(error) => Err(error).with_context(|| file.input.name(None)),
        }
    }

    /// The new contents of `file`, in the spool; `None` if it does not change.
    fn verified(
        &self,
        file: &DeviceFile,
        edits: &Edits,
        outcome: &mut FileOutcome,
    ) -> container::Result<Option<Blob>> {
        let Some(rebuilt) = container::rebuild(&file.tree, edits, self.workers)? else {
            return Ok(None);
        };
        outcome.set_result(&rebuilt);

        let result = self.workers.spool.store(&rebuilt.contents)?;
        container::verify(&file.tree, edits, result.clone(), self.workers)?;
        Ok(Some(result))
    }

    fn outcome(
        &self,
        file: &DeviceFile,
        decision: &Decision<'static>,
        pruner: &Pruner,
    ) -> FileOutcome {
        let mut outcome = FileOutcome::unchanged(file.input);
        for image in file.tree.images() {
            outcome.images += 1;
            if image.label.is_embedded {
                outcome.embedded_size += image.data.stored_size();
            }
            if decision.edits.dropped.contains(&image.id) {
                outcome.removed_images += 1;
                outcome.removed_size += image.data.stored_size();
            }
        }

        for (gpu, service) in pruner.keep.iter().zip(&decision.service) {
            if let Some(first) = service.gaps.first() {
                outcome.gaps.push(Gap {
                    gpu: gpu.to_string(),
                    fat_binaries: service.gaps.len(),
                    member: first.member.clone(),
                    kernels: self.kernel_names(first),
                });
            }
        }
        outcome
    }

    /// These only illustrate a warning, so damage to an image that is dropped is no error.
    fn kernel_names(&self, image: &FoundImage) -> Vec<String> {
        let kernels =
            Image(image.clone()).loaded(&self.workers.spool).and_then(|image| image.kernels());
        kernels.unwrap_or_default().into_iter().map(|kernel| kernel.name).collect()
    }
}

/// A file without images counts as foreign. A wheel's member is so dropped as soon as it is read.
fn read_device_code(input: &InputFile, workers: &Workers) -> Result<Contents> {
    match input.read(&workers.spool)? {
        Contents::Tree(tree) if tree.images().is_empty() => Ok(Contents::Foreign),
        contents => Ok(contents),
    }
}
