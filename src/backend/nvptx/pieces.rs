//! Pieces for NVIDIA GPUs: LTO and ptxas make a cubin of each, and nvlink links the cubins.

use super::args::SharedArgs;
use super::bitcode::BitcodeFacts;
use super::{Steps, nvcc};
use crate::backend::pieces::Division;
use crate::backend::{DeviceLink, ForwardPtx, PlannedImage};
use crate::graph::Plan;
use crate::toolchain::Toolchain;
use anyhow::Result;

/// Why `link` must stay whole, apart from the reasons that hold for every GPU.
pub fn obstacle(link: &DeviceLink) -> Option<String> {
    if link.target.arch.is_generic() {
        return Some("it names no architecture".into());
    }
    if SharedArgs::of(&link.linker_args.args).steers_wrapper {
        return Some("an argument leaves the link to clang-nvlink-wrapper".into());
    }
    let origin = BitcodeFacts::of(link).debug_origin?;
    Some(format!("{origin} is compiled for debugging"))
}

pub fn link(
    plan: &mut Plan,
    link: &DeviceLink,
    division: &Division,
    toolchain: &Toolchain,
) -> Result<PlannedImage> {
    let whole = Steps {
        link,
        toolchain,
        objects: Vec::new(),
        used_list: None,
        device_runtime: nvcc::add_device_runtime(plan, link)?,
        nvlink_lto: None,
        args: SharedArgs::of(&link.linker_args.args),
        bitcode: BitcodeFacts::of(link),
    };

    let mut parts = Vec::new();
    let cubins = division.add_pieces(plan, link, |plan, piece, slices| {
        let steps = Steps { link: piece, objects: slices, ..whole.clone() };
        let ptx = steps.add_lto(plan)?;
        parts.push(ptx);
        steps.add_ptxas(plan, ptx)
    })?;

    let ptx = if link.wants_ptx { ForwardPtx::Parts(parts) } else { ForwardPtx::None };
    let image = whole.add_nvlink(plan, &cubins)?;
    Ok(PlannedImage { ptx, ..image.into() })
}
