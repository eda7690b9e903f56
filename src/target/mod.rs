//! What code is built for: triples, architectures, languages and LLVM versions.

mod arch;
pub mod loading;
mod sm;
#[cfg(test)]
mod tests;
mod triple;

pub use arch::Arch;
pub use sm::{Sm, SmSuffix};
pub use triple::{Family, Triple};

use std::fmt;

/// One device, as finely as images tell devices apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub triple: Triple,
    pub arch: Arch,
}

impl Target {
    pub fn new(triple: &str, arch: &str) -> Self {
        let triple = Triple::new(triple);
        let mut arch = Arch::new(arch);
        if arch.is_generic()
            && let Some(processor) = triple.processor()
        {
            arch = Arch::new(&processor);
        }
        Self { triple, arch }
    }

    pub fn amd_gpu(arch: Arch) -> Self {
        Self { triple: Triple::new("amdgcn-amd-amdhsa"), arch }
    }

    /// Whether it is `amdgcnspirv`, whose code can be compiled for any of AMD's GPUs.
    pub fn is_amd_spirv(&self) -> bool {
        let is_spirv = self.triple.family() == Some(Family::Spirv);
        self.triple.has("amdhsa") && (is_spirv || self.arch.processor() == loading::AMD_SPIRV_ARCH)
    }

    /// Whether code built for `self` may go into an image for `other`. This goes one way.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        self.triple == other.triple && self.arch.is_compatible_with(&other.arch)
    }

    /// The least specific target that both are compatible with, if there is one.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        if self.triple != other.triple {
            return None;
        }
        let arch = self.arch.merge(&other.arch)?;
        Some(Self { triple: self.triple.clone(), arch })
    }
}

/// The name that people use: the architecture, or the triple if there is none.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.arch.is_generic() { f.write_str(self.triple.text()) } else { self.arch.fmt(f) }
    }
}

/// The language, and so the runtime, that an image is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OffloadKind {
    OpenMp,
    Cuda,
    Hip,
    Sycl,
}

impl OffloadKind {
    pub const ALL: [Self; 4] = [Self::OpenMp, Self::Cuda, Self::Hip, Self::Sycl];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMp => "openmp",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Sycl => "sycl",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Its number in offload binaries and entries. LLVM 21 made the numbers a bit set.
    pub fn number(self, llvm_version: LlvmVersion) -> u16 {
        match self {
            Self::OpenMp => 1,
            Self::Cuda => 2,
            Self::Hip if llvm_version < LlvmVersion(21) => 3,
            Self::Hip => 4,
            Self::Sycl => 8,
        }
    }

    /// The kind that has this number in any version of LLVM.
    pub fn from_number(number: u16) -> Option<Self> {
        match number {
            1 => Some(Self::OpenMp),
            2 => Some(Self::Cuda),
            3 | 4 => Some(Self::Hip),
            8 => Some(Self::Sycl),
            _ => None,
        }
    }
}

impl fmt::Display for OffloadKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A major version of LLVM, as far as it decides layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LlvmVersion(pub u32);

impl LlvmVersion {
    /// What is assumed when the inputs give no sign.
    pub const DEFAULT: Self = Self(22);

    /// Whether offload entries have the longer layout, with a version and a kind.
    pub fn has_versioned_entries(self) -> bool {
        self.0 >= 20
    }

    /// Whether all languages put their entries in one section.
    pub fn shares_entry_section(self) -> bool {
        self.0 >= 21
    }

    pub fn offload_binary_version(self) -> u32 {
        if self.0 >= 23 { 2 } else { 1 }
    }

    /// Before 23, SYCL's runtime takes a descriptor; from then on, the offload binary itself.
    pub fn has_sycl_descriptor(self) -> bool {
        self.0 < 23
    }

    /// Whether clang makes SPIR-V for AMD with its own back end, not the translator.
    pub fn has_amd_spirv_backend_default(self) -> bool {
        self.0 >= 23
    }
}

impl fmt::Display for LlvmVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "LLVM {}", self.0)
    }
}
