//! HIP's `amdgcnspirv`, whose IR is edited on its way to the generator.

use super::add_step;
use super::generator::Generator;
use crate::backend::DeviceLink;
use crate::graph::{ArtifactId, Builtin, Plan, ToolRun};
use crate::ir::SpirvWriter;
use crate::toolchain::{Llvm, Translator};
use anyhow::Result;

/// What the IR must be prepared for; `None` if `generator` takes it as it is.
pub fn writer(link: &DeviceLink, generator: &Generator) -> Option<SpirvWriter> {
    match generator {
        _ if !link.target.is_amd_spirv() => None,
        Generator::Translator(Translator { is_amds: true, .. }) => None,
        Generator::Translator(_) => Some(SpirvWriter::KhronosTranslator),
        _ => Some(SpirvWriter::Backend(link.settings.llvm_version)),
    }
}

/// Adds the action that prints `bitcode`. A program that compiles at run time may have only clang.
pub fn add_disassembly(
    plan: &mut Plan,
    link: &DeviceLink,
    bitcode: ArtifactId,
    generator: &Generator,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut run;
    if let Generator::Clang(clang) = generator {
        run = ToolRun::new(clang);
        run.texts([
            "-cc1",
            "-triple",
            link.target.triple.text(),
            "-emit-llvm",
            "-disable-llvm-passes",
        ]);
    } else {
        run = ToolRun::new(llvm.tool("llvm-dis")?);
    }
    run.input(bitcode);
    Ok(add_step(plan, run, link.artifact_name("ll")))
}

/// Adds the actions that turn the IR in `text` into what `writer` reads.
pub fn add_preparation(
    plan: &mut Plan,
    link: &DeviceLink,
    text: ArtifactId,
    writer: SpirvWriter,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let edit = Builtin::PrepareForSpirv(writer);
    let prepared = plan.add_builtin(edit, text, link.artifact_name("prepared.ll"));
    if writer != SpirvWriter::KhronosTranslator {
        return Ok(prepared);
    }

    let mut assembler = ToolRun::new(llvm.tool("llvm-as")?);
    assembler.is_local = true;
    assembler.input(prepared);
    Ok(add_step(plan, assembler, link.artifact_name("prepared.bc")))
}
