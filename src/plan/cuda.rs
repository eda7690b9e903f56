//! What a plan has only for NVIDIA's GPUs: nvcc's code, PTX for later GPUs, and the fat binary.

use super::DevicePlan;
use crate::args::Options;
use crate::backend::nvptx::{self, CubinCompression, CudaImage};
use crate::backend::{DeviceInput, DeviceLink};
use crate::format::Magic;
use crate::format::nvidia::{self, EntryKind};
use crate::inputs::{DeviceImage, Inputs};
use crate::select::{Group, Reason, SelectedImage, Selection};
use crate::sys::blob::Blob;
use crate::target::{OffloadKind, Sm, SmSuffix};
use crate::toolchain::Cuda;
use anyhow::{Context, Result};

/// What a back end is given for `image`. One of nvcc's entries becomes a plain cubin, which every
/// tool reads, or else a fatbinary of its own.
pub fn linkable_bytes(image: &DeviceImage) -> Result<Blob> {
    let Some(entry) = &image.nvcc else { return Ok(image.bytes.clone()) };

    // Reading the symbols finds damage, which nvlink may pass over or crash on.
    entry.symbols().with_context(|| format!("the image for {}", image.target))?;
    Ok(entry.cubin()?.unwrap_or_else(|| nvidia::with_one_entry(&image.bytes).into()))
}

/// Whether this is NVIDIA's device runtime, and we cannot tell if the other images use it.
pub fn is_optional_runtime(selected: &SelectedImage) -> bool {
    selected.image.convention.is_device_runtime() && matches!(selected.reason, Reason::Fallback(_))
}

/// Tells the `link` of `group` what only a link for NVIDIA's GPUs needs to know.
pub fn describe_link(
    link: &mut DeviceLink,
    group: &Group,
    selection: &Selection,
    inputs: &Inputs,
    options: &Options,
) {
    if let Some(runtime) = group.images.iter().find(|selected| is_optional_runtime(selected)) {
        let origin = inputs.objects[runtime.object].to_string();
        let bytes = nvidia::with_one_entry(&runtime.image.bytes).into();
        link.optional_device_runtime = Some(DeviceInput { origin, bytes });
    }
    if !group.kinds.contains(&OffloadKind::Cuda) {
        return;
    }

    let entries = selection.entries(inputs).filter(|entry| entry.kind == Some(OffloadKind::Cuda));
    link.registered = entries.map(|entry| entry.name.clone()).collect();

    link.wants_ptx = !options.omits_ptx
        && group.target.arch.sm() == newest_portable_gpu(selection)
        && lto_completes_ptx(group, inputs);
}

/// Whether the PTX that LTO makes is all that the driver lacks to link `group` for a later GPU.
fn lto_completes_ptx(group: &Group, inputs: &Inputs) -> bool {
    let mut lacking =
        group.images.iter().filter(|selected| !brings_ptx(selected, inputs)).peekable();
    let is_lto_input = |selected: &SelectedImage| match &selected.image.nvcc {
        Some(entry) => entry.kind == EntryKind::LtoIr,
        None => Magic::of(&selected.image.bytes) == Magic::Bitcode,
    };
    lacking.peek().is_some() && lacking.all(is_lto_input)
}

/// The newest of CUDA's targets whose PTX all later GPUs can run.
fn newest_portable_gpu(selection: &Selection) -> Option<Sm> {
    let groups = selection.groups.iter().filter(|group| group.kinds.contains(&OffloadKind::Cuda));
    let gpus = groups.filter_map(|group| group.target.arch.sm());
    gpus.filter(|gpu| gpu.suffix == SmSuffix::None).max()
}

/// Whether the image's module has PTX of its own, which the registration hands to the driver.
fn brings_ptx(selected: &SelectedImage, inputs: &Inputs) -> bool {
    inputs.objects[selected.object].images().iter().any(|image| {
        image.convention == selected.image.convention
            && image.nvcc.as_ref().is_some_and(|entry| entry.kind == EntryKind::Ptx)
    })
}

/// Adds the goals that put CUDA's images, if there are any, into fat binaries.
pub fn add_fatbinaries(plan: &mut DevicePlan, options: &Options, cuda: &Cuda) -> Result<()> {
    let mut images = Vec::new();
    for image in plan.images.iter().filter(|image| image.kinds.contains(&OffloadKind::Cuda)) {
        let cubin = plan.graph[image.goal].result;
        images.push(CudaImage { target: &image.target, cubin, ptx: image.ptx.clone() });
    }
    if images.is_empty() {
        return Ok(());
    }

    let compression = match options.compression_level {
        _ if !options.compress => CubinCompression::None,
        None => CubinCompression::Lz4,
        Some(_) => CubinCompression::Zstd,
    };
    let fatbinary = nvptx::add_fatbinary(&mut plan.graph, &images, compression, cuda)?;
    plan.cuda_fatbinary = Some(plan.graph.add_goal("CUDA's fat binary".into(), fatbinary));

    if let Some(parts) = nvptx::add_ptx_parts(&mut plan.graph, &images, cuda)? {
        plan.cuda_ptx_parts = Some(plan.graph.add_goal("CUDA's PTX".into(), parts));
    }
    Ok(())
}
