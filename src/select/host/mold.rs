//! mold: position hardly matters. Each symbol has one best definition, and an object is linked
//! if a linked one refers to a symbol whose best definition it has.

use super::{Extracted, Link, because};
use crate::format::symbols::Binding;
use crate::inputs::{InputStep, ObjectId};
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Linked,
    Lazy,
    Shared,
}

/// Lower is better; ties go to the earlier file.
fn rank(binding: Binding, role: Role) -> u8 {
    match (binding, role) {
        (Binding::Defined, Role::Linked) => 0,
        (Binding::Weak, Role::Linked) => 1,
        (Binding::Defined, _) => 2,
        (Binding::Weak, _) => 3,
        (_, Role::Linked) => 4,
        _ => 5,
    }
}

pub fn resolve(link: &Link) -> Extracted {
    let mut roles = vec![Role::Lazy; link.symbols.len()];
    let undefined = link.options.undefined.iter().map(Vec::as_slice);
    let requests = undefined.chain(link.entry()).chain(link.mentioned());
    for step in &link.inputs.steps {
        match step {
            InputStep::Object(id) => roles[*id] = Role::Linked,
            InputStep::WholeArchive(members) => roles[members.clone()].fill(Role::Linked),
            InputStep::Shared { id, .. } => roles[*id] = Role::Shared,
            _ => {}
        }
    }
    // A hidden reference cannot use a shared library, so it has a best definition of its own.
    let mut best = HashMap::<(&[u8], bool), (u8, ObjectId)>::default();
    for (id, (symbols, &role)) in link.symbols.iter().zip(&roles).enumerate() {
        for symbol in symbols.iter().filter(|symbol| symbol.binding.defines()) {
            for is_hidden in
                [false, true].into_iter().filter(|hidden| !hidden || role != Role::Shared)
            {
                let offer = (rank(symbol.binding, role), id);
                best.entry((symbol.name, is_hidden))
                    .and_modify(|best| *best = offer.min(*best))
                    .or_insert(offer);
            }
        }
    }

    let references = |id: ObjectId| {
        let is_shared = roles[id] == Role::Shared;
        // A real definition replaces a common symbol, and mold follows a library's weak references.
        let wanting = link.symbols[id].iter().filter(move |symbol| match symbol.binding {
            Binding::Undefined | Binding::Common => true,
            binding => is_shared && binding == Binding::WeakUndefined,
        });
        wanting.map(move |symbol| {
            let is_redirected = !is_shared && symbol.binding == Binding::Undefined;
            (
                if is_redirected { link.redirect(symbol.name) } else { symbol.name },
                symbol.is_hidden,
                Some(id),
            )
        })
    };
    let mut pending: Vec<_> = requests.map(|name| (name, false, None)).collect();
    pending.extend((0..roles.len()).filter(|&id| roles[id] != Role::Lazy).flat_map(references));
    let mut extracted: Extracted = vec![None; roles.len()];
    while let Some((name, is_hidden, by)) = pending.pop() {
        if let Some(&(_, id)) = best.get(&(name, is_hidden))
            && roles[id] == Role::Lazy
            && extracted[id].is_none()
        {
            extracted[id] = because(name, by);
            pending.extend(references(id));
        }
    }
    extracted
}
