//! Looks for one tool in a list of places, and remembers the places for the error message.

use crate::sys::blob::FileIdentity;
use crate::sys::environment::Environment;
use crate::sys::{file_name, report};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot find {tool}; looked in {places}. {advice}")]
pub struct MissingTool {
    pub tool: String,
    places: String,
    advice: String,
}

impl MissingTool {
    /// For something that is no program.
    pub(super) fn new(what: &str, places: &[PathBuf], advice: &str) -> Self {
        let places = report::list_all(places.iter().map(|place| place.display()));
        Self { tool: what.into(), places, advice: advice.into() }
    }
}

/// What becomes of a tool that is not installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Fail,
    /// Its bare name will do, as in a dry run.
    Assume,
}

impl IfMissing {
    pub(super) fn apply(self, found: Result<PathBuf, MissingTool>) -> Result<PathBuf, MissingTool> {
        match found {
            Err(missing) if self == Self::Assume => Ok(missing.tool.into()),
            found => found,
        }
    }
}

/// The files that may be one tool, best first.
pub struct ToolSearch {
    tool: String,
    candidates: Vec<PathBuf>,
    /// The directories and variables that the candidates came from.
    places: Vec<String>,
}

impl ToolSearch {
    pub fn new(tool: &str) -> Self {
        Self { tool: tool.into(), candidates: Vec::new(), places: Vec::new() }
    }

    pub fn add_directory(&mut self, directory: &Path, names: &[String]) {
        self.add_place(directory.display().to_string());
        for name in names {
            self.candidates.push(directory.join(name));
        }
    }

    /// An earlier name in any of the variable's directories wins over a later name.
    pub fn add_variable(&mut self, environment: &Environment, variable: &str, names: &[String]) {
        self.add_place(variable.into());
        let directories = environment.directories_in(variable);
        for name in names {
            for directory in &directories {
                self.candidates.push(directory.join(name));
            }
        }
    }

    /// Adds a guess that is not worth listing in the error message.
    pub fn add_guess(&mut self, path: PathBuf) {
        self.candidates.push(path);
    }

    fn add_place(&mut self, place: String) {
        if !self.places.contains(&place) {
            self.places.push(place);
        }
    }

    /// The candidates that exist, apart from offlink's own links.
    pub fn found(&self) -> impl Iterator<Item = &PathBuf> {
        self.candidates.iter().filter(|path| is_executable(path) && !is_offlink(path))
    }

    /// The best candidate that exists. `advice` tells the user how to get the tool.
    pub fn first(&self, advice: String) -> Result<PathBuf, MissingTool> {
        self.found().next().cloned().ok_or_else(|| self.missing(advice))
    }

    /// The error for when no candidate will do.
    pub fn missing(&self, advice: String) -> MissingTool {
        MissingTool { tool: self.tool.clone(), places: report::list_all(&self.places), advice }
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether `path` leads to this program or another copy, which would only lead back here.
pub fn is_offlink(path: &Path) -> bool {
    if let Some(file) = FileIdentity::of(path)
        && let Some(this_program) = FileIdentity::of(Path::new("/proc/self/exe"))
        && file.device_and_inode == this_program.device_and_inode
    {
        return true;
    }
    path.canonicalize().is_ok_and(|real| file_name(&real) == "offlink")
}

/// The directory that holds `program` once symbolic links are followed.
pub fn real_directory(program: &Path) -> Option<PathBuf> {
    let real = program.canonicalize().ok()?;
    real.parent().map(Path::to_owned)
}
