//! lld: an archive's symbols stay on offer after it is passed, and the first offer counts.

use super::{Extracted, Link, because};
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{InputStep, ObjectId};
use foldhash::HashMap;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unseen,
    Undefined,
    /// This member would define it.
    Lazy(ObjectId),
    Shared,
    Common,
    Defined,
}

#[derive(Default)]
struct Slot {
    state: State,
    by: Option<ObjectId>,
    is_weak: bool,
    is_hidden: bool,
    /// Something other than a shared library refers to it.
    is_referenced: bool,
}

#[derive(Clone, Copy)]
struct Reference<'a> {
    symbol: Symbol<'a>,
    by: Option<ObjectId>,
    is_from_shared: bool,
}

struct Resolver<'a> {
    link: &'a Link<'a>,
    slots: HashMap<&'a [u8], Slot>,
    /// A stack, because lld follows a member's references before it goes on.
    pending: Vec<Reference<'a>>,
    loaded: Vec<bool>,
    extracted: Extracted,
}

pub fn resolve(link: &Link) -> Extracted {
    let count = link.symbols.len();
    let mut resolver = Resolver {
        link,
        slots: HashMap::default(),
        pending: Vec::new(),
        loaded: vec![false; count],
        extracted: vec![None; count],
    };
    link.options.undefined.iter().for_each(|name| resolver.request(name, false));
    for step in &link.inputs.steps {
        match step {
            InputStep::Object(id) => resolver.load(*id),
            InputStep::WholeArchive(members) => members.clone().for_each(|id| resolver.load(id)),
            InputStep::Lazy(members) => members.clone().for_each(|id| resolver.offer(id)),
            InputStep::Shared { id, .. } => resolver.shared(*id),
            _ => {}
        }
    }
    resolver.late_requests();
    resolver.extracted
}

impl<'a> Resolver<'a> {
    /// What lld asks for once it has read every file.
    fn late_requests(&mut self) {
        let link = self.link;
        link.entry().into_iter().for_each(|name| self.request(name, false));
        for pattern in &link.options.undefined_patterns {
            let Ok(pattern) = glob::Pattern::new(&String::from_utf8_lossy(pattern)) else {
                continue;
            };
            let names = link.symbols.iter().flatten().map(|symbol| symbol.name);
            names
                .filter(|name| pattern.matches(&String::from_utf8_lossy(name)))
                .for_each(|name| self.request(name, false));
        }
        link.mentioned().for_each(|name| self.request(name, false));
        for wrap in &link.wraps {
            let Some(is_weak) = self.slots.get(wrap.name).map(|slot| slot.is_weak) else {
                continue;
            };
            self.request(&wrap.wrapper, is_weak);
            if let Some(real) = self.slots.get(&wrap.real[..]) {
                self.request(wrap.name, real.is_weak);
            }
        }
    }

    fn request(&mut self, name: &'a [u8], is_weak: bool) {
        let symbol = Symbol {
            name,
            binding: Binding::new(true, is_weak, false),
            is_function: false,
            is_hidden: false,
        };
        self.pending.push(Reference { symbol, by: None, is_from_shared: false });
        self.settle();
    }

    fn load(&mut self, id: ObjectId) {
        self.define(id);
        self.settle();
    }

    fn define(&mut self, id: ObjectId) {
        if std::mem::replace(&mut self.loaded[id], true) {
            return;
        }
        for &symbol in self.link.symbols[id].iter().rev() {
            if !symbol.binding.defines() {
                self.pending.push(Reference { symbol, by: Some(id), is_from_shared: false });
                continue;
            }
            let slot = self.slots.entry(symbol.name).or_default();
            let is_strong = slot.state == State::Defined && !slot.is_weak;
            (slot.state, slot.is_weak) = match (symbol.binding, slot.state) {
                _ if is_strong => continue,
                (Binding::Common, _) | (Binding::Weak, State::Common) => (State::Common, false),
                (binding, _) => (State::Defined, binding == Binding::Weak),
            };
        }
    }

    fn offer(&mut self, id: ObjectId) {
        for symbol in self.link.symbols[id].iter().filter(|symbol| symbol.binding.defines()) {
            if self.loaded[id] {
                return;
            }
            let slot = self.slots.entry(symbol.name).or_default();
            let replaces_common =
                self.link.options.fortran_common && symbol.binding == Binding::Defined;
            match slot.state {
                State::Unseen => slot.state = State::Lazy(id),
                State::Undefined if slot.is_weak => slot.state = State::Lazy(id),
                State::Common if !replaces_common => {}
                State::Undefined | State::Common => {
                    self.extracted[id] = because(symbol.name, slot.by);
                    self.load(id);
                }
                _ => {}
            }
        }
    }

    fn shared(&mut self, id: ObjectId) {
        if std::mem::replace(&mut self.loaded[id], true) {
            return;
        }
        for &symbol in &self.link.symbols[id] {
            if !symbol.binding.defines() {
                self.pending.push(Reference { symbol, by: Some(id), is_from_shared: true });
                self.settle();
                continue;
            }
            let slot = self.slots.entry(symbol.name).or_default();
            if slot.state == State::Unseen {
                slot.is_weak = symbol.binding == Binding::Weak;
            }
            if !slot.is_hidden
                && matches!(slot.state, State::Unseen | State::Undefined | State::Lazy(_))
            {
                slot.state = State::Shared;
            }
        }
    }

    fn settle(&mut self) {
        while let Some(Reference { symbol, by, is_from_shared }) = self.pending.pop() {
            let slot = self.slots.entry(symbol.name).or_default();
            let is_weak = symbol.binding == Binding::WeakUndefined;
            let was_referenced = slot.is_referenced;
            slot.is_referenced |= !is_from_shared;
            slot.is_hidden |= symbol.is_hidden && !is_from_shared;
            match slot.state {
                State::Lazy(_) if is_weak => slot.is_weak = true,
                State::Lazy(id) if !self.loaded[id] => {
                    self.extracted[id] = because(symbol.name, by);
                    self.define(id);
                }
                State::Shared if slot.is_hidden => {
                    (slot.state, slot.is_weak, slot.by) = (State::Undefined, is_weak, by)
                }
                State::Unseen => {
                    (slot.state, slot.is_weak, slot.by) = (State::Undefined, is_weak, by)
                }
                // A reference is weak if every object's is; a shared library's has no say.
                State::Undefined | State::Shared
                    if !is_from_shared && (!is_weak || !was_referenced) =>
                {
                    (slot.is_weak, slot.by) = (is_weak, if slot.is_weak { by } else { slot.by });
                }
                _ => {}
            }
        }
    }
}
