//! Makes the objects that hand the images to their runtimes when the program starts.
//!
//! Each runtime's file describes the data and the calls as a [`module::Module`]. We write that
//! as an ELF object for x86-64 and AArch64, and as LLVM IR for clang to compile elsewhere.

mod fatbinary;
mod llvm_ir;
mod module;
mod native;
mod openmp;
mod sycl;

use crate::format::elf;
use crate::package::Package;
use crate::sys::command::Command;
use crate::sys::runner::Runner;
use crate::target::{LlvmVersion, OffloadKind, Triple};
use crate::toolchain::Llvm;
use anyhow::{Context, Result, ensure};
use module::Module;
use std::fs::File;
use std::path::{Path, PathBuf};

/// What the name of a registration object has, ours and upstream's alike.
pub const NAME_MARK: &str = ".image.wrapper";

/// The program that the registration becomes part of.
pub struct Host<'a> {
    pub triple: &'a Triple,
    /// Of one of its objects, whose ABI ours must share.
    pub header: Option<elf::ElfHeader>,
    pub llvm_version: LlvmVersion,
    pub is_relocatable: bool,
    /// Its linker can be asked to place the images out of the way of code.
    pub has_large_sections: bool,
}

pub struct Registrar<'a> {
    pub host: Host<'a>,
    pub llvm: &'a Llvm<'a>,
    pub runner: Runner<'a>,
    /// Go through clang even where we could write the object.
    pub portable: bool,
    pub print_module: bool,
}

impl Registrar<'_> {
    /// Writes the object for `package`, and returns its path.
    pub fn register(&self, package: &Package) -> Result<PathBuf> {
        let module = match package.kind {
            OffloadKind::OpenMp => openmp::describe(package, &self.host),
            OffloadKind::Cuda | OffloadKind::Hip => fatbinary::describe(package, &self.host),
            OffloadKind::Sycl => sycl::describe(package, &self.host),
        };
        if self.print_module {
            let _ = llvm_ir::write(&module, self.host.triple, std::io::stderr().lock());
        }
        let path = self.runner.scratch.file(&format!("{}{NAME_MARK}.o", package.kind));
        match native::emitter(self.host.triple).filter(|_| !self.portable) {
            Some(_) if self.runner.dry_run => {}
            Some(emit) => emit(&module)?.save(&path)?,
            None => self.compile(&module, &path)?,
        }
        Ok(path)
    }

    fn compile(&self, module: &Module, object: &Path) -> Result<()> {
        let (source, triple) = (object.with_extension("ll"), self.host.triple);
        (File::create(&source).and_then(|file| llvm_ir::write(module, triple, file)))
            .with_context(|| format!("cannot write {}", source.display()))?;
        let command =
            (Command::new(self.llvm.tool("clang")?).args(["--no-default-config", "-c", "-w"]))
                .arg(format!("--target={}", triple.text()))
                .args((!triple.is_windows()).then_some("-fPIC"))
                .args(self.host.header.and_then(abi_flag))
                .arg(source)
                .output(object);
        self.runner.run(&command)?;
        ensure!(
            self.runner.dry_run || object.exists(),
            "clang reported success but wrote no output"
        );
        Ok(())
    }
}

/// Linkers refuse to mix floating-point ABIs, even with an object that has no floating point.
fn abi_flag(header: elf::ElfHeader) -> Option<String> {
    let abi = match header.machine {
        object::elf::EM_RISCV => ["lp64", "lp64f", "lp64d"].get(header.flags as usize >> 1 & 3)?,
        object::elf::EM_LOONGARCH => {
            ["lp64s", "lp64f", "lp64d"].get((header.flags as usize & 7).checked_sub(1)?)?
        }
        _ => return None,
    };
    Some(format!("-mabi={abi}"))
}
