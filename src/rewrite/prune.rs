//! Decides which images the chosen GPUs need.

use crate::container::{Edits, FoundImage, ImageGroup, ImageId};
use crate::target::Arch;
use crate::target::loading::{self, LoadPath};
use std::collections::HashSet;

/// Keeps in each fat binary what one of its GPUs would load.
pub struct Pruner {
    gpus: Vec<Arch>,
}

/// What a [`Pruner`] makes of one file.
pub struct Decision<'a> {
    pub edits: Edits,
    /// One for each GPU.
    pub coverage: Vec<Coverage<'a>>,
}

/// How well a file serves one GPU.
pub struct Coverage<'a> {
    pub gpu: Arch,
    /// The best path that any of its fat binaries offers; `None` if the GPU can load nothing.
    pub best_path: Option<LoadPath>,
    /// An image of each fat binary whose kernels the GPU cannot launch.
    pub gaps: Vec<FoundImage<'a>>,
}

impl Pruner {
    pub fn new(gpus: Vec<Arch>) -> Self {
        Self { gpus }
    }

    pub fn decide<'a>(&self, groups: &[ImageGroup<'a>]) -> Decision<'a> {
        let mut dropped = HashSet::new();
        for group in groups {
            let kept = self.kept_images(group);
            let ids = group.images.iter().map(|image| image.id);
            dropped.extend(ids.filter(|id| !kept.contains(id)));
        }

        let coverage = self.gpus.iter().map(|gpu| coverage(gpu, groups, &dropped)).collect();
        Decision { edits: Edits { dropped }, coverage }
    }

    fn kept_images(&self, group: &ImageGroup) -> HashSet<ImageId> {
        let mut kept = HashSet::new();
        for gpu in &self.gpus {
            let mut indices = group.choose(gpu).images;
            indices.extend(loading::choose_lto_ir(&group.codes(), gpu));
            kept.extend(indices.into_iter().map(|index| group.images[index].id));
        }

        // Code that names no GPU may be for a CPU, or a library that joins any GPU's link.
        for image in &group.images {
            if image.label.code().arch.is_generic() {
                kept.insert(image.id);
            }
        }
        kept
    }
}

fn coverage<'a>(gpu: &Arch, groups: &[ImageGroup<'a>], dropped: &HashSet<ImageId>) -> Coverage<'a> {
    let mut coverage = Coverage { gpu: gpu.clone(), best_path: None, gaps: Vec::new() };
    for group in groups {
        let choice = group.choose(gpu);
        for &index in &choice.images {
            let fit = group.images[index].label.code().fit(gpu);
            coverage.best_path = coverage.best_path.max(fit.map(|fit| fit.path));
        }

        // Nobody expects an AMD GPU to run NVIDIA's code, but all of it should not go unsaid.
        let is_for_vendor =
            group.images.iter().any(|image| image.label.code().is_for_vendor_of(gpu));
        let is_emptied = group.images.iter().all(|image| dropped.contains(&image.id));
        if choice.images.is_empty() && (is_for_vendor || is_emptied) {
            coverage.gaps.push(group.images[0].clone());
        }
    }
    coverage
}
