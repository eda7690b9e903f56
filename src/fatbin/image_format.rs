//! The formats that a device image can have.

use crate::format::Magic;
use crate::format::elf::ElfHeader;
use crate::format::nvidia::ptx;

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
    /// The input of NVIDIA's link-time optimisation, which only its tools can read.
    LtoIr,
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
            Self::LtoIr => "ltoir",
            Self::Unknown => "unknown",
        }
    }

    pub(super) fn of(bytes: &[u8]) -> Self {
        match Magic::of(bytes) {
            Magic::Elf => match ElfHeader::parse(bytes) {
                Ok(header) if header.machine == object::elf::EM_CUDA => Self::Cubin,
                _ => Self::Elf,
            },
            Magic::Bitcode => Self::Bitcode,
            Magic::Spirv => Self::Spirv,
            _ if ptx::arch(bytes).is_some() => Self::Ptx,
            _ => Self::Unknown,
        }
    }
}
