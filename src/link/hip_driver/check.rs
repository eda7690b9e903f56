//! Looks for the kernels and variables that a code object lacks. The old driver passes in silence
//! over an object that was not built for one of its GPUs.

use super::CodeObject;
use crate::args::Invocation;
use crate::format::symbols;
use crate::inputs::{Convention, Inputs};
use crate::link::predict;
use crate::select::{Group, LiveObjects, MissingEntries, Reason, SelectedImage};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::scheduler::Scheduler;
use crate::target::{OffloadKind, Target};
use crate::toolchain::Linker;

/// `invocation` is the host link of the user's own files.
pub fn launch_warnings(
    code_objects: &[CodeObject],
    invocation: &Invocation,
    linker: Option<&Linker>,
    scheduler: &Scheduler,
) -> Vec<Diagnostic> {
    // lld has accepted the device code, so a file that we cannot read is no reason to fail.
    let Ok(inputs) = Inputs::find(&invocation.line, linker, scheduler) else { return Vec::new() };

    // The new driver's objects are not in these code objects. The host link will serve them.
    let mut live_objects = predict(invocation, &inputs, linker, &[], scheduler);
    live_objects.retain(|&id, reason| {
        let is_in_doubt = matches!(reason, Reason::Fallback(_) | Reason::AllMembers);
        !is_in_doubt && !inputs.objects[id].conventions().contains(&Convention::Entries)
    });

    let mut missing = MissingEntries::new(&inputs, &live_objects);
    for CodeObject { link, bytes } in code_objects {
        let Ok(defined) = symbols::definitions(bytes) else { continue };
        if !bytes.is_empty() {
            let group = group_for(&link.target, &inputs, &live_objects);
            missing.add_undefined(&group, &defined.into_iter().collect());
        }
    }
    missing.warnings()
}

/// The images that the driver takes for `target`.
fn group_for<'a>(target: &Target, inputs: &'a Inputs, live_objects: &LiveObjects) -> Group<'a> {
    let mut images = Vec::new();
    for (&object, reason) in live_objects {
        for image in inputs.objects[object].images() {
            if image.target.is_compatible_with(target) {
                images.push(SelectedImage { object, image, reason: reason.clone() });
            }
        }
    }
    Group { target: target.clone(), kinds: [OffloadKind::Hip].into(), images }
}
