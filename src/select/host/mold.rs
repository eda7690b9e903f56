//! mold: the order of the inputs only breaks ties. Each symbol has one best definition, and a
//! member is extracted if a live file refers to a symbol whose best definition it has.
//!
//! The functions named below are those of mold 1.10.1 and 2.40.4, in `input-files.cc` and
//! `passes.cc`.

use super::input::{DEFAULT_ENTRY, ResolverInput};
use super::{Extracted, Rule};
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::{InputStep, ObjectId, StatementOrigin};
use crate::select::Reason;
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq)]
enum MoldFileKind {
    Object,
    Member,
    Shared,
}

/// The priorities of `get_rank`, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Strong,
    Weak,
    StrongInLibrary,
    WeakInLibrary,
    Common,
    CommonInLibrary,
}

/// The lesser of two definitions is the better one, so a tie goes to the earlier file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankedDefinition {
    rank: Rank,
    /// `None` for a script or `--defsym`.
    file: Option<ObjectId>,
}

/// A hidden reference cannot use a shared library, so it has a best definition of its own
/// (`resolve_symbols` of mold 2).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SymbolKey<'a> {
    name: &'a [u8],
    is_hidden: bool,
}

struct MoldResolver<'a> {
    input: &'a ResolverInput<'a>,
    rule: Rule,
    kinds: Vec<MoldFileKind>,
    best: HashMap<SymbolKey<'a>, RankedDefinition>,
    is_live: Vec<bool>,
    /// The live files whose references have not been followed yet.
    pending: Vec<ObjectId>,
    extracted: Extracted,
}

/// Follows `mark_live_objects`.
pub fn resolve(input: &ResolverInput, rule: Rule) -> Extracted {
    let kinds = file_kinds(input);
    let mut resolver = MoldResolver {
        input,
        rule,
        best: best_definitions(input, &kinds, |_| true),
        kinds,
        is_live: vec![false; input.object_count()],
        pending: Vec::new(),
        extracted: vec![None; input.object_count()],
    };

    for step in input.steps {
        match step {
            InputStep::Object(id) | InputStep::Shared { id, as_needed: false } => {
                resolver.mark_live(*id);
            }
            InputStep::WholeArchive(members) => {
                for member in members.clone() {
                    resolver.mark_live(member);
                }
            }
            _ => {}
        }
    }
    resolver.follow_command_line();
    resolver.follow_pending();
    resolver.follow_libcalls();
    resolver.extracted
}

impl<'a> MoldResolver<'a> {
    fn mark_live(&mut self, id: ObjectId) {
        if !self.is_live[id] {
            self.is_live[id] = true;
            self.pending.push(id);
        }
    }

    /// Makes `file` live, because `by`, or else the command line, refers to its `symbol`.
    fn keep(&mut self, file: ObjectId, symbol: &[u8], by: Option<ObjectId>) {
        if !self.is_live[file] && self.kinds[file] == MoldFileKind::Member {
            self.extracted[file] = Some(Reason::Host { symbol: symbol.into(), by });
        }
        self.mark_live(file);
    }

    fn follow_command_line(&mut self) {
        let input = self.input;
        let options = &input.line.symbols;
        let mut names: Vec<&[u8]> = options.undefined.iter().map(Vec::as_slice).collect();
        names.push(options.entry.as_deref().unwrap_or(DEFAULT_ENTRY));

        if self.rule == Rule::Mold2 {
            names.extend(input.symbols_by_pattern());
        }

        // mold 2 collects these before it reads any script (`parse_nonpositional_args`).
        for (assignment, origin) in input.assignments() {
            if self.rule == Rule::Mold1 || origin == StatementOrigin::Defsym {
                names.extend(assignment.references.iter().map(Vec::as_slice));
            }
        }

        for name in names {
            if let Some(file) = self.best_file(name) {
                self.keep(file, name, None);
            }
        }
    }

    /// After LTO, mold resolves the symbols again, without the files that hold IR (`do_lto`).
    fn follow_libcalls(&mut self) {
        let input = self.input;
        if !input.needs_lto(&self.is_live) {
            return;
        }
        self.best = best_definitions(input, &self.kinds, |id| self.is_live[id] || !input.is_ir[id]);

        for name in input.offered_libcalls(&self.is_live) {
            if let Some(file) = self.best_file(name)
                && !self.is_live[file]
                && self.kinds[file] == MoldFileKind::Member
            {
                self.extracted[file] = Some(Reason::libcall(name));
                self.mark_live(file);
            }
        }
        self.follow_pending();
    }

    fn best_file(&self, name: &[u8]) -> Option<ObjectId> {
        self.best.get(&SymbolKey { name, is_hidden: false })?.file
    }

    fn follow_pending(&mut self) {
        while let Some(id) = self.pending.pop() {
            for symbol in &self.input.symbols[id] {
                if !matches!(symbol.binding, Binding::Defined | Binding::Weak) {
                    self.follow_reference(id, symbol);
                }
            }
        }
    }

    fn follow_reference(&mut self, by: ObjectId, symbol: &Symbol<'a>) {
        // mold applies `--wrap` to objects alone (`insert_symbol`).
        let is_from_library = self.kinds[by] == MoldFileKind::Shared;
        let mut name = symbol.name;
        if !is_from_library && !symbol.binding.defines() {
            name = self.input.after_wrap(name);
        }

        let key = SymbolKey { name, is_hidden: symbol.is_hidden };
        let Some(&RankedDefinition { rank, file: Some(file) }) = self.best.get(&key) else {
            return;
        };
        let is_in_library = self.kinds[file] == MoldFileKind::Shared;
        let is_strong = symbol.binding == Binding::Undefined;

        // This follows `SharedFile::mark_live_objects` and `ObjectFile::mark_live_objects`.
        let keeps = match (is_from_library, self.rule) {
            (true, Rule::Mold1) => !is_in_library,
            (true, _) => is_strong && !(is_in_library && self.input.line.shared),
            // A real definition replaces a common symbol.
            (false, _) if symbol.binding == Binding::Common => rank < Rank::Common,
            (false, Rule::Mold1) => is_strong,
            (false, _) => is_strong || is_in_library,
        };
        if keeps {
            self.keep(file, name, Some(by));
        }
    }
}

fn file_kinds(input: &ResolverInput) -> Vec<MoldFileKind> {
    let mut kinds = vec![MoldFileKind::Member; input.object_count()];
    for step in input.steps {
        match step {
            InputStep::Object(id) => kinds[*id] = MoldFileKind::Object,
            InputStep::WholeArchive(members) => kinds[members.clone()].fill(MoldFileKind::Object),
            InputStep::Shared { id, .. } => kinds[*id] = MoldFileKind::Shared,
            _ => {}
        }
    }
    kinds
}

/// Follows the first round of `resolve_symbols`, in which members count as if they were
/// extracted.
fn best_definitions<'a>(
    input: &ResolverInput<'a>,
    kinds: &[MoldFileKind],
    takes_part: impl Fn(ObjectId) -> bool,
) -> HashMap<SymbolKey<'a>, RankedDefinition> {
    let mut best = HashMap::default();
    for (assignment, _) in input.assignments() {
        for is_hidden in [false, true] {
            let key = SymbolKey { name: &assignment.name, is_hidden };
            best.insert(key, RankedDefinition { rank: Rank::Strong, file: None });
        }
    }

    for (file, &kind) in kinds.iter().enumerate().filter(|&(file, _)| takes_part(file)) {
        for symbol in input.definitions(file) {
            let definition =
                RankedDefinition { rank: rank(symbol.binding, kind), file: Some(file) };
            for is_hidden in [false, true] {
                if is_hidden && kind == MoldFileKind::Shared {
                    continue;
                }
                let key = SymbolKey { name: symbol.name, is_hidden };
                let current = best.entry(key).or_insert(definition);
                *current = definition.min(*current);
            }
        }
    }
    best
}

fn rank(binding: Binding, kind: MoldFileKind) -> Rank {
    match (binding, kind) {
        (Binding::Defined, MoldFileKind::Object) => Rank::Strong,
        (Binding::Weak, MoldFileKind::Object) => Rank::Weak,
        (Binding::Defined, _) => Rank::StrongInLibrary,
        (Binding::Weak, _) => Rank::WeakInLibrary,
        (_, MoldFileKind::Object) => Rank::Common,
        _ => Rank::CommonInLibrary,
    }
}
