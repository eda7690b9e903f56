//! Finds the files that the host linker will read, and the device code in them.

mod object;
mod scan;
mod search;
mod walk;

pub use object::{DeviceImage, Object};

use crate::args::CommandLine;
use crate::format::elf;
use crate::sys::blob::FileIdentity;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Linker;
use anyhow::{Result, bail};
use object::Source;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An index into [`Inputs::objects`]. An archive's members have consecutive ones.
pub type ObjectId = usize;

/// One thing that the linker does, in the order of the line.
#[derive(Clone, Debug)]
pub enum InputStep {
    Object(ObjectId),
    WholeArchive(Range<ObjectId>),
    /// Objects that are linked only if needed: an archive, or one after `--start-lib`.
    Lazy(Range<ObjectId>),
    Shared {
        id: ObjectId,
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    /// A script or `--defsym` mentions this symbol.
    Reference(Vec<u8>),
    /// `--defsym` defines this symbol.
    Definition(Vec<u8>),
}

/// An archive or shared object on the line.
pub struct Library {
    pub path: PathBuf,
    pub objects: Range<ObjectId>,
    pub is_shared: bool,
    /// `-l` found it, which decides how a program refers to one that has no soname.
    pub was_searched: bool,
}

#[derive(Default)]
pub struct Inputs {
    /// Each once, however often the line names it.
    pub objects: Vec<Object>,
    pub steps: Vec<InputStep>,
    pub libraries: Vec<Library>,
    /// The header of the first ELF object.
    pub machine: Option<elf::ElfHeader>,
    /// What a script's `ENTRY` names.
    pub entry: Option<Vec<u8>>,

    /// These three are the linker's to report.
    pub missing_files: Vec<PathBuf>,
    pub missing_libraries: Vec<OsString>,
    pub unreadable: Vec<(PathBuf, String)>,

    sources: Vec<Arc<Source>>,
    /// The file that had the output's name when the link began.
    old_output: Option<FileIdentity>,
}

impl Inputs {
    /// Without a `linker`, no default directories are searched.
    pub fn find(
        line: &CommandLine,
        linker: Option<&Linker>,
        scheduler: &Scheduler,
    ) -> Result<Self> {
        let mut inputs = walk::walk(line, linker, scheduler)?;
        inputs.old_output = FileIdentity::of(line.output());
        Ok(inputs)
    }

    pub fn concern_devices(&self) -> bool {
        self.objects.iter().any(|object| object.device.is_some())
    }

    /// Every file that was read, scripts and the members of thin archives too.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().map(|source| source.path.as_path())
    }

    /// The first input that could not be found or understood, and why.
    pub fn first_problem(&self) -> Option<String> {
        let file = self.missing_files.first().map(|path| {
            let cause = path
                .metadata()
                .err()
                .map_or("not a regular file".into(), |error| error.to_string());
            format!("cannot read {}: {cause}", path.display())
        });
        file.or_else(|| self.unreadable_input())
    }

    /// A reason why the host link might succeed and yet use symbols that we have not seen.
    pub fn unreadable_input(&self) -> Option<String> {
        let library =
            self.missing_libraries.first().map(|name| format!("cannot find -l{}", name.display()));
        library.or_else(|| {
            self.unreadable.first().map(|(path, why)| format!("{}: {why}", path.display()))
        })
    }

    /// Does `work`. An input that changed meanwhile explains any other failure.
    pub fn blame_changes(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work().or_else(|error| self.check_unchanged().and(Err(error)))
    }

    /// Fails if a file is no longer what we read: host and device code might then disagree.
    pub fn check_unchanged(&self) -> Result<()> {
        for source in &self.sources {
            // In `ld -r -o a.o a.o b.o`, the link itself replaces an input.
            let is_output = self.old_output == Some(source.identity);
            if !is_output && source.has_changed() {
                bail!("{} changed during the link", source.path.display());
            }
        }
        Ok(())
    }
}
