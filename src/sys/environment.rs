//! What surrounds the process: its variables and its parent. They are read here, once, and every
//! other module is handed the result, so a test can call it with surroundings of its own.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: HashMap<OsString, OsString>,
    parent_program: Option<PathBuf>,
}

impl Environment {
    pub fn read() -> Self {
        let parent = std::os::unix::process::parent_id();
        Self {
            variables: std::env::vars_os().collect(),
            parent_program: std::fs::read_link(format!("/proc/{parent}/exe")).ok(),
        }
    }

    /// Surroundings that have these variables and nothing else.
    #[cfg(test)]
    pub fn with_variables(variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { variables: variables.collect(), parent_program: None }
    }

    /// A variable's value. An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.variables.get(OsStr::new(name))?;
        if value.is_empty() { None } else { Some(value) }
    }

    /// The directories in a variable such as `PATH`.
    pub fn directories_in(&self, name: &str) -> Vec<PathBuf> {
        match self.variable(name) {
            Some(list) => std::env::split_paths(list).collect(),
            None => Vec::new(),
        }
    }

    /// The program that a shell would start for `name`.
    pub fn find_program(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let directory = std::env::current_dir().unwrap_or_default();
        which::which_in(name, self.variable("PATH"), directory).ok()
    }

    pub fn temporary_directory(&self) -> &Path {
        self.variable("TMPDIR").map_or(Path::new("/tmp"), Path::new)
    }

    pub fn rocm_directory(&self) -> &Path {
        self.variable("ROCM_PATH").map_or(Path::new("/opt/rocm"), Path::new)
    }

    /// `HOME`, or else the user's entry in the password database.
    pub fn home_directory(&self) -> Option<PathBuf> {
        self.variable("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// Whether `mold -run` has preloaded its library, which starts mold in place of other linkers.
    pub fn is_under_mold_run(&self) -> bool {
        let preloaded = self.variable("LD_PRELOAD").unwrap_or_default();
        preloaded.to_string_lossy().contains("mold-wrapper.so")
    }

    /// The executable of the process that started us.
    pub fn parent_program(&self) -> Option<&Path> {
        self.parent_program.as_deref()
    }

    /// That process's command line. Few links need it, so it is read only now.
    pub fn parent_arguments(&self) -> Vec<OsString> {
        let parent = std::os::unix::process::parent_id();
        let line = std::fs::read(format!("/proc/{parent}/cmdline")).unwrap_or_default();
        let Some(args) = line.strip_suffix(b"\0") else { return Vec::new() };
        args.split(|&byte| byte == 0).map(|arg| OsStr::from_bytes(arg).into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_variable_counts_as_unset() {
        let environment = Environment::with_variables(&[("TMPDIR", ""), ("PATH", "/a:/b")]);

        assert_eq!(environment.variable("TMPDIR"), None);
        assert_eq!(environment.temporary_directory(), Path::new("/tmp"));
        assert_eq!(environment.directories_in("PATH"), [Path::new("/a"), Path::new("/b")]);
    }
}
