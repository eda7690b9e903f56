//! What compiled code expects the link to define, so that its kernels get registered.
//!
//! A convention belongs to one compiled source file, since `ld -r` joins several in one object.
//! This module detects conventions, and `register` satisfies them. The stages between ask only
//! for [`Convention::expected_symbols`].

use crate::format::nvidia::host_object::{REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::target::OffloadKind;
use bstr::BString;
use foldhash::HashSet;

const HIP_FATBIN: &[u8] = b"__hip_fatbin";
const HIP_HANDLE: &[u8] = b"__hip_gpubin_handle";
/// A module's ID has the length and the name of its source file.
const DEVICE_RUNTIME_SOURCE: &str = "_22_cuda_device_runtime_cu_";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Convention {
    /// Clang's new driver. The link adds a constructor that walks the table of offload entries.
    Entries,
    /// HIP's old driver. The file has a constructor of its own, which registers its kernels with
    /// the bundle at `fatbin`, under the runtime's handle in the variable `handle`.
    HipBundle { fatbin: BString, handle: BString },
    /// `nvcc -rdc=true`, and CUDA's old driver. The file's constructor calls the function
    /// `register` to get the runtime's handle. `wrapper` points at the file's own fatbinary.
    Nvcc { register: String, wrapper: String },
    /// The file has only device functions for other files to call, and registers nothing.
    Library,
}

impl Convention {
    /// The convention of a file that HIP's old driver compiled, in an object that has
    /// `host_symbols`. The names are those of `makeModuleCtorFunction` in clang's `CGCUDANV.cpp`.
    pub fn of_old_hip(unit_id: &[u8], host_symbols: &HashSet<&[u8]>) -> Self {
        // With -fuse-cuid=none the names have no suffix.
        for convention in [Self::of_hip_unit(unit_id), Self::hip_bundle(b"")] {
            if host_symbols.contains(convention.expected_symbols()[0]) {
                return convention;
            }
        }
        Self::Library
    }

    pub fn of_hip_unit(unit_id: &[u8]) -> Self {
        Self::hip_bundle(&[b"_", unit_id].concat())
    }

    fn hip_bundle(suffix: &[u8]) -> Self {
        let fatbin = [HIP_FATBIN, suffix].concat().into();
        let handle = [HIP_HANDLE, suffix].concat().into();
        Self::HipBundle { fatbin, handle }
    }

    /// Whether some file of HIP's old driver could expect `name`.
    pub fn is_hip_symbol(name: &[u8]) -> bool {
        name.starts_with(HIP_FATBIN) || name.starts_with(HIP_HANDLE)
    }

    pub fn of_nvcc(module_id: &str) -> Self {
        Self::Nvcc {
            register: format!("{REGISTER_PREFIX}{module_id}"),
            wrapper: format!("{WRAPPER_PREFIX}{module_id}"),
        }
    }

    /// Whether the file is `libcudadevrt.a`'s, with which a kernel can launch another.
    pub fn is_device_runtime(&self) -> bool {
        matches!(self, Self::Nvcc { wrapper, .. } if wrapper.contains(DEVICE_RUNTIME_SOURCE))
    }

    /// The symbols that the file's host code refers to, and that the registration must define.
    /// If an input defines the first of them, the file's device link has been done.
    pub fn expected_symbols(&self) -> Vec<&[u8]> {
        match self {
            Self::Entries | Self::Library => Vec::new(),
            Self::HipBundle { fatbin, handle } => vec![fatbin, handle],
            Self::Nvcc { register, .. } => vec![register.as_bytes()],
        }
    }

    /// The runtime that the file's own constructor calls, if it has one.
    pub fn runtime(&self) -> Option<OffloadKind> {
        match self {
            Self::Entries | Self::Library => None,
            Self::HipBundle { .. } => Some(OffloadKind::Hip),
            Self::Nvcc { .. } => Some(OffloadKind::Cuda),
        }
    }

    /// The name in `--wrapper-explain`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Entries => "entries",
            Self::HipBundle { .. } => "hip-bundle",
            Self::Nvcc { .. } => "nvcc",
            Self::Library => "library",
        }
    }
}
