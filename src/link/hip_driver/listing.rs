//! What the driver that started us is doing as a whole, by its own `-###`. The temporary files have
//! other names there than in the real run, but the same places in their commands.

use crate::args::{BundlerArgs, LldArgs};
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::file_name;
use crate::toolchain::interception::{BUNDLER, LLD};
use crate::toolchain::{Linker, ListingView, commands_of_clang, is_offlink, is_response_pipe};
use foldhash::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// It is empty if the driver cannot be asked.
#[derive(Default)]
pub struct DriverListing {
    pub runs_lld: bool,
    device_links: Vec<LldArgs>,
    /// The inputs of the last command that makes a bundle.
    bundled: Vec<PathBuf>,
    /// The driver runs a bundler or an lld that is not offlink, or one that we do not understand.
    has_foreign_step: bool,
    /// The user's file that each temporary file is made from.
    sources: HashMap<PathBuf, PathBuf>,
    /// The user's objects, in order.
    objects: Vec<PathBuf>,
    host_link: Option<Command>,
}

impl DriverListing {
    pub fn ask(environment: &Environment, view: ListingView) -> Self {
        let mut listing = Self::default();
        for command in commands_of_clang(environment, view) {
            listing.add(command);
        }
        listing
    }

    /// Whether each device link may be postponed, because offlink makes the one bundle of them all.
    pub fn is_served(&self) -> bool {
        self.runs_lld
            && !self.has_foreign_step
            && self.device_links.iter().all(|lld| self.bundled.contains(&lld.output))
    }

    /// The user's file behind each input of the link that makes the bundler's input at `position`.
    pub fn sources_of_link(&self, position: usize) -> Option<Vec<PathBuf>> {
        let output = self.bundled.get(position)?;
        let lld = self.device_links.iter().find(|lld| lld.output == *output)?;
        let source_of = |input| self.sources.get(input).unwrap_or(input).clone();
        Some(lld.inputs.iter().map(source_of).collect())
    }

    pub fn host_linker(&self) -> Option<Linker> {
        Some(Linker::at(self.host_link.as_ref()?.program.clone()))
    }

    /// The host linker's arguments, with the user's objects in place of their host halves, and
    /// without the files that are yet to be made. If no linker follows, they are just the objects.
    pub fn host_args(&self) -> Vec<OsString> {
        let Some(host_link) = &self.host_link else {
            return self.objects.iter().map(OsString::from).collect();
        };

        let objects: HashSet<_> = self.objects.iter().collect();
        let mut args = Vec::new();
        for arg in host_link.args.iter().filter(|arg| !is_response_pipe(arg)) {
            match self.sources.get(Path::new(arg)) {
                Some(source) if objects.contains(source) => args.push(source.into()),
                Some(_) => {}
                None => args.push(arg.clone()),
            }
        }
        args
    }

    fn add(&mut self, command: Command) {
        let name = file_name(&command.program);
        if name.contains(BUNDLER) {
            self.has_foreign_step |= !is_offlink(&command.program);
            self.add_bundler(BundlerArgs::parse(&command.args));
        } else if name.contains(LLD) && command.args.first().is_some_and(|arg| arg == "-flavor") {
            self.runs_lld = true;
            self.has_foreign_step |= !is_offlink(&command.program);
            match LldArgs::parse(&command.args) {
                Some(lld) if !lld.saves_temporaries() => self.device_links.push(lld),
                _ => self.has_foreign_step = true,
            }
        } else if name.contains("ld") {
            self.host_link = Some(command);
        } else {
            self.add_compiler(&command.args);
        }
    }

    fn add_bundler(&mut self, bundler: BundlerArgs) {
        if !bundler.unbundles {
            self.bundled = bundler.inputs;
            return;
        }

        let Some(input) = bundler.inputs.first() else { return };
        for output in bundler.outputs {
            self.sources.insert(output, input.clone());
        }
        if !bundler.is_for_archive && self.objects.last() != Some(input) {
            self.objects.push(input.clone());
        }
    }

    /// A compiler's last argument is its source file. For an assembler it is enough that its output
    /// is known to be temporary.
    fn add_compiler(&mut self, args: &[OsString]) {
        if let Some([_, output]) = args.windows(2).find(|pair| pair[0] == "-o")
            && let Some(source) = args.last()
        {
            self.sources.insert(output.into(), source.into());
        }
    }
}
