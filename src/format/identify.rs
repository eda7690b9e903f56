//! What a bare device image says about its own target.

use super::bitcode::Bitcode;
use super::{Magic, Result, amdgpu, elf, malformed, nvidia};
use crate::target::{Arch, Target, Triple};
use bstr::ByteSlice;

pub fn target(image: &[u8]) -> Result<Target> {
    match Magic::of(image) {
        Magic::Elf => {}
        // A module names no vendor, but one for AMD keeps the options for its JIT compiler.
        Magic::Spirv if image.contains_str("llvm.embedded.module") => {
            return Ok(Target::new(amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH));
        }
        Magic::Spirv => return Ok(Target::new("spirv64-unknown-unknown", "")),
        Magic::Bitcode => {
            let module = Bitcode::parse(image)?.device_module()?;
            let is_amd_spirv = module.triple == amdgpu::SPIRV_TRIPLE;
            return Ok(Target::new(
                &module.triple,
                if is_amd_spirv { amdgpu::SPIRV_ARCH } else { &module.processor },
            ));
        }
        _ => malformed!("this is not a device image: not ELF, SPIR-V or bitcode"),
    }
    let header = elf::ElfHeader::parse(image)?;
    Ok(match (header.machine, header.cpu()) {
        (object::elf::EM_AMDGPU, _) => Target::new(
            amdgpu::TRIPLE,
            &amdgpu::Metadata::parse(image)?.target_id.unwrap_or_default(),
        ),
        (object::elf::EM_CUDA, _) => Target::new(nvidia::TRIPLE, &nvidia::cubin_arch(&header)),
        (super::intel::EM_INTELGT | object::elf::EM_IA_64, _) => Target::new("spirv64-intel", ""),
        (_, Some(cpu)) => Target { triple: Triple::linux(cpu), arch: Arch::default() },
        (machine, None) => malformed!("the image is for the unknown ELF machine {}", machine.0),
    })
}
