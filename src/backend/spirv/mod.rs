//! SPIR-V, for AMD and Intel. Bitcode is linked first and translated once, because SPIR-V made
//! file by file exports no hidden function and so cannot call across files.

mod generator;
mod undefined;

pub use undefined::is_unresolved_function;

use super::{DeviceLink, PlannedImage};
use crate::format::Magic;
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::command::ResponseStyle;
use crate::toolchain::Llvm;
use anyhow::Result;
use generator::{Generator, choose_generator};
use undefined::{allows_undefined, check_definitions};

pub fn link(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<PlannedImage> {
    let (libraries, other_args): (Vec<Arg>, Vec<Arg>) =
        link.linker_args.args.iter().cloned().partition(|arg| is_bitcode_library(plan, arg));
    if link.target.triple.has("amdhsa") && libraries.is_empty() && !allows_undefined(link) {
        check_definitions(link)?;
    }

    let mut bitcode = Vec::new();
    let mut modules = Vec::new();
    for (index, input) in link.inputs.iter().enumerate() {
        if input.format() == Magic::Bitcode {
            bitcode.push(link.add_input(plan, index, "bc"));
        } else {
            modules.push(link.add_input(plan, index, "spv"));
        }
    }

    let mut warnings = link.unapplied(&link.flags.unknown);
    if !bitcode.is_empty() {
        let linked = link_bitcode(plan, link, bitcode, libraries, llvm)?;
        if link.embeds_bitcode() {
            return Ok(PlannedImage { image: linked, warnings });
        }
        let generator = choose_generator(link, llvm, &mut warnings)?;
        let name =
            if modules.is_empty() { link.image_name() } else { link.artifact_name("linked.spv") };
        modules.push(add_translation(plan, generator, linked, name));
    }

    let image = match modules[..] {
        [only] => only,
        _ => link_modules(plan, link, modules, other_args, llvm)?,
    };
    Ok(PlannedImage { image, warnings })
}

/// Turns `link`'s one input, which is bitcode, into SPIR-V as it is. LLVM's back end does this if
/// every build of that LLVM has it, and otherwise the translator; either stands in for the other.
pub fn translate(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<ArtifactId> {
    let preferred = Generator::best_in(link.settings.llvm_version);
    let generator = match preferred.tool(link, llvm) {
        Ok(generator) => generator,
        Err(missing) => preferred.other().tool(link, llvm).or(Err(missing))?,
    };

    let bitcode = link.add_input(plan, 0, "bc");
    Ok(add_translation(plan, generator, bitcode, link.image_name()))
}

fn link_bitcode(
    plan: &mut Plan,
    link: &DeviceLink,
    bitcode: Vec<ArtifactId>,
    libraries: Vec<Arg>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut llvm_link = ToolRun::new(llvm.tool("llvm-link")?);
    llvm_link.inputs(bitcode);
    llvm_link.args(libraries);
    llvm_link.dash_o();

    let name =
        if link.embeds_bitcode() { link.image_name() } else { link.artifact_name("linked.bc") };
    Ok(plan.add_run(llvm_link, Reads::only_arguments(), name))
}

fn add_translation(
    plan: &mut Plan,
    mut generator: ToolRun,
    bitcode: ArtifactId,
    name: String,
) -> ArtifactId {
    generator.input(bitcode);
    generator.dash_o();
    plan.add_run(generator, Reads::only_arguments(), name)
}

fn link_modules(
    plan: &mut Plan,
    link: &DeviceLink,
    modules: Vec<ArtifactId>,
    user_args: Vec<Arg>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut spirv_link = ToolRun::new(llvm.companion("spirv-link", "spirv-tools")?);
    spirv_link.response_style = ResponseStyle::Unsupported;
    spirv_link.inputs(modules);

    // The runtime looks variables up by name, so the exports must stay.
    let keep_exports = Arg::text("--create-library");
    if !user_args.contains(&keep_exports) {
        spirv_link.arg(keep_exports);
    }
    spirv_link.args(user_args);
    spirv_link.dash_o();
    Ok(plan.add_run(spirv_link, link.linker_args.reads.clone(), link.image_name()))
}

fn is_bitcode_library(plan: &Plan, arg: &Arg) -> bool {
    if let Arg::Input { prefix, artifact } = arg
        && let Artifact::File(path) = &plan[*artifact]
    {
        return prefix.is_empty() && path.extension().is_some_and(|extension| extension == "bc");
    }
    false
}
