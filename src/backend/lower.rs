//! Lowers HIP's portable code, which is built for `amdgcnspirv`, to bitcode for one AMD GPU. The
//! `amdgpu` back end links the result like any other input.
//!
//! ```text
//! SPIR-V ─► translator ─► bitcode ─► llvm-dis ─► ir::retarget ─► clang, with the device libraries
//! ```
//!
//! An input that is still bitcode joins in the middle, and so loses nothing to SPIR-V.

use super::spirv::is_device_library_symbol;
use super::{DeviceInput, DeviceLink};
use crate::format::bitcode::Bitcode;
use crate::format::{Magic, symbols};
use crate::graph::{ArtifactId, Builtin, Plan, Reads, ToolRun};
use crate::ir::Retarget;
use crate::target::LlvmVersion;
use crate::toolchain::{DeviceLibraries, Llvm, Translator};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

/// The oldest that portable code can have, and the newest that ROCm 5 loads.
const OLDEST_CODE_OBJECT_VERSION: u32 = 5;
/// The first that has generic processors, and clang's default from 20 on.
const LATER_CODE_OBJECT_VERSION: u32 = 6;

/// Adds `link`'s inputs to the plan, and returns an object for each.
pub fn add_objects(plan: &mut Plan, link: &DeviceLink, llvm: &Llvm) -> Result<Vec<ArtifactId>> {
    if link.portable_inputs.is_empty() {
        return Ok(link.add_inputs(plan, "o"));
    }

    let lowering = Lowering::new(link, llvm)?;
    let mut objects = Vec::new();
    for (index, input) in link.inputs.iter().enumerate() {
        if link.portable_inputs.contains(&index) {
            let context = || format!("cannot lower the amdgcnspirv code of {}", input.origin);
            objects.push(lowering.add(plan, index).with_context(context)?);
        } else {
            objects.push(link.add_input(plan, index, "o"));
        }
    }
    Ok(objects)
}

/// What is the same for all portable inputs of a link.
struct Lowering<'a> {
    link: &'a DeviceLink,
    llvm: &'a Llvm<'a>,
    settings: Retarget,
}

impl<'a> Lowering<'a> {
    fn new(link: &'a DeviceLink, llvm: &'a Llvm) -> Result<Self> {
        let mut settings = Retarget {
            producer: None,
            code_object_version: code_object_version(link),
            forces_wave64: false,
            meets_native_calls: false,
        };
        ensure!(
            settings.code_object_version >= OLDEST_CODE_OBJECT_VERSION,
            "amdgcnspirv code cannot be lowered to code object version {}",
            settings.code_object_version
        );

        // Functions that call each other must agree on the size of a wavefront.
        for (index, input) in link.inputs.iter().enumerate() {
            if link.portable_inputs.contains(&index) {
                let own = Retarget { producer: producer_of(input), ..settings };
                settings.meets_native_calls |= own.has_native_calls();
            } else {
                let module = Bitcode::parse(&input.bytes).and_then(Bitcode::device_module);
                settings.forces_wave64 |= module.is_ok_and(|module| module.is_wave64);
                settings.meets_native_calls = true;
            }
        }
        Ok(Self { link, llvm, settings })
    }

    fn add(&self, plan: &mut Plan, index: usize) -> Result<ArtifactId> {
        let input = &self.link.inputs[index];
        let name = self.link.artifact_name(&index.to_string());
        let libraries = self.device_libraries(input)?;

        let bitcode = if input.format() == Magic::Spirv {
            let module = self.link.add_input(plan, index, "spv");
            self.translate(plan, module, &name)?
        } else if self.link.flags.thin_lto {
            // A kernel reaches a function's LDS only if ThinLTO can import that function.
            let for_full_lto = self.link.add_input(plan, index, "bc");
            plan.add_builtin(Builtin::ClearLtoFlags, for_full_lto, format!("{name}.unmarked.bc"))
        } else {
            self.link.add_input(plan, index, "bc")
        };

        let mut disassembler = ToolRun::new(self.llvm.tool("llvm-dis")?);
        disassembler.is_local = true;
        disassembler.input(bitcode);
        disassembler.dash_o();
        let text =
            plan.add_run(disassembler, Reads::only_arguments(), format!("{name}.portable.ll"));

        let edit = Builtin::Retarget(Retarget { producer: producer_of(input), ..self.settings });
        let native = plan.add_builtin(edit, text, format!("{name}.native.ll"));
        self.optimize(plan, native, libraries, &name)
    }

    fn translate(&self, plan: &mut Plan, mut module: ArtifactId, name: &str) -> Result<ArtifactId> {
        let translator = Translator::for_reading_spirv(self.llvm)?;
        let mut run = ToolRun::new(translator.path);
        run.text("-r");
        if translator.is_amds {
            run.text("--spirv-target-env=CL2.0");
        } else {
            // SPIR-V's instructions keep their own names and operands this way.
            run.text("--spirv-target-env=SPV-IR");
            module = plan.add_builtin(Builtin::RespellSpirv, module, format!("{name}.respelt.spv"));
        }
        run.input(module);
        run.dash_o();
        Ok(plan.add_run(run, Reads::only_arguments(), format!("{name}.portable.bc")))
    }

    /// Does what remains of a native compile, since portable code is left unoptimised.
    fn optimize(
        &self,
        plan: &mut Plan,
        text: ArtifactId,
        libraries: Vec<PathBuf>,
        name: &str,
    ) -> Result<ArtifactId> {
        let DeviceLink { target, flags, .. } = self.link;
        let mut clang = ToolRun::new(self.llvm.tool("clang")?);
        clang.texts([
            "-cc1",
            "-triple",
            target.triple.text(),
            "-target-cpu",
            target.arch.processor(),
        ]);
        if self.settings.forces_wave64 {
            clang.texts(["-target-feature", "+wavefrontsize64"]);
        }
        clang.texts(["-O3", "-vectorize-loops", "-vectorize-slp", "-emit-llvm-bc"]);
        clang.text(if flags.thin_lto { "-flto=thin" } else { "-flto=full" });

        for library in libraries {
            clang.text("-mlink-builtin-bitcode");
            clang.input(plan.add_file(library));
        }
        clang.input(text);
        clang.dash_o();
        Ok(plan.add_run(clang, Reads::only_arguments(), format!("{name}.lowered.o")))
    }

    /// Code that imports nothing of theirs can do without them.
    fn device_libraries(&self, input: &DeviceInput) -> Result<Vec<PathBuf>> {
        let DeviceLink { target, flags, .. } = self.link;
        let is_wave64 = self.settings.forces_wave64 || target.arch.has_wave64_by_default();
        let files =
            DeviceLibraries::find(self.llvm, &flags.device_library_dirs).and_then(|found| {
                found.files(&target.arch, is_wave64, self.settings.code_object_version)
            });

        let symbols = symbols::read(&input.bytes)?.unwrap_or_default();
        let mut imports = symbols.iter().filter(|symbol| !symbol.binding.defines());
        match files {
            Err(missing) if imports.any(is_device_library_symbol) => Err(missing.into()),
            files => Ok(files.unwrap_or_default()),
        }
    }
}

/// That of the native inputs, as far as the link's flags and clang's defaults tell it.
fn code_object_version(link: &DeviceLink) -> u32 {
    let has_native_input = link.portable_inputs.len() < link.inputs.len();
    let is_default_later = has_native_input && link.settings.llvm_version >= LlvmVersion(20);
    match link.flags.code_object_version {
        Some(version) => version,
        None if is_default_later || link.target.arch.is_family() => LATER_CODE_OBJECT_VERSION,
        None => OLDEST_CODE_OBJECT_VERSION,
    }
}

fn producer_of(input: &DeviceInput) -> Option<LlvmVersion> {
    Bitcode::parse(&input.bytes).ok()?.producer.map(LlvmVersion)
}
