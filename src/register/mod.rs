//! Makes the objects that hand the images to their runtimes when the program starts.
//!
//! Each runtime's file describes the data and the calls as a [`module::Module`]. We write that
//! as an ELF object for x86-64 and AArch64, and as LLVM IR for clang to compile elsewhere.

mod fatbinary;
mod llvm_ir;
mod module;
mod native;
mod nvcc;
mod openmp;
mod placeholders;
mod sycl;
#[cfg(test)]
mod tests;

pub use placeholders::write_placeholders;

use crate::exec::Executor;
use crate::format::elf::ElfHeader;
use crate::graph::{Plan, Reads, ToolRun};
use crate::inputs::Convention;
use crate::package::Package;
use crate::target::{LlvmVersion, OffloadKind, Triple};
use crate::toolchain::Llvm;
use anyhow::{Context, Result};
use module::Module;
use object::elf;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

/// What the name of a registration object has, ours and upstream's alike.
pub const NAME_MARK: &str = ".image.wrapper";

/// The program that the registration becomes part of.
pub struct Host<'a> {
    pub triple: &'a Triple,
    /// The header of one of its objects, whose ABI ours must share.
    pub header: Option<ElfHeader>,
    pub llvm_version: LlvmVersion,
    /// What its objects expect the registrations to define.
    pub conventions: BTreeSet<&'a Convention>,
    pub is_relocatable: bool,
    /// Its linker can be asked to place the images out of the way of code.
    pub has_large_sections: bool,
    /// The languages of which it may have a kernel or a device variable.
    pub kinds_with_entries: BTreeSet<OffloadKind>,
}

/// Writes the object that registers `package`, and returns its path. With `portable`, clang
/// compiles it even for a host whose machine code we could write.
pub fn write_object(
    package: &Package,
    host: &Host,
    portable: bool,
    llvm: &Llvm,
    executor: &Executor,
) -> Result<PathBuf> {
    let module = describe(package, host);
    let name = format!("{}{NAME_MARK}.o", package.kind);
    let path = executor.runner.scratch.file(&name);

    if !portable && let Some(emit) = native::emitter(host.triple) {
        if !executor.runner.dry_run {
            emit(&module)?.save(&path)?;
        }
        return Ok(path);
    }

    let source = path.with_extension("ll");
    File::create(&source)
        .and_then(|file| llvm_ir::write(&module, host.triple, file))
        .with_context(|| format!("cannot write {}", source.display()))?;
    compile(source, name, host, llvm, executor)?;
    Ok(path)
}

/// Writes the registration of `package` as LLVM IR.
pub fn write_ir(package: &Package, host: &Host, out: impl Write) -> io::Result<()> {
    llvm_ir::write(&describe(package, host), host.triple, out)
}

fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    match package.kind {
        OffloadKind::OpenMp => openmp::describe(package, host),
        OffloadKind::Cuda | OffloadKind::Hip => {
            let module = fatbinary::describe(package, host);
            if host.kinds_with_entries.contains(&package.kind) {
                return module;
            }
            // Nothing could use the fat binary. Clang's old driver then calls no runtime either,
            // and builds count on that when they try out a flag.
            Module { functions: Vec::new(), table: None, ..module }
        }
        OffloadKind::Sycl => sycl::describe(package, host),
    }
}

fn compile(
    source: PathBuf,
    object_name: String,
    host: &Host,
    llvm: &Llvm,
    executor: &Executor,
) -> Result<()> {
    let mut plan = Plan::default();
    let mut clang = ToolRun::new(llvm.tool("clang")?);
    clang.is_local = true;
    clang.texts(["--no-default-config", "-c", "-w"]);
    clang.text(format!("--target={}", host.triple.text()));
    if !host.triple.is_windows() {
        clang.text("-fPIC");
    }
    if let Some(abi) = host.header.and_then(float_abi) {
        clang.text(format!("-mabi={abi}"));
    }
    clang.input(plan.add_file(source));
    clang.dash_o();

    let reads = Reads::Unknown("clang may read files that the command does not name".into());
    let object = plan.add_run(clang, reads, object_name);
    executor.make(plan, object)?;
    Ok(())
}

/// Linkers refuse to mix floating-point ABIs, even with an object that has no floating point.
fn float_abi(header: ElfHeader) -> Option<&'static str> {
    // These are the fields of `e_flags` in each processor's psABI.
    const RISCV_FLOAT_ABI: u32 = 0b110;
    const LOONGARCH_ABI_MODIFIER: u32 = 0b111;

    match header.machine {
        elf::EM_RISCV => match header.flags & RISCV_FLOAT_ABI {
            0b000 => Some("lp64"),
            0b010 => Some("lp64f"),
            0b100 => Some("lp64d"),
            _ => None,
        },
        elf::EM_LOONGARCH => match header.flags & LOONGARCH_ABI_MODIFIER {
            1 => Some("lp64s"),
            2 => Some("lp64f"),
            3 => Some("lp64d"),
            _ => None,
        },
        _ => None,
    }
}
