//! The kernels of an image, in each format's way of marking them.

use super::Format;
use crate::format::bitcode::Bitcode;
use crate::format::symbols::{self, demangle};
use crate::format::{Result, amdgpu, elf, nvidia, spirv};
use bstr::ByteSlice;

/// How clang names the function for an OpenMP target region.
const OPENMP_PREFIX: &[u8] = b"__omp_offloading_";

/// A function that the host can launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// Its symbol.
    pub name: String,
    /// Only AMD code objects record these.
    pub resources: Option<Resources>,
}

/// What a kernel uses of an AMD GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Scalar registers.
    pub sgprs: u64,
    /// Vector registers.
    pub vgprs: u64,
    /// Accumulation registers.
    pub agprs: u64,
    /// Bytes of local data share per work-group.
    pub lds: u64,
    /// Bytes of scratch memory per work-item.
    pub scratch: u64,
}

impl Kernel {
    /// Its name as the source has it.
    pub fn demangled(&self) -> String {
        demangle(self.name.as_bytes())
    }
}

pub(super) fn list(image: &[u8], format: Format) -> Result<Vec<Kernel>> {
    if format == Format::Elf && elf::ElfHeader::parse(image)?.machine == object::elf::EM_AMDGPU {
        return amd_kernels(image);
    }

    let names = match format {
        Format::Elf => target_regions(image)?,
        Format::Bitcode => bitcode_kernels(image)?,
        Format::Spirv => spirv::SpirvModule::parse(image)?.kernels,
        Format::Cubin => nvidia::cubin::kernels(image)?,
        Format::Ptx => nvidia::ptx::kernels(image),
        Format::LtoIr | Format::Unknown => Vec::new(),
    };
    let kernels =
        names.iter().map(|name| Kernel { name: name.to_str_lossy().into(), resources: None });
    Ok(kernels.collect())
}

fn amd_kernels(code_object: &[u8]) -> Result<Vec<Kernel>> {
    let mut kernels = Vec::new();
    for metadata in amdgpu::Metadata::parse(code_object)?.kernels {
        let amdgpu::KernelMetadata { name, sgprs, vgprs, agprs, lds, scratch } = metadata;
        let resources = Resources { sgprs, vgprs, agprs, lds, scratch };
        kernels.push(Kernel { name, resources: Some(resources) });
    }
    Ok(kernels)
}

/// A GPU's kernels have a calling convention of their own, but a CPU's do not.
fn bitcode_kernels(bitcode: &[u8]) -> Result<Vec<&[u8]>> {
    let kernels = Bitcode::parse(bitcode)?.device_module()?.kernels;
    if kernels.is_empty() { target_regions(bitcode) } else { Ok(kernels) }
}

/// On a CPU only its name tells a kernel from another function.
fn target_regions(image: &[u8]) -> Result<Vec<&[u8]>> {
    let mut names = Vec::new();
    for symbol in symbols::read(image)?.unwrap_or_default() {
        if symbol.is_function && symbol.binding.defines() && symbol.name.starts_with(OPENMP_PREFIX)
        {
            names.push(symbol.name);
        }
    }
    Ok(names)
}
