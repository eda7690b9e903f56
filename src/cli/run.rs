//! `offlink run`: a whole build, linked through offlink. `toolchain::interception` explains how.

use super::LINKERS;
use super::links::Links;
use crate::link::bypass::BypassLog;
use crate::sys::environment::Environment;
use crate::sys::{relay, report};
use crate::toolchain::interception::{self, BUNDLER, CLANG_PREFIX, GCC_LINKER, LLD};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const ROOT_USER: u32 = 0;

/// Run a build in which clang, hipcc, flang and gcc link through offlink
///
/// This puts a directory of links to offlink first in COMPILER_PATH. A link without device code goes
/// to the linker that the compiler would have run. If another tool has linked GPU code in offlink's
/// place, a note at the end says so.
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments, such as `make -j8`
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let directory = make_directory(&Links::new(tool_names())?, environment)?;

        let mut entries = interception::compiler_path_entries(&directory);
        entries.extend(interception::original_compiler_path(environment));
        let compiler_path = std::env::join_paths(entries)
            .with_context(|| format!("cannot put {} in COMPILER_PATH", directory.display()))?;

        let program = &self.command[0];
        let mut build = std::process::Command::new(program);
        build.args(&self.command[1..]);
        build.env("COMPILER_PATH", compiler_path);
        let log = BypassLog::for_build(&mut build, environment);

        let status =
            relay::run(build).with_context(|| format!("cannot run {}", program.display()))?;
        if let Some(summary) = log.and_then(BypassLog::into_summary) {
            report::note(summary);
        }
        relay::end_like(status)
    }
}

fn tool_names() -> Vec<String> {
    let mut names = Vec::from([GCC_LINKER, LLD, BUNDLER].map(String::from));
    for linker in LINKERS {
        // Clang gives its LTO plugin to a linker of any name but this one (`addLTOOptions`).
        let prefix = if linker == "ld.lld" { "" } else { CLANG_PREFIX };
        names.push(format!("{prefix}{linker}"));
    }
    names
}

/// The directory's path reaches the build: ccache hashes it, and libtool stores clang's answer to
/// `-print-prog-name=ld`. So it must last, and must not depend on `HOME` or `TMPDIR`.
fn make_directory(links: &Links, environment: &Environment) -> Result<PathBuf> {
    if let Some(directory) = make_beside_executable(links) {
        return Ok(directory);
    }
    if let Ok(directory) = links.make_private(Path::new("/var/tmp"), "run") {
        return Ok(directory);
    }
    links.make_private(environment.temporary_directory(), "run")
}

/// `libexec/offlink/run`, which lasts as long as the executable. An installed offlink has it already.
fn make_beside_executable(links: &Links) -> Option<PathBuf> {
    let mut prefix = links.executable.parent()?;
    if prefix.ends_with("bin") {
        prefix = prefix.parent()?;
    }
    let directory = prefix.join("libexec").join(links.executable.file_name()?).join("run");

    // A colon cannot stand in COMPILER_PATH.
    std::env::join_paths([&directory]).ok()?;
    links.make_in(&directory).ok()?;

    // Beside an executable in /tmp, any user could have made the directory, and put a compiler there.
    let owner = links.executable.metadata().ok()?.uid();
    let trusted = [owner, rustix::process::getuid().as_raw(), ROOT_USER];
    for level in directory.ancestors().take_while(|level| *level != prefix) {
        if !trusted.contains(&level.symlink_metadata().ok()?.uid()) {
            return None;
        }
    }
    Some(directory)
}
