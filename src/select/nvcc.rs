//! What nvcc's modules need of a selection, besides a place in it.

use super::{Group, LiveObjects, Selection};
use crate::inputs::{Convention, Inputs, ObjectId};
use crate::sys::report::list_all;
use crate::target::{Family, OffloadKind};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};

/// Fails if a module that may have to be linked has a fatbinary that cannot be read. Any link for
/// NVIDIA's GPUs may need an archive's member.
pub fn check_damage(inputs: &Inputs, live_objects: &LiveObjects) -> Result<()> {
    let mut live_images = live_objects.keys().flat_map(|&id| inputs.objects[id].images());
    if !live_images.any(|image| image.target.triple.family() == Some(Family::Nvptx)) {
        return Ok(());
    }

    for object in &inputs.objects {
        for entry in object.images().iter().filter_map(|image| image.nvcc.as_ref()) {
            if let Some(damage) = &entry.damage {
                bail!("{object}: {damage}");
            }
        }
    }
    Ok(())
}

/// The archive members that become live because device code has taken nvcc's modules from
/// archives. The registration refers to each such module, so the host linker extracts its member,
/// and all that this member needs.
///
/// `predict` gives the live objects of a link that also asks for some symbols.
pub fn members_with_host_halves(
    groups: &[Group],
    live_objects: &LiveObjects,
    predict: impl Fn(&[String]) -> LiveObjects,
) -> LiveObjects {
    let mut members = LiveObjects::new();
    let mut wrappers = Vec::new();
    for selected in groups.iter().flat_map(|group| &group.images) {
        // Only the linked images show whether the device runtime is used.
        let convention = &selected.image.convention;
        if let Convention::Nvcc { wrapper, .. } = convention
            && !convention.is_device_runtime()
            && !live_objects.contains_key(&selected.object)
        {
            members.entry(selected.object).or_insert(selected.reason.clone());
            wrappers.push(wrapper.clone());
        }
    }
    if members.is_empty() {
        return members;
    }

    let without_them = predict(&[]);
    for (id, reason) in predict(&wrappers) {
        if !without_them.contains_key(&id) && !live_objects.contains_key(&id) {
            members.entry(id).or_insert(reason);
        }
    }
    members
}

/// A message for each live object with a module that some GPU's image lacks. nvlink would leave
/// the module out, and succeed.
pub fn modules_not_built(selection: &Selection, inputs: &Inputs) -> Vec<String> {
    let mut lacking_targets = BTreeMap::<ObjectId, Vec<_>>::new();
    for group in selection.groups.iter().filter(|group| group.kinds.contains(&OffloadKind::Cuda)) {
        let linked: BTreeSet<_> =
            group.images.iter().map(|selected| &selected.image.convention).collect();
        for &id in selection.live_objects.keys() {
            let mut images = inputs.objects[id].images().iter();
            if images.any(|image| image.nvcc.is_some() && !linked.contains(&image.convention)) {
                lacking_targets.entry(id).or_default().push(&group.target);
            }
        }
    }

    let mut messages = Vec::new();
    for (id, targets) in lacking_targets {
        let object = &inputs.objects[id];
        let Some(entry) = object.images().iter().find_map(|image| image.nvcc.as_ref()) else {
            continue;
        };
        let loss = if entry.host.kernels {
            "its kernels cannot be launched there"
        } else if entry.host.variables {
            "its device variables do not exist there"
        } else {
            continue;
        };
        messages.push(format!("{object} was not built for {}, so {loss}", list_all(targets)));
    }
    messages
}
