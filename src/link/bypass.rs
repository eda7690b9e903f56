//! Tells the user, when `offlink run` ends, of GPU code that another tool has linked.
//!
//! The links of a build are processes of their own, so each adds a record to a file that a variable
//! names. A record is the name of a cause, a space, the name of an output, and a NUL.

use super::hip_driver;
use crate::args::Role;
use crate::inputs::{FinishedImage, Inputs};
use crate::sys::environment::Environment;
use crate::sys::file_name;
use crate::sys::report::list;
use crate::target::OffloadKind;
use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use tempfile::NamedTempFile;

const LOG_VARIABLE: &str = "OFFLINK_RUN_LOG";
const MAX_OUTPUTS_NAMED: usize = 3;

/// Who has linked device code in offlink's place.
#[derive(Clone, Copy)]
pub enum Bypass {
    Nvcc,
    HipDriver,
    Upstream,
    OldClang,
}

pub struct BypassLog(NamedTempFile);

impl Bypass {
    const ALL: [Self; 4] = [Self::Nvcc, Self::HipDriver, Self::Upstream, Self::OldClang];

    /// The driver that has done the device work for a host link of `inputs`.
    pub(super) fn behind_host_link(
        role: &Role,
        inputs: &Inputs,
        environment: &Environment,
    ) -> Option<Self> {
        environment.variable(LOG_VARIABLE)?;
        if inputs.finished.iter().any(|finished| is_linked_by_nvcc(finished, inputs)) {
            return Some(Self::Nvcc);
        }
        if *role != Role::Wrapper && hip_driver::has_linked_by_itself(environment) {
            return Some(Self::HipDriver);
        }
        None
    }

    /// Does nothing outside `offlink run`, or after it has ended.
    pub fn record(self, output: &Path, environment: &Environment) {
        if let Some(path) = environment.variable(LOG_VARIABLE)
            && let Ok(mut log) = OpenOptions::new().append(true).open(path)
        {
            let record = format!("{} {}\0", self.name(), file_name(output));
            let _ = log.write_all(record.as_bytes());
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::HipDriver => "HIP's driver",
            Self::Upstream => "LLVM's clang-linker-wrapper",
            Self::OldClang => "an old clang",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Nvcc => {
                "link with nvcc -nodlink and drop any nvcc -dlink step, or turn off \
                 CUDA_RESOLVE_DEVICE_SYMBOLS in CMake"
            }
            Self::HipDriver => {
                "link without -save-temps, and without a -B that leads to LLVM's tools"
            }
            Self::Upstream => "link without a -B that leads to LLVM's tools",
            Self::OldClang => "use clang 19 or later",
        }
    }
}

/// A library that comes with its own device link is not this build's doing, and nor is an object that
/// `-r` has finished.
fn is_linked_by_nvcc(finished: &FinishedImage, inputs: &Inputs) -> bool {
    finished.image.convention.runtime() == Some(OffloadKind::Cuda)
        && finished.definer != finished.object
        && inputs.objects[finished.definer].member.is_none()
}

impl BypassLog {
    /// Starts a log for the links of `build`. A build goes on without one if it cannot be made.
    pub fn for_build(build: &mut std::process::Command, environment: &Environment) -> Option<Self> {
        let directory = environment.temporary_directory();
        let file = NamedTempFile::with_prefix_in("offlink-run-", directory).ok()?;
        build.env(LOG_VARIABLE, file.path());
        Some(Self(file))
    }

    /// Removes the log, and says in one line what it holds, if anything.
    pub fn into_summary(self) -> Option<String> {
        let records = std::fs::read_to_string(self.0.path()).ok()?;

        let mut clauses = Vec::new();
        for bypass in Bypass::ALL {
            let name = bypass.name();
            let prefix = format!("{name} ");
            let outputs: BTreeSet<_> =
                records.split('\0').filter_map(|record| record.strip_prefix(&prefix)).collect();
            if !outputs.is_empty() {
                let outputs = list(outputs, MAX_OUTPUTS_NAMED);
                clauses.push(format!(
                    "{name}, not offlink, linked the GPU code of {outputs}; to change that, {}",
                    bypass.remedy()
                ));
            }
        }
        if clauses.is_empty() { None } else { Some(clauses.join(". Also, ")) }
    }
}
