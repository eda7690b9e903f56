//! GNU ld and gold: an archive satisfies only the references that are undefined when the linker
//! comes to it.
//!
//! The functions named below are those of binutils 2.40: GNU ld's are in `bfd/elflink.c` and
//! `ld/ldlang.c`, and gold's are in `gold/`.

use super::input::{DEFAULT_ENTRY, ResolverInput};
use super::{Extracted, Rule};
use crate::format::script::{Assignment, SymbolStatement};
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{InputStep, ObjectId, StatementOrigin};
use crate::select::Reason;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Clone, Copy, Default, PartialEq)]
enum GnuSymbolKind {
    /// The symbol has not been seen, or has only weak references, which extract nothing.
    #[default]
    Unreferenced,
    Undefined,
    Shared,
    Weak,
    Common,
    Defined,
}

/// An entry of the linker's global symbol table.
#[derive(Default)]
struct GnuSymbol {
    kind: GnuSymbolKind,
    /// The object that made the symbol undefined or common; `None` for the command line.
    needed_by: Option<ObjectId>,
    /// A relocatable object has a strong reference. This is BFD's `ref_regular_nonweak`.
    has_regular_reference: bool,
    /// A shared library has a strong reference. This is BFD's `ref_dynamic_nonweak`.
    has_dynamic_reference: bool,
    has_weak_reference: bool,
    /// A script or `--defsym` will define the symbol. This is gold's `is_pending_assignment`.
    is_assigned: bool,
    /// The only reference is one that LTO may add.
    is_libcall: bool,
    is_hidden: bool,
    /// Where the archives' indexes list the symbol.
    index_entries: Vec<IndexEntry>,
}

impl GnuSymbol {
    fn reason(&self, name: &[u8]) -> Reason {
        if self.is_libcall {
            return Reason::libcall(name);
        }
        Reason::Host { symbol: name.into(), by: self.needed_by }
    }

    fn is_referenced_by_file(&self) -> bool {
        self.has_regular_reference || self.has_dynamic_reference || self.has_weak_reference
    }
}

/// An entry of an archive's symbol index. Entries sort as they stand in the index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    member: ObjectId,
    /// The position in the member's symbol table.
    symbol: usize,
}

/// A `--start-group` whose end has not been passed.
struct OpenGroup {
    first_step: usize,
    /// How many objects were loaded when the current pass over the group began.
    loaded_before: usize,
}

struct GnuResolver<'a> {
    input: &'a ResolverInput<'a>,
    rule: Rule,
    table: HashMap<&'a [u8], GnuSymbol>,
    /// The index entries whose symbol has become undefined or common, and that no search has
    /// looked at since.
    candidates: BTreeSet<IndexEntry>,
    is_loaded: Vec<bool>,
    loaded_count: usize,
    /// The `DT_NEEDED` entries of the shared libraries that are loaded.
    needed_libraries: HashSet<&'a [u8]>,
    /// A loaded object holds IR.
    has_ir: bool,
    last_file_step: usize,
    /// Where the objects that LTO makes will stand. In a group, this is the group's start.
    lto_step: Option<usize>,
    is_after_lto: bool,
    extracted: Extracted,
}

pub fn resolve(input: &ResolverInput, rule: Rule) -> Extracted {
    let mut resolver = GnuResolver {
        input,
        rule,
        table: HashMap::default(),
        candidates: BTreeSet::new(),
        is_loaded: vec![false; input.object_count()],
        loaded_count: 0,
        needed_libraries: HashSet::default(),
        has_ir: false,
        last_file_step: 0,
        lto_step: None,
        is_after_lto: false,
        extracted: vec![None; input.object_count()],
    };
    resolver.index_archives();
    resolver.add_initial_references();
    resolver.run_steps(0);
    resolver.rescan_after_lto();
    resolver.extracted
}

impl<'a> GnuResolver<'a> {
    fn index_archives(&mut self) {
        let mut indexed = HashSet::default();
        for step in self.input.steps {
            // The command line may name an archive many times.
            if let InputStep::Lazy(members) = step
                && indexed.insert(members)
            {
                for member in members.clone() {
                    self.index_member(member);
                }
            }
        }
    }

    fn index_member(&mut self, member: ObjectId) {
        for (position, symbol) in self.input.symbols[member].iter().enumerate() {
            if symbol.binding.defines() {
                let global = self.table.entry(symbol.name).or_default();
                global.index_entries.push(IndexEntry { member, symbol: position });
            }
        }
    }

    /// Adds the symbols that are undefined before the first file is read.
    fn add_initial_references(&mut self) {
        let input = self.input;
        for name in &input.line.symbols.undefined {
            self.add_undefined(name, None);
        }
        for name in self.entry_symbols() {
            self.add_undefined(name, None);
        }

        // Both linkers read the script of `-T` with the command line, but GNU ld evaluates an
        // assignment only when it comes to it.
        for (statement, origin) in input.statements() {
            let is_extern = matches!(statement, SymbolStatement::Extern(_));
            let acts_early = is_extern || self.rule == Rule::Gold;
            if acts_early && origin != StatementOrigin::ImplicitScript {
                self.run_statement(statement);
            }
        }
    }

    /// A script among the inputs is read too late for its `ENTRY` to extract a member.
    fn entry_symbols(&self) -> Vec<&'a [u8]> {
        let by_option = self.input.line.symbols.entry.as_deref();
        let by_script = self.input.script_entry(&[StatementOrigin::MainScript]);
        let entry = by_option.or(by_script).unwrap_or(DEFAULT_ENTRY);

        if self.rule == Rule::Gold {
            // To gold, `ENTRY` is one more `-e`, so either may be the last.
            [entry].into_iter().chain(by_script).collect()
        } else if by_option.is_some() || self.input.line.makes_executable() {
            // This is `after_parse_default`.
            vec![entry]
        } else {
            Vec::new()
        }
    }

    fn run_statement(&mut self, statement: &'a SymbolStatement) {
        match statement {
            SymbolStatement::Extern(name) => self.add_undefined(name, None),
            SymbolStatement::Assignment(assignment) if self.rule == Rule::Gold => {
                self.note_assignment(assignment);
            }
            SymbolStatement::Assignment(assignment) => self.evaluate_assignment(assignment),
            SymbolStatement::Entry(_) => {}
        }
    }

    /// gold evaluates nothing until it has read every file, so each symbol that a script mentions
    /// counts (`Library_base::should_include_member`).
    fn note_assignment(&mut self, assignment: &'a Assignment) {
        self.table.entry(&assignment.name).or_default().is_assigned = true;
        for name in &assignment.references {
            self.add_undefined(name, None);
        }
    }

    /// Follows GNU ld's `exp_fold_tree_1`, in `ld/ldexp.c`.
    fn evaluate_assignment(&mut self, assignment: &'a Assignment) {
        let global = self.table.entry(&assignment.name).or_default();
        let is_wanted = match global.kind {
            GnuSymbolKind::Unreferenced => global.has_weak_reference,
            kind => kind == GnuSymbolKind::Undefined,
        };
        if assignment.is_provided && !is_wanted {
            return;
        }

        // In `DEFINED(f) ? f : 0`, the branch with `f` is taken only if it needs no member.
        for name in &assignment.references {
            if !assignment.tested.contains(name) {
                self.add_undefined(self.input.after_wrap(name), None);
            }
        }
        self.table.entry(&assignment.name).or_default().kind = GnuSymbolKind::Defined;
    }

    /// Goes through the inputs in order. A group is searched again until a pass adds nothing
    /// (`open_input_bfds`; gold's `Finish_group::run`).
    fn run_steps(&mut self, first: usize) {
        let steps = self.input.steps;
        let mut open_groups: Vec<OpenGroup> = Vec::new();
        let mut next = first;

        while let Some(step) = steps.get(next) {
            self.run_step(step);
            if self.lto_step.is_none() {
                let position = open_groups.first().map_or(next, |group| group.first_step - 1);
                self.note_place_for_lto(step, position);
            }

            next += 1;
            if matches!(step, InputStep::StartGroup) {
                open_groups.push(OpenGroup { first_step: next, loaded_before: self.loaded_count });
            }

            // The end of the command line closes a group too.
            let closes_group = matches!(step, InputStep::EndGroup) || next == steps.len();
            if closes_group
                && let Some(group) = open_groups.pop()
                && group.loaded_before != self.loaded_count
            {
                next = group.first_step;
                open_groups.push(OpenGroup { first_step: next, loaded_before: self.loaded_count });
            }
        }
    }

    /// The objects that LTO makes take the place of the first file with IR. If that is a member,
    /// GNU ld puts them after the last file that is none (`find_replacements_insert_point`).
    fn note_place_for_lto(&mut self, step: &InputStep, position: usize) {
        let is_file = match step {
            InputStep::Object(id) | InputStep::Shared { id, .. } => self.is_loaded[*id],
            _ => false,
        };
        if is_file || self.rule == Rule::Gold {
            self.last_file_step = position;
        }
        if self.has_ir {
            self.lto_step = Some(self.last_file_step);
        }
    }

    /// The libraries after the objects that LTO makes are searched again (`lang_process`; gold's
    /// `Plugin_manager::rescan`).
    fn rescan_after_lto(&mut self) {
        let Some(first) = self.lto_step else { return };
        self.is_after_lto = true;

        // GNU ld looks for every symbol that is still undefined, and gold only if there are new ones.
        if self.rule == Rule::Bfd {
            self.run_steps(first);
        }
        let mut has_new_references = false;
        for name in self.input.offered_libcalls(&self.is_loaded) {
            let global = self.table.entry(name).or_default();
            if global.kind == GnuSymbolKind::Unreferenced {
                global.is_libcall = true;
                has_new_references = true;
                self.add_undefined(name, None);
            }
        }
        if has_new_references {
            self.run_steps(first);
        }
    }

    fn run_step(&mut self, step: &'a InputStep) {
        match step {
            InputStep::Object(id) => self.load_object(*id),
            InputStep::WholeArchive(members) => {
                for member in members.clone() {
                    self.load_object(member);
                }
            }
            InputStep::Lazy(members) => self.search_archive(members),
            InputStep::Shared { id, as_needed } => {
                // GNU ld forgets an `--as-needed` library that nothing needs yet. gold keeps
                // its symbols, and only leaves out the `DT_NEEDED` entry.
                let may_be_dropped = *as_needed && self.rule == Rule::Bfd;
                if !may_be_dropped || self.is_library_needed(*id) {
                    self.load_shared_library(*id);
                }
            }
            InputStep::Symbol(statement, _) => self.run_statement(statement),
            InputStep::StartGroup | InputStep::EndGroup => {}
        }
    }

    /// The linker cycles through the archive's index until a pass extracts nothing
    /// (`elf_link_add_archive_symbols`; gold's `Archive::add_symbols`). We visit only the
    /// candidates, in the same order, so that a long chain of members does not take quadratic time.
    fn search_archive(&mut self, members: &Range<ObjectId>) {
        let start = IndexEntry { member: members.start, symbol: 0 };
        let end = IndexEntry { member: members.end, symbol: 0 };
        let mut cursor = start;

        loop {
            let this_pass = self.candidates.range(cursor..end);
            let next_pass = self.candidates.range(start..cursor);
            let Some(&entry) = this_pass.chain(next_pass).next() else { return };
            self.candidates.remove(&entry);
            cursor = entry;

            let definition = &self.input.symbols[entry.member][entry.symbol];
            let global = &self.table[definition.name];
            let is_too_late = self.is_after_lto && self.input.is_ir[entry.member];
            if !self.is_loaded[entry.member]
                && !is_too_late
                && self.should_extract(global, definition)
            {
                self.extracted[entry.member] = Some(global.reason(definition.name));
                self.load_object(entry.member);
            }
        }
    }

    fn should_extract(&self, global: &GnuSymbol, definition: &Symbol) -> bool {
        match global.kind {
            GnuSymbolKind::Undefined => !(global.is_assigned && global.is_referenced_by_file()),
            // GNU ld lets initialized data replace a common symbol, as Fortran's block data needs
            // (`is_global_data_symbol_definition`). gold does not.
            GnuSymbolKind::Common => {
                self.rule == Rule::Bfd
                    && definition.binding == Binding::Defined
                    && !definition.is_function
            }
            _ => false,
        }
    }

    /// An `--as-needed` library is needed if it satisfies an object's reference, or that of a
    /// library that does not depend on it already (`elf_link_add_object_symbols`).
    fn is_library_needed(&self, id: ObjectId) -> bool {
        let library = &self.input.shared_libraries[&id];
        let is_dependency = self.needed_libraries.contains(library.name);

        for definition in self.input.definitions(id) {
            let Some(global) = self.table.get(definition.name) else { continue };
            if global.kind != GnuSymbolKind::Undefined || global.is_hidden {
                continue;
            }
            if global.has_regular_reference || (global.has_dynamic_reference && !is_dependency) {
                return true;
            }
        }
        false
    }

    /// Returns false if the object was loaded already.
    fn mark_loaded(&mut self, id: ObjectId) -> bool {
        if self.is_loaded[id] {
            return false;
        }
        self.is_loaded[id] = true;
        self.loaded_count += 1;
        self.has_ir |= self.input.is_ir[id];
        true
    }

    fn load_object(&mut self, id: ObjectId) {
        if !self.mark_loaded(id) {
            return;
        }

        for symbol in &self.input.symbols[id] {
            let name = self.name_in_table(symbol);
            let global = self.table.entry(name).or_default();

            // A hidden symbol cannot come from a shared library (`_bfd_elf_merge_symbol`).
            if symbol.is_hidden {
                global.is_hidden = true;
                if global.kind == GnuSymbolKind::Shared {
                    global.kind = GnuSymbolKind::Unreferenced;
                }
            }

            let is_defined_or_common =
                matches!(global.kind, GnuSymbolKind::Defined | GnuSymbolKind::Common);
            match symbol.binding {
                Binding::Undefined => {
                    global.has_regular_reference = true;
                    self.add_undefined(name, Some(id));
                }
                Binding::Defined => global.kind = GnuSymbolKind::Defined,
                Binding::Weak if !is_defined_or_common => global.kind = GnuSymbolKind::Weak,
                Binding::Common if !is_defined_or_common => {
                    global.kind = GnuSymbolKind::Common;
                    global.needed_by = Some(id);
                    self.candidates.extend(&global.index_entries);
                }
                Binding::WeakUndefined => global.has_weak_reference = true,
                Binding::Weak | Binding::Common => {}
            }
        }
    }

    fn load_shared_library(&mut self, id: ObjectId) {
        if !self.mark_loaded(id) {
            return;
        }
        self.needed_libraries.extend(&self.input.shared_libraries[&id].needed);

        for symbol in &self.input.symbols[id] {
            let name = self.name_in_table(symbol);
            let global = self.table.entry(name).or_default();
            let is_open =
                matches!(global.kind, GnuSymbolKind::Unreferenced | GnuSymbolKind::Undefined);

            if symbol.binding == Binding::Undefined {
                global.has_dynamic_reference = true;
                self.add_undefined(name, Some(id));
            } else if symbol.binding == Binding::WeakUndefined {
                global.has_weak_reference = true;
            } else if is_open && !global.is_hidden {
                global.kind = GnuSymbolKind::Shared;
            }
        }
    }

    /// `--wrap` renames undefined symbols. gold also renames common ones, since to
    /// `Symbol_table::add_from_object` a symbol without an ordinary section is undefined.
    fn name_in_table(&self, symbol: &Symbol<'a>) -> &'a [u8] {
        let is_common_in_gold = symbol.binding == Binding::Common && self.rule == Rule::Gold;
        if !symbol.binding.defines() || is_common_in_gold {
            self.input.after_wrap(symbol.name)
        } else {
            symbol.name
        }
    }

    fn add_undefined(&mut self, name: &'a [u8], by: Option<ObjectId>) {
        let global = self.table.entry(name).or_default();
        if global.kind == GnuSymbolKind::Unreferenced {
            global.kind = GnuSymbolKind::Undefined;
            global.needed_by = by;
            self.candidates.extend(&global.index_entries);
        }
    }
}
