//! Finds the tools that belong to the inputs: LLVM's, CUDA's and the host linker.

mod caller;
mod cuda;
mod linker;
mod llvm;

pub use caller::Clang;
pub use cuda::Cuda;
pub use linker::{Flavor, Linker};
pub use llvm::Llvm;

use crate::sys::blob::FileIdentity;
use crate::sys::{directories_in, file_name, report};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub struct Toolchain {
    pub llvm: Llvm,
    pub cuda: Cuda,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot find {tool}; looked in {places}. {advice}")]
pub struct MissingTool {
    pub tool: String,
    places: String,
    advice: String,
}

/// Places that may hold one tool, best first.
struct Search {
    tool: String,
    candidates: Vec<PathBuf>,
    places: Vec<String>,
}

impl Search {
    fn new(tool: &str) -> Self {
        Self { tool: tool.into(), candidates: Vec::new(), places: Vec::new() }
    }

    fn in_directory(&mut self, directory: &Path, names: &[String]) {
        self.note(directory.display().to_string());
        self.candidates.extend(names.iter().map(|name| directory.join(name)));
    }

    fn in_variable(&mut self, variable: &str, names: &[String]) {
        self.note(variable.into());
        let directories = directories_in(variable);
        for name in names {
            self.candidates.extend(directories.iter().map(|directory| directory.join(name)));
        }
    }

    fn note(&mut self, place: String) {
        if !self.places.contains(&place) {
            self.places.push(place);
        }
    }

    fn found(&self) -> impl Iterator<Item = PathBuf> {
        self.candidates.iter().filter(|path| is_executable(path) && !is_offlink(path)).cloned()
    }

    fn first(&self, advice: String) -> Result<PathBuf, MissingTool> {
        let places = || report::list_all(&self.places);
        self.found().next().ok_or_else(|| MissingTool {
            tool: self.tool.clone(),
            places: places(),
            advice,
        })
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether `path` leads to this program or another copy, which would only lead back here.
pub fn is_offlink(path: &Path) -> bool {
    let inode = |path: &Path| FileIdentity::of(path).map(|identity| identity.device_and_inode);
    inode(path).is_some_and(|own| Some(own) == inode(Path::new("/proc/self/exe")))
        || path.canonicalize().is_ok_and(|real| file_name(&real) == "offlink")
}

/// The directory that really holds `program`.
fn real_directory(program: &Path) -> Option<PathBuf> {
    Some(program.canonicalize().ok()?.parent()?.into())
}
