//! Resolves the symbols of all modules as a linker would, and decides how pieces may share each.

use super::Module;
use crate::backend::DeviceLink;
use crate::format::bitcode::{Definition, Global, GlobalKind, Linkage, Visibility};
use crate::format::symbols::demangle;
use crate::target::Family;
use foldhash::{HashMap, HashSet};
use std::collections::hash_map::Entry;

/// Memory that belongs to one work-group of one launch: AMD's LDS, NVIDIA's shared memory.
const LOCAL_ADDRESS_SPACE: u64 = 3;
/// The file that defines this is OpenMP's device runtime.
const OPENMP_RUNTIME_SYMBOL: &[u8] = b"__kmpc_target_init";
const CONSTRUCTOR_LISTS: [&[u8]; 2] = [b"llvm.global_ctors", b"llvm.global_dtors"];
/// Clang's list of the kernels and variables of other files that a file's host code refers to.
const HOST_REFERENCES: &[u8] = b"__clang_gpu_used_external";

/// An index into [`Program::symbols`].
pub type SymbolId = usize;

/// One global of one input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub file: usize,
    pub index: usize,
}

/// What happens to a symbol that several pieces reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each has a private copy: functions, local memory, and constants whose address means nothing.
    Copied,
    /// One defines it, and the others declare it: kernels and variables.
    Owned,
    /// The same, but the others see its value, so that they can fold it: the other constants.
    OwnedAndVisible,
    /// It can be neither copied nor named from outside, so those pieces must be one.
    Pinned,
}

pub struct Symbol {
    /// The definition that the linker would choose.
    pub place: Place,
    /// The strictest that any file gives it.
    pub visibility: Visibility,
    pub sharing: Sharing,
    /// The image must have it even if nothing refers to it.
    pub is_root: bool,
    /// Other definitions of a variable that are known to be equal to the chosen one.
    pub twins: Vec<Place>,
    /// A declaration has another address space than the definition, as that of a constant may.
    is_misdeclared: bool,
}

pub struct Program<'a> {
    pub modules: &'a [Module],
    pub symbols: Vec<Symbol>,
    /// The file that is OpenMP's device runtime.
    pub runtime: Option<usize>,
    link: &'a DeviceLink,
    /// For each global of each file, its symbol. `None` if no file defines it.
    ids: Vec<Vec<Option<SymbolId>>>,
}

impl<'a> Program<'a> {
    /// An error says why the link must stay whole.
    pub fn resolve(link: &'a DeviceLink, modules: &'a [Module]) -> Result<Self, String> {
        let ids = modules.iter().map(|module| vec![None; module.outline.globals.len()]).collect();
        let mut program = Self { modules, symbols: Vec::new(), runtime: None, link, ids };
        super::obstacles::check_modules(link, modules)?;

        let mut host_lists = Vec::new();
        for mentions in program.mentions() {
            if *program.global_at(mentions[0]).name == *HOST_REFERENCES {
                host_lists.extend(mentions);
            } else {
                program.add_symbol(&mentions)?;
            }
        }
        for list in host_lists {
            program.keep_host_references(list)?;
        }

        // How a symbol is shared depends on the lists, and those can be read only now.
        let used = program.used_symbols();
        for id in 0..program.symbols.len() {
            program.symbols[id].sharing = program.sharing(id, used.contains(&id));
        }
        super::obstacles::check_program(link, &program)?;
        Ok(program)
    }

    pub fn symbol_at(&self, place: Place) -> Option<SymbolId> {
        self.ids[place.file][place.index]
    }

    pub fn global_at(&self, place: Place) -> &'a Global {
        &self.modules[place.file].outline.globals[place.index]
    }

    pub fn global(&self, id: SymbolId) -> &'a Global {
        self.global_at(self.symbols[id].place)
    }

    pub fn definition(&self, id: SymbolId) -> &'a Definition {
        self.definition_at(self.symbols[id].place)
    }

    pub fn name(&self, id: SymbolId) -> &'a [u8] {
        &self.global(id).name
    }

    pub fn file(&self, id: SymbolId) -> usize {
        self.symbols[id].place.file
    }

    /// The symbols that the definition of `id` refers to.
    pub fn targets(&self, id: SymbolId) -> impl Iterator<Item = SymbolId> {
        let ids = &self.ids[self.file(id)];
        self.definition(id).references.iter().filter_map(|reference| ids[reference.target()])
    }

    pub fn is_in_runtime(&self, id: SymbolId) -> bool {
        self.runtime == Some(self.file(id))
    }

    pub fn is_constructor_list(&self, id: SymbolId) -> bool {
        CONSTRUCTOR_LISTS.contains(&self.name(id))
    }

    /// Whether `id` is a function that is no kernel, or an alias of one.
    pub fn is_plain_function(&self, id: SymbolId) -> bool {
        self.global(id).kind != GlobalKind::Variable && !self.definition(id).is_kernel
    }

    fn definition_at(&self, place: Place) -> &'a Definition {
        &self.modules[place.file].references.definitions[place.index]
    }

    /// For each symbol, all globals that stand for it, in the order of the link.
    fn mentions(&self) -> Vec<Vec<Place>> {
        let mut mentions: Vec<Vec<Place>> = Vec::new();
        let mut by_name = HashMap::<&[u8], usize>::default();
        for (file, module) in self.modules.iter().enumerate() {
            for (index, global) in module.outline.globals.iter().enumerate() {
                let place = Place { file, index };
                if global.linkage.is_local() || global.linkage == Linkage::Appending {
                    mentions.push(vec![place]);
                    continue;
                }
                match by_name.entry(&global.name) {
                    Entry::Occupied(known) => mentions[*known.get()].push(place),
                    Entry::Vacant(new) => {
                        new.insert(mentions.len());
                        mentions.push(vec![place]);
                    }
                }
            }
        }
        mentions
    }

    fn add_symbol(&mut self, mentions: &[Place]) -> Result<(), String> {
        let Some(place) = self.choose_definition(mentions)? else { return Ok(()) };

        let has =
            |visibility| mentions.iter().any(|&at| self.global_at(at).visibility() == visibility);
        let strictest = [Visibility::Hidden, Visibility::Protected].into_iter().find(|&v| has(v));
        let visibility = strictest.unwrap_or(Visibility::Default);

        let mut twins = Vec::new();
        if let Some(value) = &self.definition_at(place).fingerprint {
            let is_equal =
                |at: &&Place| self.definition_at(**at).fingerprint.as_ref() == Some(value);
            twins.extend(mentions.iter().filter(is_equal));
        }

        if self.marks_openmp_runtime(place) {
            self.runtime = Some(place.file);
        }
        for mention in mentions {
            self.ids[mention.file][mention.index] = Some(self.symbols.len());
        }
        let is_root = self.is_root(place, visibility, mentions);
        let space = self.global_at(place).address_space();
        let is_misdeclared = mentions.iter().any(|&at| self.global_at(at).address_space() != space);
        let sharing = Sharing::Pinned;
        self.symbols.push(Symbol { place, visibility, sharing, is_root, twins, is_misdeclared });
        Ok(())
    }

    /// A file that also has kernels was merged with the runtime, and comes under the general rules.
    fn marks_openmp_runtime(&self, place: Place) -> bool {
        let global = self.global_at(place);
        let mut definitions = self.modules[place.file].references.definitions.iter();
        *global.name == *OPENMP_RUNTIME_SYMBOL
            && !global.linkage.is_local()
            && !definitions.any(|definition| definition.is_kernel)
    }

    /// The strong definition, or else the first of the strongest.
    fn choose_definition(&self, mentions: &[Place]) -> Result<Option<Place>, String> {
        let first = self.global_at(mentions[0]);
        let mut chosen: Option<Place> = None;
        for &place in mentions {
            let global = self.global_at(place);
            if (global.kind == GlobalKind::Variable) != (first.kind == GlobalKind::Variable) {
                return Err(format!("the files disagree on what {} is", demangle(&global.name)));
            }

            let chosen_strength = chosen.map_or(Strength::None, |at| strength(self.global_at(at)));
            if strength(global) > chosen_strength {
                chosen = Some(place);
            } else if strength(global) == Strength::Strong {
                return Err(format!("{} is defined twice", demangle(&global.name)));
            }
        }
        Ok(chosen)
    }

    /// Whether the whole link would keep the symbol for the sake of whoever loads the image.
    fn is_root(&self, place: Place, visibility: Visibility, mentions: &[Place]) -> bool {
        let global = self.global_at(place);
        if global.linkage == Linkage::Appending {
            return true;
        }
        if global.linkage.is_local()
            || global.linkage == Linkage::AvailableExternally
            || global.address_space() == Some(LOCAL_ADDRESS_SPACE)
        {
            return false;
        }

        if self.link.target.triple.family() == Some(Family::Nvptx) {
            // nvlink drops every function that no kernel reaches.
            if global.kind != GlobalKind::Variable && !self.definition_at(place).is_kernel {
                return false;
            }
            let is_exported =
                global.visibility() != Visibility::Hidden && !global.need_not_be_exported();
            return is_exported || self.link.registered.contains(&global.name);
        }

        let mut definitions = mentions.iter().map(|&at| self.global_at(at));
        visibility != Visibility::Hidden
            && definitions.any(|other| other.is_definition() && !other.need_not_be_exported())
    }

    /// No piece gets the list itself. It would tie the pieces together, and ptxas gives more
    /// registers to one kernel of every file that has the address of any.
    fn keep_host_references(&mut self, list: Place) -> Result<(), String> {
        for reference in &self.definition_at(list).references {
            let place = Place { file: list.file, index: reference.target() };
            let Some(id) = self.symbol_at(place) else {
                return Err(format!("{} is not defined", demangle(&self.global_at(place).name)));
            };
            self.symbols[id].is_root = true;
        }
        Ok(())
    }

    fn used_symbols(&self) -> HashSet<SymbolId> {
        let lists = (0..self.symbols.len()).filter(|&id| self.global(id).is_used_list());
        lists.flat_map(|list| self.targets(list)).collect()
    }

    fn sharing(&self, id: SymbolId, is_used: bool) -> Sharing {
        let global = self.global(id);
        let is_root = self.symbols[id].is_root;
        let is_local = global.linkage.is_local() || global.linkage == Linkage::Appending;

        if self.definition(id).is_kernel {
            return if is_local { Sharing::Pinned } else { Sharing::Owned };
        }
        if global.kind != GlobalKind::Variable {
            // A copy of such a function would keep its name, and not be private.
            return if is_used && !is_local { Sharing::Pinned } else { Sharing::Copied };
        }
        if global.address_space() == Some(LOCAL_ADDRESS_SPACE)
            || global.linkage == Linkage::AvailableExternally
        {
            return Sharing::Copied;
        }

        if is_local {
            let needs_no_address = global.has_unnamed_address() || self.is_in_runtime(id);
            let is_copied = global.is_constant() && needs_no_address && !is_root;
            return if is_copied { Sharing::Copied } else { Sharing::Pinned };
        }
        if self.symbols[id].is_misdeclared {
            // Only the definition can tell a piece where the variable is.
            Sharing::OwnedAndVisible
        } else if !global.is_constant() || (is_root && global.linkage.is_interposable()) {
            Sharing::Owned
        } else if global.has_unnamed_address() && !is_root && !is_used {
            Sharing::Copied
        } else {
            Sharing::OwnedAndVisible
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    /// A declaration.
    None,
    /// A body that may be inlined, but is never compiled.
    ForInlining,
    Weak,
    Strong,
}

fn strength(global: &Global) -> Strength {
    match global.linkage {
        _ if !global.is_definition() => Strength::None,
        Linkage::AvailableExternally => Strength::ForInlining,
        Linkage::Weak | Linkage::WeakOdr | Linkage::LinkOnce | Linkage::LinkOnceOdr => {
            Strength::Weak
        }
        _ => Strength::Strong,
    }
}
