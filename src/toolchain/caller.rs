//! The clang that started us. It never says which one it is, but it is our parent process.

use crate::format::major_version;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::file_name;
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) const OLDEST_SERVED: u32 = 19;

/// One installation of LLVM.
#[derive(Clone)]
pub struct Clang {
    /// Its `bin` directory.
    pub directory: PathBuf,
    pub major: Option<u32>,
}

impl Clang {
    /// Upstream's wrapper counts too, since it lives beside its clang.
    pub fn caller(environment: &Environment) -> Option<Self> {
        let program = environment.parent_program()?;
        let name = file_name(program);

        // `llvm` is LLVM built as one executable.
        let is_compiler = name.contains("clang") || name.contains("flang") || name == "llvm";
        if is_compiler { Self::at(program) } else { None }
    }

    /// The LLVM that `program`, any of its tools, belongs to.
    pub fn at(program: &Path) -> Option<Self> {
        let program = program.canonicalize().ok()?;
        let directory = program.parent()?;

        if let Some((_, suffix)) = file_name(&program).rsplit_once('-')
            && let Ok(major) = suffix.parse()
        {
            return Some(Self { directory: directory.into(), major: Some(major) });
        }
        Some(Self::in_directory(directory))
    }

    /// Whether it is known to be older than any clang that offlink serves.
    pub fn is_too_old(&self) -> bool {
        self.major.is_some_and(|major| major < OLDEST_SERVED)
    }

    pub fn in_directory(directory: &Path) -> Self {
        let major = resource_version(directory).or_else(|| library_version(directory));
        Self { directory: directory.into(), major }
    }

    /// ROCm's clang has another default than the release of the same version, so we ask. `None`
    /// if there is no clang that compiles HIP.
    pub fn defaults_to_old_hip_driver(&self, environment: &Environment) -> Option<bool> {
        let names = ["clang".into(), format!("clang-{}", self.major?)];
        let program = names.iter().map(|name| self.directory.join(name)).find(|path| path.exists());

        let mut clang = Command::new(program?);
        clang.args(["-###", "-c", "-fgpu-rdc", "-nogpuinc", "-nogpulib", "--offload-arch=gfx90a"]);
        clang.args(["-x", "hip", "/dev/null"]);

        let listing = clang.to_process(environment).output().ok()?;
        listing.status.success().then(|| listing.stderr.contains_str("clang-offload-bundler"))
    }

    pub fn lib_dir(&self) -> PathBuf {
        self.directory.with_file_name("lib")
    }

    /// Where clang keeps its headers and compiler-rt. Fedora and Gentoo move that out of LLVM's
    /// prefix, to `/usr/lib/clang`.
    pub fn resource_dir(&self) -> Option<PathBuf> {
        let mut libs = vec![self.lib_dir(), self.directory.with_file_name("lib64")];
        if self.directory.starts_with("/usr") {
            libs.push("/usr/lib".into());
        }

        let name = format!("clang/{}", self.major?);
        libs.iter().map(|lib| lib.join(&name)).find(|directory| directory.is_dir())
    }
}

/// Every clang has its headers in `lib/clang/MAJOR`.
fn resource_version(bin: &Path) -> Option<u32> {
    let entries = std::fs::read_dir(bin.join("../lib/clang")).ok()?;
    entries.flatten().filter_map(|entry| major_version(entry.file_name().as_bytes())).max()
}

/// An LLVM without clang still has its library: `libLLVM-14.so`, or `libLLVM.so.22.1`.
fn library_version(bin: &Path) -> Option<u32> {
    let mut newest = None;
    for entry in std::fs::read_dir(bin.join("../lib")).ok()?.flatten() {
        let name = entry.file_name();
        for prefix in ["libLLVM-", "libLLVM.so."] {
            let version = name.as_bytes().strip_prefix(prefix.as_bytes()).and_then(major_version);
            newest = newest.max(version);
        }
    }
    newest
}
