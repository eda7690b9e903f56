//! Kernels that will be registered but cannot be launched, gathered so that an object gets one
//! warning however many targets lack its kernels.

use crate::format::entry::OffloadEntry;
use crate::format::symbols::demangle;
use crate::inputs::{Inputs, ObjectId};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::{list, list_all};
use std::collections::BTreeMap;

const MAX_WARNINGS: usize = 20;
const MAX_KERNELS_NAMED: usize = 3;

#[derive(Default)]
pub struct MissingKernels<'a> {
    /// The targets that lack each set of kernels.
    targets: BTreeMap<ObjectKernels<'a>, Vec<String>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKernels<'a> {
    object: ObjectId,
    names: Vec<&'a [u8]>,
}

impl<'a> MissingKernels<'a> {
    /// Records that `target` lacks these kernels of `object`, if there are any.
    pub fn add(
        &mut self,
        object: ObjectId,
        kernels: impl Iterator<Item = &'a OffloadEntry>,
        target: String,
    ) {
        let names: Vec<&[u8]> = kernels.map(|kernel| &kernel.name[..]).collect();
        if !names.is_empty() {
            self.targets.entry(ObjectKernels { object, names }).or_default().push(target);
        }
    }

    /// `how` stands between the object and the targets in each warning: "was not built for".
    pub fn warnings(&self, inputs: &Inputs, how: &str) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for (kernels, targets) in self.targets.iter().take(MAX_WARNINGS) {
            let object = &inputs.objects[kernels.object];
            let targets = list_all(targets);
            let noun = if kernels.names.len() == 1 { "kernel" } else { "kernels" };
            let names = list(kernels.names.iter().map(|name| demangle(name)), MAX_KERNELS_NAMED);
            warnings.push(Diagnostic::strict_warning(format!(
                "{object} {how} {targets}, so its {noun} {names} cannot be launched there"
            )));
        }

        if self.targets.len() > MAX_WARNINGS {
            let more = self.targets.len() - MAX_WARNINGS;
            warnings.push(Diagnostic::strict_warning(format!(
                "{more} more objects have kernels that cannot be launched"
            )));
        }
        warnings
    }
}
