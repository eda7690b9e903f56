//! `offlink doctor`: which tools are installed, and what they can link.

use super::LINKERS;
use crate::sys::environment::Environment;
use crate::sys::report::list_all;
use crate::toolchain::{Clang, Cuda, DeviceLibraries, Linker, Llvm, Toolchain, Translator};
use anyhow::Result;
use std::path::{Path, PathBuf};

const CUDA_TOOLS: [&str; 3] = ["nvlink", "fatbinary", "ptxas"];
const NVVM: &str = "libnvvm";

/// A kind of device link, and the tools that it runs.
struct DeviceLink {
    name: &'static str,
    /// Of the tools in each inner list, one is enough.
    needs: &'static [&'static [&'static str]],
}

const DEVICE_LINKS: [DeviceLink; 8] = [
    DeviceLink { name: "CPU (OpenMP)", needs: &[&["ld", "ld.lld"]] },
    DeviceLink { name: "amdgcn", needs: &[&["ld.lld"]] },
    DeviceLink { name: "amdgcn, HIP's old driver", needs: &[&["ld.lld"]] },
    DeviceLink { name: "nvptx from cubins (CUDA)", needs: &[&["nvlink"], &["fatbinary"]] },
    DeviceLink {
        name: "nvptx from bitcode",
        needs: &[&["clang-nvlink-wrapper"], &["ptxas"], &["nvlink"]],
    },
    DeviceLink {
        name: "spirv64 from bitcode",
        needs: &[&["llvm-link"], &["clang", "llc", "llvm-spirv"]],
    },
    DeviceLink { name: "spirv64 from SPIR-V", needs: &[&["spirv-link"]] },
    DeviceLink { name: "SYCL", needs: &[&["clang-sycl-linker"]] },
];

const LOWERING: DeviceLink = DeviceLink {
    name: "amdgcn from amdgcnspirv",
    needs: &[&["llvm-dis"], &["clang"], &["ld.lld"]],
};

const NVCC_LINKS: [DeviceLink; 2] = [
    DeviceLink { name: "nvcc -rdc=true", needs: &[&["nvlink"], &["fatbinary"]] },
    DeviceLink { name: "nvcc -dlto", needs: &[&["nvlink"], &["fatbinary"], &[NVVM]] },
];

/// List the toolchains found, and the targets that each can link
#[derive(clap::Args)]
pub struct Args {
    /// The CUDA toolkit, as given to clang
    #[arg(long, value_name = "DIR")]
    cuda_path: Option<PathBuf>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let mut chosen_llvm = crate::args::from_environment(environment)?.llvm_bin;
        let mut text = format!("offlink {}\n", env!("CARGO_PKG_VERSION"));

        text += "\nHost linkers\n";
        for name in LINKERS {
            let linker = Linker::search(environment, name, None).ok();
            text += &tool_row(name, linker.map(|linker| linker.path));
        }

        text += "\nCUDA\n";
        let cuda = Cuda::new(environment, self.cuda_path.clone());
        for name in CUDA_TOOLS {
            text += &tool_row(name, cuda.tool(name).ok());
        }
        text += &tool_row(NVVM, cuda.nvvm().ok().map(|nvvm| nvvm.library()));

        // These links need no LLVM.
        let toolchain = Toolchain { llvm: Llvm::new(environment, None, None, None), cuda };
        for link in &NVCC_LINKS {
            text += &row(link.name, &verdict(link, &toolchain));
        }

        if let Some(directory) = &chosen_llvm
            && !directory.is_dir()
        {
            let directory = directory.display();
            text += &format!("\nOFFLINK_LLVM_BIN names {directory}, which is not a directory.\n");
            chosen_llvm = None;
        }

        let installations = Llvm::new(environment, chosen_llvm, None, None).installations();
        if installations.is_empty() {
            text +=
                "\nNo LLVM was found. Install clang and lld 19 to 23, or set OFFLINK_LLVM_BIN.\n";
        }
        for directory in installations {
            text += &self.describe_llvm(&directory, environment);
        }
        super::print(text)
    }

    /// A heading for the LLVM in `directory`, and a row for each kind of device link.
    fn describe_llvm(&self, directory: &Path, environment: &Environment) -> String {
        let clang = Clang::in_directory(directory);
        let major = clang.major;
        let toolchain = Toolchain {
            llvm: Llvm::new(environment, Some(directory.into()), None, major),
            cuda: Cuda::new(environment, self.cuda_path.clone()),
        };

        let version = match major {
            Some(major) => major.to_string(),
            None => "of unknown version".into(),
        };
        let mut text = format!("\nLLVM {version} in {}\n", directory.display());
        for link in &DEVICE_LINKS {
            text += &row(link.name, &verdict(link, &toolchain));
        }
        text += &describe_lowering(&toolchain);

        if let Some(is_old) = clang.defaults_to_old_hip_driver(environment) {
            text += &row("its default HIP driver", if is_old { "old" } else { "new" });
        }
        text
    }
}

/// The rows that say whether `amdgcnspirv` can be lowered, and with what.
fn describe_lowering(toolchain: &Toolchain) -> String {
    let translator = match Translator::for_reading_spirv(&toolchain.llvm) {
        Ok(Translator { path, is_amds: true }) => format!("AMD's, {}", path.display()),
        Ok(Translator { path, is_amds: false }) => format!("Khronos's, {}", path.display()),
        Err(_) => "not found".into(),
    };
    let libraries = DeviceLibraries::find(&toolchain.llvm, &[]).ok();

    row(LOWERING.name, &verdict(&LOWERING, toolchain))
        + &row("  translator from SPIR-V", &translator)
        + &tool_row("  AMD's device libraries", libraries.map(|libraries| libraries.directory))
}

fn verdict(link: &DeviceLink, toolchain: &Toolchain) -> String {
    let mut missing = Vec::new();
    for alternatives in link.needs {
        if !alternatives.iter().any(|tool| has_tool(toolchain, tool)) {
            missing.push(alternatives.join(" or "));
        }
    }

    if missing.is_empty() { "yes".into() } else { format!("no: lacks {}", list_all(missing)) }
}

fn has_tool(toolchain: &Toolchain, name: &str) -> bool {
    match name {
        "ld" => Linker::search(toolchain.llvm.environment(), name, None).is_ok(),
        "spirv-link" | "llvm-spirv" => toolchain.llvm.companion(name, "").is_ok(),
        NVVM => toolchain.cuda.nvvm().is_ok(),
        _ if CUDA_TOOLS.contains(&name) => toolchain.cuda.tool(name).is_ok(),
        _ => toolchain.llvm.tool(name).is_ok(),
    }
}

fn tool_row(name: &str, path: Option<PathBuf>) -> String {
    match path {
        Some(path) => row(name, &path.to_string_lossy()),
        None => row(name, "not found"),
    }
}

fn row(name: &str, value: &str) -> String {
    format!("  {name:26}{value}\n")
}
