//! Finds, before anything is linked, the reasons why the program might link and then not work.

use super::llvm_version::producer_of;
use super::{MissingEntries, Selection, nvcc};
use crate::format::elf::Dynamic;
use crate::format::major_version;
use crate::format::symbols::demangle;
use crate::inputs::{Inputs, Library, Object};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::file_name;
use crate::sys::report::list_all;
use crate::target::{Arch, LlvmVersion, OffloadKind, Target};
use std::collections::BTreeSet;

/// The versions whose objects an older OpenMP runtime cannot use, the newest first. The kernel
/// arguments changed in 23, and the offload entries in 20.
const OPENMP_ABI_CHANGES: [LlvmVersion; 2] = [LlvmVersion(23), LlvmVersion(20)];

/// `requested` holds the architectures that the link asks for by name.
pub fn warnings(selection: &Selection, inputs: &Inputs, requested: &[Arch]) -> Vec<Diagnostic> {
    let live_objects = selection.live_objects.keys().map(|&id| &inputs.objects[id]);

    let mut messages = Vec::new();
    messages.extend(absent_architectures(selection, inputs, requested));
    messages.extend(live_objects.filter_map(unregistrable_variable));
    messages.extend(nvcc::modules_not_built(selection, inputs));
    messages.extend(old_openmp_runtime(selection, inputs));

    let mut missing = MissingEntries::new(inputs, &selection.live_objects);
    missing.add_without_any_image(&selection.groups);

    let mut warnings: Vec<_> = messages.into_iter().map(Diagnostic::strict_warning).collect();
    warnings.extend(missing.warnings());
    warnings
}

/// The kernels and variables that the inputs lack for some target. These warnings are for when
/// there are no linked images to look into, since the user's own device objects may fill the gaps.
pub fn expected_losses(selection: &Selection, inputs: &Inputs) -> Vec<Diagnostic> {
    let mut missing = MissingEntries::new(inputs, &selection.live_objects);
    for group in &selection.groups {
        missing.add_not_built(group);
    }
    missing.warnings()
}

fn absent_architectures(
    selection: &Selection,
    inputs: &Inputs,
    requested: &[Arch],
) -> Option<String> {
    let mut built = BTreeSet::new();
    for image in inputs.objects.iter().flat_map(Object::images) {
        if image.kind.is_some() {
            built.insert(&image.target);
        }
    }

    // Portable code is lowered for a GPU that nothing was built for.
    let linked = selection.groups.iter().map(|group| &group.target).collect();

    let mut absent = BTreeSet::new();
    for arch in requested {
        if !arch.is_generic() && !has_code_for(arch, &built) && !has_code_for(arch, &linked) {
            absent.insert(arch);
        }
    }

    if absent.is_empty() || selection.groups.is_empty() {
        return None;
    }
    let absent = list_all(absent);
    let built = list_all(built);
    Some(format!("the link asks for {absent}, but the inputs have device code only for {built}"))
}

fn has_code_for(arch: &Arch, built: &BTreeSet<&Target>) -> bool {
    built.iter().any(|target| !target.arch.is_generic() && target.arch.may_run_on(arch))
}

fn unregistrable_variable(object: &Object) -> Option<String> {
    let mut managed = object.entries().iter().filter(|entry| entry.is_managed());
    let entry = managed.find(|entry| !entry.llvm_version.has_versioned_entries())?;
    let name = demangle(&entry.name);
    Some(format!(
        "{object}: clang 19 records too little to register the managed variable {name}; \
         use clang 20 or later"
    ))
}

/// A newer OpenMP runtime reads older objects, but not always the reverse.
fn old_openmp_runtime(selection: &Selection, inputs: &Inputs) -> Option<String> {
    let group = selection.groups.iter().find(|group| group.kinds.contains(&OffloadKind::OpenMp))?;
    let library = inputs.libraries.iter().find(|library| is_openmp_runtime(library))?;
    let runtime = openmp_runtime_version(&inputs.objects[library.objects.start])?;

    let needed = OPENMP_ABI_CHANGES.into_iter().find(|&change| selection.llvm_version >= change)?;
    if runtime >= needed {
        return None;
    }

    let mut objects = group.images.iter().map(|selected| &inputs.objects[selected.object]);
    let object = objects.find(|object| producer_of(object) >= Some(needed.0))?;
    Some(format!(
        "{object} needs the OpenMP runtime of {needed} or later, but {} is from {runtime}",
        library.path.display()
    ))
}

fn is_openmp_runtime(library: &Library) -> bool {
    file_name(&library.path).starts_with("libomptarget.so")
}

/// The version is in the library's soname, such as `libomptarget.so.19.1`.
fn openmp_runtime_version(library: &Object) -> Option<LlvmVersion> {
    let dynamic = Dynamic::parse(library.bytes().ok()?).ok()?;
    let version = dynamic.soname?.strip_prefix(b"libomptarget.so.")?;
    major_version(version).map(LlvmVersion)
}
