//! What the tests share: tools, a directory to work in, and seeded randomness.

#![allow(dead_code, reason = "each test program uses a part")]

use proptest::test_runner::{Config, RngSeed};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const OFFLINK: &str = env!("CARGO_BIN_EXE_offlink");

pub fn fixture(name: &str) -> String {
    format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The same `cases` on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.
pub fn seeded(cases: u32) -> Config {
    let usual = Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    Config { failure_persistence: None, ..proptest::test_runner::contextualize_config(usual) }
}

/// Whether to skip a test because `what` is absent. In CI that is a failure instead.
pub fn skips_without(what: &str, is_present: bool) -> bool {
    assert!(is_present || std::env::var_os("CI").is_none(), "{what} is missing");
    if !is_present {
        eprintln!("skipped: {what} is missing");
    }
    !is_present
}

pub fn skips_without_tools(tools: &[&str]) -> bool {
    tools.iter().any(|name| skips_without(name, tool(name).is_some()))
}

/// LLVM 22's tool of that name, else the one on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    which::which(Path::new("/usr/lib/llvm-22/bin").join(name)).or_else(|_| which::which(name)).ok()
}

pub struct Workspace(tempfile::TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// The standard output of a program that succeeds, else its standard error.
    pub fn try_run<A: AsRef<OsStr>>(
        &self,
        program: &str,
        args: impl IntoIterator<Item = A>,
    ) -> Result<Vec<u8>, String> {
        let mut command = Command::new(tool(program).expect(program));
        let output = command.args(args).current_dir(&self.0).output().unwrap();
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))),
        }
    }

    pub fn run<A: AsRef<OsStr>>(
        &self,
        program: &str,
        args: impl IntoIterator<Item = A>,
    ) -> Vec<u8> {
        self.try_run(program, args).unwrap_or_else(|why| panic!("{why}"))
    }
}
