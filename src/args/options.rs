//! What our own options and variables ask for.

use crate::target::{Arch, OffloadKind, Triple};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Which archive members give their device code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArchiveRule {
    /// Those that the host link or other device code needs.
    #[default]
    Needed,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainFormat {
    Text,
    Json,
}

/// Arguments for device tools, each for one triple or for all.
#[derive(Debug, Default)]
pub struct DeviceArgs(Vec<(Option<Triple>, OsString)>);

impl DeviceArgs {
    /// Adds `[TRIPLE=]ARGUMENT`. What precedes the sign is a triple only if it looks like one.
    pub fn add(&mut self, value: &OsStr) {
        let bytes = value.as_bytes();
        let split = bytes.iter().position(|&byte| byte == b'=').and_then(|at| {
            let triple = Triple::new(str::from_utf8(&bytes[..at]).ok()?);
            let argument = OsStr::from_bytes(&bytes[at + 1..]);
            (triple.family().is_some() || at == 0).then_some(((at > 0).then_some(triple), argument))
        });
        let (triple, argument) = split.unwrap_or((None, value));
        if !argument.is_empty() {
            self.0.push((triple, argument.into()));
        }
    }

    pub fn for_triple(&self, triple: &Triple) -> Vec<OsString> {
        // A bare `amdgcn=` plainly means every triple of that processor.
        let applies = |own: &Triple| own == triple || own.text() == triple.cpu();
        let matching = self.0.iter().filter(|(own, _)| own.as_ref().is_none_or(applies));
        matching.map(|(_, argument)| argument.clone()).collect()
    }
}

/// A bitcode file for one triple, and perhaps only one language and architecture.
#[derive(Debug)]
pub struct BitcodeLibrary {
    /// `KIND-TRIPLE-ARCH` or `TRIPLE`.
    pub selector: String,
    pub path: PathBuf,
}

#[derive(Debug, Default)]
pub struct Options {
    pub linker_path: Option<PathBuf>,
    pub host_triple: Option<Triple>,
    pub cuda_path: Option<PathBuf>,
    pub llvm_bin: Option<PathBuf>,

    pub requested: Vec<Arch>,
    pub archives: ArchiveRule,
    pub overrides: Vec<(OffloadKind, PathBuf)>,
    pub strict: bool,

    pub device_linker: DeviceArgs,
    pub device_compiler: DeviceArgs,
    /// Clang flags that stand for the options of drivers 19 and 20.
    pub legacy_flags: Vec<OsString>,
    pub ptxas_args: Vec<OsString>,
    /// Options for the LLVM inside a device linker.
    pub llvm_options: Vec<OsString>,
    pub bitcode_libraries: Vec<BitcodeLibrary>,
    pub embed_bitcode: bool,
    pub spirv_compile_options: OsString,
    pub spirv_link_options: OsString,

    pub emit_fatbin_only: bool,
    pub compress: bool,
    pub compression_level: Option<i32>,
    pub compressed_version: Option<u16>,

    pub jobs: Option<usize>,
    pub launcher: Vec<OsString>,
    pub scratch_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: Option<u64>,
    pub incremental: bool,

    pub dry_run: bool,
    pub verbose: bool,
    pub save_temps: bool,
    pub print_module: bool,
    pub portable: bool,
    pub explain: Option<ExplainFormat>,
    pub time_trace: Option<PathBuf>,
    pub time_trace_granularity: u64,
}
