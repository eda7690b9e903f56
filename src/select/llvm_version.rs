//! Tells the LLVM version from the inputs, and refuses versions that cannot be mixed.

use super::{Group, LiveObjects};
use crate::inputs::{Inputs, Object};
use crate::target::LlvmVersion;
use anyhow::{Result, bail};

/// The first LLVM whose packager writes offload binaries of version 2.
const FIRST_WITH_BINARY_VERSION_2: u32 = 23;

/// The newest LLVM that compiled one of the groups' images.
pub fn newest_producer(inputs: &Inputs, groups: &[Group]) -> Option<u32> {
    let images = groups.iter().flat_map(|group| &group.images);
    images.filter_map(|selected| producer_of(&inputs.objects[selected.object])).max()
}

/// The LLVM version whose layouts the registration must follow.
pub fn for_registration(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    groups: &[Group],
    caller_version: Option<u32>,
) -> Result<LlvmVersion> {
    let mut newest = newest_producer(inputs, groups);
    let mut images = groups.iter().flat_map(|group| &group.images);
    if images.any(|selected| selected.image.version > 1) {
        newest = newest.max(Some(FIRST_WITH_BINARY_VERSION_2));
    }
    let newest = newest.or(caller_version).map_or(LlvmVersion::DEFAULT, LlvmVersion);

    // An old entry layout belongs to one version. The current one gives only a lower bound.
    Ok(match common_entry_layout(inputs, live_objects)? {
        Some(layout) if layout.shares_entry_section() => layout.max(newest),
        Some(layout) => layout,
        None => newest,
    })
}

/// The layout of the live objects' offload entries, as the first version that wrote it.
fn common_entry_layout(inputs: &Inputs, live_objects: &LiveObjects) -> Result<Option<LlvmVersion>> {
    let mut first = None;
    for &id in live_objects.keys() {
        let object = &inputs.objects[id];
        for entry in object.entries() {
            let (first_object, first_layout) = *first.get_or_insert((object, entry.llvm_version));
            if entry.llvm_version != first_layout {
                bail!(
                    "{}, but {}; they record their kernels differently, \
                     so compile both with the same clang",
                    describe_origin(first_object, first_layout),
                    describe_origin(object, entry.llvm_version)
                );
            }
        }
    }
    Ok(first.map(|(_, layout)| layout))
}

fn describe_origin(object: &Object, layout: LlvmVersion) -> String {
    if !layout.shares_entry_section() {
        return format!("{object} is from {layout}");
    }
    match producer_of(object) {
        Some(major) => format!("{object} is from {}", LlvmVersion(major)),
        None => format!("{object} is from {layout} or later"),
    }
}

pub fn producer_of(object: &Object) -> Option<u32> {
    object.device.as_ref()?.producer
}
