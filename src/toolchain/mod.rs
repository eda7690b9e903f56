//! Finds the tools that belong to the inputs: LLVM's, CUDA's, ROCm's and the host linker.

mod caller;
mod cuda;
mod driver;
pub mod interception;
mod linker;
mod llvm;
mod rocm;
mod search;

pub use caller::Clang;
pub use cuda::Cuda;
pub use driver::{
    ListingView, choice_of_clang, commands_of_clang, is_response_pipe, tool_of_clang,
};
pub use linker::{Flavor, Linker};
pub use llvm::Llvm;
pub use rocm::{DeviceLibraries, Translator};
pub use search::{IfMissing, MissingTool, is_offlink};

/// The tools that link device code.
pub struct Toolchain<'a> {
    pub llvm: Llvm<'a>,
    pub cuda: Cuda<'a>,
}

impl Toolchain<'_> {
    /// The linker that clang would run if it were told of none: `ld`, or else lld.
    pub fn default_linker(&self) -> Option<Linker> {
        match Linker::search(self.llvm.environment(), "ld", None) {
            Ok(ld) => Some(ld),
            Err(_) => self.llvm.tool("ld.lld").ok().map(Linker::at),
        }
    }
}
