//! The messages by which nvlink shows that it is older than the compiler of an input. Most of them
//! name neither the input nor the toolkit, and after some it succeeds with an empty image.

use crate::backend::DeviceLink;
use crate::format::nvidia::{self, EntryKind};
use crate::graph::Symptom;
use crate::sys::report::list;
use std::path::Path;

const MAX_INPUTS_NAMED: usize = 3;
const REMEDY: &str = "name the newer toolkit with --cuda-path=, or put it first on PATH";

pub fn of_nvlink(link: &DeviceLink, nvlink: &Path) -> Vec<Symptom> {
    let nvlink = nvlink.display();
    let too_old =
        |inputs: &str| format!("{nvlink} is older than the compiler of {inputs}; {REMEDY}");
    let all_inputs = list(link.inputs.iter().map(|input| &input.origin), MAX_INPUTS_NAMED);
    let unknown_gpu = format!(
        "{nvlink} does not know the GPU of {all_inputs}; --cuda-path= names another toolkit"
    );

    // nvlink names a cubin itself.
    let mut symptoms = vec![
        Symptom { text: "is incompatible with target ABI version", cause: too_old("an input") },
        Symptom { text: "newer than toolkit", cause: too_old("an input") },
        Symptom { text: "is not defined for option 'arch'", cause: unknown_gpu },
    ];

    if let Some(inputs) = newest_inputs(link, EntryKind::Ptx) {
        symptoms.push(Symptom { text: "Unsupported .version", cause: too_old(&inputs) });
    }
    if let Some(inputs) = newest_inputs(link, EntryKind::LtoIr) {
        let cause = format!(
            "{nvlink} cannot link the LTO IR of {inputs}; if that is from a newer CUDA, {REMEDY}"
        );
        for text in ["elfLink nvvm error", "Uncompress failed"] {
            symptoms.push(Symptom { text, cause: cause.clone() });
        }
    }
    symptoms
}

/// The inputs of this `kind` that have the newest version of its format.
fn newest_inputs(link: &DeviceLink, kind: EntryKind) -> Option<String> {
    let mut versions = Vec::new();
    for input in &link.inputs {
        let Ok(fatbinary) = nvidia::parse(&input.bytes) else { continue };
        for entry in fatbinary.entries.iter().filter(|entry| entry.kind == kind) {
            versions.push((entry.payload_version(), &input.origin));
        }
    }

    let newest = versions.iter().map(|(version, _)| *version).max()?;
    versions.retain(|(version, _)| *version == newest);
    Some(list(versions.into_iter().map(|(_, origin)| origin), MAX_INPUTS_NAMED))
}
