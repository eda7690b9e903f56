//! The one fat binary that the CUDA runtime registers.

use super::nvidia_tool;
use crate::graph::{Arg, ArtifactId, Plan, Reads};
use crate::target::Target;
use crate::toolchain::Cuda;
use anyhow::Result;

/// One target's share of the fat binary.
pub struct CudaImage<'a> {
    pub target: &'a Target,
    pub cubin: ArtifactId,
    /// The same code as PTX, which the driver compiles for a GPU that no cubin fits.
    pub ptx: Option<ArtifactId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CubinCompression {
    None,
    /// Every driver reads this.
    Lz4,
    /// This takes the tools of CUDA 12.8, and the driver of CUDA 12.4.
    Zstd,
}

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
        fatbinary.args(image.ptx.map(|ptx| entry("ptx", image.target, ptx)));
    }
    Ok(plan.add_run(fatbinary, Reads::only_arguments(), "fatbin".into()))
}

fn entry(kind: &str, target: &Target, artifact: ArtifactId) -> Arg {
    let number = target.arch.processor().trim_start_matches("sm_");
    Arg::Input { prefix: format!("--image3=kind={kind},sm={number},file=").into(), artifact }
}
