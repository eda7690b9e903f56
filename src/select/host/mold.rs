//! mold: the order of the inputs only breaks ties. Each symbol has one best definition, and a
//! member is extracted if a live file refers to a symbol whose best definition it has.
//!
//! The functions named below are those of mold 1.10.1, in `elf/input-files.cc` and
//! `elf/passes.cc`, unless another version is given.

use super::Extracted;
use super::input::{DEFAULT_ENTRY, ResolverInput};
use crate::format::symbols::Binding;
use crate::inputs::{InputStep, ObjectId, StatementOrigin};
use crate::select::Reason;
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq)]
enum MoldFileKind {
    /// An object that is linked whether or not anything refers to it.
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
    file: ObjectId,
}

/// A hidden reference cannot use a shared library, so it has a best definition of its own
/// (`resolve_symbols` of mold 2.40.4).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SymbolKey<'a> {
    name: &'a [u8],
    is_hidden: bool,
}

struct MoldReference<'a> {
    key: SymbolKey<'a>,
    /// The file that has the reference; `None` for the command line.
    by: Option<ObjectId>,
}

/// Follows `mark_live_objects`.
pub fn resolve(input: &ResolverInput) -> Extracted {
    let kinds = file_kinds(input);
    let best = best_definitions(input, &kinds);

    let mut pending = command_line_references(input);
    for (id, &kind) in kinds.iter().enumerate() {
        if kind != MoldFileKind::Member {
            add_references(input, id, kind, &mut pending);
        }
    }

    let mut extracted = vec![None; input.object_count()];
    while let Some(MoldReference { key, by }) = pending.pop() {
        let Some(&RankedDefinition { file, .. }) = best.get(&key) else { continue };
        if kinds[file] == MoldFileKind::Member && extracted[file].is_none() {
            extracted[file] = Some(Reason::Host { symbol: key.name.into(), by });
            add_references(input, file, MoldFileKind::Member, &mut pending);
        }
    }
    extracted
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

/// Follows the first round of `do_resolve_symbols`, in which every member takes part.
fn best_definitions<'a>(
    input: &ResolverInput<'a>,
    kinds: &[MoldFileKind],
) -> HashMap<SymbolKey<'a>, RankedDefinition> {
    let mut best = HashMap::default();
    for (file, &kind) in kinds.iter().enumerate() {
        for symbol in input.definitions(file) {
            let definition = RankedDefinition { rank: rank(symbol.binding, kind), file };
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

fn command_line_references<'a>(input: &ResolverInput<'a>) -> Vec<MoldReference<'a>> {
    let options = &input.line.symbols;
    let mut names: Vec<&[u8]> = options.undefined.iter().map(Vec::as_slice).collect();
    names.push(options.entry.as_deref().unwrap_or(DEFAULT_ENTRY));
    for (assignment, origin) in input.assignments() {
        if origin == StatementOrigin::Defsym {
            names.extend(assignment.references.iter().map(Vec::as_slice));
        }
    }

    let keys = names.into_iter().map(|name| SymbolKey { name, is_hidden: false });
    keys.map(|key| MoldReference { key, by: None }).collect()
}

/// Follows `ObjectFile::mark_live_objects` and `SharedFile::mark_live_objects`.
fn add_references<'a>(
    input: &'a ResolverInput,
    id: ObjectId,
    kind: MoldFileKind,
    pending: &mut Vec<MoldReference<'a>>,
) {
    let is_shared = kind == MoldFileKind::Shared;
    for symbol in &input.symbols[id] {
        let name = match symbol.binding {
            // mold applies `--wrap` to objects alone (`insert_symbol`).
            Binding::Undefined if !is_shared => input.after_wrap(symbol.name),
            // A common symbol counts as a reference, so that a real definition replaces it.
            Binding::Undefined | Binding::Common => symbol.name,
            // Even a weak reference extracts a member, if it is a shared library's.
            Binding::WeakUndefined if is_shared => symbol.name,
            Binding::WeakUndefined | Binding::Defined | Binding::Weak => continue,
        };
        let key = SymbolKey { name, is_hidden: symbol.is_hidden };
        pending.push(MoldReference { key, by: Some(id) });
    }
}
