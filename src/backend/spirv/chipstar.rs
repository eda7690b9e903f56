//! chipStar runs HIP on OpenCL and Level Zero drivers. Its own passes first rewrite what SPIR-V
//! cannot say, and the module keeps to what such drivers take. The rules are those of
//! `HIPSPV::Linker` in clang 23's driver.

use crate::backend::DeviceLink;
use crate::graph::{ArtifactId, Plan, Reads, ToolRun};
use crate::sys::diagnostic::Diagnostic;
use crate::target::Triple;
use crate::toolchain::Llvm;
use anyhow::{Result, bail};
use std::path::PathBuf;

pub const EXTENSIONS: &str = "+SPV_INTEL_function_pointers,+SPV_INTEL_subgroups";
const DEFAULT_VERSION: &str = "1.2";
const PLUGIN: &str = "libLLVMHipSpvPasses.so";

pub fn is_target(triple: &Triple) -> bool {
    triple.has("chipstar")
}

/// The newest version of SPIR-V to use, unless `triple` names one as `spirv64v1.3` does.
pub fn version_limit(triple: &Triple) -> Option<&'static str> {
    if is_target(triple) && triple.cpu() == "spirv64" { Some(DEFAULT_VERSION) } else { None }
}

/// Adds the action that runs chipStar's passes on `bitcode`, if they can be found.
pub fn add_passes(
    plan: &mut Plan,
    link: &DeviceLink,
    bitcode: ArtifactId,
    llvm: &Llvm,
    warnings: &mut Vec<Diagnostic>,
) -> Result<ArtifactId> {
    let Some(plugin) = find_plugin(link)? else {
        warnings.push(Diagnostic::strict_warning(format!(
            "chipStar's passes are not run on the code for {}; name their {PLUGIN} with \
             --device-compiler=--hip-path=DIR or --device-compiler=--hipspv-pass-plugin=FILE",
            link.target
        )));
        return Ok(bitcode);
    };

    let mut opt = ToolRun::new(llvm.tool("opt")?);
    opt.input(bitcode);
    opt.text("-load-pass-plugin");
    opt.input(plan.add_file(plugin));
    opt.text("-passes=hip-post-link-passes");
    opt.dash_o();
    let reads = Reads::Unknown("chipStar's passes may read variables and run other tools".into());
    Ok(plan.add_run(opt, reads, link.artifact_name("lowered.bc")))
}

fn find_plugin(link: &DeviceLink) -> Result<Option<PathBuf>> {
    if let Some(plugin) = &link.flags.hipspv_pass_plugin {
        if !plugin.is_file() {
            bail!("cannot find {}, which --hipspv-pass-plugin= names", plugin.display());
        }
        return Ok(Some(plugin.clone()));
    }

    let Some(prefix) = &link.flags.hip_path else { return Ok(None) };
    let places = ["lib", "lib/llvm"].map(|directory| prefix.join(directory).join(PLUGIN));
    Ok(places.into_iter().find(|plugin| plugin.is_file()))
}
