//! Looks into the linked cubins for what nvlink made of nvcc's modules.

use super::LinkedImage;
use crate::format::nvidia::cubin;
use crate::format::symbols::{self, demangle};
use crate::inputs::{Convention, Inputs};
use crate::select::{Reason, SelectedImage};
use crate::sys::diagnostic::Diagnostic;
use foldhash::HashSet;

/// The convention of NVIDIA's device runtime, if an image uses it. No host code asks for the
/// runtime's host half, yet a kernel can launch another only if that is registered.
pub fn used_device_runtime<'a>(images: &[LinkedImage<'a>]) -> Option<&'a Convention> {
    for image in images {
        for selected in image.planned.group.iter().flat_map(|group| &group.images) {
            let convention = &selected.image.convention;
            if convention.is_device_runtime() && is_used(selected, image) {
                return Some(convention);
            }
        }
    }
    None
}

fn is_used(runtime: &SelectedImage, image: &LinkedImage) -> bool {
    if !matches!(runtime.reason, Reason::Fallback(_)) {
        return true;
    }
    let linked = kernels_of(image);
    runtime.image.nvcc.iter().flat_map(|entry| entry.kernels()).any(|name| linked.contains(name))
}

/// nvlink succeeds when it passes over an input. This warns of each module that it has lost.
pub fn lost_module_warnings(image: &LinkedImage, inputs: &Inputs) -> Vec<Diagnostic> {
    let Some(group) = image.planned.group else { return Vec::new() };
    let Ok(definitions) = symbols::definitions(&image.bytes) else { return Vec::new() };
    if image.bytes.is_empty() || group.target.arch.sm().is_none() {
        return Vec::new();
    }
    let linked = kernels_of(image);
    let is_empty = linked.is_empty() && definitions.is_empty();

    let mut warnings = Vec::new();
    for selected in group.images.iter().filter(|selected| selected.image.kind.is_some()) {
        let Some(entry) = &selected.image.nvcc else { continue };
        let lost = match entry.kernels().into_iter().find(|name| !linked.contains(name)) {
            Some(name) => format!("the kernel {}", demangle(name)),
            // LTO IR does not show the names of its kernels.
            None if is_empty && entry.host.kernels => "the kernels".into(),
            None => continue,
        };
        let object = &inputs.objects[selected.object];
        warnings.push(Diagnostic::strict_warning(format!(
            "nvlink left {lost} of {object} out of the image for {}",
            group.target
        )));
    }
    warnings
}

fn kernels_of<'a>(image: &'a LinkedImage) -> HashSet<&'a [u8]> {
    cubin::kernels(&image.bytes).unwrap_or_default().iter().map(|kernel| kernel.name).collect()
}
