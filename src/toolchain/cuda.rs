//! NVIDIA's tools.

use super::search::{IfMissing, MissingTool, ToolSearch, real_directory};
use crate::sys::environment::Environment;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

pub struct Cuda<'a> {
    environment: &'a Environment,
    /// The toolkit that `--cuda-path` names.
    pub chosen: Option<PathBuf>,
    /// A library of CUDA's that the link reads. It lies in the toolkit that the build uses.
    pub runtime_library: Option<PathBuf>,
    if_missing: IfMissing,
}

/// The directory of NVVM, the compiler that nvlink loads for `-dlto`.
pub struct Nvvm(pub PathBuf);

impl Nvvm {
    pub fn library(&self) -> PathBuf {
        self.0.join("lib64/libnvvm.so")
    }
}

impl<'a> Cuda<'a> {
    pub fn new(environment: &'a Environment, chosen: Option<PathBuf>) -> Self {
        Self { environment, chosen, runtime_library: None, if_missing: IfMissing::Fail }
    }

    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self { if_missing, ..self }
    }

    pub fn tool(&self, name: &str) -> Result<PathBuf, MissingTool> {
        let advice = "It is part of the CUDA toolkit (the package cuda-nvcc or \
                      nvidia-cuda-toolkit); --cuda-path= names the toolkit's directory";
        self.if_missing.apply(self.search(name).first(advice.into()))
    }

    /// The first nvlink may be a script that starts another, so each one's toolkit is tried.
    pub fn nvvm(&self) -> Result<Nvvm> {
        for nvlink in self.search("nvlink").found() {
            if let Some(bin) = real_directory(nvlink) {
                let nvvm = Nvvm(bin.with_file_name("nvvm"));
                if nvvm.library().is_file() {
                    return Ok(nvvm);
                }
            }
        }
        if self.if_missing == IfMissing::Assume {
            return Ok(Nvvm("nvvm".into()));
        }
        bail!(
            "LTO IR needs nvvm/lib64/libnvvm.so, which the toolkit of {} lacks; \
             --cuda-path= names another toolkit",
            self.tool("nvlink")?.display()
        );
    }

    fn search(&self, name: &str) -> ToolSearch {
        let names = [name.to_owned()];
        let mut search = ToolSearch::new(name);
        if let Some(toolkit) = &self.chosen {
            search.add_directory(&toolkit.join("bin"), &names);
        }
        search.add_variable(self.environment, "PATH", &names);
        if let Some(toolkit) = self.environment.variable("CUDA_PATH") {
            search.add_directory(&Path::new(toolkit).join("bin"), &names);
        }
        if let Some(directory) = self.runtime_library.as_deref().and_then(real_directory) {
            // That is the toolkit's `lib64`, or its `targets/x86_64-linux/lib`.
            for toolkit in directory.ancestors().skip(1).take(3) {
                search.add_guess(toolkit.join("bin").join(name));
            }
        }
        search.add_directory(Path::new("/usr/local/cuda/bin"), &names);
        search
    }
}
