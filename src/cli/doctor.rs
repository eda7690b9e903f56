use crate::sys::environment::Environment;
use crate::sys::report::list_all;
use crate::toolchain::{Clang, Cuda, Linker, Llvm};
use anyhow::Result;
use std::fmt::Write;
use std::path::PathBuf;

/// What each kind of device link runs; of names joined by `|`, one is enough.
const NEEDS: [(&str, &[&str]); 8] = [
    ("CPU (OpenMP)", &["ld|ld.lld"]),
    ("amdgcn", &["ld.lld"]),
    ("amdgcn, incremental", &["ld.lld", "opt"]),
    ("nvptx from cubins (CUDA)", &["nvlink", "fatbinary"]),
    ("nvptx from bitcode", &["clang-nvlink-wrapper", "ptxas", "nvlink"]),
    ("spirv64 from bitcode", &["llvm-link", "clang|llc|llvm-spirv"]),
    ("spirv64 from SPIR-V", &["spirv-link"]),
    ("SYCL", &["clang-sycl-linker"]),
];
const LINKERS: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
const CUDA_TOOLS: [&str; 3] = ["nvlink", "fatbinary", "ptxas"];

/// List the toolchains found, and the targets that each can link
#[derive(clap::Args)]
pub struct Args {
    /// The CUDA toolkit, as given to clang
    #[arg(long, value_name = "DIR")]
    cuda_path: Option<PathBuf>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let (mut chosen, cuda) = (
            crate::args::from_environment(environment)?.llvm_bin,
            Cuda::new(environment, self.cuda_path),
        );
        let linker =
            |name: &str| Linker::search(environment, name, None).ok().map(|linker| linker.path);
        let mut text = format!("offlink {}\n", env!("CARGO_PKG_VERSION"));
        let mut section = |title: &str, names: &[&str], find: &dyn Fn(&str) -> Option<PathBuf>| {
            let place =
                |name| find(name).map_or("not found".into(), |path| path.display().to_string());
            text += &format!("\n{title}\n");
            names.iter().for_each(|name| _ = writeln!(text, "  {name:26}{}", place(name)));
        };
        section("Host linkers", &LINKERS, &linker);
        section("CUDA", &CUDA_TOOLS, &|name| cuda.tool(name).ok());

        if let Some(wrong) = chosen.take_if(|directory| !directory.is_dir()) {
            let wrong = wrong.display();
            writeln!(text, "\nOFFLINK_LLVM_BIN names {wrong}, which is not a directory.")?;
        }
        let installations = Llvm::new(environment, chosen, None, None).installations();
        if installations.is_empty() {
            text +=
                "\nNo LLVM was found. Install clang and lld 19 to 23, or set OFFLINK_LLVM_BIN.\n";
        }
        for directory in installations {
            let major = Clang::in_directory(&directory).major;
            let llvm = Llvm::new(environment, Some(directory.clone()), None, major);
            let is_found = |name: &str| match name {
                "ld" => linker(name).is_some(),
                "spirv-link" | "llvm-spirv" => llvm.companion(name, "").is_ok(),
                _ if CUDA_TOOLS.contains(&name) => cuda.tool(name).is_ok(),
                _ => llvm.tool(name).is_ok(),
            };
            let version = major.map_or("of unknown version".into(), |major| major.to_string());
            writeln!(text, "\nLLVM {version} in {}", directory.display())?;
            for (target, tools) in NEEDS {
                let missing: Vec<_> = tools
                    .iter()
                    .filter(|any| !any.split('|').any(is_found))
                    .map(|any| any.replace('|', " or "))
                    .collect();
                let verdict = if missing.is_empty() {
                    "yes".into()
                } else {
                    format!("no: lacks {}", list_all(missing))
                };
                writeln!(text, "  {target:26}{verdict}")?;
            }
        }
        super::print(text)
    }
}
