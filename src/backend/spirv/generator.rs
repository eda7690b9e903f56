//! The tools that turn bitcode into SPIR-V, and which of them a link uses.

use super::{chipstar, is_spirv_option};
use crate::backend::DeviceLink;
use crate::backend::flags::reads_of_llvm_options;
use crate::graph::{ArtifactId, Plan, ToolRun};
use crate::sys::diagnostic::Diagnostic;
use crate::target::{LlvmVersion, Triple};
use crate::toolchain::{IfMissing, Llvm, MissingTool, Translator};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// As clang's driver passes them for AMD.
const TRANSLATOR_FLAGS: [&str; 6] = [
    "--spirv-max-version=1.6",
    "--spirv-ext=+all",
    "--spirv-allow-unknown-intrinsics",
    "--spirv-lower-const-expr",
    "--spirv-preserve-auxdata",
    "--spirv-debug-info-version=nonsemantic-shader-200",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// LLVM's own SPIR-V back end.
    Backend,
    /// Khronos's `llvm-spirv`, or AMD's version of it.
    Translator,
}

/// The program for a route. Clang and `llc` both have the back end.
pub enum Generator {
    Clang(PathBuf),
    Llc(PathBuf),
    Translator(Translator),
}

impl Route {
    /// The back end, wherever every build of LLVM has it.
    fn best_in(llvm_version: LlvmVersion) -> Self {
        if llvm_version >= LlvmVersion(21) { Self::Backend } else { Self::Translator }
    }

    /// What clang would choose.
    fn default_for(link: &DeviceLink) -> Self {
        let triple = &link.target.triple;
        let llvm_version = link.settings.llvm_version;
        let is_older_amd = triple.has("amdhsa") && !llvm_version.has_amd_spirv_backend_default();
        if is_older_amd || chipstar::is_target(triple) {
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

    /// Why this route cannot serve. Before LLVM 21 an old translator is still the better chance.
    fn problem(self, link: &DeviceLink, llvm: &Llvm) -> Option<String> {
        let has_backend = Self::best_in(link.settings.llvm_version) == Self::Backend;
        match self.search(link, llvm) {
            Err(missing) => Some(format!("cannot find {}", missing.tool)),
            Ok(Generator::Translator(Translator { path, .. }))
                if has_backend && llvm.is_too_old(&path) =>
            {
                Some(format!("{} is older than the inputs", path.display()))
            }
            Ok(_) => None,
        }
    }

    /// A dry run assumes the tool only if none of this route's is installed.
    fn find(self, link: &DeviceLink, llvm: &Llvm) -> Result<Generator, MissingTool> {
        self.search(link, &llvm.if_missing(IfMissing::Fail)).or_else(|_| self.search(link, llvm))
    }

    fn search(self, link: &DeviceLink, llvm: &Llvm) -> Result<Generator, MissingTool> {
        if self == Self::Translator {
            if link.target.is_amd_spirv()
                && let Some(amds) =
                    Translator::amds(llvm).filter(|amds| !llvm.is_too_old(&amds.path))
            {
                return Ok(Generator::Translator(amds));
            }
            let package = format!("llvm-spirv-{}", link.settings.llvm_version.0);
            let path = llvm.companion("llvm-spirv", &package)?;
            return Ok(Generator::Translator(Translator { path, is_amds: false }));
        }
        match llvm.tool("clang") {
            Ok(clang) => Ok(Generator::Clang(clang)),
            Err(clang_is_missing) => llvm.tool("llc").map(Generator::Llc).or(Err(clang_is_missing)),
        }
    }
}

impl Generator {
    /// The one that the user or clang would choose. If clang's cannot serve, the other does.
    pub fn choose(
        link: &DeviceLink,
        llvm: &Llvm,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Self, MissingTool> {
        match link.flags.use_spirv_backend {
            Some(true) => return Route::Backend.find(link, llvm),
            Some(false) => return Route::Translator.find(link, llvm),
            None => {}
        }

        let usual = Route::default_for(link);
        let installed = llvm.if_missing(IfMissing::Fail);
        if let Some(problem) = usual.problem(link, &installed)
            && let Ok(generator) = usual.other().search(link, &installed)
        {
            let (substitute, flag) = match usual.other() {
                Route::Backend => ("LLVM's SPIR-V back end", "-use-spirv-backend"),
                Route::Translator => ("llvm-spirv", "-no-use-spirv-backend"),
            };
            warnings.push(Diagnostic::warning(format!(
                "{problem}, so {substitute} makes the code for {}; {flag} asks for that",
                link.target
            )));
            return Ok(generator);
        }
        usual.find(link, llvm)
    }

    /// The back end if every build of that LLVM has it, and otherwise the translator. Either stands
    /// in for the other.
    pub fn any(link: &DeviceLink, llvm: &Llvm) -> Result<Self, MissingTool> {
        let preferred = Route::best_in(link.settings.llvm_version);
        preferred
            .find(link, llvm)
            .or_else(|missing| preferred.other().find(link, llvm).or(Err(missing)))
    }

    /// Whether it understands this one of LLVM's options.
    pub fn takes(&self, option: &OsStr) -> bool {
        !matches!(self, Self::Translator(_)) || is_spirv_option(option)
    }

    /// Adds the action that translates `bitcode`.
    pub fn add(
        &self,
        plan: &mut Plan,
        link: &DeviceLink,
        llvm_options: &[OsString],
        bitcode: ArtifactId,
        name: String,
    ) -> ArtifactId {
        let mut run = self.command(link);
        for option in llvm_options {
            if matches!(self, Self::Clang(_)) {
                run.text("-mllvm");
            }
            run.text(option);
        }
        run.input(bitcode);
        run.dash_o();
        plan.add_run(run, reads_of_llvm_options(llvm_options), name)
    }

    fn command(&self, link: &DeviceLink) -> ToolRun {
        let triple = &link.target.triple;
        match self {
            Self::Clang(clang) => clang_command(clang, triple),
            Self::Llc(llc) => llc_command(llc, triple),
            Self::Translator(translator) => translator_command(&translator.path, link),
        }
    }
}

fn clang_command(clang: &Path, triple: &Triple) -> ToolRun {
    let mut run = ToolRun::new(clang);
    run.texts(["-cc1", &format!("-triple={}", with_version(triple)), "-emit-obj"]);
    // The module stays unoptimised until the GPU driver compiles it for a real device.
    run.text("-disable-llvm-optzns");
    if chipstar::is_target(triple) {
        run.text("-Wno-override-module");
        run.texts(["-mllvm", &format!("-spirv-ext={}", chipstar::EXTENSIONS)]);
    }
    run
}

fn llc_command(llc: &Path, triple: &Triple) -> ToolRun {
    let mut run = ToolRun::new(llc);
    run.text("-filetype=obj");
    if chipstar::is_target(triple) {
        run.text(format!("-mtriple={}", with_version(triple)));
        run.text(format!("-spirv-ext={}", chipstar::EXTENSIONS));
    }
    run
}

fn translator_command(translator: &Path, link: &DeviceLink) -> ToolRun {
    let triple = &link.target.triple;
    let mut run = ToolRun::new(translator);
    if chipstar::is_target(triple) {
        if let Some(version) = chipstar::version_limit(triple) {
            run.text(format!("--spirv-max-version={version}"));
        }
        run.text(format!("--spirv-ext=-all,{}", chipstar::EXTENSIONS));
        return run;
    }

    run.texts(TRANSLATOR_FLAGS);
    if link.settings.llvm_version == LlvmVersion(19) {
        run.text("--spirv-allow-extra-diexpressions");
    }
    run
}

/// The back end takes the version of SPIR-V from the triple.
fn with_version(triple: &Triple) -> String {
    match chipstar::version_limit(triple) {
        Some(version) => triple.text().replacen('-', &format!("v{version}-"), 1),
        None => triple.text().into(),
    }
}
