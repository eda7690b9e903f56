//! Looks into the linked images for what would make a launch fail.

use super::LinkedImage;
use crate::backend::spirv::is_unresolved_function;
use crate::format::Magic;
use crate::format::entry::OffloadEntry;
use crate::format::symbols::{self, Symbol, demangle};
use crate::inputs::{Inputs, ObjectId};
use crate::select::{Group, LiveObjects, MissingKernels};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list;
use foldhash::HashSet;
use std::collections::BTreeSet;

const MAX_IMPORTS_NAMED: usize = 20;

pub fn launch_warnings(
    images: &[LinkedImage],
    live_objects: &LiveObjects,
    inputs: &Inputs,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let mut missing = MissingKernels::default();
    for image in images {
        let Some(group) = image.planned.group else { continue };
        let Ok(Some(symbols)) = symbols::read(&image.bytes) else { continue };

        let definitions = symbols.iter().filter(|symbol| symbol.binding.defines());
        let defined: HashSet<&[u8]> = definitions.map(|symbol| symbol.name).collect();
        for id in registering_objects(group, live_objects) {
            let entries = inputs.objects[id].entries().iter();
            let absent = entries
                .filter(|entry| is_kernel_of(entry, group) && !defined.contains(&entry.name[..]));
            missing.add(id, absent, group.target.to_string());
        }

        if Magic::of(&image.bytes) == Magic::Spirv {
            warnings.extend(import_warning(group, &symbols));
        }
    }

    warnings.extend(missing.warnings(inputs, "left no such code in the image for"));
    warnings
}

/// An object that only device code needed is not in the program, so it registers nothing.
fn registering_objects(group: &Group, live_objects: &LiveObjects) -> BTreeSet<ObjectId> {
    let objects = group.images.iter().map(|selected| selected.object);
    objects.filter(|id| live_objects.contains_key(id)).collect()
}

/// Whether `entry` names a kernel that `group`'s image must have.
fn is_kernel_of(entry: &OffloadEntry, group: &Group) -> bool {
    let is_for_its_runtime = entry.kind.is_some_and(|kind| group.kinds.contains(&kind));
    entry.is_kernel() && is_for_its_runtime && !entry.name.is_empty()
}

/// Validators pass a SPIR-V module with an unresolved import, and some drivers even load it.
fn import_warning(group: &Group, symbols: &[Symbol]) -> Option<Diagnostic> {
    let imports = symbols.iter().filter(|symbol| is_unresolved_function(symbol));
    let names: BTreeSet<String> = imports.map(|symbol| demangle(symbol.name)).collect();
    if names.is_empty() {
        return None;
    }

    let names = list(names, MAX_IMPORTS_NAMED);
    Some(Diagnostic::strict_warning(format!(
        "the image for {} still imports {names}, which no input exports",
        group.target
    )))
}
