//! The options by which a subcommand takes only some of the images in its files.

use crate::container::{FoundImage, ImageId, Node};
use crate::fatbin::Image;
use crate::files::{InputFile, Source};
use crate::sys::workers::Workers;
use crate::target::{Arch, Triple};
use anyhow::Result;
use std::collections::HashSet;

#[derive(clap::Args)]
pub struct Selection {
    /// Only images that can run on one of these targets
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<String>,
    /// Only images for this triple
    #[arg(long)]
    triple: Option<String>,
    /// Only images of this language: openmp, cuda, hip or sycl
    #[arg(long)]
    kind: Option<String>,
}

impl Selection {
    /// The selected images in the order in which they are stored, each with its file.
    pub fn images<'a>(
        &self,
        sources: &'a [Source],
        workers: &Workers,
    ) -> Result<Vec<(&'a InputFile, Image<'static>)>> {
        let files: Vec<_> = sources.iter().flat_map(Source::files).collect();
        let trees = workers.try_map(files.clone(), |file| file.tree(workers))?;

        let mut selected = Vec::new();
        for (file, tree) in files.into_iter().zip(trees) {
            let Some(tree) = tree else { continue };
            selected.extend(self.images_of(&tree).into_iter().map(|image| (file, Image(image))));
        }
        Ok(selected)
    }

    fn images_of(&self, tree: &Node<'static>) -> Vec<FoundImage<'static>> {
        let gpus: Vec<_> = self.arch.iter().map(|id| Arch::new(id.trim())).collect();
        let loaded = loaded_by_nvidia(tree, &gpus);

        let mut images = tree.images();
        images.retain(|image| {
            let target = image.label.target();
            let arch_matches = gpus.is_empty()
                || loaded.contains(&image.id)
                || gpus.iter().any(|gpu| is_built_for(&target.arch, gpu));
            let triple_matches =
                self.triple.as_ref().is_none_or(|triple| Triple::new(triple) == target.triple);
            let kind_matches = self.kind.as_ref().is_none_or(|kind| *kind == image.label.language);
            arch_matches && triple_matches && kind_matches
        });
        images
    }
}

/// Whether code for `arch` is what a user means who names `gpu`. Generic code may run there too,
/// but is no sign that the file was built for that GPU.
fn is_built_for(arch: &Arch, gpu: &Arch) -> bool {
    arch.is_generic() == gpu.is_generic() && arch.may_run_on(gpu)
}

/// Few files name every NVIDIA GPU: an sm_89 runs the cubins of sm_86, and an sm_90 those of sm_90a.
fn loaded_by_nvidia(tree: &Node, gpus: &[Arch]) -> HashSet<ImageId> {
    let mut loaded = HashSet::new();
    for gpu in gpus.iter().filter(|gpu| gpu.sm().is_some()) {
        for group in tree.groups() {
            loaded.extend(group.choose(gpu).images.into_iter().map(|index| group.images[index].id));
        }
    }
    loaded
}
