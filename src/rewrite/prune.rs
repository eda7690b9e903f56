//! Decides which images the chosen GPUs need.

use super::lower::{Job, Lowerer};
use crate::backend::DeviceInput;
use crate::container::hip::Compression;
use crate::container::{Edits, FoundImage, ImageGroup, ImageId, Node};
use crate::sys::spool::Spool;
use crate::target::loading::{self, AMD_SPIRV_ARCH, Form, LoadPath};
use crate::target::{Arch, OffloadKind, Target};
use anyhow::Result;
use std::collections::{BTreeSet, HashSet};
use std::fmt;

/// Keeps in each fat binary what one of its GPUs would load.
#[derive(Clone, Debug, Default)]
pub struct Pruner {
    /// Without any, every image stays.
    pub keep: Vec<Keep>,
    pub strip_debug: bool,
    pub compression: Option<Compression>,
}

/// Something that the user wants to keep code for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    Gpu(Arch),
    /// `compute_90`: the PTX that an `sm_90` would compile, and that later GPUs fall back on.
    Ptx(Arch),
}

/// What a [`Pruner`] makes of one file.
pub struct Decision<'a> {
    pub edits: Edits,
    /// One for each [`Keep`].
    pub service: Vec<Service<'a>>,
}

/// How well a file serves one GPU.
pub struct Service<'a> {
    /// The best path that any of its fat binaries offers; `None` if the GPU can load nothing.
    pub best_path: Option<LoadPath>,
    /// An image of each fat binary whose kernels the GPU cannot launch.
    pub gaps: Vec<FoundImage<'a>>,
}

impl Keep {
    /// `None` if `name` names no architecture, as when a script's variable is empty.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim();
        if let Some(number) = name.strip_prefix("compute_") {
            return Some(Self::Ptx(Arch::new(&format!("sm_{number}"))));
        }
        Some(Arch::new(name)).filter(|arch| !arch.is_generic()).map(Self::Gpu)
    }

    fn arch(&self) -> &Arch {
        match self {
            Self::Gpu(arch) | Self::Ptx(arch) => arch,
        }
    }

    /// The images of `group` that this asks for.
    fn images_in<'g, 'a>(&self, group: &'g ImageGroup<'a>) -> Vec<&'g FoundImage<'a>> {
        let codes = group.codes();
        let indices = match self {
            Self::Gpu(gpu) => {
                &group.choose(gpu).images | &loading::choose_among(Form::LtoIr, &codes, gpu)
            }
            Self::Ptx(gpu) => loading::choose_among(Form::Ptx, &codes, gpu),
        };
        indices.into_iter().map(|index| &group.images[index]).collect()
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gpu(gpu) => gpu.fmt(f),
            Self::Ptx(gpu) => f.write_str(&gpu.to_string().replacen("sm_", "compute_", 1)),
        }
    }
}

impl Pruner {
    pub fn decide<'a>(&self, file: &Node<'a>) -> Decision<'a> {
        let groups = file.groups();
        let dropped = groups.iter().flat_map(|group| self.dropped_from(group)).collect();
        let service = self.keep.iter().map(|keep| service(keep, &groups, &dropped)).collect();

        let edits = Edits {
            dropped,
            strip_debug: self.strip_debug,
            compression: self.compression,
            ..Edits::default()
        };
        Decision { edits, service }
    }

    /// The SPIR-V modules in fat binaries that the runtime would compile, each with those GPUs.
    pub fn compiled_at_launch<'a>(&self, file: &Node<'a>) -> Vec<(FoundImage<'a>, Vec<Arch>)> {
        let mut modules = Vec::new();
        for group in file.groups().iter().filter(|group| group.is_linked()) {
            for image in group.images.iter().filter(|image| image.label.target().is_amd_spirv()) {
                let mut gpus = BTreeSet::new();
                for keep in self.keep.iter().filter(|keep| keep.arch().is_amd()) {
                    if keep.images_in(group).iter().any(|kept| kept.id == image.id) {
                        gpus.insert(keep.arch().clone());
                    }
                }
                if !gpus.is_empty() && image.label.language == OffloadKind::Hip.name() {
                    modules.push((image.clone(), gpus.into_iter().collect()));
                }
            }
        }
        modules
    }

    /// Changes the `decision` on `file`, called `name`: code objects take the place of that SPIR-V.
    pub fn lower(
        &self,
        file: &Node,
        name: &str,
        decision: &mut Decision,
        lowerer: &Lowerer,
        spool: &Spool,
    ) -> Result<()> {
        let mut jobs = Vec::new();
        let mut places = Vec::new();
        for (image, gpus) in self.compiled_at_launch(file) {
            let module = DeviceInput { origin: name.into(), bytes: image.data.to_blob(spool)? };
            for gpu in gpus {
                places.push((image.id, gpu.clone()));
                jobs.push(Job { modules: vec![module.clone()], gpu });
            }
        }
        if jobs.is_empty() {
            return Ok(());
        }

        let keeps_spirv = self.keep.iter().any(|keep| keep.arch().processor() == AMD_SPIRV_ARCH);
        for ((module, gpu), code) in places.into_iter().zip(lowerer.lower(jobs)?) {
            for (keep, service) in self.keep.iter().zip(&mut decision.service) {
                if *keep.arch() == gpu {
                    service.best_path = Some(LoadPath::Native);
                }
            }
            decision.edits.added.entry(module).or_default().push((Target::amd_gpu(gpu), code));
            if !keeps_spirv {
                decision.edits.dropped.insert(module);
            }
        }
        Ok(())
    }

    fn dropped_from(&self, group: &ImageGroup) -> HashSet<ImageId> {
        let mut dropped = HashSet::new();
        if self.keep.is_empty() || group.images[0].label.is_embedded {
            return dropped;
        }

        // Code that names no GPU may be for a CPU, or a library that joins any GPU's link.
        for image in group.images.iter().filter(|image| !image.label.code().arch.is_generic()) {
            dropped.insert(image.id);
        }
        for image in self.keep.iter().flat_map(|keep| keep.images_in(group)) {
            dropped.remove(&image.id);
        }

        // Once emptied, a stub could not be told from a fat binary that has lost its kernels.
        if dropped.len() == group.images.len() && group.is_stub() {
            dropped.clear();
        }
        dropped
    }
}

fn service<'a>(keep: &Keep, groups: &[ImageGroup<'a>], dropped: &HashSet<ImageId>) -> Service<'a> {
    let gpu = keep.arch();
    let mut service = Service { best_path: None, gaps: Vec::new() };
    for group in groups {
        let wanted = keep.images_in(group);
        for image in &wanted {
            // LTO IR does not fit as it is, but a link makes machine code of it.
            let path = image.label.code().fit(gpu).map_or(LoadPath::Native, |fit| fit.path);
            service.best_path = service.best_path.max(Some(path));
        }

        // Nobody expects an AMD GPU to run NVIDIA's code, but the loss of all of it is worth a word.
        let is_for_vendor = group.codes().iter().any(|code| code.is_for_vendor_of(gpu));
        let is_emptied = group.images.iter().all(|image| dropped.contains(&image.id));
        if wanted.is_empty() && (is_for_vendor || is_emptied) && !group.is_stub() {
            service.gaps.push(group.images[0].clone());
        }
    }
    service
}
