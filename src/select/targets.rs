//! Decides which targets are linked, and which images of the live objects go into each. Only
//! sets are looked at, so the order of the command line has no say.

use super::{Group, LiveObjects, Reason, SelectedImage, nvidia, portable};
use crate::format::symbols::{self, Binding};
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::target::{Arch, OffloadKind, Target};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};

const MAX_TARGETS: usize = 256;

/// Each target that an image is built for, with the objects that have such an image.
type BuiltTargets<'a> = BTreeMap<&'a Target, BTreeSet<ObjectId>>;

pub fn group<'a>(
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
    requested: &[Arch],
) -> Result<Vec<Group<'a>>> {
    let built = built_targets(inputs, live_objects)?;
    let lowered_gpus = portable::requested_gpus(inputs, live_objects, requested);
    let mut primary = primary_targets(&built, live_objects, requested);
    primary.extend(&lowered_gpus);
    let mut targets = targets_for_unmatched_members(inputs, live_objects, &primary);
    targets.extend(primary.iter().copied().cloned());
    targets.extend(nvidia::requested_targets(inputs, live_objects, requested));

    add_merged_targets(&mut targets, &built);

    // Portable code that is lowered needs no image of its own, least of all a partial one.
    if targets.iter().any(|target| portable::is_lowered_for(target, inputs, live_objects)) {
        let is_wanted = lowered_gpus.is_empty() && portable::is_complete(inputs, live_objects);
        let has_other_language =
            |target: &Target| portable::has_other_language(target, inputs, live_objects);
        targets.retain(|target| {
            !target.is_amd_spirv()
                || requested.contains(&target.arch)
                || has_other_language(target)
                || (is_wanted && primary.contains(&target))
        });
    }

    // Upstream goes from the greatest target down.
    let mut groups = Vec::new();
    for target in targets.iter().rev() {
        if requested.contains(&target.arch) || !is_superseded(target, &targets, &built) {
            groups.push(gather_images(target.clone(), inputs, live_objects)?);
        }
    }
    Ok(groups)
}

/// An object's images that some runtime will load.
fn runtime_images(inputs: &Inputs, id: ObjectId) -> impl Iterator<Item = &DeviceImage> {
    inputs.objects[id].images().iter().filter(|image| image.is_reason_to_link())
}

fn built_targets<'a>(inputs: &'a Inputs, live_objects: &LiveObjects) -> Result<BuiltTargets<'a>> {
    let mut built = BuiltTargets::new();
    for &id in live_objects.keys() {
        for image in runtime_images(inputs, id) {
            built.entry(&image.target).or_default().insert(id);
        }
        if built.len() > MAX_TARGETS {
            let object = &inputs.objects[id];
            bail!("{object}: the inputs are built for more than {MAX_TARGETS} targets");
        }
    }
    Ok(built)
}

/// The targets of the named objects, and those that the link asks for. A library that is built
/// for more GPUs than the program adds none.
fn primary_targets<'a>(
    built: &BuiltTargets<'a>,
    live_objects: &LiveObjects,
    requested: &[Arch],
) -> Vec<&'a Target> {
    let mut primary = Vec::new();
    for (&target, objects) in built {
        let mut reasons = objects.iter().map(|id| &live_objects[id]);
        let is_named = reasons.any(|reason| matches!(reason, Reason::Named | Reason::WholeArchive));
        if is_named || is_requested(&target.arch, requested) {
            primary.push(target);
        }
    }
    primary
}

fn is_requested(arch: &Arch, requested: &[Arch]) -> bool {
    requested
        .iter()
        .any(|other| other.processor() == arch.processor() && other.merge(arch).is_some())
}

/// The targets of extracted members that would otherwise have no image for one of their runtimes.
fn targets_for_unmatched_members(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    primary: &[&Target],
) -> BTreeSet<Target> {
    let mut unmatched = BTreeSet::new();
    for &id in live_objects.keys() {
        let mut matched_kinds = BTreeSet::new();
        for image in runtime_images(inputs, id) {
            if primary.iter().any(|target| can_join(image, target)) {
                matched_kinds.insert(image.kind);
            }
        }
        for image in runtime_images(inputs, id) {
            if !matched_kinds.contains(&image.kind) {
                unmatched.insert(&image.target);
            }
        }
    }
    unmatched.into_iter().filter(|target| may_be_added(target, primary)).cloned().collect()
}

/// Where a triple has primary targets, a member may only add a more specific form of one. An
/// image for another GPU would lack the rest of the program.
fn may_be_added(target: &Target, primary: &[&Target]) -> bool {
    let is_new_triple = primary.iter().all(|other| other.triple != target.triple);
    is_new_triple || primary.iter().any(|other| other.merge(target).is_some())
}

/// Adds the merger of two target IDs where it brings more objects together than either does:
/// `gfx90a:xnack+` and `gfx90a:sramecc+` make one whole image, not two partial ones.
fn add_merged_targets(targets: &mut BTreeSet<Target>, built: &BuiltTargets) {
    let mut mergers = Vec::new();
    for one in targets.iter() {
        for other in targets.iter() {
            if mergers.len() < MAX_TARGETS
                && let Some(merged) = one.merge(other)
                && !targets.contains(&merged)
            {
                let most_apart = object_count(one, built).max(object_count(other, built));
                if object_count(&merged, built) > most_apart {
                    mergers.push(merged);
                }
            }
        }
    }
    targets.extend(mergers);
}

/// Whether a more specific target gets all of this one's objects and more. With some code for
/// `gfx90a` and some for `gfx90a:xnack+`, an image for plain `gfx90a` would be a partial one.
fn is_superseded(target: &Target, targets: &BTreeSet<Target>, built: &BuiltTargets) -> bool {
    targets.iter().any(|other| {
        other != target
            && target.is_compatible_with(other)
            && object_count(other, built) > object_count(target, built)
    })
}

/// How many objects have an image that can be linked for `target`.
fn object_count(target: &Target, built: &BuiltTargets) -> usize {
    let compatible = built.iter().filter(|(own, _)| own.is_compatible_with(target));
    let objects: BTreeSet<_> = compatible.flat_map(|(_, objects)| objects).collect();
    objects.len()
}

fn gather_images<'a>(
    mut target: Target,
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
) -> Result<Group<'a>> {
    let takes_portable = portable::is_lowered_for(&target, inputs, live_objects);
    let mut images = Vec::new();
    for (&object, reason) in live_objects {
        for image in images_for(inputs.objects[object].images(), &target, takes_portable) {
            images.push(SelectedImage { object, image, reason: reason.clone() });
        }
    }
    if let Some(gpu) = target.arch.sm() {
        nvidia::keep_own_runtimes(&mut images, gpu);
    }
    check_sycl_is_alone(&images, &target, inputs)?;

    // The inputs may spell one triple in several ways. We take the longest, whatever their order.
    let triples = images.iter().map(|selected| &selected.image.target.triple);
    let triples = triples.filter(|&triple| *triple == target.triple);
    if let Some(triple) = triples.max_by_key(|triple| (triple.text().len(), triple.text())) {
        target.triple = triple.clone();
    }
    if target.triple.family().is_none() {
        let object = &inputs.objects[images[0].object];
        bail!("{object}: cannot link code for the unknown target {}", target.triple.text());
    }

    let kinds = images.iter().filter_map(|selected| selected.image.kind).collect();
    Ok(Group { target, kinds, images })
}

fn check_sycl_is_alone(images: &[SelectedImage], target: &Target, inputs: &Inputs) -> Result<()> {
    let mut first_of_kind = BTreeMap::new();
    for selected in images {
        if let Some(kind) = selected.image.kind {
            first_of_kind.entry(kind).or_insert(&inputs.objects[selected.object]);
        }
    }

    if let Some(sycl) = first_of_kind.remove(&OffloadKind::Sycl)
        && let Some((kind, other)) = first_of_kind.pop_first()
    {
        bail!(
            "{sycl} has SYCL code and {other} has {kind} code for {target}; \
             the two cannot be linked together"
        );
    }
    Ok(())
}

/// Whether `image` can be linked into an image for `target`.
pub fn can_join(image: &DeviceImage, target: &Target) -> bool {
    match target.arch.sm() {
        Some(_) => nvidia::can_join(image, target),
        None => image.nvcc.is_none() && image.target.is_compatible_with(target),
    }
}

/// The images of one object that go into `target`: those built for it, or else its portable ones.
pub fn images_for<'a>(
    images: &'a [DeviceImage],
    target: &Target,
    takes_portable: bool,
) -> Vec<&'a DeviceImage> {
    let mut selected = compatible_images(images, target);
    if selected.is_empty() && takes_portable {
        selected.extend(images.iter().filter(|image| portable::is_portable(image)));
    }
    selected
}

/// The images of one object that are built for `target`. An object that `ld -r` made has one for each
/// source file, and all are selected. Of two builds of the same code, only the more specific is.
fn compatible_images<'a>(images: &'a [DeviceImage], target: &Target) -> Vec<&'a DeviceImage> {
    if target.arch.sm().is_some() {
        return nvidia::best_images(images, target);
    }
    let compatible: Vec<_> = images.iter().filter(|image| can_join(image, target)).collect();
    if compatible.iter().all(|image| image.target == compatible[0].target) {
        return compatible;
    }

    let mut most_specific_first: Vec<usize> = (0..compatible.len()).collect();
    most_specific_first.sort_by(|&a, &b| compatible[b].target.cmp(&compatible[a].target));

    let mut claimed = BTreeMap::new();
    let mut kept = BTreeSet::new();
    for index in most_specific_first {
        if claim_definitions(compatible[index], &mut claimed) {
            kept.insert(index);
        }
    }
    kept.into_iter().map(|index| compatible[index]).collect()
}

/// Records the image's target for each of its strong definitions. Returns false at one that an
/// image for another target has claimed, since the two are then builds of the same code.
fn claim_definitions<'a>(
    image: &'a DeviceImage,
    claimed: &mut BTreeMap<&'a [u8], &'a Target>,
) -> bool {
    // An image that we cannot read is kept, for the device linker to judge.
    let Ok(Some(symbols)) = symbols::read(&image.bytes) else { return true };

    for symbol in symbols.iter().filter(|symbol| symbol.binding == Binding::Defined) {
        let owner = *claimed.entry(symbol.name).or_insert(&image.target);
        if *owner != image.target {
            return false;
        }
    }
    true
}
