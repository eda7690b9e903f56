//! Links and translates code in memory, for compilers that run while their program does.

use super::bundle::agree;
use super::{Error, OrMalformed, Result};
use crate::format::bitcode::Bitcode;
use crate::format::{Magic, identify};
use crate::plan::SpirvRoute;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::file_name;
use crate::target::{Arch, Family, LlvmVersion};
use crate::toolchain::{Llvm, MissingTool};
use std::path::PathBuf;

/// Runs LLVM's tools on bytes, in a temporary directory that is gone when a call returns.
///
/// The tools come from the directory given to [`llvm_bin`](Self::llvm_bin) or in the variable
/// `OFFLINK_LLVM_BIN`, else from the LLVM that made the input, else from `PATH`.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    llvm_bin: Option<PathBuf>,
    allow_undefined: bool,
}

impl Tools {
    /// Tools that are found as described above, and refuse undefined symbols.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the tools from `directory` alone.
    pub fn llvm_bin(self, directory: impl Into<PathBuf>) -> Self {
        Self { llvm_bin: Some(directory.into()), ..self }
    }

    /// Lets a code object refer to symbols that another one will define when it is loaded.
    pub fn allow_undefined(self, allow_undefined: bool) -> Self {
        Self { allow_undefined, ..self }
    }

    /// Links amdgcn objects, relocatable ELF or bitcode, into one code object for `arch`. If
    /// `arch` is empty, the objects decide. Messages call the objects `input0`, `input1`, ...
    pub fn link_code_object(&self, objects: &[&[u8]], arch: &str) -> Result<Vec<u8>> {
        let mut arch = Arch::new(arch);
        for object in objects {
            let own = relocatable_arch(object)?;
            arch = if own.is_generic() { arch } else { agree(&arch, &own)? };
        }
        if objects.is_empty() || arch.is_generic() {
            return Err(Error::Unsupported(
                "there is no object that says which GPU it is for".into(),
            ));
        }
        let attributes = arch.attributes().join(",");
        let command = (Command::new(
            self.llvm(&Environment::read(), objects).0.tool("ld.lld").map_err(missing)?,
        )
        .arg("-shared"))
        .args((!self.allow_undefined).then_some("--no-undefined"))
        .arg(format!("-plugin-opt=mcpu={}", arch.processor()))
        .args((!attributes.is_empty()).then(|| format!("-plugin-opt=-mattr={attributes}")));
        run(command, objects)
    }

    /// Turns bitcode for a `spirv64` triple into a SPIR-V module, with LLVM's own back end
    /// where its LLVM has one and else with `llvm-spirv`. See also [`size_prefixed`](crate::size_prefixed).
    pub fn bitcode_to_spirv(&self, bitcode: &[u8]) -> Result<Vec<u8>> {
        let triple = (Magic::of(bitcode) == Magic::Bitcode)
            .then(|| identify::target(bitcode))
            .transpose()
            .or_malformed()?;
        let Some(triple) = triple
            .map(|target| target.triple)
            .filter(|triple| triple.family() == Some(Family::Spirv))
        else {
            return Err(Error::Unsupported("this is not bitcode for a SPIR-V triple".into()));
        };
        let environment = Environment::read();
        let (llvm, llvm_version) = self.llvm(&environment, &[bitcode]);
        let route = SpirvRoute::best_in(llvm_version);
        let command = |route: SpirvRoute| route.command(&llvm, &triple, llvm_version);
        run(
            command(route)
                .or_else(|error| command(route.other()).or(Err(error)))
                .map_err(missing)?,
            &[bitcode],
        )
    }

    fn llvm<'a>(&self, environment: &'a Environment, inputs: &[&[u8]]) -> (Llvm<'a>, LlvmVersion) {
        let producer = |bytes: &&[u8]| match Bitcode::parse(bytes) {
            Ok(bitcode) => bitcode.producer,
            Err(_) => crate::format::host::producer_of_object(bytes),
        };
        let producer = inputs.iter().filter_map(producer).max();
        let chosen = self
            .llvm_bin
            .clone()
            .or_else(|| environment.variable("OFFLINK_LLVM_BIN").map(PathBuf::from));
        (
            Llvm::new(environment, chosen, None, producer),
            producer.map_or(LlvmVersion::DEFAULT, LlvmVersion),
        )
    }
}

/// The architecture of amdgcn code that can still be linked.
pub(crate) fn relocatable_arch(object: &[u8]) -> Result<Arch> {
    let is_linkable = match Magic::of(object) {
        Magic::Elf => crate::format::elf::ElfHeader::parse(object).or_malformed()?.is_relocatable(),
        magic => magic == Magic::Bitcode,
    };
    match is_linkable.then(|| identify::target(object)).transpose().or_malformed()? {
        Some(target) if target.triple.family() == Some(Family::Amdgpu) => Ok(target.arch),
        _ => Err(Error::Unsupported(
            "this is not a relocatable object or bitcode for an AMD GPU".into(),
        )),
    }
}

fn missing(error: MissingTool) -> Error {
    Error::MissingTool(error.to_string())
}

fn run(mut command: Command, inputs: &[&[u8]]) -> Result<Vec<u8>> {
    let directory = tempfile::Builder::new().prefix("offlink-").tempdir()?;
    command.program = std::path::absolute(&command.program)?;
    for (index, bytes) in inputs.iter().enumerate() {
        let name =
            format!("input{index}.{}", if Magic::of(bytes) == Magic::Bitcode { "bc" } else { "o" });
        std::fs::write(directory.path().join(&name), bytes)?;
        command = command.arg(name);
    }
    // Bare names keep the directory out of the messages.
    let command = command.output("output".as_ref());
    let output = command.to_process(&Environment::read()).current_dir(directory.path()).output()?;
    let failed = |description| Error::ToolFailed {
        description,
        messages: String::from_utf8_lossy(&output.stderr).into(),
    };
    command.check(output.status).map_err(|failure| failed(failure.description))?;
    let result =
        std::fs::read(directory.path().join("output")).ok().filter(|bytes| !bytes.is_empty());
    result.ok_or_else(|| {
        failed(format!("{} reported success but wrote no output", file_name(&command.program)))
    })
}
