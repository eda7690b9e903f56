//! SPIR-V, for AMD and Intel. Bitcode is linked first and translated once, because SPIR-V made
//! file by file exports no hidden function and so cannot call across files.

use super::draft::Draft;
use crate::format::Magic;
use crate::format::symbols::{self, Binding, demangle};
use crate::sys::command::{Command, ResponseStyle};
use crate::sys::report::list_all;
use crate::target::{LlvmVersion, Triple};
use crate::toolchain::{Llvm, MissingTool};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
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

/// How bitcode becomes SPIR-V.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Backend,
    Translator,
}

impl Route {
    /// The back end, wherever every build of LLVM has it.
    pub fn best_in(llvm_version: LlvmVersion) -> Self {
        if llvm_version >= LlvmVersion(21) { Self::Backend } else { Self::Translator }
    }

    /// What clang would choose.
    fn default_for(triple: &Triple, llvm_version: LlvmVersion) -> Self {
        let prefers_translator =
            triple.has("amdhsa") && !llvm_version.has_amd_spirv_backend_default();
        if prefers_translator { Self::Translator } else { Self::best_in(llvm_version) }
    }

    pub fn other(self) -> Self {
        if self == Self::Backend { Self::Translator } else { Self::Backend }
    }

    /// The command, without its input and output.
    pub fn command(
        self,
        llvm: &Llvm,
        triple: &Triple,
        llvm_version: LlvmVersion,
    ) -> Result<Command, MissingTool> {
        if self == Self::Translator {
            let translator =
                llvm.companion("llvm-spirv", &format!("llvm-spirv-{}", llvm_version.0))?;
            let old_flag =
                (llvm_version == LlvmVersion(19)).then_some("--spirv-allow-extra-diexpressions");
            let command = Command::new(translator).args(TRANSLATOR_FLAGS);
            return Ok(command.args(old_flag));
        }
        // The module stays unoptimised until the driver compiles it for a real device.
        let triple = format!("-triple={}", triple.text());
        match llvm.tool("clang") {
            Ok(clang) => {
                Ok(Command::new(clang).args(["-cc1", &triple, "-emit-obj", "-disable-llvm-optzns"]))
            }
            Err(no_clang) => {
                Ok(Command::new(llvm.tool("llc").or(Err(no_clang))?).arg("-filetype=obj"))
            }
        }
    }
}

pub fn plan(draft: &mut Draft) -> Result<()> {
    let is_bitcode = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "bc");
    let (libraries, linker_args): (Vec<_>, Vec<_>) = draft
        .linker_args
        .iter()
        .cloned()
        .partition(|arg| is_bitcode(&arg.into()) && Path::new(arg).is_file());
    if draft.target.triple.has("amdhsa") && libraries.is_empty() && !allows_undefined(&linker_args)
    {
        check_definitions(draft)?;
    }
    let embeds_bitcode = draft.embeds_bitcode();
    let files = draft.stage_files(|magic| if magic == Magic::Bitcode { "bc" } else { "spv" });
    let (bitcode, mut modules): (Vec<_>, Vec<_>) = files.into_iter().partition(is_bitcode);
    if !bitcode.is_empty() {
        let linked =
            if embeds_bitcode { draft.job.output.clone() } else { draft.file("linked.bc") };
        let link = draft.llvm_tool("llvm-link")?.args(bitcode).args(&libraries).output(&linked);
        draft.job.commands.push(link);
        draft.note_reads(libraries.into_iter().map(PathBuf::from));
        if embeds_bitcode {
            return Ok(());
        }
        let module =
            if modules.is_empty() { draft.job.output.clone() } else { draft.file("linked.spv") };
        let translate = translation(draft)?.arg(linked).output(&module);
        draft.job.commands.push(translate);
        modules.push(module);
    }
    if modules.len() > 1 {
        let linker = draft.context.toolchain.llvm.companion("spirv-link", "spirv-tools")?;
        // The runtime looks variables up by name, so the exports must stay.
        let keep_exports =
            (!linker_args.contains(&"--create-library".into())).then_some("--create-library");
        let command = Command::new(linker).args(modules).args(keep_exports).args(&linker_args);
        draft
            .job
            .commands
            .push(command.output(&draft.job.output).response_style(ResponseStyle::Unsupported));
        draft.note_linker_reads(&linker_args)?;
    }
    Ok(())
}

fn translation(draft: &mut Draft) -> Result<Command> {
    let (triple, llvm_version) = (&draft.target.triple, draft.context.selection.llvm_version);
    let command = |route: Route| route.command(&draft.context.toolchain.llvm, triple, llvm_version);
    if let Some(use_backend) = draft.flags.spirv_backend {
        return Ok(command(if use_backend { Route::Backend } else { Route::Translator })?);
    }
    let usual = Route::default_for(triple, llvm_version);
    let missing = match command(usual) {
        Ok(command) => return Ok(command),
        Err(missing) => missing,
    };
    let Ok(other) = command(usual.other()) else { bail!(missing) };
    let (instead, flag) = match usual {
        Route::Translator => ("LLVM's SPIR-V back end", "-use-spirv-backend"),
        Route::Backend => ("llvm-spirv", "-no-use-spirv-backend"),
    };
    let (tool, target) = (missing.tool, draft.target);
    draft.notices.push(format!(
        "cannot find {tool}, so {instead} makes the code for {target}; {flag} asks for that"
    ));
    Ok(other)
}

fn allows_undefined(linker_args: &[OsString]) -> bool {
    let marks = ["allow-partial-linkage", "unresolved-symbols=ignore", "warn-unresolved-symbols"];
    linker_args.iter().any(|arg| marks.iter().any(|mark| arg.as_encoded_bytes().contains_str(mark)))
}

/// Whether the driver's compiler supplies a function: intrinsics and device libraries.
pub fn is_left_for_the_driver(name: &[u8]) -> bool {
    let prefixes =
        ["llvm.", "llvm_", "spirv.", "__ocml_", "__ockl_", "__oclc_", "__asan_", "__builtin_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || name.contains_str("__spirv_")
}

/// Neither route reports an undefined function: one crashes, and the other leaves an import
/// that fails at launch.
fn check_definitions(draft: &Draft) -> Result<()> {
    let mut all = Vec::new();
    for member in &draft.members {
        let symbols = symbols::read(&member.bytes).with_context(|| member.origin.clone())?;
        let Some(symbols) = symbols else { return Ok(()) };
        all.extend(symbols.into_iter().map(|symbol| (symbol, &member.origin)));
    }
    let defined: HashSet<_> =
        all.iter().filter(|(symbol, _)| symbol.binding.defines()).map(|(s, _)| s.name).collect();
    let undefined = all.iter().filter(|(symbol, _)| {
        symbol.binding == Binding::Undefined
            && symbol.is_function
            && !defined.contains(symbol.name)
            && !is_left_for_the_driver(symbol.name)
    });
    let undefined: BTreeSet<_> = undefined
        .map(|(symbol, origin)| format!("{} (used by {origin})", demangle(symbol.name)))
        .collect();
    if !undefined.is_empty() {
        bail!("undefined device function: {}", list_all(undefined));
    }
    Ok(())
}
