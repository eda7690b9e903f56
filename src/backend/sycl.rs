//! SYCL: `clang-sycl-linker` links the bitcode and writes offload binaries.

use super::{DeviceLink, PlannedImage};
use crate::graph::{Plan, Reads, ToolRun};
use crate::toolchain::Llvm;
use anyhow::Result;

pub fn link(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<PlannedImage> {
    let mut linker = ToolRun::new(llvm.tool("clang-sycl-linker")?);
    linker.inputs(link.add_inputs(plan, "bc"));
    linker.text(format!("-triple={}", link.target.triple.text()));
    linker.text(format!("-arch={}", link.target.arch));
    linker.args(link.linker_args.args.clone());
    linker.dash_o();

    let reads = if link.linker_args.args.is_empty() && link.target.arch.is_generic() {
        Reads::only_arguments()
    } else {
        Reads::Unknown("clang-sycl-linker may use device libraries and other compilers".into())
    };
    let image = plan.add_run(linker, reads, link.image_name());

    let mut warnings = link.unapplied(&link.flags.unknown);
    warnings.extend(link.unapplied(&link.flags.llvm_options));
    Ok(PlannedImage { warnings, ..image.into() })
}
