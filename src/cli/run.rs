//! `offlink run`: a whole build, linked through offlink.

use crate::sys::environment::Environment;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

/// Run a build in which clang, flang and gcc link through offlink
///
/// This puts the shim directory first in COMPILER_PATH, and changes nothing else.
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments, such as `make -j8`
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let shim = super::shim::default_directory(environment)?;
        let mut directories = environment.directories_in("COMPILER_PATH");
        directories.retain(|directory| *directory != shim);
        directories.insert(0, shim.clone());
        let compiler_path = std::env::join_paths(directories)
            .with_context(|| format!("cannot put {} in COMPILER_PATH", shim.display()))?;

        let program = &self.command[0];
        let mut build = std::process::Command::new(program);
        build.args(&self.command[1..]);
        build.env("COMPILER_PATH", compiler_path);
        Err(build.exec()).with_context(|| format!("cannot run {}", program.display()))
    }
}
