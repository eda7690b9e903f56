//! Compares the output's entry table with what was linked for the device.
//!
//! The table lists each kernel and variable that the program will register. So it shows the effect
//! of every rule of every linker, including the rules that we do not know. A file of another
//! convention has no entries. It shows by the symbols that it expects, which stay undefined.

use crate::args::CommandLine;
use crate::container::HostObject;
use crate::format::elf::ElfHeader;
use crate::format::entry::{self, EntryTable, OffloadEntry};
use crate::format::linked_entries::{self, LinkedTable};
use crate::format::symbols;
use crate::inputs::{Inputs, Object, ObjectId};
use crate::package::LinkedImage;
use crate::select::{self, LiveObjects, Reason};
use crate::sys::blob::Blob;
use crate::target::OffloadKind;
use foldhash::{HashMap, HashSet};
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

/// The name of a kernel or device variable.
pub type Name = Box<[u8]>;

/// How an output differs from what we expected. All is well if it is the default.
#[derive(Debug, Default)]
pub struct TableCheck {
    /// The output cannot show whether the prediction was right.
    pub is_blind: bool,
    /// The entries that no live object accounts for.
    pub unexpected: Vec<Name>,
    /// The entries of live objects that the table lacks.
    pub absent: BTreeMap<ObjectId, Vec<OffloadEntry>>,
    /// The members that are in the output, although no registration satisfies them.
    pub unsatisfied: Vec<ObjectId>,
    /// Two kernels that have one address, if any do.
    pub folded: Option<[Name; 2]>,
    /// The tables that lie in several sections, and in how many.
    pub split: Vec<(EntryTable, usize)>,
    /// All names in the table, if there is a difference.
    pub registered: Vec<Name>,
}

impl TableCheck {
    /// Checks the output of `line`, which was given `images` of `live_objects`.
    pub fn new(
        line: &CommandLine,
        inputs: &Inputs,
        live_objects: &LiveObjects,
        images: &[LinkedImage],
    ) -> Self {
        let blind = Self { is_blind: true, ..Self::default() };
        if !line.output().is_file() {
            return blind;
        }
        let Ok(output) = Blob::open(line.output()) else { return blind };

        let kinds = images.iter().flat_map(|image| image.planned.kinds.iter().copied()).collect();
        let expected = Expected { inputs, live_objects, kinds, images };
        let check = Self::of_entries(&output, line, &expected).unwrap_or(blind);
        Self { unsatisfied: unsatisfied_members(&output, inputs, live_objects), ..check }
    }

    /// `None` if `output` does not show its entries.
    fn of_entries(output: &Blob, line: &CommandLine, expected: &Expected) -> Option<Self> {
        // An object's entries have no addresses yet, but they still have their symbols.
        if ElfHeader::parse(output).is_ok_and(|header| header.is_relocatable()) {
            let object = HostObject::parse(output).ok()?;
            if object.entries.iter().any(|entry| entry.name.is_empty()) {
                return None;
            }
            let entries = object.entries.iter().filter(|entry| entry.is_registered());
            return Some(expected.compare(&entries.map(|entry| &entry.name[..]).collect()));
        }

        let tables = linked_entries::read(output)?;
        if expected.misses_a_table(&tables, output, line) {
            return None;
        }

        let entries = tables.iter().flat_map(|table| &table.entries);
        let mut check = expected.compare(&entries.map(|entry| entry.name).collect());
        check.folded = folded_kernels(&tables);
        check.split = split_tables(&tables);
        Some(check)
    }

    /// Whether the linker may have used other objects than the predicted ones.
    pub fn doubts_members(&self) -> bool {
        self.is_blind
            || !self.unexpected.is_empty()
            || !self.unsatisfied.is_empty()
            || !self.absent.is_empty()
    }

    /// Finds the objects that the unexpected entries come from.
    pub(super) fn owners_of_unexpected<'a>(&'a self, inputs: &'a Inputs) -> Owners<'a> {
        let mut unowned: BTreeSet<&[u8]> = self.unexpected.iter().map(Box::as_ref).collect();
        let mut owned = Vec::new();
        for object in &inputs.objects {
            if unowned.is_empty() {
                break;
            }
            let mut names = entry_names(object);
            names.retain(|name| unowned.remove(name));
            if !names.is_empty() {
                owned.push((object, names));
            }
        }
        Owners { owned, unowned: unowned.into_iter().collect() }
    }
}

pub(super) struct Owners<'a> {
    pub owned: Vec<(&'a Object, Vec<&'a [u8]>)>,
    /// The names that no input has.
    pub unowned: Vec<&'a [u8]>,
}

/// The scan passes over an object without images, so only its symbols show its entries.
fn entry_names(object: &Object) -> Vec<&[u8]> {
    if object.device.is_some() {
        return object.entries().iter().map(|entry| &entry.name[..]).collect();
    }
    let symbols = object.symbols().unwrap_or_default();
    symbols.iter().filter_map(|symbol| entry::name_in_symbol(symbol.name)).collect()
}

/// What the device link was made for.
struct Expected<'a> {
    inputs: &'a Inputs,
    live_objects: &'a LiveObjects,
    /// The runtimes that have a registration.
    kinds: BTreeSet<OffloadKind>,
    images: &'a [LinkedImage<'a>],
}

impl Expected<'_> {
    fn compare(&self, registered: &HashSet<&[u8]>) -> TableCheck {
        let mut check = TableCheck::default();

        let mut unexpected = registered.clone();
        for (&id, reason) in self.live_objects {
            for entry in self.inputs.objects[id].entries() {
                unexpected.remove(&entry.name[..]);

                // With --wrapper-archives=all, a live member need not be in the host link.
                if self.will_register(entry)
                    && !registered.contains(&entry.name[..])
                    && *reason != Reason::AllMembers
                {
                    check.absent.entry(id).or_default().push(entry.clone());
                }
            }
        }

        if !unexpected.is_empty() {
            self.excuse_supplied_entries(&mut unexpected);
        }
        check.unexpected = unexpected.into_iter().map(Name::from).collect();
        check.unexpected.sort_unstable();

        if check.doubts_members() {
            check.registered = registered.iter().copied().map(Name::from).collect();
        }
        check
    }

    fn will_register(&self, entry: &OffloadEntry) -> bool {
        entry.is_registered() && entry.kind.is_some_and(|kind| self.kinds.contains(&kind))
    }

    /// An object may have only the host half of a kernel, and the device half may come by
    /// `-Xoffload-linker`. Such an entry is in no member that we left out, but is in an image.
    fn excuse_supplied_entries(&self, unexpected: &mut HashSet<&[u8]>) {
        let left_out: HashSet<&[u8]> =
            self.left_out_entries().map(|entry| &entry.name[..]).collect();

        for image in self.images {
            let Ok(Some(symbols)) = symbols::read(&image.bytes) else {
                // An image that lists no symbols may define anything.
                unexpected.retain(|name| left_out.contains(name));
                return;
            };
            for symbol in symbols {
                if symbol.binding.defines() && !left_out.contains(symbol.name) {
                    unexpected.remove(symbol.name);
                }
            }
        }
    }

    /// Whether the output lacks a table whose absence proves nothing. A script may have merged it
    /// into another section, and `--gc-sections` removes one that no registration refers to.
    fn misses_a_table(&self, tables: &[LinkedTable], output: &[u8], line: &CommandLine) -> bool {
        let is_missing = |entry: &OffloadEntry| {
            entry.table().is_some_and(|own| tables.iter().all(|linked| linked.table != own))
        };

        // One entry of each object is enough to tell a merged table from a discarded one.
        let mut samples = Vec::new();
        for &id in self.live_objects.keys() {
            let mut entries = self.inputs.objects[id].entries().iter();
            let sample = entries.find(|entry| self.will_register(entry) && is_missing(entry));
            samples.extend(sample.map(|entry| &entry.name[..]));
        }
        if !samples.is_empty() {
            return linked_entries::may_hide_an_entry(output, samples);
        }

        (line.gc_sections || line.has_script()) && self.left_out_entries().any(is_missing)
    }

    fn left_out_entries(&self) -> impl Iterator<Item = &OffloadEntry> {
        let objects = self.inputs.objects.iter().enumerate();
        let left_out = objects.filter(|(id, _)| !self.live_objects.contains_key(id));
        left_out.flat_map(|(_, object)| object.entries())
    }
}

/// An undefined symbol fails the link of a program, but a shared library or an object may keep it.
fn unsatisfied_members(
    output: &[u8],
    inputs: &Inputs,
    live_objects: &LiveObjects,
) -> Vec<ObjectId> {
    // Most links have no such member, and need not read the output's symbols.
    let undefined = LazyCell::new(|| undefined_names(output));
    select::left_out_members_expecting(inputs, live_objects, |name| undefined.contains(name))
}

fn undefined_names(output: &[u8]) -> HashSet<&[u8]> {
    let symbols = symbols::read(output).ok().flatten().unwrap_or_default();
    let references = symbols.iter().filter(|symbol| !symbol.binding.defines());
    references.map(|symbol| symbol.name).collect()
}

/// A runtime knows a kernel by a host address, which for CUDA is that of a function that launches
/// it. Two such functions can have the same code, and `--icf=all` then keeps only one.
fn folded_kernels(tables: &[LinkedTable]) -> Option<[Name; 2]> {
    let mut kernels = HashMap::default();
    for entry in tables.iter().flat_map(|table| &table.entries) {
        if entry.is_kernel
            && let Some(address) = entry.address
            && let Some(other) = kernels.insert(address, entry.name)
            && other != entry.name
        {
            return Some([other.into(), entry.name.into()]);
        }
    }
    None
}

/// Entries are read-only without `-fPIC` and writable with it. mold 1 makes a section of each
/// kind, and gives the bounds of only one.
fn split_tables(tables: &[LinkedTable]) -> Vec<(EntryTable, usize)> {
    let mut split = Vec::new();
    for table in EntryTable::ALL {
        let count = tables.iter().filter(|linked| linked.table == table).count();
        if count > 1 {
            split.push((table, count));
        }
    }
    split
}
