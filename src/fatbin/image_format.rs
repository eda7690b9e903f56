//! The formats that a device image can have.

use crate::format::Magic;
use crate::format::elf::ElfHeader;
use bstr::ByteSlice;

/// PTX names its target within this many bytes, after a comment and its version.
const PTX_HEADER_SIZE: usize = 4096;

/// What an image's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An AMD code object, or an object or shared object for a CPU.
    Elf,
    /// LLVM bitcode.
    Bitcode,
    /// A SPIR-V module.
    Spirv,
    /// NVIDIA machine code.
    Cubin,
    /// NVIDIA's assembly language.
    Ptx,
    /// None of these.
    Unknown,
}

impl Format {
    /// Its name in lower case, as `offlink inspect --json` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elf => "elf",
            Self::Bitcode => "bitcode",
            Self::Spirv => "spirv",
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::Unknown => "unknown",
        }
    }

    pub(super) fn of(bytes: &[u8]) -> Self {
        let start = &bytes[..bytes.len().min(PTX_HEADER_SIZE)];
        match Magic::of(bytes) {
            Magic::Elf => match ElfHeader::parse(bytes) {
                Ok(header) if header.machine == object::elf::EM_CUDA => Self::Cubin,
                _ => Self::Elf,
            },
            Magic::Bitcode => Self::Bitcode,
            Magic::Spirv => Self::Spirv,
            _ if start.contains_str(".target sm_") => Self::Ptx,
            _ => Self::Unknown,
        }
    }
}
