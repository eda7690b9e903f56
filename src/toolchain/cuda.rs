//! NVIDIA's tools.

use super::{MissingTool, Search};
use crate::sys::variable;
use std::path::{Path, PathBuf};

pub struct Cuda {
    /// From `--cuda-path`.
    root: Option<PathBuf>,
}

impl Cuda {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root }
    }

    pub fn tool(&self, name: &str) -> Result<PathBuf, MissingTool> {
        let (mut search, names) = (Search::new(name), [name.into()]);
        if let Some(root) = &self.root {
            search.in_directory(&root.join("bin"), &names);
        }
        search.in_variable("PATH", &names);
        for root in
            variable("CUDA_PATH").iter().map(Path::new).chain([Path::new("/usr/local/cuda")])
        {
            search.in_directory(&root.join("bin"), &names);
        }
        search.first(
            "It is part of the CUDA toolkit (the package cuda-nvcc or nvidia-cuda-toolkit); \
             --cuda-path= names the toolkit's directory"
                .into(),
        )
    }
}
