//! SPIR-V, for AMD, Intel and chipStar. Bitcode is linked first and translated once, because SPIR-V
//! made file by file exports no hidden function and so cannot call across files.

mod amd;
mod args;
mod chipstar;
mod generator;
mod undefined;

pub use args::is_spirv_option;
pub use undefined::{is_device_library_symbol, is_unresolved, is_unresolved_function};

use super::{DeviceLink, PlannedImage};
use crate::format::Magic;
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::command::ResponseStyle;
use crate::sys::joined;
use crate::toolchain::Llvm;
use anyhow::Result;
use args::SharedArgs;
use generator::Generator;
use std::ffi::OsString;

/// The runtime looks variables up by name, so `spirv-link` must keep the exports.
const KEEP_EXPORTS: &str = "--create-library";

pub fn link(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<PlannedImage> {
    if link.target.is_amd_spirv() && !link.linker_args.texts().any(undefined::is_allowed_by) {
        undefined::check(link)?;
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

    // Clang's driver runs `spirv-link` only for inputs that are SPIR-V already.
    let args = SharedArgs::of(link);
    let requests = requests_among(plan, &args.linker);
    let is_only_bitcode = modules.is_empty();
    let mut warnings = link.unapplied(&link.flags.unknown);
    if is_only_bitcode {
        warnings.extend(link.unapplied(&requests));
    }

    if !bitcode.is_empty() {
        let mut llvm_link = ToolRun::new(llvm.tool("llvm-link")?);
        llvm_link.inputs(bitcode);
        if link.embeds_bitcode() {
            let image = add_step(plan, llvm_link, link.image_name());
            return Ok(PlannedImage { warnings, ..image.into() });
        }

        let generator = Generator::choose(link, llvm, &mut warnings)?;
        let mut linked;
        if let Some(writer) = amd::writer(link, &generator) {
            llvm_link.text("-S");
            linked = add_step(plan, llvm_link, link.artifact_name("linked.ll"));
            linked = amd::add_preparation(plan, link, linked, writer, llvm)?;
        } else {
            linked = add_step(plan, llvm_link, link.artifact_name("linked.bc"));
        }
        if chipstar::is_target(&link.target.triple) {
            linked = chipstar::add_passes(plan, link, linked, llvm, &mut warnings)?;
        }

        let (options, others): (Vec<_>, Vec<_>) =
            args.llvm_options.into_iter().partition(|option| generator.takes(option));
        let others: Vec<_> = others.iter().map(|option| joined("-mllvm ", option)).collect();
        warnings.extend(link.unapplied(&others));

        let name =
            if is_only_bitcode { link.image_name() } else { link.artifact_name("linked.spv") };
        modules.push(generator.add(plan, link, &options, linked, name));
    }

    let image = match modules[..] {
        [only] if is_only_bitcode || requests.is_empty() => only,
        _ => link_modules(plan, link, modules, args.linker, llvm)?,
    };
    Ok(PlannedImage { warnings, ..image.into() })
}

/// Turns `link`'s one input, which is bitcode, into SPIR-V.
pub fn translate(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<ArtifactId> {
    let generator = Generator::any(link, llvm)?;
    let mut module = link.add_input(plan, 0, "bc");
    if let Some(writer) = amd::writer(link, &generator) {
        module = amd::add_disassembly(plan, link, module, &generator, llvm)?;
        module = amd::add_preparation(plan, link, module, writer, llvm)?;
    }
    Ok(generator.add(plan, link, &[], module, link.image_name()))
}

/// The linker arguments that ask for more than a single module is by itself.
fn requests_among(plan: &Plan, args: &[Arg]) -> Vec<OsString> {
    let mut requests = Vec::new();
    for arg in args {
        if let Arg::Text(text) = arg
            && text != KEEP_EXPORTS
            && !undefined::is_allowed_by(text.as_encoded_bytes())
        {
            requests.push(text.clone());
        } else if let Arg::Input { prefix, artifact } = arg
            && let Artifact::File(path) = &plan[*artifact]
        {
            requests.push(joined(prefix, path));
        }
    }
    requests
}

/// Adds a tool that reads only its arguments, and writes to `-o`.
fn add_step(plan: &mut Plan, mut run: ToolRun, name: String) -> ArtifactId {
    run.dash_o();
    plan.add_run(run, Reads::only_arguments(), name)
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
    if !user_args.contains(&Arg::text(KEEP_EXPORTS)) {
        spirv_link.text(KEEP_EXPORTS);
    }
    spirv_link.args(user_args);
    spirv_link.dash_o();
    Ok(plan.add_run(spirv_link, link.linker_args.reads.clone(), link.image_name()))
}
