//! Where a linker looks for the names on its line and in its scripts.

use crate::args::{CommandLine, Syntax};
use crate::format::script::{self, ScriptCommand};
use crate::sys::{joined, path_from};
use crate::toolchain::Linker;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct SearchPath<'a> {
    line: &'a CommandLine,
    linker: Option<&'a Linker>,
    directories: Vec<PathBuf>,
    /// Asking the linker takes a process, so it waits until a name is nowhere else.
    defaults: OnceCell<Vec<PathBuf>>,
}

impl<'a> SearchPath<'a> {
    pub fn new(line: &'a CommandLine, linker: Option<&'a Linker>) -> Self {
        let mut search = Self { line, linker, directories: Vec::new(), defaults: OnceCell::new() };
        // Every -L counts for every -l, wherever it stands.
        line.search_dirs.iter().for_each(|directory| search.add(directory));
        search
    }

    pub fn add(&mut self, directory: &Path) {
        self.directories.push(self.rooted(directory));
    }

    /// The candidates for `-lNAME`, best first.
    pub fn library(&self, name: &OsStr, static_only: bool) -> impl Iterator<Item = PathBuf> {
        let with_suffix = |suffix| joined(joined("lib", name), suffix);
        let names = match name.as_bytes().strip_prefix(b":") {
            Some(exact) => vec![OsStr::from_bytes(exact).to_owned()],
            None if static_only || self.line.relocatable => vec![with_suffix(".a")],
            None => vec![with_suffix(".so"), with_suffix(".a")],
        };
        self.directories()
            .flat_map(move |directory| names.clone().into_iter().map(|name| directory.join(name)))
    }

    /// The candidates for a file that the line itself names.
    pub fn file(&self, path: &Path) -> Vec<PathBuf> {
        match self.line.syntax {
            Syntax::Coff => self.here_or_searched(path).collect(),
            Syntax::Gnu => vec![path.into(), self.rooted(path)],
        }
    }

    /// The candidates for a script's own name.
    pub fn here_or_searched(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let searched = path
            .is_relative()
            .then(|| self.directories().map(move |directory| directory.join(path)));
        [self.rooted(path)].into_iter().chain(searched.into_iter().flatten())
    }

    /// The candidates for a file that `script` names.
    pub fn script_input(&self, path: &Path, script: &Path) -> impl Iterator<Item = PathBuf> {
        let holds_script =
            |sysroot: &&PathBuf| match (script.canonicalize(), sysroot.canonicalize()) {
                (Ok(script), Ok(sysroot)) => script.starts_with(sysroot),
                _ => false,
            };
        let first = match path.strip_prefix("/") {
            Ok(inner) => {
                self.line.sysroot.as_ref().filter(holds_script).map(|sysroot| sysroot.join(inner))
            }
            Err(_) => Some(script.with_file_name(path)),
        };
        first.into_iter().chain(self.here_or_searched(path))
    }

    fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        let defaults =
            std::iter::once_with(|| self.defaults.get_or_init(|| self.default_directories()));
        self.directories.iter().chain(defaults.flatten())
    }

    fn default_directories(&self) -> Vec<PathBuf> {
        let linker =
            self.linker.filter(|_| !self.line.no_default_dirs && self.line.syntax == Syntax::Gnu);
        let text = linker.map(Linker::default_script).unwrap_or_default();
        let directory = |command| match command {
            ScriptCommand::SearchDir(directory) => Some(self.rooted(path_from(directory))),
            _ => None,
        };
        script::parse(&text).unwrap_or_default().into_iter().filter_map(directory).collect()
    }

    /// A leading `=` or `$SYSROOT` stands for the sysroot.
    fn rooted(&self, path: &Path) -> PathBuf {
        let bytes = path.as_os_str().as_bytes();
        match (
            bytes.strip_prefix(b"=").or(bytes.strip_prefix(b"$SYSROOT")).map(path_from),
            &self.line.sysroot,
        ) {
            (Some(inner), Some(sysroot)) => sysroot.join(inner.strip_prefix("/").unwrap_or(inner)),
            (Some(inner), None) => inner.into(),
            (None, _) => path.into(),
        }
    }
}
