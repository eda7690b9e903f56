//! Decides which targets are linked. Only sets are looked at, so the order of the line has no say.

use super::{Group, LiveObjects, Reason, SelectedImage};
use crate::format::symbols::{self, Binding};
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::target::{Arch, OffloadKind, Target};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};

const MAX_TARGETS: usize = 256;

/// Each target that an image is built for, with the objects that have such an image.
type Built<'a> = BTreeMap<&'a Target, BTreeSet<ObjectId>>;

pub fn group<'a>(
    inputs: &'a Inputs,
    taken: &LiveObjects,
    requested: &[Arch],
) -> Result<Vec<Group<'a>>> {
    let mut built = Built::new();
    for (id, image) in registered_images(inputs, taken) {
        built.entry(&image.target).or_default().insert(id);
        if built.len() > MAX_TARGETS {
            bail!(
                "{}: the inputs are built for more than {MAX_TARGETS} targets",
                inputs.objects[id]
            );
        }
    }
    let targets = settle(wanted(inputs, taken, &built, requested), &built, requested);
    // Upstream's order.
    targets.into_iter().rev().map(|target| gather(target, inputs, taken)).collect()
}

/// The images that some runtime is waiting for.
fn registered_images<'a>(
    inputs: &'a Inputs,
    taken: &LiveObjects,
) -> impl Iterator<Item = (ObjectId, &'a DeviceImage)> {
    let images = taken
        .keys()
        .flat_map(|&id| inputs.objects[id].images().iter().map(move |image| (id, image)));
    images.filter(|(_, image)| image.kind.is_some())
}

/// The targets of the named objects, and those asked for. A library built for more GPUs than
/// the program adds none, unless it would otherwise have no image at all.
fn wanted(
    inputs: &Inputs,
    taken: &LiveObjects,
    built: &Built,
    requested: &[Arch],
) -> BTreeSet<Target> {
    let is_named = |id: &ObjectId| matches!(taken[id], Reason::Named | Reason::WholeArchive);
    let is_requested = |arch: &Arch| {
        requested.iter().any(|r| r.processor() == arch.processor() && r.merge(arch).is_some())
    };
    let primary = built
        .iter()
        .filter(|(target, objects)| objects.iter().any(is_named) || is_requested(&target.arch));
    let primary: Vec<&Target> = primary.map(|(target, _)| *target).collect();

    let is_served =
        |image: &DeviceImage| primary.iter().any(|target| image.target.is_compatible_with(target));
    let served: BTreeSet<_> = registered_images(inputs, taken)
        .filter(|(_, image)| is_served(image))
        .map(|(id, image)| (id, image.kind))
        .collect();
    let orphans =
        registered_images(inputs, taken).filter(|(id, image)| !served.contains(&(*id, image.kind)));
    // Where its triple has targets, an orphan may only narrow one: an image for another GPU
    // would lack the rest of the program.
    let fits = |orphan: &&Target| {
        let mut same_triple =
            primary.iter().filter(|target| target.triple == orphan.triple).peekable();
        same_triple.peek().is_none() || same_triple.any(|target| target.merge(orphan).is_some())
    };
    let orphans: BTreeSet<&Target> = orphans.map(|(_, image)| &image.target).collect();
    orphans.into_iter().filter(fits).chain(primary.iter().copied()).cloned().collect()
}

/// Replaces targets by more specific ones wherever that brings more objects together:
/// `gfx90a` and `gfx90a:xnack+` make one whole image, not a whole one and a partial one.
fn settle(mut targets: BTreeSet<Target>, built: &Built, requested: &[Arch]) -> BTreeSet<Target> {
    let servers = |target: &Target| -> BTreeSet<ObjectId> {
        built
            .iter()
            .filter(|(own, _)| own.is_compatible_with(target))
            .flat_map(|(_, objects)| objects)
            .copied()
            .collect()
    };
    let count = |target: &Target| servers(target).len();
    let pairs =
        targets.iter().flat_map(|a| targets.iter().filter_map(move |b| Some((a, b, a.merge(b)?))));
    let joins = pairs
        .filter(|(a, b, join)| !targets.contains(join) && count(join) > count(a).max(count(b)));
    let joins: Vec<_> = joins.map(|(_, _, join)| join).take(MAX_TARGETS).collect();
    targets.extend(joins);

    let is_outdone = |target: &Target| {
        targets.iter().any(|other| {
            other != target && target.is_compatible_with(other) && count(other) > count(target)
        })
    };
    targets
        .iter()
        .filter(|target| requested.contains(&target.arch) || !is_outdone(target))
        .cloned()
        .collect()
}

fn gather<'a>(mut target: Target, inputs: &'a Inputs, taken: &LiveObjects) -> Result<Group<'a>> {
    let mut picks = Vec::new();
    for (&object, reason) in taken {
        let images = serving(inputs.objects[object].images(), &target);
        picks.extend(images.into_iter().map(|image| SelectedImage {
            object,
            image,
            reason: reason.clone(),
        }));
    }
    let kinds: BTreeSet<_> = picks.iter().filter_map(|pick| pick.image.kind).collect();
    let first_of = |kind| {
        picks
            .iter()
            .find(|pick| pick.image.kind == Some(kind))
            .map(|pick| &inputs.objects[pick.object])
    };
    if let (Some(sycl), Some(other)) =
        (first_of(OffloadKind::Sycl), kinds.first().filter(|_| kinds.len() > 1))
    {
        let object = first_of(*other).unwrap_or(sycl);
        bail!(
            "{sycl} has SYCL code and {object} has {other} code for {target}; the two cannot be linked together"
        );
    }
    // Of a triple's spellings, the same one whatever the order.
    if let Some(triple) = picks
        .iter()
        .map(|pick| &pick.image.target.triple)
        .max_by_key(|triple| (triple.text().len(), triple.text()))
    {
        target.triple = triple.clone();
    }
    if target.triple.family().is_none() {
        bail!(
            "{}: cannot link code for the unknown target {}",
            inputs.objects[picks[0].object],
            target.triple.text()
        );
    }
    Ok(Group { target, kinds, images: picks })
}

/// The images of one object that go into `target`. An object merged by `ld -r` gives one per
/// source file, but of two builds of the same code only the more specific is taken.
pub fn serving<'a>(images: &'a [DeviceImage], target: &Target) -> Vec<&'a DeviceImage> {
    let candidates: Vec<_> =
        images.iter().filter(|image| image.target.is_compatible_with(target)).collect();
    if candidates.iter().all(|image| image.target == candidates[0].target) {
        return candidates;
    }
    let mut by_specificity = candidates.clone();
    by_specificity.sort_by(|a, b| b.target.cmp(&a.target));
    let mut definers = BTreeMap::new();
    by_specificity.retain(|&image| {
        let symbols = symbols::read(&image.bytes).ok().flatten().unwrap_or_default();
        let defined = symbols.iter().filter(|symbol| symbol.binding == Binding::Defined);
        defined
            .into_iter()
            .all(|symbol| *definers.entry(symbol.name).or_insert(&image.target) == &image.target)
    });
    candidates
        .into_iter()
        .filter(|image| by_specificity.iter().any(|kept| std::ptr::eq(*kept, *image)))
        .collect()
}
