//! NVIDIA's tools.

use super::search::{IfMissing, MissingTool, ToolSearch};
use crate::sys::environment::Environment;
use std::path::{Path, PathBuf};

pub struct Cuda<'a> {
    environment: &'a Environment,
    /// The toolkit that `--cuda-path` names.
    pub chosen: Option<PathBuf>,
    if_missing: IfMissing,
}

impl<'a> Cuda<'a> {
    pub fn new(environment: &'a Environment, chosen: Option<PathBuf>) -> Self {
        Self { environment, chosen, if_missing: IfMissing::Fail }
    }

    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self { if_missing, ..self }
    }

    pub fn tool(&self, name: &str) -> Result<PathBuf, MissingTool> {
        let names = [name.to_owned()];
        let mut search = ToolSearch::new(name);
        if let Some(toolkit) = &self.chosen {
            search.add_directory(&toolkit.join("bin"), &names);
        }
        search.add_variable(self.environment, "PATH", &names);
        if let Some(toolkit) = self.environment.variable("CUDA_PATH") {
            search.add_directory(&Path::new(toolkit).join("bin"), &names);
        }
        search.add_directory(Path::new("/usr/local/cuda/bin"), &names);

        let advice = "It is part of the CUDA toolkit (the package cuda-nvcc or \
                      nvidia-cuda-toolkit); --cuda-path= names the toolkit's directory";
        self.if_missing.apply(search.first(advice.into()))
    }
}
