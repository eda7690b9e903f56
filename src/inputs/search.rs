//! Where a linker looks for the files that its command line and its scripts name.

use crate::args::{CommandLine, Syntax};
use crate::format::script::{self, ScriptCommand};
use crate::sys::{joined, path_from};
use crate::toolchain::Linker;
use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct SearchPath<'a> {
    line: &'a CommandLine,
    linker: Option<&'a Linker>,
    /// The directories of `-L`, and then those of each `SEARCH_DIR` so far.
    directories: Vec<PathBuf>,
    /// The linker's own directories. To ask for them takes a process, so that waits until a file
    /// is nowhere else.
    default_directories: OnceCell<Vec<PathBuf>>,
}

impl<'a> SearchPath<'a> {
    pub fn new(line: &'a CommandLine, linker: Option<&'a Linker>) -> Self {
        let mut search =
            Self { line, linker, directories: Vec::new(), default_directories: OnceCell::new() };

        // Every `-L` counts for every `-l`, wherever it stands.
        for directory in &line.search_dirs {
            search.add_directory(directory);
        }
        search
    }

    pub fn add_directory(&mut self, directory: &Path) {
        self.directories.push(self.expand_sysroot(directory));
    }

    /// The names that `-lNAME` may have in one directory, the best first.
    pub fn library_file_names(&self, name: &OsStr, static_only: bool) -> Vec<OsString> {
        if let Some(exact) = name.as_bytes().strip_prefix(b":") {
            return vec![OsStr::from_bytes(exact).into()];
        }

        let stem = joined("lib", name);
        if static_only || self.line.relocatable {
            vec![joined(&stem, ".a")]
        } else {
            vec![joined(&stem, ".so"), joined(&stem, ".a")]
        }
    }

    /// The directory at this position of the search order, or `None` past the last.
    pub fn directory(&self, position: usize) -> Option<&Path> {
        let directory = match position.checked_sub(self.directories.len()) {
            None => self.directories.get(position),
            Some(past) => self.default_directories.get_or_init(|| self.ask_linker()).get(past),
        };
        directory.map(PathBuf::as_path)
    }

    /// Finds a file that the command line names.
    pub fn find_file(&self, path: &Path) -> Option<PathBuf> {
        match self.line.syntax {
            Syntax::Coff => self.find_here_or_in_directories(path),
            Syntax::Gnu => existing(path.into()).or_else(|| existing(self.expand_sysroot(path))),
        }
    }

    /// Finds a file as the linker finds the script of `-T` or `INCLUDE`.
    pub fn find_here_or_in_directories(&self, path: &Path) -> Option<PathBuf> {
        let here = existing(self.expand_sysroot(path));
        if here.is_some() || path.is_absolute() {
            return here;
        }

        let mut directories = (0..).map_while(|position| self.directory(position));
        directories.find_map(|directory| existing(directory.join(path)))
    }

    /// Finds a file that `script` names. A relative path is first tried beside the script, and an
    /// absolute one under the sysroot, if that is where the script is.
    pub fn find_script_input(&self, path: &Path, script: &Path) -> Option<PathBuf> {
        let first_choice = match path.strip_prefix("/") {
            Ok(inner) => self.sysroot_around(script).map(|sysroot| sysroot.join(inner)),
            Err(_) => Some(script.with_file_name(path)),
        };
        first_choice.and_then(existing).or_else(|| self.find_here_or_in_directories(path))
    }

    fn sysroot_around(&self, script: &Path) -> Option<&Path> {
        let sysroot = self.line.sysroot.as_deref()?;
        let is_inside = script.canonicalize().ok()?.starts_with(sysroot.canonicalize().ok()?);
        if is_inside { Some(sysroot) } else { None }
    }

    /// GNU ld has its default directories in its built-in script.
    fn ask_linker(&self) -> Vec<PathBuf> {
        let Some(linker) = self.linker else { return Vec::new() };
        if self.line.no_default_dirs || self.line.syntax != Syntax::Gnu {
            return Vec::new();
        }

        let text = linker.default_script();
        let mut directories = Vec::new();
        for command in script::parse(&text).unwrap_or_default() {
            if let ScriptCommand::SearchDir(directory) = command {
                directories.push(self.expand_sysroot(path_from(directory)));
            }
        }
        directories
    }

    /// A leading `=` or `$SYSROOT` stands for the sysroot.
    fn expand_sysroot(&self, path: &Path) -> PathBuf {
        let bytes = path.as_os_str().as_bytes();
        let Some(inner) = bytes.strip_prefix(b"=").or(bytes.strip_prefix(b"$SYSROOT")) else {
            return path.into();
        };

        let inner = path_from(inner);
        match &self.line.sysroot {
            Some(sysroot) => sysroot.join(inner.strip_prefix("/").unwrap_or(inner)),
            None => inner.into(),
        }
    }
}

fn existing(path: PathBuf) -> Option<PathBuf> {
    if path.is_file() { Some(path) } else { None }
}
