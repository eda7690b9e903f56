use super::size;
use crate::fatbin::{self, prune::Pruner};
use crate::sys::blob::Blob;
use crate::sys::report::{self, list_all};
use crate::sys::signals;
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
    pub fn run(self) -> Result<()> {
        signals::watch()?;
        let (bytes, name) = (Blob::open(&self.file)?, self.file.display());
        let keep: Vec<_> = self.keep.iter().map(|id| Arch::new(id.trim())).collect();
        let images = fatbin::read(&bytes).with_context(|| name.to_string())?;
        let targets: BTreeSet<_> = images.iter().map(fatbin::Image::target).collect();
        // Code for any GPU stays, but is no sign that the one named is served.
        let is_served = |id: &&Arch| {
            targets.iter().any(|t| t.arch.is_generic() == id.is_generic() && t.arch.may_run_on(id))
        };
        let (served, unserved): (Vec<_>, Vec<_>) = keep.iter().partition(is_served);
        if targets.is_empty() {
            bail!("{name} holds no device code");
        }
        let absent = format!(
            "{name} has no code for {}, only for {}",
            list_all(&unserved),
            list_all(&targets)
        );
        if served.is_empty() {
            bail!("{absent}, so nothing would be left");
        }
        if !unserved.is_empty() {
            report::warning(absent);
        }
        let pruner = Pruner::new(&keep);
        let pruned = pruner.prune(&bytes).with_context(|| name.to_string())?;
        pruned.publish(&self.output, self.file.metadata()?.permissions().mode())?;

        let removed: Vec<_> =
            images.iter().filter(|image| !pruner.keeps(&image.target())).collect();
        let stored = size(removed.iter().map(|image| image.stored_size()).sum());
        let summary = format!("removed {} of {} images, {stored}\n", removed.len(), images.len());
        if self.output == std::path::Path::new("-") { Ok(()) } else { super::print(summary) }
    }
}
