//! Looks into the linked images for what would make a launch or a copy to a device variable fail.

use super::LinkedImage;
use crate::backend::spirv::is_unresolved_function;
use crate::format::Magic;
use crate::format::symbols::{self, Symbol, demangle};
use crate::inputs::Inputs;
use crate::select::{Group, LiveObjects, MissingEntries};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list;
use std::collections::BTreeSet;

const MAX_IMPORTS_NAMED: usize = 20;

pub fn launch_warnings(
    images: &[LinkedImage],
    live_objects: &LiveObjects,
    inputs: &Inputs,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let mut missing = MissingEntries::new(inputs, live_objects);
    for image in images {
        let Some(group) = image.planned.group else { continue };
        let Ok(Some(mut symbols)) = symbols::read(&image.bytes) else {
            missing.add_not_built(group);
            continue;
        };

        if Magic::of(&image.bytes) == Magic::Spirv {
            warnings.extend(import_warning(group, &symbols));
            // LLVM's SPIR-V back end gives HIP's variables no linkage, so the module hides them.
            symbols.extend(input_variables(group));
        }

        let definitions = symbols.iter().filter(|symbol| symbol.binding.defines());
        missing.add_undefined(group, &definitions.map(|symbol| symbol.name).collect());
    }

    warnings.extend(missing.warnings());
    warnings
}

fn input_variables<'a>(group: &Group<'a>) -> Vec<Symbol<'a>> {
    let mut variables = Vec::new();
    for selected in &group.images {
        if let Ok(Some(symbols)) = symbols::read(&selected.image.bytes) {
            variables.extend(symbols.into_iter().filter(|symbol| !symbol.is_function));
        }
    }
    variables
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
