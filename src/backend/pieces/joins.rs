//! The rules by which units must be one piece.

use super::program::{Place, Program, Sharing, SymbolId};
use super::reason::{Join, Rule};
use super::units::Units;
use crate::format::bitcode::{GlobalKind, Reference};
use foldhash::{HashMap, HashSet};

/// LLVM inlines a large function where it has one caller. In a piece it may have, when in the whole
/// program it has not, and the kernel then needs more registers.
const MAX_COPIED_FOR_INLINING: u64 = 1500;
/// A function that is never inlined gets the same code in every piece, and only costs time there.
const MAX_COPIED: u64 = 10_000;
/// The functions of OpenMP's runtime start with this.
const OPENMP_RUNTIME_PREFIX: &[u8] = b"__kmpc_";

pub fn apply_rules(units: &mut Units, program: &Program) {
    let mut units_by_symbol = vec![Vec::new(); program.symbols.len()];
    for (index, unit) in units.list.iter().enumerate() {
        for &id in &unit.contents {
            units_by_symbol[id].push(index);
        }
    }

    // Any function pointer may get to any indirect call, so all who deal in them are one piece.
    let mut first_with_pointers = None;
    let mut pointer_joins = HashMap::default();
    for (id, members) in units_by_symbol.iter().enumerate() {
        if !members.is_empty()
            && let Some(rule) = pointer_rule(id, program)
        {
            for &member in members {
                pointer_joins.entry(member).or_insert_with(|| Join::new(rule, id, program));
                units.join(*first_with_pointers.get_or_insert(member), member);
            }
        }
    }
    if pointer_joins.len() > 1 {
        for (member, join) in pointer_joins {
            units.list[member].joins.push(join);
        }
    }

    for (id, members) in units_by_symbol.iter().enumerate() {
        if let [first, others @ ..] = &members[..]
            && !others.is_empty()
            && let Some(rule) = sharing_rule(id, program)
        {
            let mut is_news = false;
            for &other in others {
                is_news |= units.join(*first, other);
            }
            if is_news {
                units.list[*first].joins.push(Join::new(rule, id, program));
            }
        }
    }
    units.merge();
}

/// OpenMP's runtime calls only what a kernel hands it, and the kernel's piece has that.
fn pointer_rule(id: SymbolId, program: &Program) -> Option<Rule> {
    if program.is_in_runtime(id) || program.global(id).is_used_list() {
        return None;
    }
    if program.is_constructor_list(id) {
        return Some(Rule::Constructors);
    }
    let definition = program.definition(id);
    if definition.has_indirect_call {
        return Some(Rule::IndirectCall);
    }

    let place = |index| Place { file: program.file(id), index };
    for &reference in &definition.references {
        let takes_address = match reference {
            Reference::Call(_) => false,
            Reference::Argument { callee, .. } => {
                !program.global_at(place(callee)).name.starts_with(OPENMP_RUNTIME_PREFIX)
            }
            Reference::Address(_) => true,
        };
        let target = program.symbol_at(place(reference.target()));
        if takes_address && target.is_some_and(|target| program.is_plain_function(target)) {
            return Some(Rule::FunctionAddress);
        }
    }
    None
}

/// Why no two pieces may both have `id`.
fn sharing_rule(id: SymbolId, program: &Program) -> Option<Rule> {
    let global = program.global(id);
    match program.symbols[id].sharing {
        Sharing::Pinned if global.kind != GlobalKind::Variable => Some(Rule::UsedFunction),
        Sharing::Pinned if global.is_constant() => Some(Rule::StaticConstant),
        Sharing::Pinned => Some(Rule::StaticVariable),
        Sharing::Copied if program.is_plain_function(id) && is_large(id, program) => {
            Some(Rule::LargeFunction)
        }
        _ => None,
    }
}

fn is_large(function: SymbolId, program: &Program) -> bool {
    let may_be_inlined = |id| !program.definition(id).is_never_inlined;
    reaches_more_than(MAX_COPIED_FOR_INLINING, function, program, may_be_inlined)
        || reaches_more_than(MAX_COPIED, function, program, |_| true)
}

/// Adds up the instructions of `function` and its callees, as far as each of them `counts`.
fn reaches_more_than(
    limit: u64,
    function: SymbolId,
    program: &Program,
    counts: impl Fn(SymbolId) -> bool,
) -> bool {
    let mut total = 0;
    let mut seen = HashSet::from_iter([function]);
    let mut pending = vec![function];
    while let Some(id) = pending.pop() {
        if program.is_plain_function(id) && !program.is_in_runtime(id) && counts(id) {
            total += program.definition(id).instruction_count;
            if total > limit {
                return true;
            }
            pending.extend(program.targets(id).filter(|&target| seen.insert(target)));
        }
    }
    false
}
