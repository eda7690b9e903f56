//! The objects and libraries that the user gives a device linker with `-Xoffload-linker`.
//! Selection reads their symbols, since they can call a function in a member of a host archive.

use crate::args::{CommandLine, DeviceArgs, Syntax};
use crate::format::identify;
use crate::format::symbols::{self, Symbol};
use crate::inputs::{InputStep, Inputs, Object};
use crate::sys::scheduler::Scheduler;
use crate::target::Target;
use anyhow::Result;
use std::path::PathBuf;

/// Where the device libraries of every target come from.
#[derive(Clone, Copy)]
pub struct LibrarySources<'a> {
    pub device_linker: &'a DeviceArgs,
    /// The host's search directories, among which clang puts those of `LIBRARY_PATH`.
    pub host_dirs: &'a [PathBuf],
}

/// What one target's `-Xoffload-linker` arguments bring to its link.
pub(super) struct DeviceLibraries {
    inputs: Inputs,
    /// The symbols that `-u` and its like ask for.
    pub undefined: Vec<Vec<u8>>,
}

pub(super) struct LibraryObject<'a> {
    pub object: &'a Object,
    pub symbols: Vec<Symbol<'a>>,
    /// It is linked only if it is needed.
    pub is_lazy: bool,
}

impl DeviceLibraries {
    pub fn find(sources: LibrarySources, target: &Target, scheduler: &Scheduler) -> Result<Self> {
        let mut line = CommandLine::parse(sources.device_linker.for_target(target), Syntax::Gnu);
        line.search_dirs.extend_from_slice(sources.host_dirs);

        let inputs = Inputs::find(&line, None, scheduler)?;
        Ok(Self { inputs, undefined: line.symbols.undefined })
    }

    /// The objects with code for `target`. One that we cannot read is the device linker's to report.
    pub fn objects(&self, target: &Target) -> Vec<LibraryObject<'_>> {
        let mut objects = Vec::new();
        for step in &self.inputs.steps {
            let (ids, is_lazy) = match step {
                InputStep::Object(id) => (*id..id + 1, false),
                InputStep::WholeArchive(ids) => (ids.clone(), false),
                InputStep::Lazy(ids) => (ids.clone(), true),
                _ => continue,
            };
            for object in &self.inputs.objects[ids] {
                if let Some(symbols) = symbols_for(object, target) {
                    objects.push(LibraryObject { object, symbols, is_lazy });
                }
            }
        }
        objects
    }
}

fn symbols_for<'a>(object: &'a Object, target: &Target) -> Option<Vec<Symbol<'a>>> {
    let bytes = object.bytes().ok()?;
    let own_target = identify::target(bytes).ok()?;
    if own_target.triple.family() != target.triple.family() {
        return None;
    }
    symbols::read(bytes).ok()?
}
