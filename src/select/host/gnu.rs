//! GNU ld and gold: an archive serves only the references made before it is passed.
//!
//! The linker cycles through an archive's index until a pass takes nothing. We visit only the
//! index entries whose symbols are wanted, in the same order, which takes linear time.

use super::{Extracted, Link, because};
use crate::format::elf::Dynamic;
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{InputStep, ObjectId};
use crate::toolchain::Flavor;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Unseen, or referred to only weakly.
    #[default]
    Unwanted,
    Undefined,
    Shared,
    Weak,
    Common,
    Defined,
}

/// An object, and the index of a symbol in it.
type IndexEntry = (ObjectId, usize);

#[derive(Default)]
struct Slot {
    state: State,
    by: Option<ObjectId>,
    /// Who refers to it strongly; the command line does not count.
    is_needed_by_object: bool,
    is_needed_by_shared: bool,
    is_hidden: bool,
    definers: Vec<IndexEntry>,
}

struct Resolver<'a> {
    link: &'a Link<'a>,
    flavor: Flavor,
    slots: HashMap<&'a [u8], Slot>,
    wanted: BTreeSet<IndexEntry>,
    loaded: Vec<bool>,
    load_count: usize,
    /// What the shared libraries so far depend on.
    dependencies: HashSet<&'a [u8]>,
    extracted: Extracted,
}

pub fn resolve(link: &Link, flavor: Flavor) -> Extracted {
    let count = link.symbols.len();
    let mut resolver = Resolver {
        link,
        flavor,
        slots: HashMap::default(),
        wanted: BTreeSet::new(),
        loaded: vec![false; count],
        load_count: 0,
        dependencies: HashSet::default(),
        extracted: vec![None; count],
    };
    resolver.index_archives();
    // gold looks at scripts and --defsym before any file.
    let mentioned = link.mentioned().filter(|_| flavor == Flavor::Gold);
    for name in
        link.options.undefined.iter().map(Vec::as_slice).chain(link.entry()).chain(mentioned)
    {
        resolver.want(name, None);
    }
    let (steps, mut next) = (&link.inputs.steps, 0);
    // Where each open group starts, and how much had been loaded when its last pass began.
    let mut groups = Vec::new();
    while let Some(step) = steps.get(next) {
        next += 1;
        match step {
            InputStep::StartGroup => groups.push((next, resolver.load_count)),
            InputStep::EndGroup => {}
            _ => resolver.step(step),
        }
        // The end of the line closes a group too.
        if (matches!(step, InputStep::EndGroup) || next == steps.len())
            && let Some((start, before)) = groups.pop()
            && before != resolver.load_count
        {
            groups.push((start, resolver.load_count));
            next = start;
        }
    }
    resolver.extracted
}

impl<'a> Resolver<'a> {
    fn index_archives(&mut self) {
        let archives = self.link.inputs.steps.iter().filter_map(|step| match step {
            InputStep::Lazy(members) => Some(members.clone()),
            _ => None,
        });
        for id in archives.collect::<HashSet<_>>().into_iter().flatten() {
            for (index, symbol) in
                self.link.symbols[id].iter().enumerate().filter(|(_, s)| s.binding.defines())
            {
                self.slots.entry(symbol.name).or_default().definers.push((id, index));
            }
        }
    }

    fn step(&mut self, step: &'a InputStep) {
        match step {
            InputStep::Object(id) => self.load(*id, false),
            InputStep::WholeArchive(members) => members.clone().for_each(|id| self.load(id, false)),
            InputStep::Lazy(members) => self.search(members),
            InputStep::Shared { id, as_needed } => {
                self.shared(*id, *as_needed && self.flavor == Flavor::Bfd)
            }
            InputStep::Reference(name) => self.want(self.link.redirect(name), None),
            InputStep::Definition(name) if self.flavor == Flavor::Bfd => {
                self.slots.entry(name).or_default().state = State::Defined
            }
            InputStep::Definition(_) | InputStep::StartGroup | InputStep::EndGroup => {}
        }
    }

    fn search(&mut self, members: &Range<ObjectId>) {
        let (start, end) = ((members.start, 0), (members.end, 0));
        let mut cursor = start;
        while let Some(&entry) =
            self.wanted.range(cursor..end).chain(self.wanted.range(start..cursor)).next()
        {
            self.wanted.remove(&entry);
            cursor = entry;
            let (id, symbol) = (entry.0, &self.link.symbols[entry.0][entry.1]);
            let slot = &self.slots[symbol.name];
            let is_wanted = match slot.state {
                // For Fortran's block data, real data replaces a common symbol.
                State::Common => {
                    self.flavor == Flavor::Bfd
                        && symbol.binding == Binding::Defined
                        && !symbol.is_function
                }
                state => state == State::Undefined,
            };
            if is_wanted && !self.loaded[id] {
                self.extracted[id] = because(symbol.name, slot.by);
                self.load(id, false);
            }
        }
    }

    /// A library that is linked only as needed, and is not needed yet, leaves no trace.
    fn shared(&mut self, id: ObjectId, as_needed: bool) {
        let object = &self.link.inputs.objects[id];
        let dynamic =
            object.bytes().ok().and_then(|bytes| Dynamic::parse(bytes).ok()).unwrap_or_default();
        let name = dynamic
            .soname
            .unwrap_or(object.file.file_name().unwrap_or_default().as_encoded_bytes());
        let is_dependency = self.dependencies.contains(name);
        let satisfies = |symbol: &Symbol| {
            self.slots.get(symbol.name).is_some_and(|slot| {
                slot.state == State::Undefined
                    && !slot.is_hidden
                    && (slot.is_needed_by_object || slot.is_needed_by_shared && !is_dependency)
            })
        };
        if !as_needed || self.link.symbols[id].iter().filter(|s| s.binding.defines()).any(satisfies)
        {
            self.dependencies.extend(dynamic.needed);
            self.load(id, true);
        }
    }

    fn load(&mut self, id: ObjectId, is_shared: bool) {
        if std::mem::replace(&mut self.loaded[id], true) {
            return;
        }
        self.load_count += 1;
        for symbol in &self.link.symbols[id] {
            // To gold's --wrap, a common symbol is a reference.
            let is_reference = !symbol.binding.defines()
                || symbol.binding == Binding::Common && self.flavor == Flavor::Gold;
            let name = if is_reference { self.link.redirect(symbol.name) } else { symbol.name };
            let slot = self.slots.entry(name).or_default();
            if symbol.is_hidden && !is_shared {
                slot.is_hidden = true;
                if slot.state == State::Shared {
                    slot.state = State::Unwanted;
                }
            }
            let is_open = matches!(slot.state, State::Unwanted | State::Undefined);
            match symbol.binding {
                Binding::WeakUndefined => {}
                Binding::Undefined => {
                    slot.is_needed_by_object |= !is_shared;
                    slot.is_needed_by_shared |= is_shared;
                    self.want(name, Some(id));
                }
                _ if is_shared => {
                    slot.state = if is_open && !slot.is_hidden { State::Shared } else { slot.state }
                }
                Binding::Defined => slot.state = State::Defined,
                Binding::Weak if is_open || slot.state == State::Shared => slot.state = State::Weak,
                Binding::Common if !matches!(slot.state, State::Defined | State::Common) => {
                    (slot.state, slot.by) = (State::Common, Some(id));
                    self.wanted.extend(&slot.definers);
                }
                Binding::Weak | Binding::Common => {}
            }
        }
    }

    fn want(&mut self, name: &'a [u8], by: Option<ObjectId>) {
        let slot = self.slots.entry(name).or_default();
        if slot.state == State::Unwanted {
            (slot.state, slot.by) = (State::Undefined, by);
            self.wanted.extend(&slot.definers);
        }
    }
}
