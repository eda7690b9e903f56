//! Fat binaries as things to look into, build and shrink. This is the public library.

mod bundle;
mod check;
mod image;
mod image_format;
mod kernels;
mod portable;
mod prune;
mod tools;

pub use bundle::Bundle;
pub use check::{Coverage, Gap, check};
pub(crate) use check::{check_tree, parse_gpu};
pub use image::Image;
pub use image_format::Format;
pub use kernels::{Kernel, NvidiaResources, Resources};
pub(crate) use portable::PortableModules;
pub use prune::{PruneOptions, Pruned, prune};
pub use tools::Tools;
pub(crate) use {bundle::names, tools::relocatable_arch};

use crate::container::{self, ContainerError, Data};
use crate::format;
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;

/// Why something could not be read, built or linked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are damaged; the text says how.
    #[error("{0}")]
    Malformed(String),
    /// The bytes may be sound, but are not what this operation works on.
    #[error("{0}")]
    Unsupported(String),
    /// Code was built for another GPU than the one named.
    #[error("the code is for {found}, not for {expected}")]
    ArchMismatch {
        /// The target ID that the caller gave.
        expected: String,
        /// The target ID in the code.
        found: String,
    },
    /// One of LLVM's tools is not installed; the text says where it was sought.
    #[error("{0}")]
    MissingTool(String),
    /// One of LLVM's tools failed.
    #[error("{description}\n{messages}")]
    ToolFailed {
        /// The tool and its exit status.
        description: String,
        /// What it wrote to standard error.
        messages: String,
    },
    /// A temporary file could not be used, or a tool not started.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// Not a `From`, which would put a private type into the public interface.
trait OrMalformed<T> {
    fn or_malformed(self) -> Result<T>;
}

impl<T, E: Into<format::Error>> OrMalformed<T> for std::result::Result<T, E> {
    fn or_malformed(self) -> Result<T> {
        self.map_err(|error| Error::Malformed(error.into().0))
    }
}

impl Error {
    /// Not a `From`, for the same reason.
    fn from_container(error: ContainerError) -> Self {
        match error {
            ContainerError::Malformed(text) => Self::Malformed(text),
            ContainerError::Unsupported(text) | ContainerError::Unread(text) => {
                Self::Unsupported(text)
            }
            ContainerError::Spool(error) => Self::Io(error),
        }
    }
}

/// Lists the device images in `bytes`, in the order in which they are stored.
///
/// `bytes` may be an object file, host bitcode, an archive, a program or a shared library, or
/// bare: offload binaries, a HIP bundle (compressed or not), an NVIDIA fatbinary, an Intel
/// container, a code object, PTX, or SPIR-V with or without HIPRTC's size prefix. A host file
/// without device code gives an empty list. Only headers are read, and nothing is copied
/// except out of host bitcode.
///
/// A thin archive is [`Error::Unsupported`], because its members are other files. Read those. So
/// is a library whose code ROCm has moved to kpack files.
pub fn read(bytes: &[u8]) -> Result<Vec<Image<'_>>> {
    let root = container::parse(Data::Borrowed(bytes)).map_err(Error::from_container)?;
    Ok(root.images().into_iter().map(Image).collect())
}

/// Puts a SPIR-V module in the form that HIPRTC takes: a 32-bit byte count, then the module.
pub fn size_prefixed(spirv: &[u8]) -> Result<Vec<u8>> {
    Ok([&size_prefix(spirv)?, spirv].concat())
}

/// [`size_prefixed`] without a copy of the module.
pub(crate) fn size_prefixed_rope(spirv: Blob) -> Result<Rope> {
    let mut prefixed = Rope::from(size_prefix(&spirv)?.to_vec());
    prefixed.push(spirv);
    Ok(prefixed)
}

fn size_prefix(spirv: &[u8]) -> Result<[u8; 4]> {
    check_spirv(spirv)?;
    format::spirv::size_prefix(spirv).or_malformed()
}

fn check_spirv(module: &[u8]) -> Result<()> {
    if format::Magic::of(module) != format::Magic::Spirv {
        return Err(Error::Unsupported("this is not a SPIR-V module".into()));
    }
    format::spirv::SpirvModule::parse(module).or_malformed()?;
    Ok(())
}
