//! Decides what a CPU device's image takes from the host's static libraries.
//!
//! The image is a shared object. It gets its own copy of the members that device code needs, as
//! it does from upstream. What a shared object cannot hold, it *borrows*: it leaves the symbols
//! undefined, and the program exports them.

use super::HostProgram;
use super::image_contents::{ImageContents, Resolver};
use crate::backend::DeviceLink;
use crate::format::{archive, object_code, sanitizer};
use crate::inputs::{InputStep, Library, ObjectId};
use crate::sys::blob::Blob;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::file_name;
use crate::sys::scheduler::Scheduler;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How the image's link differs from one that is simply given all of the host's libraries.
#[derive(Default)]
pub struct ArchiveChoice {
    /// The archives that the link does not get, by the ID of their first member.
    replaced: BTreeMap<ObjectId, Replacement>,
    /// The members that are linked although device code does not refer to them.
    pub whole_members: Vec<ObjectId>,
    /// The image leaves symbols for the program to define.
    pub borrows: bool,
    pub warnings: Vec<Diagnostic>,
}

/// What serves device code in the place of an archive.
pub enum Replacement {
    Program,
    SharedLibrary(PathBuf),
}

impl ArchiveChoice {
    pub fn new(host: &HostProgram, link: &DeviceLink, scheduler: &Scheduler) -> Result<Self> {
        let device_code = ImageContents::of_device_code(link, scheduler);
        let borrows = device_code.undefined().any(sanitizer::is_runtime_symbol);
        let mut choice = Self { borrows, ..Self::default() };

        let mut libraries = Vec::new();
        for library in &host.inputs.libraries {
            if sanitizer::is_runtime_archive(&file_name(&library.path)) {
                choice.replaced.insert(library.objects.start, Replacement::Program);
                choice.borrows = true;
            } else {
                libraries.push(library);
            }
        }

        // Most device code needs nothing from any archive, and then no member is read.
        let mut whole_archives = Vec::new();
        let mut is_archive_needed = false;
        for &library in libraries.iter().filter(|library| !library.is_shared) {
            let members = host.plain_members(library);
            if members.is_empty() {
                continue;
            }
            if is_linked_whole(host, library) {
                whole_archives.push(members);
            }
            is_archive_needed = is_archive_needed || may_define_any(library, &device_code);
        }

        if is_archive_needed || !whole_archives.is_empty() {
            let resolver = Resolver::new(host, &libraries, scheduler);
            choice.resolve(host, &resolver, &device_code, whole_archives)?;
        }
        Ok(choice)
    }

    pub fn replacement_for(&self, library: &Library) -> Option<&Replacement> {
        self.replaced.get(&library.objects.start)
    }

    fn resolve<'a>(
        &mut self,
        host: &HostProgram,
        resolver: &Resolver<'a>,
        device_code: &ImageContents<'a>,
        mut whole_archives: Vec<Vec<ObjectId>>,
    ) -> Result<()> {
        // A shared library may be loaded where its symbols are not visible to the image.
        let can_borrow = host.line.makes_executable();

        let mut image = resolver.link(device_code.clone(), &[]);
        let mut fits = resolver.fits_shared_object(&image);
        let mut constructors = Vec::new();

        // A whole archive that shares no symbol with the image cannot change what kernels do.
        while let Some(index) =
            whole_archives.iter().position(|members| resolver.is_connected(members, &image))
        {
            let members = whole_archives.remove(index);
            let with_constructor = members_with_constructor(host, &members)?;
            constructors.extend(with_constructor.iter().copied());

            // Members that launch kernels cannot join, but they need not keep the others out.
            let mut roots = members;
            let mut larger = resolver.link(image.clone(), &roots);
            if !resolver.fits_shared_object(&larger) {
                roots = with_constructor;
                larger = resolver.link(image.clone(), &roots);
                fits = fits && resolver.fits_shared_object(&larger);
            }
            if fits || can_borrow {
                self.whole_members.extend(roots);
                image = larger;
            }
        }

        if !fits && can_borrow {
            self.borrow_archives_of(&image, host, resolver, device_code);
            image = device_code.clone();
        }
        for id in constructors {
            if !image.members.contains(&id) && resolver.refers_to(id, &image) {
                self.warnings.push(Diagnostic::strict_warning(format!(
                    "{} cannot be linked into the image for the CPU device, so its constructors \
                     do not run there; it needs -fPIC, and must not call code that only the host has",
                    host.inputs.objects[id]
                )));
            }
        }
        Ok(())
    }

    /// Leaves out every archive that has a member in `image`. They share state, so copying only
    /// some of them would give device code two sets of variables.
    fn borrow_archives_of(
        &mut self,
        image: &ImageContents,
        host: &HostProgram,
        resolver: &Resolver,
        device_code: &ImageContents,
    ) {
        self.borrows = true;
        self.whole_members.clear();

        for library in &host.inputs.libraries {
            if image.members.range(library.objects.clone()).next().is_none() {
                continue;
            }

            // A program cannot export hidden symbols, such as all of libgcc's. Upstream drops
            // `-Bstatic`, and so finds a shared build of such a library if there is one.
            let shared_build = library.path.with_extension("so");
            if !resolver.hides_any(library, device_code) {
                self.replaced.insert(library.objects.start, Replacement::Program);
            } else if library.was_searched && shared_build.is_file() {
                let replacement = Replacement::SharedLibrary(shared_build);
                self.replaced.insert(library.objects.start, replacement);
            }
        }
    }
}

fn is_linked_whole(host: &HostProgram, library: &Library) -> bool {
    let mut steps = host.inputs.steps.iter();
    steps
        .any(|step| matches!(step, InputStep::WholeArchive(members) if *members == library.objects))
}

/// Whether the archive's index lists a symbol that device code lacks, or cannot say.
fn may_define_any(library: &Library, device_code: &ImageContents) -> bool {
    let bytes = Blob::open(&library.path).unwrap_or_default();
    match archive::indexed_names(&bytes) {
        Some(mut names) => names.any(|name| device_code.lacks(name)),
        None => true,
    }
}

fn members_with_constructor(host: &HostProgram, members: &[ObjectId]) -> Result<Vec<ObjectId>> {
    let mut found = Vec::new();
    for &id in members {
        // A damaged member is the host linker's to report.
        if object_code::has_constructor(host.inputs.objects[id].bytes()?).unwrap_or(false) {
            found.push(id);
        }
    }
    Ok(found)
}
