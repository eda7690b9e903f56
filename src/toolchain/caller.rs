//! The clang that started us. It never says which one it is, but it is our parent process.

use crate::format::major_version;
use crate::sys::file_name;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Clang {
    pub directory: PathBuf,
    pub major: Option<u32>,
}

impl Clang {
    /// Upstream's wrapper counts too, since it lives beside its clang.
    pub fn caller() -> Option<Self> {
        let program =
            std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()))
                .ok()?;
        let name = file_name(&program);
        // `llvm` is LLVM built as one executable.
        let is_compiler = name.contains("clang") || name.contains("flang") || name == "llvm";
        is_compiler.then(|| Self::at(&program)).flatten()
    }

    /// The LLVM that `program`, any of its tools, belongs to.
    pub fn at(program: &Path) -> Option<Self> {
        let program = program.canonicalize().ok()?;
        let directory = program.parent()?;
        Some(match file_name(&program).rsplit('-').next().and_then(|last| last.parse().ok()) {
            Some(major) => Self { directory: directory.into(), major: Some(major) },
            None => Self::in_directory(directory),
        })
    }

    pub fn in_directory(directory: &Path) -> Self {
        Self { directory: directory.into(), major: resource_version(directory) }
    }
}

/// Every clang has its headers in `lib/clang/MAJOR`.
fn resource_version(bin: &Path) -> Option<u32> {
    let entries = std::fs::read_dir(bin.join("../lib/clang")).ok()?;
    entries.filter_map(|entry| major_version(entry.ok()?.file_name().as_bytes())).max()
}
