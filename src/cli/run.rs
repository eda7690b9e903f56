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
        let shim = super::shim::directory(environment)?;
        let others = environment
            .directories_in("COMPILER_PATH")
            .into_iter()
            .filter(|directory| *directory != shim);
        let path = std::env::join_paths([shim.clone()].into_iter().chain(others))
            .with_context(|| format!("cannot put {} in COMPILER_PATH", shim.display()))?;
        let error = std::process::Command::new(&self.command[0])
            .args(&self.command[1..])
            .env("COMPILER_PATH", path)
            .exec();
        Err(error).with_context(|| format!("cannot run {}", self.command[0].display()))
    }
}
