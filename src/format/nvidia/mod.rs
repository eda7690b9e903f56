//! NVIDIA's formats. None of their layouts is published; these are what CUDA 12 and 13 write.

pub mod cubin;
mod fatbinary;
pub mod host_object;
pub mod ptx;
pub mod ptx_symbols;

pub use fatbinary::{
    ALIGNMENT, EntryKind, FatbinEntry, Fatbinary, file_header, parse, with_one_entry,
};

pub const MAGIC: &[u8] = &[0x50, 0xED, 0x55, 0xBA];
/// The magic number, and the only version and header size that have been seen.
pub const HEADER_START: &[u8] = &[0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0];
pub const SECTION: &str = ".nv_fatbin";
/// Holds the fatbinaries of separate compilation, which wait for nvlink.
pub const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
/// Holds the wrappers, through which host code hands its fatbinaries to the runtime.
pub const WRAPPER_SECTION: &str = ".nvFatBinSegment";
pub const WRAPPER_MAGIC: u32 = 0x4662_43b1;
pub const TRIPLE: &str = "nvptx64-nvidia-cuda";
