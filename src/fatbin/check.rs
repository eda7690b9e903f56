//! Whether a GPU can launch every kernel of a file.

use super::{Error, Format, Image, Result};
use crate::container::{self, Data, ImageGroup, Node};
use crate::format::nvidia::EntryKind;
use crate::sys::spool::Spool;
use crate::target::loading::LoadPath;
use crate::target::{Arch, Family};
use std::collections::BTreeSet;

/// Stands for any device whose driver compiles SPIR-V, as Intel's do.
const SPIRV_DEVICE: &str = "spirv64";

/// How one GPU would load the fat binaries of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// As it was given to [`check`].
    pub gpu: String,
    /// How many fat binaries have machine code for it.
    pub native: usize,
    /// How many have only code that the runtime compiles when it loads it, such as PTX.
    pub compiled: usize,
    /// The fat binaries that have nothing for it.
    pub gaps: Vec<Gap>,
}

/// A fat binary whose kernels a GPU cannot launch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The archive member that holds it, if any.
    pub member: Option<String>,
    /// What it has code for; nothing, if it was pruned for other GPUs than its own.
    pub targets: Vec<String>,
    /// The symbols of its kernels.
    pub kernels: Vec<String>,
}

impl Coverage {
    /// Whether the file has device code, and the GPU can load all of it.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && self.native + self.compiled > 0
    }
}

/// Says for each of `gpus` how it would load the device code in `bytes`.
///
/// `bytes` may be whatever [`read`](crate::read) takes. A GPU is a target ID such as `gfx90a`,
/// `gfx90a:xnack+` or `sm_90`, or `spirv64` for a device whose driver compiles SPIR-V.
pub fn check(bytes: &[u8], gpus: &[&str]) -> Result<Vec<Coverage>> {
    let gpus = gpus.iter().map(|name| parse_gpu(name)).collect::<Result<Vec<_>>>()?;
    let tree = container::parse(Data::Borrowed(bytes)).map_err(Error::from_container)?;
    check_tree(&tree, &gpus, &Spool::in_memory())
}

/// A misspelt name must not pass for a GPU that some generic code would serve.
pub(crate) fn parse_gpu(name: &str) -> Result<Arch> {
    let gpu = Arch::new(name.trim());
    if gpu.is_amd() || gpu.sm().is_some() || gpu.processor() == SPIRV_DEVICE {
        return Ok(gpu);
    }
    Err(Error::Unsupported(format!(
        "'{name}' is not a GPU; name one as in gfx90a, gfx90a:xnack+, sm_90 or {SPIRV_DEVICE}"
    )))
}

pub(crate) fn check_tree(tree: &Node, gpus: &[Arch], spool: &Spool) -> Result<Vec<Coverage>> {
    let checker = Checker::new(tree, spool)?;
    gpus.iter().map(|gpu| checker.coverage(gpu)).collect()
}

struct Checker<'a, 's> {
    groups: Vec<ImageGroup<'a>>,
    /// The archive member of each fat binary that has no image at all.
    emptied: Vec<Option<String>>,
    /// The unlinked code that a program keeps beside what nvlink made of it. NVIDIA's driver links
    /// this again for a GPU that the result does not serve.
    fallback: Vec<ImageGroup<'a>>,
    spool: &'s Spool,
}

impl<'a, 's> Checker<'a, 's> {
    fn new(tree: &Node<'a>, spool: &'s Spool) -> Result<Self> {
        let mut checker = Self {
            groups: Vec::new(),
            emptied: tree.empty_fat_binaries(),
            fallback: Vec::new(),
            spool,
        };

        let is_linked = tree.is_linked_file();
        for group in tree.groups() {
            let is_unlinked = group.images.iter().all(|image| image.label.is_unlinked);
            if is_linked && is_unlinked && group.images[0].label.nvidia_kind.is_some() {
                checker.fallback.push(group);
            } else {
                checker.groups.push(group);
            }
        }

        // A shared library may leave the device link to its user.
        if checker.groups.is_empty() && checker.emptied.is_empty() {
            checker.groups = std::mem::take(&mut checker.fallback);
        }
        Ok(checker)
    }

    fn coverage(&self, gpu: &Arch) -> Result<Coverage> {
        let mut coverage = Coverage { gpu: gpu.to_string(), ..Coverage::default() };
        let mut gaps = Vec::new();
        for group in self.groups.iter().filter(|group| !group.is_stub()) {
            match load_path(group, gpu)? {
                Some(LoadPath::Compiled) => coverage.compiled += 1,
                Some(LoadPath::Family | LoadPath::Native) => coverage.native += 1,
                None => gaps.push(self.gap(group)?),
            }
        }
        for member in &self.emptied {
            gaps.push(Gap { member: member.clone(), ..Gap::default() });
        }

        if !gaps.is_empty()
            && let Some(relinked) = self.relinked_kernels(gpu)?
        {
            let count = gaps.len();
            gaps.retain(|gap| gap.kernels.iter().any(|kernel| !relinked.contains(kernel)));
            coverage.compiled += count - gaps.len();
        }
        Ok(Coverage { gaps, ..coverage })
    }

    /// The kernels that the driver gets by linking the fallback; `None` if it cannot.
    fn relinked_kernels(&self, gpu: &Arch) -> Result<Option<BTreeSet<String>>> {
        if self.fallback.is_empty() {
            return Ok(None);
        }

        let mut kernels = BTreeSet::new();
        for group in &self.fallback {
            // Only nvlink reads LTO IR.
            let chosen = group.choose(gpu).images;
            if chosen.iter().all(|&index| is_lto_ir(group, index)) {
                return Ok(None);
            }
            kernels.extend(self.kernels(group)?);
        }
        Ok(Some(kernels))
    }

    fn gap(&self, group: &ImageGroup) -> Result<Gap> {
        let mut targets = Vec::new();
        for image in &group.images {
            let target = image.label.target().to_string();
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        Ok(Gap { member: group.images[0].member.clone(), targets, kernels: self.kernels(group)? })
    }

    /// Each image has the same kernels, so one is enough.
    fn kernels(&self, group: &ImageGroup) -> Result<Vec<String>> {
        let readable = (0..group.images.len()).find(|&index| !is_lto_ir(group, index));
        let Some(index) = readable else { return Ok(Vec::new()) };

        let image = Image(group.images[index].clone()).loaded(self.spool)?;
        Ok(image.kernels()?.into_iter().map(|kernel| kernel.name).collect())
    }
}

fn is_lto_ir(group: &ImageGroup, index: usize) -> bool {
    group.images[index].label.nvidia_kind == Some(EntryKind::LtoIr)
}

fn load_path(group: &ImageGroup, gpu: &Arch) -> Result<Option<LoadPath>> {
    let choice = group.choose(gpu);
    if choice.path.is_none() {
        return Ok(generic_load_path(group, gpu));
    }

    // With -fopenmp-target-jit, a linked program has bitcode in place of machine code.
    for &index in &choice.images {
        let image = Image(group.images[index].clone());
        if image.kind() == "openmp" && !image.is_unlinked() && image.format()? == Format::Bitcode {
            return Ok(Some(LoadPath::Compiled));
        }
    }
    Ok(choice.path)
}

/// How `gpu` can use those images of `group` that name no architecture.
fn generic_load_path(group: &ImageGroup, gpu: &Arch) -> Option<LoadPath> {
    for image in &group.images {
        let target = image.label.target();
        if !target.arch.is_generic() {
            continue;
        }

        // DPC++ has its own name for the triple, and others such as spir64_gen for machine code.
        let family = target.triple.family();
        let is_spirv = family == Some(Family::Spirv) || target.triple.text() == "spir64";
        if is_spirv && gpu.processor() == SPIRV_DEVICE {
            return Some(LoadPath::Compiled);
        }

        // A library of bitcode joins the device link for any GPU of its vendor.
        let is_for_vendor = (family == Some(Family::Amdgpu) && gpu.is_amd())
            || (family == Some(Family::Nvptx) && gpu.sm().is_some());
        if is_for_vendor && image.label.is_unlinked {
            return Some(LoadPath::Native);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fatbin::Bundle;

    /// A module whose only instruction makes `fill` an entry point.
    fn bundle_of_spirv() -> Vec<u8> {
        let words = [0x0723_0203, 0x1_0600, 0, 2, 0, 5 << 16 | 15, 6, 1, 0x6c6c_6966, 0];
        let mut bundle = Bundle::new();
        bundle.add_spirv(&words.map(u32::to_le_bytes).concat()).unwrap();
        bundle.to_bytes().unwrap()
    }

    #[test]
    fn spirv_for_amd_is_compiled_there_and_is_a_gap_elsewhere() {
        let [amd, nvidia] = &check(&bundle_of_spirv(), &["gfx90a", "sm_90"]).unwrap()[..] else {
            panic!("each GPU has a coverage");
        };

        assert!(amd.is_complete());
        assert_eq!((amd.native, amd.compiled), (0, 1));
        assert!(!nvidia.is_complete());
        assert_eq!(nvidia.gaps[0].targets, ["amdgcnspirv"]);
        assert_eq!(nvidia.gaps[0].kernels, ["fill"]);
    }

    #[test]
    fn a_misspelt_gpu_is_an_error() {
        assert!(matches!(check(&bundle_of_spirv(), &["mi300"]), Err(Error::Unsupported(_))));
    }
}
