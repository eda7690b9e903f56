//! NVIDIA's rules: which code nvlink takes for a GPU, and which GPUs are then worth a link.
//!
//! A cubin serves the later GPUs of its major version. PTX and the two kinds of IR are compiled in
//! the link, and serve every later GPU. So a library need not be built for the program's GPU.

use super::{Group, LiveObjects, SelectedImage};
use crate::format::Magic;
use crate::format::nvidia::EntryKind;
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::target::{Arch, OffloadKind, Sm, SmSuffix, Target};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// From here on, the threads of a warp may diverge. PTX for an older GPU says that it does not
/// expect this, but bitcode cannot say so once it is linked with newer code.
const VOLTA: u32 = 70;

/// How well an image suits a link. The greater is the better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_more_than_ptx: bool,
    /// It does not narrow the target, as `sm_90a` code would narrow `sm_90`.
    keeps_target: bool,
    number: u32,
    has_same_suffix: bool,
    is_lto_ir: bool,
}

pub fn can_join(image: &DeviceImage, target: &Target) -> bool {
    fit(image, target).is_some()
}

fn fit(image: &DeviceImage, target: &Target) -> Option<Fit> {
    let kind = image.nvcc.as_ref().map(|entry| entry.kind);
    if image.target.triple != target.triple || kind == Some(EntryKind::Unknown) {
        return None;
    }
    if image.target.arch.is_generic() {
        return Some(Fit::default());
    }

    let code = image.target.arch.sm()?;
    let gpu = target.arch.sm()?;
    let is_portable = match kind {
        Some(kind) => kind != EntryKind::Cubin,
        None => Magic::of(&image.bytes) == Magic::Bitcode && code.number >= VOLTA,
    };
    let runs = if is_portable { code.ptx_runs_on(gpu) } else { code.cubin_runs_on(gpu) };
    let narrows = is_for_one_gpu(code) && !is_for_one_gpu(gpu);
    if !runs || (narrows && gpu.suffix == SmSuffix::Family) {
        return None;
    }

    Some(Fit {
        is_more_than_ptx: kind != Some(EntryKind::Ptx),
        keeps_target: !narrows,
        number: code.number,
        has_same_suffix: code.suffix == gpu.suffix,
        is_lto_ir: kind == Some(EntryKind::LtoIr),
    })
}

fn is_for_one_gpu(sm: Sm) -> bool {
    sm.suffix == SmSuffix::Architecture
}

/// The best image for `target` of each source file that went into one object.
pub fn best_images<'a>(images: &'a [DeviceImage], target: &Target) -> Vec<&'a DeviceImage> {
    let mut fitting = Vec::new();
    for (index, image) in images.iter().enumerate() {
        fitting.extend(fit(image, target).map(|fit| (fit, index)));
    }
    let has_one_fit = fitting.iter().all(|(fit, _)| *fit == fitting[0].0);
    fitting.sort_by_key(|&(fit, _)| std::cmp::Reverse(fit));

    let mut modules = HashSet::default();
    let mut definers = HashMap::default();
    let mut best = BTreeSet::new();
    for (_, index) in fitting {
        let image = &images[index];
        let is_first_of_source = if image.nvcc.is_some() {
            modules.insert(&image.convention)
        } else {
            has_one_fit || claim_definitions(image, &mut definers)
        };
        if is_first_of_source {
            best.insert(index);
        }
    }
    best.into_iter().map(|index| &images[index]).collect()
}

/// Clang's images do not say which source file they are from. Returns false if `image` repeats
/// the definitions of one for another architecture, and otherwise records its own.
fn claim_definitions<'a>(
    image: &'a DeviceImage,
    definers: &mut HashMap<&'a [u8], &'a Arch>,
) -> bool {
    let mut definitions = symbols_of(image);
    definitions.retain(|symbol| symbol.binding.defines());

    // Two source files may share templates, so those count only where there is nothing else.
    let is_strong = |symbol: &Symbol| symbol.binding == Binding::Defined;
    if definitions.iter().any(is_strong) {
        definitions.retain(is_strong);
    }

    let arch = &image.target.arch;
    let is_claimed = |symbol: &Symbol| definers.get(symbol.name).is_some_and(|&own| own != arch);
    if definitions.iter().any(is_claimed) {
        return false;
    }
    definers.extend(definitions.iter().map(|symbol| (symbol.name, arch)));
    true
}

/// Damage is reported when the image is linked.
fn symbols_of(image: &DeviceImage) -> Vec<Symbol<'_>> {
    image.symbols().ok().flatten().unwrap_or_default()
}

/// The GPUs that the link asks for by name, and that nvcc's PTX or LTO IR can be compiled for.
pub fn requested_targets(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    requested: &[Arch],
) -> BTreeSet<Target> {
    let mut targets = BTreeSet::new();
    for image in live_objects.keys().flat_map(|&id| inputs.objects[id].images()) {
        if image.nvcc.as_ref().is_none_or(|entry| entry.kind == EntryKind::Cubin) {
            continue;
        }
        for arch in requested {
            let target = Target { triple: image.target.triple.clone(), arch: arch.clone() };
            if image.kind.is_some() && can_join(image, &target) {
                targets.insert(target);
            }
        }
    }
    targets
}

/// Drops the code for older GPUs that belongs to another runtime than the code for `gpu` does.
/// That runtime gets an image of its own, and needs no second one.
pub fn keep_own_runtimes(images: &mut Vec<SelectedImage>, gpu: Sm) {
    let mut kinds = BTreeSet::new();
    for SelectedImage { image, .. } in images.iter() {
        if image.target.arch.sm().is_some_and(|code| code.number == gpu.number) {
            kinds.extend(image.kind);
        }
    }
    if kinds.is_empty() {
        kinds.insert(OffloadKind::Cuda);
    }
    images.retain(|selected| selected.image.kind.is_none_or(|kind| kinds.contains(&kind)));
}

/// Gives each of NVIDIA's groups its true target, and drops those that another makes needless.
pub fn settle_targets(groups: &mut Vec<Group>, inputs: &Inputs, live_objects: &LiveObjects) {
    let targets: BTreeSet<Target> = groups.iter().map(|group| group.target.clone()).collect();
    groups.retain_mut(|group| match narrowed_target(group) {
        Some(narrowed) if targets.contains(&narrowed) => false,
        Some(narrowed) => {
            group.target = narrowed;
            true
        }
        None => true,
    });

    let mut needless = BTreeSet::new();
    for group in groups.iter().filter(|group| group.target.arch.sm().is_some()) {
        if groups.iter().any(|later| is_baseline_of(group, later, inputs, live_objects)) {
            needless.insert(group.target.clone());
        }
    }
    groups.retain(|group| !needless.contains(&group.target));
}

/// nvlink takes `sm_90a` code for plain `sm_90`, and then calls the result plain too.
fn narrowed_target(group: &Group) -> Option<Target> {
    if is_for_one_gpu(group.target.arch.sm()?) {
        return None;
    }
    let mut archs = group.images.iter().map(|selected| &selected.image.target.arch);
    let arch = archs.find(|arch| arch.sm().is_some_and(is_for_one_gpu))?;
    Some(Target { triple: group.target.triple.clone(), arch: arch.clone() })
}

/// Whether `group` is only the older GPU that some files were built for so as to serve `later`.
/// An image for it would have no kernel to launch, or could not be linked without the others.
fn is_baseline_of(group: &Group, later: &Group, inputs: &Inputs, live: &LiveObjects) -> bool {
    let own = live_members(group, live);
    let all = live_members(later, live);
    if own.len() >= all.len() || !own.is_subset(&all) {
        return false;
    }

    // Whoever builds a file for both GPUs means to run on both.
    let mut images = own.iter().flat_map(|&id| inputs.objects[id].images());
    if images.any(|image| image.is_reason_to_link() && image.target == later.target) {
        return false;
    }
    !own.iter().any(|&id| has_kernels(id, inputs)) || needs_code_of(group, later)
}

fn live_members(group: &Group, live_objects: &LiveObjects) -> BTreeSet<ObjectId> {
    let objects = group.images.iter().map(|selected| selected.object);
    objects.filter(|id| live_objects.contains_key(id)).collect()
}

fn has_kernels(id: ObjectId, inputs: &Inputs) -> bool {
    let object = &inputs.objects[id];
    let mut nvcc_entries = object.images().iter().filter_map(|image| image.nvcc.as_ref());
    object.entries().iter().any(|entry| entry.is_kernel())
        || nvcc_entries.any(|entry| entry.host.kernels)
}

/// Whether `group` lacks a symbol that `other` defines.
fn needs_code_of(group: &Group, other: &Group) -> bool {
    let own = definitions(group);
    let others = definitions(other);
    let mut symbols = group.images.iter().flat_map(|selected| symbols_of(selected.image));
    symbols.any(|symbol| {
        symbol.binding == Binding::Undefined
            && others.contains(symbol.name)
            && !own.contains(symbol.name)
    })
}

fn definitions<'a>(group: &Group<'a>) -> HashSet<&'a [u8]> {
    let symbols = group.images.iter().flat_map(|selected| symbols_of(selected.image));
    symbols.filter(|symbol| symbol.binding.defines()).map(|symbol| symbol.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{bitcode, nvidia};
    use crate::inputs::Convention;

    /// Those of `gpus` that one of clang's images can be linked for.
    fn served(arch: &str, contents: &[u8], gpus: &str) -> String {
        let image = DeviceImage {
            target: Target::new(nvidia::TRIPLE, arch),
            kind: Some(OffloadKind::Cuda),
            bytes: contents.to_vec().into(),
            version: 1,
            convention: Convention::Entries,
            self_registered: Vec::new(),
            nvcc: None,
        };
        let mut gpus: Vec<_> = gpus.split(' ').collect();
        gpus.retain(|gpu| can_join(&image, &Target::new(nvidia::TRIPLE, gpu)));
        gpus.join(" ")
    }

    #[test]
    fn only_bitcode_from_volta_on_serves_later_major_versions() {
        let gpus = "sm_60 sm_61 sm_75 sm_80 sm_87 sm_89 sm_90a";

        assert_eq!(served("sm_80", b"cubin", gpus), "sm_80 sm_89");
        assert_eq!(served("sm_80", bitcode::MAGIC, gpus), "sm_80 sm_87 sm_89 sm_90a");
        assert_eq!(served("sm_60", bitcode::MAGIC, gpus), "sm_60 sm_61");
    }

    #[test]
    fn code_for_one_gpu_never_joins_an_image_for_a_family() {
        let gpus = "sm_100 sm_100f sm_100a sm_103 sm_120";

        assert_eq!(served("sm_100a", b"cubin", gpus), "sm_100 sm_100a");
        assert_eq!(served("sm_100f", bitcode::MAGIC, gpus), "sm_100 sm_100f sm_100a sm_103");
    }
}
