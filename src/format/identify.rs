//! What a bare device image says about its own target.

use super::bitcode::Bitcode;
use super::elf::ElfHeader;
use super::{Magic, Result, amdgpu, intel, malformed, nvidia};
use crate::target::{Arch, Target, Triple};
use bstr::ByteSlice;
use object::elf;

pub fn target(image: &[u8]) -> Result<Target> {
    match Magic::of(image) {
        Magic::Elf => elf_target(image),
        Magic::Spirv => Ok(spirv_target(image)),
        Magic::Bitcode => bitcode_target(image),
        _ => malformed!("this is not a device image: not ELF, SPIR-V or bitcode"),
    }
}

fn elf_target(image: &[u8]) -> Result<Target> {
    let header = ElfHeader::parse(image)?;
    match header.machine {
        elf::EM_AMDGPU => {
            let target_id = amdgpu::Metadata::parse(image)?.target_id.unwrap_or_default();
            Ok(Target::new(amdgpu::TRIPLE, &target_id))
        }
        elf::EM_CUDA => Ok(Target::new(nvidia::TRIPLE, &nvidia::cubin::arch(image)?)),
        // LLVM 21 marks Intel's container as Itanium code.
        intel::EM_INTELGT | elf::EM_IA_64 => Ok(Target::new("spirv64-intel", "")),
        machine => {
            let Some(cpu) = header.cpu() else {
                malformed!("the image is for the unknown ELF machine {}", machine.0);
            };
            Ok(Target { triple: Triple::linux(cpu), arch: Arch::default() })
        }
    }
}

fn spirv_target(image: &[u8]) -> Target {
    // A module names no vendor, but one for AMD keeps the options for its JIT compiler.
    if image.contains_str("llvm.embedded.module") {
        return Target::new(amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH);
    }
    Target::new("spirv64-unknown-unknown", "")
}

fn bitcode_target(image: &[u8]) -> Result<Target> {
    let module = Bitcode::parse(image)?.device_module()?;
    if module.triple == amdgpu::SPIRV_TRIPLE {
        return Ok(Target::new(amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH));
    }
    Ok(Target::new(&module.triple, &module.processor))
}
