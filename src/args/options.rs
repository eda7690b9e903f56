//! What our own options and variables ask for.

use crate::backend::pieces::Policy;
use crate::sys::scheduler::Scheduler;
use crate::target::{Arch, OffloadKind, Target, Triple};
use bstr::ByteSlice;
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
pub struct DeviceArgs(Vec<DeviceArg>);

#[derive(Debug)]
struct DeviceArg {
    /// `None` if the argument is for every triple.
    triple: Option<Triple>,
    text: OsString,
}

impl DeviceArgs {
    /// Adds `[TRIPLE=]ARGUMENT`.
    pub fn add(&mut self, value: &OsStr) {
        let arg = DeviceArg::parse(value);
        if !arg.text.is_empty() {
            self.0.push(arg);
        }
    }

    pub fn for_target(&self, target: &Target) -> Vec<OsString> {
        self.0.iter().filter(|arg| arg.is_for(target)).map(|arg| arg.text.clone()).collect()
    }
}

impl DeviceArg {
    /// What precedes an `=` is a triple only if it looks like one, for `--defsym=a=b` has none.
    fn parse(value: &OsStr) -> Self {
        if let Some((prefix, rest)) = value.as_bytes().split_once_str("=")
            && let Ok(prefix) = prefix.to_str()
        {
            let text = OsStr::from_bytes(rest).to_owned();
            if prefix.is_empty() {
                return Self { triple: None, text };
            }
            let triple = Triple::new(prefix);
            if triple.family().is_some() {
                return Self { triple: Some(triple), text };
            }
        }
        Self { triple: None, text: value.into() }
    }

    fn is_for(&self, target: &Target) -> bool {
        let Some(own) = &self.triple else { return true };
        if own.processor().is_some_and(|processor| processor != target.arch.processor()) {
            return false;
        }

        // A first field alone, such as `amdgcn`, stands for each of its triples.
        let is_first_field = !own.text().contains('-');
        *own == target.triple || (is_first_field && own.cpu() == target.triple.cpu())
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

    /// The architectures of `--should-extract`.
    pub requested: Vec<Arch>,
    pub archives: ArchiveRule,
    /// Linked images that the user brings, and their runtimes.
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
    /// The output is the object that registers the SYCL code, and no host code is linked.
    pub sycl_device_link: bool,
    pub omits_ptx: bool,
    pub compress: bool,
    pub compression_level: Option<i32>,
    pub compressed_version: Option<u16>,

    /// `None` leaves the number to the jobserver, or to the count of cores.
    pub jobs: Option<usize>,
    pub launcher: Vec<OsString>,
    pub scratch_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: Option<u64>,
    pub incremental: bool,
    pub pieces: Policy,

    pub dry_run: bool,
    pub verbose: bool,
    pub save_temps: bool,
    pub print_module: bool,
    pub portable: bool,
    pub explain: Option<ExplainFormat>,
    /// An empty path stands for a file beside the output.
    pub time_trace: Option<PathBuf>,
    pub time_trace_granularity: u64,
}

impl Options {
    /// `scheduler`, with the number of jobs that these options allow.
    pub fn limit_jobs(&self, scheduler: Scheduler) -> Scheduler {
        match self.jobs {
            Some(limit) => scheduler.with_limit(limit),
            // A launcher queues jobs itself, so this machine's cores are no limit.
            None if !self.launcher.is_empty() => scheduler.with_limit(usize::MAX),
            None => scheduler,
        }
    }
}
