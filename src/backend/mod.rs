//! Back ends. Each is given one target's images and flags, adds the actions that link them to a
//! plan, and returns the artifact that will hold the result.
//!
//! A back end starts no process, writes no file and knows no command line. So the linker and the
//! library's `Tools` use the same ones.

pub mod amdgpu;
mod clang;
pub mod cpu;
mod flags;
mod link;
mod lower;
pub mod nvptx;
pub mod pieces;
pub mod spirv;
pub mod sycl;

pub use flags::{CompilerFlags, reads_of_llvm_option};
pub use link::{DeviceInput, DeviceLink, LinkSettings, LinkerArgs};

use crate::graph::{Arg, ArtifactId};
use crate::sys::diagnostic::Diagnostic;
use crate::target::{Family, OffloadKind, Target};
use crate::toolchain::Toolchain;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Amdgpu,
    Cpu,
    Nvptx,
    Spirv,
    Sycl,
}

/// What a back end returns.
pub struct PlannedImage {
    pub image: ArtifactId,
    pub ptx: ForwardPtx,
    /// The actions may fail on sound inputs. The target is then planned again, as one whole link.
    pub is_tentative: bool,
    /// What the user should know about the choices that the back end made.
    pub warnings: Vec<Diagnostic>,
}

/// The PTX that a link has made, for the driver to compile on a GPU that no cubin fits.
#[derive(Clone)]
pub enum ForwardPtx {
    None,
    /// One module with all of the image's code.
    Whole(ArtifactId),
    /// Modules that the driver has to link, with each other and with those of nvcc's objects.
    Parts(Vec<ArtifactId>),
}

/// The directories that a back end has its linker search, before and after the user's own.
#[derive(Default)]
pub struct LibraryDirs {
    pub first: Vec<PathBuf>,
    pub last: Vec<PathBuf>,
    /// The linker passes over shared libraries.
    pub is_static_only: bool,
    /// The linker's `--sysroot`, under which it finds `-L=DIR` and the files of some scripts.
    pub sysroot: Option<PathBuf>,
}

impl Backend {
    pub fn choose(target: &Target, kinds: &BTreeSet<OffloadKind>) -> Self {
        if kinds.contains(&OffloadKind::Sycl) {
            return Self::Sycl;
        }
        match target.triple.family() {
            Some(Family::Amdgpu) => Self::Amdgpu,
            Some(Family::Nvptx) => Self::Nvptx,
            Some(Family::Spirv) => Self::Spirv,
            Some(Family::Cpu) | None => Self::Cpu,
        }
    }

    /// Where the toolchain keeps its own libraries for `target`. The caller needs these to tell
    /// which files a `-l` among the user's arguments makes the linker read.
    pub fn library_dirs(self, target: &Target, toolchain: &Toolchain) -> LibraryDirs {
        match self {
            Self::Amdgpu => LibraryDirs {
                first: amdgpu::library_dirs(target, &toolchain.llvm),
                ..LibraryDirs::default()
            },
            Self::Nvptx => nvptx::library_dirs(target, &toolchain.llvm),
            Self::Spirv => LibraryDirs { is_static_only: true, ..LibraryDirs::default() },
            Self::Cpu | Self::Sycl => LibraryDirs::default(),
        }
    }
}

impl LibraryDirs {
    /// `args`, with a `-L` for each directory where it belongs.
    fn around(self, args: Vec<Arg>) -> Vec<Arg> {
        let first = self.first.into_iter().map(Arg::library_dir);
        first.chain(args).chain(self.last.into_iter().map(Arg::library_dir)).collect()
    }
}

impl From<ArtifactId> for PlannedImage {
    fn from(image: ArtifactId) -> Self {
        Self { image, ptx: ForwardPtx::None, is_tentative: false, warnings: Vec::new() }
    }
}

#[cfg(test)]
mod tests;
