//! The two tools that turn bitcode into SPIR-V, and which of them a link uses.

use crate::backend::DeviceLink;
use crate::graph::ToolRun;
use crate::sys::diagnostic::Diagnostic;
use crate::target::{LlvmVersion, Triple};
use crate::toolchain::{Llvm, MissingTool};

/// As clang's driver passes them for AMD.
const TRANSLATOR_FLAGS: [&str; 6] = [
    "--spirv-max-version=1.6",
    "--spirv-ext=+all",
    "--spirv-allow-unknown-intrinsics",
    "--spirv-lower-const-expr",
    "--spirv-preserve-auxdata",
    "--spirv-debug-info-version=nonsemantic-shader-200",
];

/// What turns bitcode into SPIR-V.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Generator {
    /// LLVM's own SPIR-V back end.
    Backend,
    /// Khronos's `llvm-spirv`.
    Translator,
}

impl Generator {
    /// The back end, wherever every build of LLVM has it.
    pub fn best_in(llvm_version: LlvmVersion) -> Self {
        if llvm_version >= LlvmVersion(21) { Self::Backend } else { Self::Translator }
    }

    /// What clang would choose.
    fn default_for(triple: &Triple, llvm_version: LlvmVersion) -> Self {
        if triple.has("amdhsa") && !llvm_version.has_amd_spirv_backend_default() {
            return Self::Translator;
        }
        Self::best_in(llvm_version)
    }

    pub fn other(self) -> Self {
        match self {
            Self::Backend => Self::Translator,
            Self::Translator => Self::Backend,
        }
    }

    /// The tool and its flags, without the input and the output.
    pub fn tool(self, link: &DeviceLink, llvm: &Llvm) -> Result<ToolRun, MissingTool> {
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
pub fn choose_generator(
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
