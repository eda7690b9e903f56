//! Links and translates code in memory, for compilers that run while their program does.

use super::bundle::agree;
use super::{Error, OrMalformed, PortableModules, Result};
use crate::backend::{DeviceInput, DeviceLink, LinkSettings, amdgpu, spirv};
use crate::exec::{Executor, Memory};
use crate::format::bitcode::Bitcode;
use crate::format::elf::ElfHeader;
use crate::format::{self, Magic, identify};
use crate::graph::{ArtifactId, Plan};
use crate::ir;
use crate::rewrite::lower::Lowerer;
use crate::sys::command::ToolFailure;
use crate::sys::environment::Environment;
use crate::sys::runner::Runner;
use crate::sys::scheduler::{self, Scheduler};
use crate::sys::scratch::Scratch;
use crate::sys::spool::Spool;
use crate::target::{Arch, Family, LlvmVersion, Target};
use crate::toolchain::{Llvm, MissingTool};
use std::io;
use std::path::{Path, PathBuf};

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

    /// Takes LLVM's tools from `directory` alone. `llvm-spirv`, which is released apart from LLVM,
    /// is also sought on `PATH`.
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
            let own_arch = relocatable_arch(object)?;
            if !own_arch.is_generic() {
                arch = agree(&arch, &own_arch)?;
            }
        }
        if objects.is_empty() || arch.is_generic() {
            let message = "there is no object that says which GPU it is for";
            return Err(Error::Unsupported(message.into()));
        }

        let target = Target { arch, ..Target::new(format::amdgpu::TRIPLE, "") };
        self.run(target, objects, |plan, link, llvm| Ok(amdgpu::link(plan, link, llvm)?.image))
    }

    /// Turns bitcode for a `spirv64` triple into a SPIR-V module, with LLVM's own back end
    /// where its LLVM has one and else with `llvm-spirv`. See also [`size_prefixed`](crate::size_prefixed).
    pub fn bitcode_to_spirv(&self, bitcode: &[u8]) -> Result<Vec<u8>> {
        if Magic::of(bitcode) == Magic::Bitcode {
            let target = identify::target(bitcode).or_malformed()?;
            if target.triple.family() == Some(Family::Spirv) {
                return self.run(target, &[bitcode], |plan, link, llvm| {
                    spirv::translate(plan, &link, llvm)
                });
            }
        }
        Err(Error::Unsupported("this is not bitcode for a SPIR-V triple".into()))
    }

    /// Lowers SPIR-V for `amdgcnspirv` to one code object for the GPU `arch`. Each of `modules` is
    /// a module, one behind HIPRTC's size prefix, or a bundle that holds one, and they may call
    /// each other. Messages call them `input0`, `input1`, ...
    ///
    /// This needs `amd-llvm-spirv` or `llvm-spirv`, and AMD's device libraries if the code calls
    /// them. It uses the cache that the variable `OFFLINK_CACHE_DIR` names.
    pub fn spirv_to_code_object(&self, modules: &[&[u8]], arch: &str) -> Result<Vec<u8>> {
        let mut portable = PortableModules::default();
        for (index, module) in modules.iter().enumerate() {
            let origin = format!("input{index}");
            if portable.add_from(module.to_vec().into(), &origin, &Spool::in_memory())? == 0 {
                return Err(Error::Unsupported(format!("{origin} holds no SPIR-V module")));
            }
        }
        let code_objects =
            self.with_lowerer(|lowerer| portable.lower(&[Arch::new(arch)], lowerer))?;
        Ok(code_objects[0].to_vec())
    }

    pub(crate) fn with_lowerer<T>(
        &self,
        work: impl FnOnce(&Lowerer) -> anyhow::Result<T>,
    ) -> Result<T> {
        let lowerer = Lowerer {
            environment: &Environment::read(),
            llvm_bin: self.llvm_bin.clone(),
            allow_undefined: self.allow_undefined,
            may_print: false,
        };
        work(&lowerer).map_err(public_error)
    }

    /// Has `backend` plan the work on `objects`, and runs that plan.
    fn run(
        &self,
        target: Target,
        objects: &[&[u8]],
        backend: impl FnOnce(&mut Plan, DeviceLink, &Llvm) -> anyhow::Result<ArtifactId>,
    ) -> Result<Vec<u8>> {
        let environment = &Environment::read();
        let producer = objects.iter().filter_map(|object| producer_of(object)).max();
        let llvm = Llvm::new(environment, self.chosen_llvm(environment), None, producer);

        let mut settings = LinkSettings::new(producer.map_or(LlvmVersion::DEFAULT, LlvmVersion));
        settings.allow_undefined = self.allow_undefined;
        let link = DeviceLink::new(target, device_inputs(objects), settings);
        let mut plan = Plan::default();
        let result = backend(&mut plan, link, &llvm).map_err(public_error)?;

        let temporary = environment.temporary_directory();
        let scratch = &Scratch::new(temporary, Path::new("output")).map_err(public_error)?;
        let executor = Executor {
            memory: Memory::default(),
            runner: Runner { environment, scratch, dry_run: false, verbose: false },
            scheduler: &Scheduler::fixed(scheduler::cores()),
            cache: None,
            launcher: &[],
        };
        Ok(executor.make(plan, result).map_err(public_error)?.to_vec())
    }

    fn chosen_llvm(&self, environment: &Environment) -> Option<PathBuf> {
        let from_variable = environment.variable("OFFLINK_LLVM_BIN").map(PathBuf::from);
        self.llvm_bin.clone().or(from_variable)
    }
}

/// The architecture of amdgcn code that can still be linked.
pub(crate) fn relocatable_arch(object: &[u8]) -> Result<Arch> {
    let is_linkable = match Magic::of(object) {
        Magic::Elf => ElfHeader::parse(object).or_malformed()?.is_relocatable(),
        Magic::Bitcode => true,
        _ => false,
    };
    if is_linkable {
        let target = identify::target(object).or_malformed()?;
        if target.triple.family() == Some(Family::Amdgpu) {
            return Ok(target.arch);
        }
    }
    Err(Error::Unsupported("this is not a relocatable object or bitcode for an AMD GPU".into()))
}

/// The major version of the LLVM that made `object`.
fn producer_of(object: &[u8]) -> Option<u32> {
    match Bitcode::parse(object) {
        Ok(bitcode) => bitcode.producer,
        Err(_) => format::host::producer_of_object(object),
    }
}

fn device_inputs(objects: &[&[u8]]) -> Vec<DeviceInput> {
    let mut inputs = Vec::new();
    for (index, object) in objects.iter().enumerate() {
        let extension = if Magic::of(object) == Magic::Bitcode { "bc" } else { "o" };
        let origin = format!("input{index}.{extension}");
        inputs.push(DeviceInput { origin, bytes: object.to_vec().into() });
    }
    inputs
}

fn public_error(error: anyhow::Error) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(public) => return public,
        Err(other) => other,
    };
    if error.is::<ir::Unsupported>() {
        return Error::Unsupported(format!("{error:#}"));
    }
    if let Some(missing) = error.downcast_ref::<MissingTool>() {
        return Error::MissingTool(missing.to_string());
    }
    if let Some(failure) = error.downcast_ref::<ToolFailure>() {
        let description = failure.description.clone();
        return Error::ToolFailed { description, messages: failure.messages.clone() };
    }

    let kind = error.downcast_ref::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind);
    Error::Io(io::Error::new(kind, format!("{error:#}")))
}
