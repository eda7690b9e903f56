//! Tells the LLVM version from the inputs, and refuses those that cannot be mixed.

use super::{Group, LiveObjects};
use crate::inputs::{Inputs, Object};
use crate::target::LlvmVersion;
use anyhow::{Result, bail};

/// The LLVM version whose layouts the registration must follow, and the newest producer.
pub fn agree(
    inputs: &Inputs,
    taken: &LiveObjects,
    groups: &[Group],
    caller_version: Option<u32>,
) -> Result<(LlvmVersion, Option<u32>)> {
    let picks = || groups.iter().flat_map(|group| &group.images);
    let producer_of = |object: &Object| object.device.as_ref()?.producer;
    let producer = picks().filter_map(|pick| producer_of(&inputs.objects[pick.object])).max();

    let objects = taken.keys().map(|&id| &inputs.objects[id]);
    let mut layouts = objects
        .flat_map(|object| object.entries().iter().map(move |entry| (entry.llvm_version, object)));
    let first = layouts.next();
    if let Some((one, other)) =
        first.and_then(|first| Some((first, layouts.find(|next| next.0 != first.0)?)))
    {
        let describe = |(layout, object): (LlvmVersion, &Object)| match producer_of(object) {
            Some(major) if layout.shares_entry_section() => {
                format!("{object} is from {}", LlvmVersion(major))
            }
            _ if layout.shares_entry_section() => format!("{object} is from {layout} or later"),
            _ => format!("{object} is from {layout}"),
        };
        bail!(
            "{}, but {}; they record their kernels differently, so compile both with the same clang",
            describe(one),
            describe(other)
        );
    }

    let by_packager = picks().any(|pick| pick.image.version > 1).then_some(23);
    let newest = producer.max(by_packager).or(caller_version);
    let newest = newest.map_or(LlvmVersion::DEFAULT, LlvmVersion);
    let llvm_version = match first {
        Some((layout, _)) if layout.shares_entry_section() => layout.max(newest),
        Some((layout, _)) => layout,
        None => newest,
    };
    Ok((llvm_version, producer))
}
