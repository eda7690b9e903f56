//! Fat binaries as things to look into, build and shrink. This is the public library.

mod bundle;
mod image;
mod kernels;
pub(crate) mod prune;
mod survey;
mod tools;

pub use bundle::Bundle;
pub use image::{Format, Image};
pub use kernels::{Kernel, Resources};
pub use survey::read;
pub use tools::Tools;
pub(crate) use {bundle::names, tools::relocatable_arch};

use crate::format;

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
    /// Says in which archive member the trouble is.
    fn in_member(self, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(name);
        match self {
            Self::Malformed(text) => Self::Malformed(format!("member {name}: {text}")),
            Self::Unsupported(text) => Self::Unsupported(format!("member {name}: {text}")),
            other => other,
        }
    }
}

/// Puts a SPIR-V module in the form that HIPRTC takes: a 32-bit byte count, then the module.
pub fn size_prefixed(spirv: &[u8]) -> Result<Vec<u8>> {
    check_spirv(spirv)?;
    format::spirv::add_size_prefix(spirv).or_malformed()
}

fn check_spirv(module: &[u8]) -> Result<()> {
    if format::Magic::of(module) != format::Magic::Spirv {
        return Err(Error::Unsupported("this is not a SPIR-V module".into()));
    }
    format::spirv::SpirvModule::parse(module).map(drop).or_malformed()
}
