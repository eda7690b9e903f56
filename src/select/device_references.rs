//! Adds the images of archive members that the host link leaves out but device code needs.

use super::device_libraries::{DeviceLibraries, LibrarySources};
use super::libcalls::is_libcall;
use super::targets::images_for;
use super::{Group, LiveObjects, Reason, SelectedImage, portable};
use crate::format::Magic;
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{DeviceImage, Inputs, Object, ObjectId};
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;

/// An image that is in the group, or could join it.
#[derive(Clone, Copy)]
struct CandidateImage<'a> {
    object: ObjectId,
    image: &'a DeviceImage,
}

/// A file that the device linker is given, or would be given if it were needed.
struct DeviceFile<'a> {
    referrer: Referrer<'a>,
    symbols: Vec<Symbol<'a>>,
    is_lazy: bool,
    is_bitcode: bool,
}

/// Who to name as the reason for the members that a file needs.
enum Referrer<'a> {
    Image(ObjectId),
    Library(&'a Object),
}

pub fn add_needed<'a>(
    group: &mut Group<'a>,
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
    library_sources: LibrarySources,
    scheduler: &Scheduler,
) -> Result<()> {
    // The group's own images come first, and those of the other members follow.
    let selected_count = group.images.len();
    let mut candidates = Vec::new();
    for selected in &group.images {
        candidates.push(CandidateImage { object: selected.object, image: selected.image });
    }
    let takes_portable = portable::is_lowered_for(&group.target, inputs, live_objects);

    // Two archives may have the same one of nvcc's modules, which a program can hold only once.
    let mut modules: HashSet<_> =
        live_objects.keys().flat_map(|&id| inputs.objects[id].conventions()).collect();
    for (id, object) in inputs.objects.iter().enumerate() {
        if object.device.is_some() && !live_objects.contains_key(&id) {
            for image in images_for(object.images(), &group.target, takes_portable) {
                if image.nvcc.is_none() || modules.insert(&image.convention) {
                    candidates.push(CandidateImage { object: id, image });
                }
            }
        }
    }
    if candidates.len() == selected_count {
        return Ok(());
    }

    let tables = scheduler.map(&candidates, |candidate| read_symbols(*candidate, inputs));
    let tables: Vec<_> = tables.into_iter().collect::<Result<_>>()?;

    // An image without a symbol table, such as LTO IR, might need or define anything.
    let reasons = if let Some(index) = tables.iter().position(Option::is_none) {
        let object = &inputs.objects[candidates[index].object];
        let reason = Reason::Fallback(format!("the image in {object} lists no symbols"));
        vec![Some(reason); candidates.len()]
    } else {
        let libraries = DeviceLibraries::find(library_sources, &group.target, scheduler)?;

        // The members precede the libraries, so that a member overrides a library's default.
        let mut files = Vec::new();
        for (candidate, symbols) in candidates.iter().zip(tables.into_iter().flatten()) {
            files.push(DeviceFile {
                referrer: Referrer::Image(candidate.object),
                symbols,
                is_lazy: files.len() >= selected_count,
                is_bitcode: Magic::of(&candidate.image.bytes) == Magic::Bitcode,
            });
        }
        for library in libraries.objects(&group.target) {
            files.push(DeviceFile {
                referrer: Referrer::Library(library.object),
                symbols: library.symbols,
                is_lazy: library.is_lazy,
                is_bitcode: library.object.magic == Magic::Bitcode,
            });
        }
        Resolver::new(&files).run(&libraries.undefined)
    };

    for (candidate, reason) in candidates.into_iter().zip(reasons).skip(selected_count) {
        if let Some(reason) = reason {
            let CandidateImage { object, image } = candidate;
            group.images.push(SelectedImage { object, image, reason });
        }
    }
    Ok(())
}

/// `None` if the image's format has no symbol table that we can read.
fn read_symbols<'a>(
    candidate: CandidateImage<'a>,
    inputs: &Inputs,
) -> Result<Option<Vec<Symbol<'a>>>> {
    let CandidateImage { object, image } = candidate;
    image
        .symbols()
        .with_context(|| format!("{}: the image for {}", inputs.objects[object], image.target))
}

/// Resolves the symbols of a device link as if all lazy files were members of one archive.
struct Resolver<'a> {
    files: &'a [DeviceFile<'a>],
    defined: HashSet<&'a [u8]>,
    /// For each name, the first lazy file that defines it.
    lazy: HashMap<&'a [u8], usize>,
    /// The files that are linked, and whose references have yet to be followed.
    pending: VecDeque<usize>,
    /// Why each lazy file is extracted, if it is.
    reasons: Vec<Option<Reason>>,
}

impl<'a> Resolver<'a> {
    fn new(files: &'a [DeviceFile<'a>]) -> Self {
        let mut resolver = Self {
            files,
            defined: HashSet::default(),
            lazy: HashMap::default(),
            pending: VecDeque::new(),
            reasons: vec![None; files.len()],
        };
        for (index, file) in files.iter().enumerate() {
            if !file.is_lazy {
                resolver.add(index);
                continue;
            }
            for name in file.defined_names() {
                resolver.lazy.entry(name).or_insert(index);
            }
        }
        resolver
    }

    /// Says for each file why it is extracted. The command line asks for the names in `undefined`.
    fn run(mut self, undefined: &[Vec<u8>]) -> Vec<Option<Reason>> {
        for name in undefined {
            self.require(name, || Reason::DeviceLinker { symbol: name.clone(), by: None });
        }
        self.follow_references();

        if self.runs_lto() {
            for name in self.files.iter().flat_map(DeviceFile::defined_names) {
                if is_libcall(name) {
                    self.require(name, || Reason::libcall(name));
                }
            }
            self.follow_references();
        }
        self.reasons
    }

    fn follow_references(&mut self) {
        while let Some(index) = self.pending.pop_front() {
            let file = &self.files[index];
            for symbol in &file.symbols {
                if symbol.binding == Binding::Undefined {
                    self.require(symbol.name, || file.reason_for(symbol.name));
                }
            }
        }
    }

    fn require(&mut self, name: &[u8], reason: impl FnOnce() -> Reason) {
        if let Some(&definer) = self.lazy.get(name)
            && !self.defined.contains(name)
        {
            self.reasons[definer] = Some(reason());
            self.add(definer);
        }
    }

    fn add(&mut self, index: usize) {
        self.defined.extend(self.files[index].defined_names());
        self.pending.push_back(index);
    }

    fn runs_lto(&self) -> bool {
        let mut files = self.files.iter().zip(&self.reasons);
        files.any(|(file, reason)| file.is_bitcode && (!file.is_lazy || reason.is_some()))
    }
}

impl<'a> DeviceFile<'a> {
    fn defined_names(&self) -> impl Iterator<Item = &'a [u8]> {
        self.symbols.iter().filter(|symbol| symbol.binding.defines()).map(|symbol| symbol.name)
    }

    fn reason_for(&self, name: &[u8]) -> Reason {
        let symbol = name.to_vec();
        match self.referrer {
            Referrer::Image(by) => Reason::Device { symbol, by },
            Referrer::Library(by) => Reason::DeviceLinker { symbol, by: Some(by.to_string()) },
        }
    }
}
