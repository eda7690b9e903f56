//! Cuts a piece's share out of the files, and gives each symbol the linkage that makes LTO do the
//! right thing with it: hidden ones become private to the piece, and the others stay.

use super::program::{Place, Program, Sharing, SymbolId};
use super::units::{FinalUnits, Unit};
use crate::format::bitcode::{Form, Linkage, Slice, Visibility};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};

/// What one piece does with a symbol.
#[derive(Clone, Copy)]
enum Role {
    /// It has the only definition that stays a symbol.
    Exported,
    Private,
    /// It sees the value of a constant that another piece defines.
    Viewed,
    Imported,
}

/// The slices of `unit`, each with the index of its file, in the order of the link.
pub fn cut(unit: &Unit, units: &FinalUnits, program: &Program) -> Vec<(usize, Slice)> {
    let mut roles = HashMap::default();
    for &id in &unit.contents {
        roles.insert(id, role(id, unit, units, program));
    }
    for &id in &unit.imports {
        roles.insert(id, Role::Imported);
    }
    if unit.contents.iter().any(|&id| program.is_in_runtime(id) && program.is_plain_function(id)) {
        add_rest_of_runtime(&mut roles, program);
    }

    let mut places = HashMap::default();
    for (&id, &role) in &roles {
        if !matches!(role, Role::Imported) {
            places.insert(id, definition_for(unit, id, role, program));
        }
    }
    let mut files: BTreeSet<usize> = places.values().map(|place| place.file).collect();
    // A library's module flags do not say such things as the version of the code object.
    if unit.kernels(program).next().is_none() {
        files.insert(units.list[0].files[0]);
    }

    let mut slices = Vec::new();
    for file in files {
        let outline = program.modules[file].outline.clone();
        let mut forms = BTreeMap::new();
        for index in 0..outline.globals.len() {
            let place = Place { file, index };
            if let Some(id) = program.symbol_at(place)
                && let Some(&role) = roles.get(&id)
            {
                forms.insert(index, form(id, role, places.get(&id) == Some(&place), program));
            }
        }
        slices.push((file, Slice { outline, forms }));
    }
    slices
}

/// The symbols that only their owner's piece exports, and the whole link would not.
pub fn hidden_names(units: &FinalUnits, program: &Program) -> Vec<Box<[u8]>> {
    let hidden = units.shared.iter().filter(|&&id| !program.symbols[id].is_root);
    let names: BTreeSet<&[u8]> = hidden.map(|&id| program.name(id)).collect();
    names.into_iter().map(Box::from).collect()
}

fn role(id: SymbolId, unit: &Unit, units: &FinalUnits, program: &Program) -> Role {
    let symbol = &program.symbols[id];
    let is_owner = units.owns(unit, id);
    if is_owner && (symbol.is_root || units.shared.contains(&id)) {
        Role::Exported
    } else if !is_owner && symbol.sharing == Sharing::OwnedAndVisible {
        Role::Viewed
    } else {
        Role::Private
    }
}

/// LLVM's OpenMP pass adds calls to the runtime, so a piece gets all of its functions. What they
/// need that cannot be copied is only declared. If it is needed after all, the last link fails.
fn add_rest_of_runtime(roles: &mut HashMap<SymbolId, Role>, program: &Program) {
    let all = 0..program.symbols.len();
    let mut pending: Vec<SymbolId> =
        all.filter(|&id| program.is_in_runtime(id) && program.is_plain_function(id)).collect();

    while let Some(id) = pending.pop() {
        let role = match program.symbols[id].sharing {
            _ if roles.contains_key(&id) => continue,
            Sharing::Pinned => continue,
            Sharing::Owned => Role::Imported,
            Sharing::OwnedAndVisible => Role::Viewed,
            Sharing::Copied => Role::Private,
        };
        roles.insert(id, role);
        if !matches!(role, Role::Imported) {
            pending.extend(program.targets(id));
        }
    }
}

/// Some constants are defined by every file. A piece that took them from the first would be
/// compiled again after any edit of that file, so it takes its own if they are equal.
fn definition_for(unit: &Unit, id: SymbolId, role: Role, program: &Program) -> Place {
    let symbol = &program.symbols[id];
    if matches!(role, Role::Viewed) || symbol.sharing == Sharing::Copied {
        let own_twin = symbol.twins.iter().find(|twin| unit.has_file(twin.file));
        return *own_twin.unwrap_or(&symbol.place);
    }
    symbol.place
}

/// The form of one global that stands for `id`. At most one of them `is_definition`.
fn form(id: SymbolId, role: Role, is_definition: bool, program: &Program) -> Form {
    let global = program.global(id);
    let symbol = &program.symbols[id];
    if global.linkage.is_local() || global.linkage == Linkage::Appending {
        return Form::Defined { linkage: global.linkage, visibility: global.visibility() };
    }

    let visibility = match role {
        Role::Private => Visibility::Hidden,
        Role::Exported if symbol.visibility == Visibility::Hidden => Visibility::Protected,
        _ => symbol.visibility,
    };
    if !is_definition {
        return match role {
            Role::Imported => Form::DeclaredAs { definition: global.clone(), visibility },
            _ => Form::Declared { visibility },
        };
    }

    let linkage = match (role, global.linkage) {
        (Role::Viewed, _) | (_, Linkage::AvailableExternally) => Linkage::AvailableExternally,
        (Role::Exported, _) if !symbol.is_root => Linkage::External,
        (Role::Exported, Linkage::LinkOnce) => Linkage::Weak,
        (Role::Exported, Linkage::LinkOnceOdr) | (Role::Private, _) => Linkage::WeakOdr,
        (_, linkage) => linkage,
    };
    Form::Defined { linkage, visibility }
}
