//! The fat binaries that the CUDA runtime is given.

use super::nvidia_tool;
use crate::backend::ForwardPtx;
use crate::graph::{Arg, ArtifactId, Plan, Reads};
use crate::target::Target;
use crate::toolchain::Cuda;
use anyhow::Result;

/// One target's share of the fat binary.
pub struct CudaImage<'a> {
    pub target: &'a Target,
    pub cubin: ArtifactId,
    pub ptx: ForwardPtx,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CubinCompression {
    None,
    /// Every driver reads this.
    Lz4,
    /// This takes the tools of CUDA 12.8, and the driver of CUDA 12.4.
    Zstd,
}

/// The fat binary that is registered.
pub fn add_fatbinary(
    plan: &mut Plan,
    images: &[CudaImage],
    compression: CubinCompression,
    cuda: &Cuda,
) -> Result<ArtifactId> {
    let is_64_bit = images.iter().all(|image| image.target.triple.pointer_size() == 8);

    let mut fatbinary = nvidia_tool(cuda.tool("fatbinary")?);
    fatbinary.is_local = true;
    fatbinary.text(if is_64_bit { "-64" } else { "-32" });
    match compression {
        CubinCompression::None => {}
        CubinCompression::Lz4 => fatbinary.text("--compress-all"),
        CubinCompression::Zstd => fatbinary.texts(["--compress-all", "--compress-mode=size"]),
    }
    fatbinary.text("--create");
    fatbinary.arg(Arg::Output);

    for image in images {
        fatbinary.arg(entry("elf", image.target, image.cubin));
        if let ForwardPtx::Whole(ptx) = image.ptx {
            fatbinary.arg(entry("ptx", image.target, ptx));
        }
    }
    Ok(plan.add_run(fatbinary, Reads::only_arguments(), "fatbin".into()))
}

/// A fat binary with an entry for each of the [`ForwardPtx::Parts`], if an image has such.
pub fn add_ptx_parts(
    plan: &mut Plan,
    images: &[CudaImage],
    cuda: &Cuda,
) -> Result<Option<ArtifactId>> {
    let mut entries = Vec::new();
    for image in images {
        if let ForwardPtx::Parts(parts) = &image.ptx {
            entries.extend(parts.iter().map(|&part| entry("ptx", image.target, part)));
        }
    }
    if entries.is_empty() {
        return Ok(None);
    }

    let mut fatbinary = nvidia_tool(cuda.tool("fatbinary")?);
    fatbinary.is_local = true;
    fatbinary.texts(["-64", "--cmdline=--compile-only", "--create"]);
    fatbinary.arg(Arg::Output);
    fatbinary.args(entries);
    Ok(Some(plan.add_run(fatbinary, Reads::only_arguments(), "ptx.fatbin".into())))
}

fn entry(kind: &str, target: &Target, artifact: ArtifactId) -> Arg {
    let number = target.arch.processor().trim_start_matches("sm_");
    Arg::Input { prefix: format!("--image3=kind={kind},sm={number},file=").into(), artifact }
}
