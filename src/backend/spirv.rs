//! SPIR-V, for AMD and Intel. Bitcode is linked first and translated once, because SPIR-V made
//! file by file exports no hidden function and so cannot call across files.

use super::{DeviceLink, PlannedImage};
use crate::format::Magic;
use crate::format::symbols::{self, Binding, Symbol, demangle};
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::command::ResponseStyle;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list_all;
use crate::target::{LlvmVersion, Triple};
use crate::toolchain::{Llvm, MissingTool};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::collections::{BTreeSet, HashSet};

/// As clang's driver passes them for AMD.
const TRANSLATOR_FLAGS: [&str; 6] = [
    "--spirv-max-version=1.6",
    "--spirv-ext=+all",
    "--spirv-allow-unknown-intrinsics",
    "--spirv-lower-const-expr",
    "--spirv-preserve-auxdata",
    "--spirv-debug-info-version=nonsemantic-shader-200",
];

/// How the names start that the GPU driver's compiler supplies: intrinsics and device libraries.
const DRIVER_PREFIXES: [&str; 8] =
    ["llvm.", "llvm_", "spirv.", "__ocml_", "__ockl_", "__oclc_", "__asan_", "__builtin_"];

/// Parts of the linker arguments with which a user accepts undefined symbols.
const ALLOWING_UNDEFINED: [&str; 3] =
    ["allow-partial-linkage", "unresolved-symbols=ignore", "warn-unresolved-symbols"];

/// What turns bitcode into SPIR-V.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Generator {
    /// LLVM's own SPIR-V back end.
    Backend,
    /// Khronos's `llvm-spirv`.
    Translator,
}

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

/// Whether `symbol` refers to a function that some input must define, as the GPU driver will not.
pub fn is_unresolved_function(symbol: &Symbol) -> bool {
    let is_left_for_the_driver = symbol.name.contains_str("__spirv_")
        || DRIVER_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix.as_bytes()));
    symbol.binding == Binding::Undefined && symbol.is_function && !is_left_for_the_driver
}

impl Generator {
    /// The back end, wherever every build of LLVM has it.
    fn best_in(llvm_version: LlvmVersion) -> Self {
        if llvm_version >= LlvmVersion(21) { Self::Backend } else { Self::Translator }
    }

    /// What clang would choose.
    fn default_for(triple: &Triple, llvm_version: LlvmVersion) -> Self {
        if triple.has("amdhsa") && !llvm_version.has_amd_spirv_backend_default() {
            return Self::Translator;
        }
        Self::best_in(llvm_version)
    }

    fn other(self) -> Self {
        match self {
            Self::Backend => Self::Translator,
            Self::Translator => Self::Backend,
        }
    }

    /// The tool and its flags, without the input and the output.
    fn tool(self, link: &DeviceLink, llvm: &Llvm) -> Result<ToolRun, MissingTool> {
        match self {
            Self::Backend => backend_tool(&link.target.triple, llvm),
            Self::Translator => translator_tool(link.settings.llvm_version, llvm),
        }
    }
}

fn backend_tool(triple: &Triple, llvm: &Llvm) -> Result<ToolRun, MissingTool> {
    match llvm.tool("clang") {
        Ok(clang) => {
            let mut run = ToolRun::new(clang);
            run.texts(["-cc1", &format!("-triple={}", triple.text()), "-emit-obj"]);
            // The module stays unoptimised until the GPU driver compiles it for a real device.
            run.text("-disable-llvm-optzns");
            Ok(run)
        }
        Err(clang_is_missing) => {
            let mut run = ToolRun::new(llvm.tool("llc").or(Err(clang_is_missing))?);
            run.text("-filetype=obj");
            Ok(run)
        }
    }
}

fn translator_tool(llvm_version: LlvmVersion, llvm: &Llvm) -> Result<ToolRun, MissingTool> {
    let package = format!("llvm-spirv-{}", llvm_version.0);
    let mut run = ToolRun::new(llvm.companion("llvm-spirv", &package)?);
    run.texts(TRANSLATOR_FLAGS);
    if llvm_version == LlvmVersion(19) {
        run.text("--spirv-allow-extra-diexpressions");
    }
    Ok(run)
}

/// The generator that the user or clang would choose. If clang's is missing, the other does.
fn choose_generator(
    link: &DeviceLink,
    llvm: &Llvm,
    warnings: &mut Vec<Diagnostic>,
) -> Result<ToolRun, MissingTool> {
    match link.flags.use_spirv_backend {
        Some(true) => return Generator::Backend.tool(link, llvm),
        Some(false) => return Generator::Translator.tool(link, llvm),
        None => {}
    }

    let usual = Generator::default_for(&link.target.triple, link.settings.llvm_version);
    let missing = match usual.tool(link, llvm) {
        Ok(run) => return Ok(run),
        Err(missing) => missing,
    };
    let Ok(run) = usual.other().tool(link, llvm) else { return Err(missing) };

    let (substitute, flag) = match usual.other() {
        Generator::Backend => ("LLVM's SPIR-V back end", "-use-spirv-backend"),
        Generator::Translator => ("llvm-spirv", "-no-use-spirv-backend"),
    };
    warnings.push(Diagnostic::warning(format!(
        "cannot find {}, so {substitute} makes the code for {}; {flag} asks for that",
        missing.tool, link.target
    )));
    Ok(run)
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

fn allows_undefined(link: &DeviceLink) -> bool {
    let mut args = link.linker_args.texts();
    args.any(|arg| ALLOWING_UNDEFINED.iter().any(|part| arg.contains_str(part)))
}

/// Neither generator reports an undefined function: the back end crashes, and the translator
/// leaves an import that fails at launch.
fn check_definitions(link: &DeviceLink) -> Result<()> {
    let mut defined = HashSet::new();
    let mut references = Vec::new();
    for input in &link.inputs {
        let symbols = symbols::read(&input.bytes).with_context(|| input.origin.clone())?;
        // An input without a symbol table may define anything.
        let Some(symbols) = symbols else { return Ok(()) };
        for symbol in symbols {
            if symbol.binding.defines() {
                defined.insert(symbol.name);
            } else if is_unresolved_function(&symbol) {
                references.push((symbol.name, &input.origin));
            }
        }
    }

    let mut undefined = BTreeSet::new();
    for (name, origin) in references {
        if !defined.contains(name) {
            undefined.insert(format!("{} (used by {origin})", demangle(name)));
        }
    }
    if !undefined.is_empty() {
        bail!("undefined device function: {}", list_all(undefined));
    }
    Ok(())
}
