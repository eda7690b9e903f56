//! Predicts which members of the host's archives a CPU device's link extracts. The link has all
//! libraries in one group, so the first definition of a symbol wins.

use super::HostProgram;
use crate::backend::DeviceLink;
use crate::format::symbols::{self, Binding, Symbol};
use crate::format::{object_code, sanitizer};
use crate::inputs::{Inputs, Library, ObjectId};
use crate::sys::scheduler::Scheduler;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// The starts of the names that the linker or the start files define in any shared object.
const LINKER_DEFINED: [&[u8]; 4] =
    [b"_GLOBAL_OFFSET_TABLE_", b"__dso_handle", b"__start_", b"__stop_"];

/// What an image holds at some point of its link.
#[derive(Clone, Default)]
pub struct ImageContents<'a> {
    /// The archive members that have joined the device code.
    pub members: BTreeSet<ObjectId>,
    definitions: HashMap<&'a [u8], Binding>,
    /// The names that its code refers to, whether they are defined or not.
    references: HashSet<&'a [u8]>,
    /// The strong references that have not been looked up yet.
    pending: Vec<&'a [u8]>,
    /// A member defines a symbol a second time, or needs one that no library has.
    has_symbol_error: bool,
}

/// The symbols of the host's libraries.
pub struct Resolver<'a> {
    inputs: &'a Inputs,
    /// The symbols of each archive member that has no device code.
    members: HashMap<ObjectId, Vec<Symbol<'a>>>,
    /// The first archive member or shared library that defines each name.
    definers: HashMap<&'a [u8], ObjectId>,
}

impl<'a> ImageContents<'a> {
    pub fn of_device_code(link: &'a DeviceLink, scheduler: &Scheduler) -> Self {
        // An image that we cannot read is the device linker's to report.
        let tables = scheduler.map(&link.inputs, |input| symbols::read(&input.bytes).ok()?);

        let mut image = Self::default();
        for symbols in tables.iter().flatten() {
            image.add_symbols(symbols);
        }
        image
    }

    /// Whether its code refers to `name` and does not define it.
    pub fn lacks(&self, name: &[u8]) -> bool {
        self.references.contains(name) && !self.definitions.contains_key(name)
    }

    pub fn undefined(&self) -> impl Iterator<Item = &'a [u8]> {
        self.references.iter().copied().filter(|name| self.lacks(name))
    }

    fn add_symbols(&mut self, symbols: &[Symbol<'a>]) {
        for symbol in symbols {
            if symbol.binding.defines() {
                self.define(symbol);
                continue;
            }
            self.references.insert(symbol.name);
            if symbol.binding == Binding::Undefined {
                self.pending.push(symbol.name);
            }
        }
    }

    fn define(&mut self, symbol: &Symbol<'a>) {
        if self.definitions.get(symbol.name) == Some(&Binding::Defined) {
            self.has_symbol_error |= symbol.binding == Binding::Defined;
        } else {
            self.definitions.insert(symbol.name, symbol.binding);
        }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(host: &HostProgram<'a>, libraries: &[&Library], scheduler: &Scheduler) -> Self {
        let inputs = host.inputs;
        let mut resolver =
            Self { inputs, members: HashMap::default(), definers: HashMap::default() };

        for library in libraries {
            let ids = host.plain_members(library);
            let tables =
                scheduler.map(&ids, |&id| inputs.objects[id].symbols().unwrap_or_default());
            for (&id, symbols) in ids.iter().zip(tables) {
                for symbol in symbols.iter().filter(|symbol| symbol.binding.defines()) {
                    resolver.definers.entry(symbol.name).or_insert(id);
                }
                if !library.is_shared {
                    resolver.members.insert(id, symbols);
                }
            }
        }
        resolver
    }

    /// `image` with the members `roots`, and with all that these and its own code need.
    pub fn link(&self, mut image: ImageContents<'a>, roots: &[ObjectId]) -> ImageContents<'a> {
        // A symbol that device code lacks is an error whatever we choose, or the user brings it.
        let needed_by_device_code: HashSet<&[u8]> = image.pending.iter().copied().collect();

        for &id in roots {
            self.extract(id, &mut image);
        }
        while let Some(name) = image.pending.pop() {
            if image.definitions.contains_key(name) || is_defined_elsewhere(name) {
                continue;
            }
            match self.definers.get(name) {
                Some(&id) => self.extract(id, &mut image),
                None => image.has_symbol_error |= !needed_by_device_code.contains(name),
            }
        }
        image
    }

    /// Whether a linker can make a shared object of the members in `image`.
    pub fn fits_shared_object(&self, image: &ImageContents) -> bool {
        let defines = |name: &[u8]| image.definitions.contains_key(name) || is_linker_defined(name);
        let fits = |&id: &ObjectId| {
            let bytes = self.inputs.objects[id].bytes().unwrap_or_default();
            object_code::fits_shared_object(bytes, defines).unwrap_or(true)
        };
        !image.has_symbol_error && image.members.iter().all(fits)
    }

    /// Whether any of `members` has a symbol in common with `image`, or may add to a section
    /// whose bounds the image asks for.
    pub fn is_connected(&self, members: &[ObjectId], image: &ImageContents) -> bool {
        if image.references.iter().any(|name| name.starts_with(b"__start_")) {
            return true;
        }
        members.iter().flat_map(|id| &self.members[id]).any(|symbol| {
            image.definitions.contains_key(symbol.name)
                || (symbol.binding.defines() && image.references.contains(symbol.name))
        })
    }

    /// Whether `member` needs something that `image` defines.
    pub fn refers_to(&self, member: ObjectId, image: &ImageContents) -> bool {
        let mut references =
            self.members[&member].iter().filter(|symbol| !symbol.binding.defines());
        references.any(|symbol| image.definitions.contains_key(symbol.name))
    }

    /// Whether `library` has a hidden definition of a symbol that `image` lacks.
    pub fn hides_any(&self, library: &Library, image: &ImageContents) -> bool {
        let mut symbols = library.objects.clone().filter_map(|id| self.members.get(&id)).flatten();
        symbols
            .any(|symbol| symbol.is_hidden && symbol.binding.defines() && image.lacks(symbol.name))
    }

    /// Does nothing if `id` is a shared library.
    fn extract(&self, id: ObjectId, image: &mut ImageContents<'a>) {
        if let Some(symbols) = self.members.get(&id)
            && image.members.insert(id)
        {
            image.add_symbols(symbols);
        }
    }
}

fn is_linker_defined(name: &[u8]) -> bool {
    LINKER_DEFINED.iter().any(|start| name.starts_with(start))
}

fn is_defined_elsewhere(name: &[u8]) -> bool {
    is_linker_defined(name) || sanitizer::is_runtime_symbol(name)
}
