//! HIP code for `amdgcnspirv` stands in for the native code that an object lacks. So one portable
//! library serves programs for every AMD GPU.

use super::LiveObjects;
use crate::inputs::{DeviceImage, Inputs};
use crate::target::{Arch, Family, OffloadKind, Target};
use std::collections::BTreeSet;

pub fn is_portable(image: &DeviceImage) -> bool {
    image.kind == Some(OffloadKind::Hip) && image.target.is_amd_spirv()
}

/// Whether portable code goes into `target`: an AMD GPU that no other language has to itself.
pub fn is_lowered_for(target: &Target, inputs: &Inputs, live_objects: &LiveObjects) -> bool {
    let languages = languages_for(target, inputs, live_objects);
    target.triple.family() == Some(Family::Amdgpu)
        && target.arch.is_amd()
        && (languages.is_empty() || languages.contains(&OffloadKind::Hip))
}

/// Whether some language besides HIP has code for `target`.
pub fn has_other_language(target: &Target, inputs: &Inputs, live_objects: &LiveObjects) -> bool {
    languages_for(target, inputs, live_objects).iter().any(|&kind| kind != OffloadKind::Hip)
}

fn languages_for(
    target: &Target,
    inputs: &Inputs,
    live_objects: &LiveObjects,
) -> BTreeSet<OffloadKind> {
    let images = live_images(inputs, live_objects);
    images
        .filter(|image| image.target.is_compatible_with(target))
        .filter_map(|image| image.kind)
        .collect()
}

/// Whether all the program's HIP code is there in portable form.
pub fn is_complete(inputs: &Inputs, live_objects: &LiveObjects) -> bool {
    live_objects.keys().all(|&id| {
        let images = inputs.objects[id].images();
        images.iter().any(is_portable)
            || images.iter().all(|image| image.kind != Some(OffloadKind::Hip))
    })
}

/// The GPUs that the link asks for, and that only portable code can serve.
pub fn requested_gpus(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    requested: &[Arch],
) -> Vec<Target> {
    if !live_images(inputs, live_objects).any(is_portable) || !is_complete(inputs, live_objects) {
        return Vec::new();
    }

    let mut gpus = Vec::new();
    for gpu in requested.iter().filter(|arch| arch.is_amd()) {
        let mut built = live_images(inputs, live_objects).map(|image| &image.target.arch);
        if !built.any(|arch| arch.is_amd() && arch.may_run_on(gpu)) {
            gpus.push(Target::amd_gpu(gpu.clone()));
        }
    }
    gpus
}

fn live_images<'a>(
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
) -> impl Iterator<Item = &'a DeviceImage> {
    live_objects.keys().flat_map(|&id| inputs.objects[id].images())
}
