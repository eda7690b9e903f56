//! Finds the files that the host linker will read, and the device code in them.

mod convention;
mod device_code;
mod fat_binaries;
mod finished;
mod forgotten;
mod idle_modules;
mod nvcc;
mod object;
mod scan;
mod search;
#[cfg(test)]
pub mod test_files;
#[cfg(test)]
mod tests;
mod walk;

pub use convention::Convention;
pub use device_code::{DeviceCode, DeviceImage};
pub use finished::FinishedImage;
pub use forgotten::SymbolAlias;
pub use object::{Object, Registered};

use crate::args::CommandLine;
use crate::format::elf;
use crate::format::script::SymbolStatement;
use crate::sys::blob::FileIdentity;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Linker;
use anyhow::{Result, bail};
use object::Source;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An index into [`Inputs::objects`]. An archive's members have consecutive ones.
pub type ObjectId = usize;

/// One thing that the linker does, in command-line order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputStep {
    Object(ObjectId),
    WholeArchive(Range<ObjectId>),
    /// Objects that are linked only if needed: an archive's members, or an object after
    /// `--start-lib`.
    Lazy(Range<ObjectId>),
    Shared {
        id: ObjectId,
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    Symbol(SymbolStatement, StatementOrigin),
}

/// Where a statement about symbols is from. That decides when some linkers act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementOrigin {
    Defsym,
    /// The script of `-T`, which is read with the command line.
    MainScript,
    /// A script among the inputs.
    ImplicitScript,
}

/// An archive or shared library that the link reads.
pub struct Library {
    pub path: PathBuf,
    pub objects: Range<ObjectId>,
    pub is_shared: bool,
    /// `-l` found the library. That decides how a program refers to one without a soname.
    pub was_searched: bool,
}

/// A file that we cannot read or understand, and that shows no sign of device code.
struct UnreadableFile {
    path: PathBuf,
    why: String,
}

#[derive(Default)]
pub struct Inputs {
    /// Each object is here once, however often the command line names it.
    pub objects: Vec<Object>,
    pub steps: Vec<InputStep>,
    pub libraries: Vec<Library>,
    /// The images that another tool has linked. Their objects no longer list them.
    pub finished: Vec<FinishedImage>,
    /// The symbols that such a tool should have defined for them.
    pub aliases: Vec<SymbolAlias>,
    /// The size of the fat binaries that the objects bring along; 0 in a link that is too small
    /// for it to matter.
    pub fat_binaries_size: u64,
    /// The header of the first ELF object.
    pub machine: Option<elf::ElfHeader>,

    // These three are the linker's to report.
    missing_files: Vec<PathBuf>,
    pub missing_libraries: Vec<OsString>,
    unreadable: Vec<UnreadableFile>,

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
        let mut inputs = walk::walk(line, &[], linker, scheduler)?;
        inputs.old_output = FileIdentity::of(line.output());
        inputs.fat_binaries_size = fat_binaries::total_size(&inputs, scheduler);
        inputs.keep_unlinked(line, scheduler);
        Ok(inputs)
    }

    /// These inputs and some `files` that the linker read, although the line did not lead us to
    /// them. Every object keeps its ID.
    pub fn with_unnamed_files(
        &self,
        files: &[PathBuf],
        line: &CommandLine,
        linker: &Linker,
        scheduler: &Scheduler,
    ) -> Result<Self> {
        self.check_unchanged()?;
        let mut inputs = walk::walk(line, files, Some(linker), scheduler)?;
        inputs.old_output = self.old_output;
        inputs.fat_binaries_size = self.fat_binaries_size;
        inputs.keep_unlinked(line, scheduler);
        Ok(inputs)
    }

    /// Leaves the objects only that device code which is for this link to deal with.
    fn keep_unlinked(&mut self, line: &CommandLine, scheduler: &Scheduler) {
        // Looking for finished code reads all symbols, which a mere -lcudadevrt is not worth.
        idle_modules::forget(self, line.relocatable);
        finished::set_aside(self, scheduler);
        idle_modules::forget(self, line.relocatable);
    }

    pub fn concern_devices(&self) -> bool {
        self.objects.iter().any(|object| object.device.is_some())
    }

    /// The objects with device code that the host linker takes only if it needs them. NVIDIA's
    /// device runtime is not among them, since no host code needs it.
    pub fn lazy_device_objects(&self) -> BTreeSet<ObjectId> {
        let mut lazy = BTreeSet::new();
        for step in &self.steps {
            if let InputStep::Lazy(ids) = step {
                let ids = ids.clone().filter(|&id| self.objects[id].device.is_some());
                lazy.extend(ids.filter(|&id| !self.objects[id].is_device_runtime()));
            }
        }

        // The line may also name the same file, or its archive, in a way that takes it for certain.
        for step in &self.steps {
            match step {
                InputStep::Object(id) => _ = lazy.remove(id),
                InputStep::WholeArchive(ids) => lazy.retain(|id| !ids.contains(id)),
                _ => {}
            }
        }
        lazy
    }

    /// Every object but the shared libraries.
    fn static_objects(&self) -> Vec<ObjectId> {
        let shared = self.libraries.iter().filter(|library| library.is_shared);
        let shared: BTreeSet<ObjectId> = shared.map(|library| library.objects.start).collect();
        (0..self.objects.len()).filter(|id| !shared.contains(id)).collect()
    }

    /// Whether the link replaces one of its inputs, as `ld -r -o a.o a.o b.o` does.
    pub fn include_output(&self) -> bool {
        self.sources.iter().any(|source| self.old_output == Some(source.identity))
    }

    /// Every file that was read, scripts and the members of thin archives too.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().map(|source| source.path.as_path())
    }

    /// The first input that could not be found or understood, and why.
    pub fn first_problem(&self) -> Option<String> {
        self.missing().into_iter().next().or_else(|| self.unreadable_input())
    }

    /// A message for each file and library that could not be found.
    pub fn missing(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for path in &self.missing_files {
            let cause = match path.metadata() {
                Ok(_) => "not a regular file".into(),
                Err(error) => error.to_string(),
            };
            messages.push(format!("cannot read {}: {cause}", path.display()));
        }
        for name in &self.missing_libraries {
            messages.push(format!("cannot find -l{}", name.display()));
        }
        messages
    }

    /// A reason why the host link might succeed and yet use symbols that we have not seen.
    pub fn unreadable_input(&self) -> Option<String> {
        if let Some(name) = self.missing_libraries.first() {
            return Some(format!("cannot find -l{}", name.display()));
        }
        let UnreadableFile { path, why } = self.unreadable.first()?;
        Some(format!("{}: {why}", path.display()))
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
