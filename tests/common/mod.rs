//! What the tests share: tools, a directory to work in, and seeded randomness.

#![allow(dead_code, reason = "each test program uses a part")]

use proptest::test_runner::{Config, RngSeed, contextualize_config};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const OFFLINK: &str = env!("CARGO_BIN_EXE_offlink");

const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";

pub fn fixture(name: &str) -> String {
    format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Where `build-support/install-test-tools` puts what no system package has.
pub fn tools_directory() -> PathBuf {
    if let Some(directory) = std::env::var_os("OFFLINK_TOOLS") {
        return directory.into();
    }
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache")).join("offlink-test-tools")
}

/// The same `cases` on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.
pub fn seeded(cases: u32) -> Config {
    let defaults = Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() };

    let mut config = contextualize_config(defaults);
    config.failure_persistence = None;
    config
}

/// Reports that a test is skipped because `what` is missing. In CI the test fails instead.
pub fn report_skip(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "{what} is missing");
    eprintln!("skipped: {what} is missing");
}

/// Whether all of `names` are installed. If one is not, the test is reported as skipped.
pub fn has_tools(names: &[&str]) -> bool {
    for name in names {
        if find_tool(name).is_none() {
            report_skip(name);
            return false;
        }
    }
    true
}

/// LLVM 22's tool of that name, else the one on `PATH`.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    if let Ok(path) = which::which(Path::new(LLVM_BIN).join(name)) {
        return Some(path);
    }
    which::which(name).ok()
}

/// A temporary directory in which a test writes files and runs programs.
pub struct Workspace {
    directory: tempfile::TempDir,
}

impl Workspace {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Returns the standard output of a program that succeeds, else its standard error.
    pub fn try_run<Arg: AsRef<OsStr>>(
        &self,
        program: &str,
        args: impl IntoIterator<Item = Arg>,
    ) -> Result<Vec<u8>, String> {
        let mut command = Command::new(find_tool(program).expect(program));
        command.args(args).current_dir(&self.directory);

        let output = command.output().unwrap();
        if !output.status.success() {
            return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)));
        }
        Ok(output.stdout)
    }

    /// Returns the standard output of a program that must succeed.
    pub fn run<Arg: AsRef<OsStr>>(
        &self,
        program: &str,
        args: impl IntoIterator<Item = Arg>,
    ) -> Vec<u8> {
        match self.try_run(program, args) {
            Ok(stdout) => stdout,
            Err(message) => panic!("{message}"),
        }
    }
}
