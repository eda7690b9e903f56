//! Looks into the linked images for what would make a launch or a copy to a device variable fail.

use super::{LinkedImage, nvcc};
use crate::backend::spirv::{is_unresolved, is_unresolved_function};
use crate::format::symbols::{self, Symbol, demangle};
use crate::format::{Magic, amdgpu};
use crate::inputs::Inputs;
use crate::select::{Group, LiveObjects, MissingEntries};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list;
use crate::target::Family;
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
        warnings.extend(nvcc::lost_module_warnings(image, inputs));
        let Ok(Some(mut symbols)) = symbols::read(&image.bytes) else {
            missing.add_not_built(group);
            continue;
        };

        if Magic::of(&image.bytes) == Magic::Spirv {
            warnings.extend(import_warning(group, &symbols));
            // LLVM's back end gives a hidden variable no linkage, unless we have shown it for AMD.
            if !group.target.is_amd_spirv() {
                symbols.extend(input_variables(group));
            }
        }

        if group.target.triple.family() == Some(Family::Amdgpu) {
            warnings.extend(printf_warning(group, &image.bytes));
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

/// The back end sees to it that the inputs' bitcode leaves one such note. Machine code and the
/// user's own libraries can bring more.
fn printf_warning(group: &Group, image: &[u8]) -> Option<Diagnostic> {
    let count = amdgpu::count_printf_notes(image).ok()?;
    if count < 2 {
        return None;
    }
    Some(Diagnostic::strict_warning(format!(
        "the image for {} has the format strings of printf in {count} notes, so AMD's runtime will \
         not find all of its kernels; compile with -mprintf-kind=hostcall",
        group.target
    )))
}

/// Validators pass a SPIR-V module with an unresolved import, and some drivers even load it.
fn import_warning(group: &Group, symbols: &[Symbol]) -> Option<Diagnostic> {
    // Intel's driver supplies variables of its own.
    let is_missing =
        if group.target.is_amd_spirv() { is_unresolved } else { is_unresolved_function };
    let imports = symbols.iter().filter(|symbol| is_missing(symbol));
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
