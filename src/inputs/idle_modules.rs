//! Forgets those of nvcc's modules that a link has no business with.
//!
//! nvcc and CMake name `-lcudadevrt` for every program, even one with no code to link. And builds
//! use `ld -r` to join nvcc's objects before their device link, which may need other objects too.

use super::{Convention, Inputs};
use crate::target::{Family, OffloadKind};

pub fn forget(inputs: &mut Inputs, is_relocatable: bool) {
    let mut images = inputs.objects.iter().flat_map(|object| object.images());
    let has_work = images.any(|image| match &image.convention {
        Convention::Nvcc { .. } => !is_relocatable && !image.convention.is_device_runtime(),
        _ if is_relocatable => image.kind == Some(OffloadKind::Cuda),
        _ => image.target.triple.family() == Some(Family::Nvptx),
    });
    if has_work {
        return;
    }

    for object in &mut inputs.objects {
        if let Some(device) = &mut object.device
            && device.images.iter().any(|image| image.nvcc.is_some())
        {
            device.images.retain(|image| image.nvcc.is_none());
            object.device.take_if(|device| device.is_empty());
        }
    }
}
