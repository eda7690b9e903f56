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
    let names = match format {
        Format::Elf if elf::ElfHeader::parse(image)?.machine == object::elf::EM_AMDGPU => {
            let kernel = |amdgpu::KernelMetadata { name, sgprs, vgprs, agprs, lds, scratch }| {
                Kernel { name, resources: Some(Resources { sgprs, vgprs, agprs, lds, scratch }) }
            };
            return Ok(amdgpu::Metadata::parse(image)?.kernels.into_iter().map(kernel).collect());
        }
        Format::Elf => target_regions(image)?,
        Format::Bitcode => match Bitcode::parse(image)?.device_module()?.kernels {
            marked if marked.is_empty() => target_regions(image)?,
            marked => marked,
        },
        Format::Spirv => spirv::SpirvModule::parse(image)?.kernels,
        Format::Cubin => nvidia::cubin_kernels(&object::File::parse(image)?)?,
        Format::Ptx => {
            let entries = image.split_str(".entry ").skip(1);
            entries.filter_map(|rest| rest.split(|byte| b"( \n".contains(byte)).next()).collect()
        }
        Format::Unknown => Vec::new(),
    };
    Ok(names
        .into_iter()
        .map(|name| Kernel { name: name.to_str_lossy().into(), resources: None })
        .collect())
}

/// On a CPU only its name tells a kernel from another function.
fn target_regions(image: &[u8]) -> Result<Vec<&[u8]>> {
    let symbols = symbols::read(image)?.unwrap_or_default().into_iter();
    let regions = symbols
        .filter(|s| s.is_function && s.binding.defines() && s.name.starts_with(OPENMP_PREFIX));
    Ok(regions.map(|symbol| symbol.name).collect())
}
