//! The kernels of an image, in each format's way of marking them.

use super::Format;
use crate::format::bitcode::Bitcode;
use crate::format::nvidia::cubin::{self, CubinKernel};
use crate::format::nvidia::ptx;
use crate::format::symbols::{self, demangle};
use crate::format::{Result, amdgpu, elf, spirv};
use bstr::ByteSlice;
use foldhash::HashMap;
use object::{Object, ObjectSymbol};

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
    /// Only cubins record these.
    pub nvidia_resources: Option<NvidiaResources>,
    /// The bytes of its code: machine code, SPIR-V or the text of PTX. Bitcode does not tell.
    pub size: Option<u64>,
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

/// What a kernel uses of an NVIDIA GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NvidiaResources {
    /// Registers per thread.
    pub registers: u64,
    /// Bytes of static shared memory per block.
    pub shared: u64,
    /// Bytes of stack per thread, which is where registers spill. It is 0 if the kernel recurses,
    /// or is not linked yet.
    pub stack: u64,
}

impl Kernel {
    fn new(name: &[u8], size: Option<u64>) -> Self {
        Self { name: name.to_str_lossy().into(), resources: None, nvidia_resources: None, size }
    }

    /// Its name as the source has it.
    pub fn demangled(&self) -> String {
        demangle(self.name.as_bytes())
    }

    /// Its resources, whatever its vendor, under the names that reports give them.
    pub(crate) fn named_resources(&self) -> Vec<(&'static str, u64)> {
        let mut named = Vec::new();
        if let Some(Resources { sgprs, vgprs, agprs, lds, scratch }) = self.resources {
            named.extend([("sgprs", sgprs), ("vgprs", vgprs), ("agprs", agprs)]);
            named.extend([("lds", lds), ("scratch", scratch)]);
        }
        if let Some(NvidiaResources { registers, shared, stack }) = self.nvidia_resources {
            named.extend([("registers", registers), ("shared", shared), ("stack", stack)]);
        }
        named
    }
}

pub(super) fn list(image: &[u8], format: Format) -> Result<Vec<Kernel>> {
    match format {
        Format::Elf if elf::ElfHeader::parse(image)?.machine == object::elf::EM_AMDGPU => {
            amd_kernels(image)
        }
        Format::Elf => cpu_kernels(image),
        Format::Bitcode => bitcode_kernels(image),
        Format::Spirv => spirv_kernels(image),
        Format::Cubin => cubin_kernels(image),
        Format::Ptx => Ok(ptx_kernels(image)),
        Format::LtoIr | Format::Unknown => Ok(Vec::new()),
    }
}

fn amd_kernels(code_object: &[u8]) -> Result<Vec<Kernel>> {
    let sizes = symbol_sizes(code_object)?;

    let mut kernels = Vec::new();
    for metadata in amdgpu::Metadata::parse(code_object)?.kernels {
        let amdgpu::KernelMetadata { name, sgprs, vgprs, agprs, lds, scratch } = metadata;
        let mut kernel = Kernel::new(name.as_bytes(), sizes.get(name.as_bytes()).copied());
        kernel.resources = Some(Resources { sgprs, vgprs, agprs, lds, scratch });
        kernels.push(kernel);
    }
    Ok(kernels)
}

fn cpu_kernels(image: &[u8]) -> Result<Vec<Kernel>> {
    let sizes = symbol_sizes(image)?;
    let names = target_regions(image)?;
    Ok(names.iter().map(|name| Kernel::new(name, sizes.get(name).copied())).collect())
}

/// A GPU's kernels have a calling convention of their own, but a CPU's do not.
fn bitcode_kernels(bitcode: &[u8]) -> Result<Vec<Kernel>> {
    let mut names = Bitcode::parse(bitcode)?.device_module()?.kernels;
    if names.is_empty() {
        names = target_regions(bitcode)?;
    }
    Ok(names.iter().map(|name| Kernel::new(name, None)).collect())
}

fn spirv_kernels(module: &[u8]) -> Result<Vec<Kernel>> {
    let kernels = spirv::kernels(module)?;
    Ok(kernels.iter().map(|kernel| Kernel::new(kernel.name, Some(kernel.size))).collect())
}

fn cubin_kernels(image: &[u8]) -> Result<Vec<Kernel>> {
    let mut kernels = Vec::new();
    for CubinKernel { name, size, registers, shared, stack, .. } in cubin::kernels(image)? {
        let mut kernel = Kernel::new(name, Some(size));
        kernel.nvidia_resources = Some(NvidiaResources { registers, shared, stack });
        kernels.push(kernel);
    }
    Ok(kernels)
}

fn ptx_kernels(image: &[u8]) -> Vec<Kernel> {
    let kernels = ptx::kernels(image);
    kernels.iter().map(|kernel| Kernel::new(kernel.name, Some(kernel.text.len() as u64))).collect()
}

/// The size of each symbol of an ELF image that states one.
fn symbol_sizes(image: &[u8]) -> Result<HashMap<&[u8], u64>> {
    let file = object::File::parse(image)?;

    // A linked image exports its kernels, and may have lost its other symbols.
    let symbols =
        if file.dynamic_symbol_table().is_some() { file.dynamic_symbols() } else { file.symbols() };

    let mut sizes = HashMap::default();
    for symbol in symbols.filter(|symbol| symbol.size() != 0) {
        sizes.insert(symbol.name_bytes()?, symbol.size());
    }
    Ok(sizes)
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
