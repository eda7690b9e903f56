//! Decides which images the chosen GPUs need.

use crate::container::{self, Edit, ImageLabel, Node};
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::target::{Arch, Target};
use std::collections::BTreeSet;

/// Removes the images that can run on none of its GPUs.
pub struct Pruner {
    gpus: Vec<Arch>,
}

impl Pruner {
    pub fn new(gpus: Vec<Arch>) -> Self {
        Self { gpus }
    }

    pub fn gpus(&self) -> &[Arch] {
        &self.gpus
    }

    pub fn keeps(&self, target: &Target) -> bool {
        self.gpus.iter().any(|gpu| target.arch.may_run_on(gpu))
    }

    /// The GPUs that none of `targets` was built for.
    pub fn gpus_without_code(&self, targets: &BTreeSet<Target>) -> Vec<&Arch> {
        let mut gpus = Vec::new();
        for gpu in &self.gpus {
            if !targets.iter().any(|target| is_built_for(&target.arch, gpu)) {
                gpus.push(gpu);
            }
        }
        gpus
    }

    /// The pruned file. Compressed bundles pass through `spool`.
    pub fn prune(&self, file: &Node, spool: &Spool) -> container::Result<Rope> {
        container::rebuild(file, &|label| self.edit(label), spool)
    }

    fn edit(&self, label: &ImageLabel) -> Edit {
        if self.keeps(&label.target()) { Edit::Keep } else { Edit::Drop }
    }
}

/// Whether code for `arch` is what a user means who names `gpu`. Generic code may run there too,
/// but is no sign that the file was built for that GPU.
pub fn is_built_for(arch: &Arch, gpu: &Arch) -> bool {
    arch.is_generic() == gpu.is_generic() && arch.may_run_on(gpu)
}
