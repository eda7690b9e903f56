//! Finds, before anything is linked, the reasons why the program might not work.

use super::Selection;
use crate::format::elf::Dynamic;
use crate::format::entry::OffloadEntry;
use crate::format::major_version;
use crate::format::symbols::demangle;
use crate::inputs::{InputStep, Inputs, Object, ObjectId};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::{list, list_all};
use crate::target::{Arch, LlvmVersion, OffloadKind};
use foldhash::HashSet;
use std::collections::{BTreeMap, BTreeSet};

const MAX_REPORTS: usize = 20;
const MAX_NAMES: usize = 3;

pub fn warnings(selection: &Selection, inputs: &Inputs, requested: &[Arch]) -> Vec<Diagnostic> {
    let taken = || selection.live_objects.keys().map(|&id| &inputs.objects[id]);
    let messages = (old_hip(taken(), inputs).into_iter())
        .chain(absent_architectures(selection, inputs, requested))
        .chain(unregistrable_variables(taken()))
        .chain(old_runtime(selection, inputs));
    let mut warnings: Vec<_> = messages.map(Diagnostic::strict_warning).collect();
    warnings.extend(unbuilt_kernels(selection, inputs).warnings(inputs, "was not built for"));
    warnings
}

fn old_hip<'a>(taken: impl Iterator<Item = &'a Object>, inputs: &Inputs) -> Option<String> {
    let old: Vec<_> =
        taken.filter(|object| object.device.as_ref().is_some_and(|code| code.is_old_hip)).collect();
    // Where the old driver does the link, it adds an object with their fat binary.
    let has_fat_binary = |step: &InputStep| {
        let InputStep::Object(id) = step else { return false };
        let symbols = inputs.objects[*id].symbols().unwrap_or_default();
        symbols
            .iter()
            .any(|symbol| symbol.binding.defines() && symbol.name.starts_with(b"__hip_fatbin"))
    };
    (!old.is_empty() && !inputs.steps.iter().any(has_fat_binary)).then(|| {
        format!(
            "{}: the device code is in the format of HIP's old driver (__CLANG_OFFLOAD_BUNDLE__ sections) \
             and is not linked; compile with --offload-new-driver, or link with \
             clang --hip-link -fgpu-rdc --no-offload-new-driver",
            list(old, MAX_NAMES)
        )
    })
}

fn absent_architectures(
    selection: &Selection,
    inputs: &Inputs,
    requested: &[Arch],
) -> Option<String> {
    let images =
        inputs.objects.iter().flat_map(Object::images).filter(|image| image.kind.is_some());
    let built: BTreeSet<_> = images.map(|image| &image.target).collect();
    let is_built =
        |arch: &Arch| built.iter().any(|own| !own.arch.is_generic() && own.arch.may_run_on(arch));
    let absent: BTreeSet<_> =
        requested.iter().filter(|arch| !arch.is_generic() && !is_built(arch)).collect();
    (!absent.is_empty() && !selection.groups.is_empty()).then(|| {
        format!(
            "the link asks for {}, but the inputs have device code only for {}",
            list_all(absent),
            list_all(built)
        )
    })
}

fn unregistrable_variables<'a>(
    taken: impl Iterator<Item = &'a Object>,
) -> impl Iterator<Item = String> {
    taken.filter_map(|object| {
        let is_lost = |entry: &&OffloadEntry| entry.is_managed() && !entry.llvm_version.has_versioned_entries();
        let name = demangle(&object.entries().iter().find(is_lost)?.name);
        Some(format!("{object}: clang 19 records too little to register the managed variable {name}; use clang 20 or later"))
    })
}

/// A newer OpenMP runtime reads older objects, but not always the reverse.
fn old_runtime(selection: &Selection, inputs: &Inputs) -> Option<String> {
    let group = selection.groups.iter().find(|group| group.kinds.contains(&OffloadKind::OpenMp))?;
    let is_runtime =
        |path: &std::path::Path| crate::sys::file_name(path).starts_with("libomptarget.so");
    let library = inputs.libraries.iter().find(|library| is_runtime(&library.path))?;
    let soname = Dynamic::parse(inputs.objects[library.objects.start].bytes().ok()?).ok()?.soname?;
    let runtime = LlvmVersion(major_version(soname.strip_prefix(b"libomptarget.so.")?)?);
    // Entries changed in 20, and kernel arguments in 23.
    let needed =
        [23, 20].map(LlvmVersion).into_iter().find(|&change| selection.llvm_version >= change)?;
    let is_new =
        |object: &&Object| object.device.as_ref().and_then(|code| code.producer) >= Some(needed.0);
    let object = group.images.iter().map(|pick| &inputs.objects[pick.object]).find(is_new)?;
    (runtime < needed).then(|| {
        format!(
            "{object} needs the OpenMP runtime of {needed} or later, but {} is from {runtime}",
            library.path.display()
        )
    })
}

fn unbuilt_kernels<'a>(selection: &Selection, inputs: &'a Inputs) -> MissingKernels<'a> {
    let mut missing = MissingKernels::default();
    let kernels =
        |id: ObjectId| inputs.objects[id].entries().iter().filter(|entry| entry.is_kernel());
    for group in &selection.groups {
        let has_image: HashSet<_> = group.images.iter().map(|pick| pick.object).collect();
        let mut without_image =
            selection.live_objects.keys().filter(|id| !has_image.contains(id)).peekable();
        if without_image.peek().is_none() {
            continue;
        }
        // Several objects may instantiate one template kernel, and one image of it is enough.
        let supplied: HashSet<_> =
            has_image.iter().flat_map(|&id| kernels(id)).map(|kernel| &kernel.name).collect();
        for &id in without_image {
            let is_lost = |kernel: &&OffloadEntry| {
                kernel.kind.is_some_and(|kind| group.kinds.contains(&kind))
                    && !supplied.contains(&kernel.name)
            };
            missing.add(id, kernels(id).filter(is_lost), group.target.to_string());
        }
    }
    let is_linked = |kind| selection.groups.iter().any(|group| group.kinds.contains(&kind));
    for &id in selection.live_objects.keys() {
        let is_lost = |kernel: &&OffloadEntry| kernel.kind.is_some_and(|kind| !is_linked(kind));
        missing.add(
            id,
            kernels(id).filter(is_lost),
            "any device (it has no image, or one of offload kind 0)".into(),
        );
    }
    missing
}

/// Kernels that will be registered but cannot be launched, gathered so that an object gets one
/// message however many GPUs lack its kernels.
#[derive(Default)]
pub struct MissingKernels<'a>(BTreeMap<(ObjectId, Vec<&'a [u8]>), Vec<String>>);

impl<'a> MissingKernels<'a> {
    pub fn add(
        &mut self,
        object: ObjectId,
        kernels: impl Iterator<Item = &'a OffloadEntry>,
        target: String,
    ) {
        let names: Vec<&[u8]> = kernels.map(|kernel| &kernel.name[..]).collect();
        if !names.is_empty() {
            self.0.entry((object, names)).or_default().push(target);
        }
    }

    /// `how` joins the object to the targets: "was not built for".
    pub fn warnings(&self, inputs: &Inputs, how: &str) -> Vec<Diagnostic> {
        let mut messages = Vec::new();
        for ((object, names), targets) in self.0.iter().take(MAX_REPORTS) {
            let noun = if names.len() == 1 { "kernel" } else { "kernels" };
            let names = list(names.iter().map(|name| demangle(name)), MAX_NAMES);
            let (object, targets) = (&inputs.objects[*object], list_all(targets));
            messages.push(format!(
                "{object} {how} {targets}, so its {noun} {names} cannot be launched there"
            ));
        }
        if let more @ 1.. = self.0.len().saturating_sub(MAX_REPORTS) {
            messages.push(format!("{more} more objects have kernels that cannot be launched"));
        }
        messages.into_iter().map(Diagnostic::strict_warning).collect()
    }
}
