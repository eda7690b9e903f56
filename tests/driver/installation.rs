//! One clang in a prefix of its own, which has every tool and library directory that a device link
//! looks for. The tools are empty files, since nothing is linked.

use crate::common::{Workspace, find_tool, report_skip};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

#[rustfmt::skip]
const TOOLS: [&str; 8] = [
    "clang-nvlink-wrapper", "clang-sycl-linker", "ld.lld", "llvm-link", "llvm-lto", "llvm-spirv", "opt",
    "spirv-link",
];

pub struct Installation {
    pub major: u32,
    work: Workspace,
}

impl Installation {
    /// `None` if that clang is not installed.
    pub fn of(major: u32, triples: &[&str]) -> Option<Self> {
        let Some(clang) = find_clang(major) else {
            report_skip(&format!("clang {major}"));
            return None;
        };

        let work = Workspace::new();
        let mut directories = vec!["llvm/bin".into(), "chipstar/lib".into(), "tmp".into()];
        for triple in triples.iter().filter(|triple| !triple.starts_with("x86_64")) {
            directories.push(format!("llvm/lib/{triple}"));
            directories.push(format!("llvm/lib/clang/{major}/lib/{triple}"));
        }
        for directory in directories {
            fs::create_dir_all(work.path(&directory)).unwrap();
        }

        symlink(clang, work.path("llvm/bin/clang")).unwrap();
        for tool in TOOLS {
            let path = work.path(&format!("llvm/bin/{tool}"));
            fs::write(&path, "").unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        }
        work.write("chipstar/lib/libLLVMHipSpvPasses.so", "");
        work.write("source.c", "int twice(int x) { return 2 * x; }");
        Some(Self { major, work })
    }

    pub fn prefix(&self) -> String {
        self.work.path("llvm").display().to_string()
    }

    /// Runs this clang, as though it were installed in the prefix.
    pub fn clang(&self, args: &str) -> String {
        let clang = format!("{}/bin/clang", self.prefix());
        if args.starts_with("-cc1") {
            return self.run(&clang, args);
        }
        self.run(&clang, &format!("--no-default-config -no-canonical-prefixes {args}"))
    }

    /// Runs a program that must succeed, and returns its standard error.
    pub fn run(&self, program: &str, args: &str) -> String {
        let mut command = Command::new(find_tool(program).unwrap());
        command.args(args.split_whitespace()).current_dir(self.work.path("."));
        command.env("TMPDIR", self.work.path("tmp")).env("LIBRARY_PATH", "modules");

        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{command:?}: {stderr}");
        stderr
    }
}

/// Debian's clang, or the one that `build-support/install-test-tools` takes from conda-forge.
fn find_clang(major: u32) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache")))?;
    let tools = variable("OFFLINK_TOOLS").unwrap_or(cache.join("offlink-test-tools"));

    let debians = Path::new("/usr/lib").join(format!("llvm-{major}/bin/clang"));
    let condas = tools.join(format!("clang-{major}/bin/clang-{major}"));
    [debians, condas].into_iter().find(|clang| clang.exists())
}
