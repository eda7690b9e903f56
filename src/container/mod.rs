//! Says what a file holds, and puts it together again.
//!
//! Device images lie in containers within containers. [`parse`] reads their headers once, into a
//! tree of [`Node`]s whose leaves are the images:
//!
//! ```text
//! Archive
//!   Object                      k.o
//!     OffloadBinaries           the section .llvm.offloading
//!       OffloadBinary
//!         Image                 gfx90a
//!     FatBinaries               the section .hip_fatbin
//!       CompressedBundle
//!         Other                 the host's empty entry
//!         Image                 gfx1100
//! ```
//!
//! [`Node::images`] lists the leaves, and [`Node::groups`] says which are alternatives to each
//! other. [`rebuild`] writes the file again without some of them.
//! The link needs only the branches that wait to be linked, which [`HostObject`] gives it.
//!
//! `file.rs` recognises files, `host.rs` sections, and `fat_binary.rs` what sections hold. Nothing
//! here opens a file: the caller supplies the bytes, and a `Spool` for decompressed ones.

mod data;
mod embedded;
mod fat_binary;
mod file;
mod group;
pub mod hip;
mod host;
mod node;
pub mod nvidia;
pub mod offload_binary;
mod rebuild;
#[cfg(test)]
mod tests;
pub mod thin;
mod unlinked;

pub use data::Data;
pub use file::{RECOGNITION_SIZE, is_known_format, parse, parse_thin_archive};
pub use group::ImageGroup;
pub use host::fat_binaries_size;
pub use node::{FoundImage, ImageId, ImageLabel, Node, PackedImage};
pub use rebuild::{Edits, Rebuilt, rebuild, verify};
pub use unlinked::{HostObject, Packaging, UnlinkedImage, UnlinkedModule};

use crate::format;
use bstr::ByteSlice;

pub const MAX_ARCHIVE_NESTING: usize = 16;
pub const MAX_ARCHIVE_MEMBERS: usize = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ContainerError {
    /// The bytes are damaged.
    #[error("{0}")]
    Malformed(String),
    /// The bytes may be sound, but cannot be read or rewritten.
    #[error("{0}")]
    Unsupported(String),
    /// The file has device code, but not in a form or a place that we can read.
    #[error("{0}")]
    Unread(String),
    /// The caller's spool failed.
    #[error(transparent)]
    Spool(#[from] std::io::Error),
}

pub type Result<T> = std::result::Result<T, ContainerError>;

impl ContainerError {
    /// Says which archive member the error is about.
    fn in_member(self, name: &[u8]) -> Self {
        let name = name.to_str_lossy();
        match self {
            Self::Malformed(text) => Self::Malformed(format!("member {name}: {text}")),
            Self::Unsupported(text) => Self::Unsupported(format!("member {name}: {text}")),
            Self::Unread(text) => Self::Unread(format!("member {name}: {text}")),
            Self::Spool(_) => self,
        }
    }
}

impl From<format::Error> for ContainerError {
    fn from(error: format::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<object::Error> for ContainerError {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}
