//! Reads and builds the fat binaries that hold GPU code, and links that code.
//!
//! This is the library behind the `offlink` command, a replacement for LLVM's
//! `clang-linker-wrapper`. It keeps no global state, prints nothing and never exits.
//!
//! - [`read`] lists the device images in an object, library, program or bare fat binary.
//! - [`check`] says whether given GPUs can launch all the kernels in such a file.
//! - [`prune`] writes such a file again with less device code.
//! - [`Bundle`] builds a HIP fat binary.
//! - [`Tools`] links AMD code objects and makes SPIR-V, by running LLVM's tools.
//!
//! ```
//! # fn main() -> Result<(), offlink::Error> {
//! # let spirv = [0x0723_0203u32, 0x1_0600, 0, 1, 0].map(u32::to_le_bytes).concat();
//! let mut bundle = offlink::Bundle::new();
//! bundle.add_spirv(&spirv)?;
//! let fat_binary = bundle.to_bytes()?;
//!
//! let images = offlink::read(&fat_binary)?;
//! assert_eq!(images[0].arch(), "amdgcnspirv");
//! assert_eq!(images[0].bytes()?, spirv);
//! # Ok(())
//! # }
//! ```

// `docs/design.md` gives each module's job, and the order in which they may use each other.

// Values and their byte layouts, with no I/O.
mod format;
mod ir;
mod target;

// What the linker and the library share.
mod backend;
mod cache;
mod container;
mod exec;
mod graph;
mod sys;
mod toolchain;

// The linker: `link` runs the others as its stages.
mod args;
mod explain;
mod host;
mod inputs;
mod link;
mod package;
mod plan;
mod register;
mod select;

// The library, its C API, and the command line.
mod capi;
mod cli;
mod fatbin;
mod files;
mod rewrite;
mod survey;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

#[doc(hidden)]
pub use cli::main;
pub use fatbin::{
    Bundle, Coverage, Error, Format, Gap, Image, Kernel, NvidiaResources, PruneOptions, Pruned,
    Resources, Tools, check, prune, read, size_prefixed,
};
