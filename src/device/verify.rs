//! Looks into the linked images for what would make a launch fail.

use super::LinkedImage;
use crate::format::entry::OffloadEntry;
use crate::format::symbols::{self, Binding, demangle};
use crate::format::{Magic, spirv};
use crate::inputs::Inputs;
use crate::plan::{Plan, is_left_for_the_driver};
use crate::select::{MissingKernels, Selection};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list;
use foldhash::HashSet;
use std::collections::BTreeSet;

const MAX_NAMES: usize = 20;

pub fn warnings(
    plan: &Plan,
    images: &[LinkedImage],
    selection: &Selection,
    inputs: &Inputs,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let mut missing = MissingKernels::default();
    for (job, image) in plan.jobs.iter().zip(images) {
        let Ok(Some(symbols)) = symbols::read(&image.bytes) else { continue };
        let defined: HashSet<_> =
            symbols.iter().filter(|s| s.binding.defines()).map(|symbol| symbol.name).collect();
        let is_absent = |entry: &&OffloadEntry| {
            entry.is_kernel()
                && entry.kind.is_some_and(|kind| job.kinds.contains(&kind))
                && !entry.name.is_empty()
                && !defined.contains(&entry.name[..])
        };
        // An object that only device code needed registers nothing.
        for &id in job
            .objects
            .iter()
            .filter(|id| selection.live_objects.contains_key(id))
            .collect::<BTreeSet<_>>()
        {
            missing.add(
                id,
                inputs.objects[id].entries().iter().filter(is_absent),
                job.target.to_string(),
            );
        }
        if Magic::of(&image.bytes) == Magic::Spirv {
            report_imports(image, &mut warnings);
        }
    }
    warnings.extend(missing.warnings(inputs, "left no such code in the image for"));
    warnings
}

/// Validators pass a module with an unresolved import, and some drivers even run it.
fn report_imports(image: &LinkedImage, warnings: &mut Vec<Diagnostic>) {
    let Ok(module) = spirv::SpirvModule::parse(&image.bytes) else { return };
    let imports = module.symbols.iter().filter(|symbol| {
        symbol.binding == Binding::Undefined
            && symbol.is_function
            && !is_left_for_the_driver(symbol.name)
    });
    let imports: BTreeSet<_> = imports.map(|symbol| demangle(symbol.name)).collect();
    if !imports.is_empty() {
        let (target, names) = (&image.target, list(imports, MAX_NAMES));
        warnings.push(Diagnostic::strict_warning(format!(
            "the image for {target} still imports {names}, which no input exports"
        )));
    }
}
