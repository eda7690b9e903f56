//! What the bitcode of a link says about the PTX that it will become.

use crate::backend::DeviceLink;
use crate::format::bitcode::{Bitcode, has_debug_info};

#[derive(Clone, Default)]
pub struct BitcodeFacts {
    /// The PTX version to ask for. Without one, LLVM takes the oldest that has the GPU.
    pub ptx_version: Option<u32>,
    pub has_thin_module: bool,
    /// The first input with debug information. The PTX is then marked as for debugging.
    pub debug_origin: Option<String>,
}

impl BitcodeFacts {
    pub fn of(link: &DeviceLink) -> Self {
        let processor = link.target.arch.processor();
        let mut facts = Self::default();
        let mut has_module_for_gpu = false;
        for input in &link.inputs {
            if let Ok(module) = Bitcode::parse(&input.bytes).and_then(Bitcode::device_module) {
                facts.ptx_version = facts.ptx_version.max(module.ptx_version);
                facts.has_thin_module |= module.is_thin;
                has_module_for_gpu |= module.processor == processor;
            }
            if facts.debug_origin.is_none() && has_debug_info(&input.bytes).unwrap_or(false) {
                facts.debug_origin = Some(input.origin.clone());
            }
        }

        // A library that serves every GPU, such as OpenMP's runtime, names a version that is
        // older than the newer GPUs. LLVM refuses such a pair.
        if !has_module_for_gpu {
            let oldest = oldest_ptx_version(processor).unwrap_or(u32::MAX);
            facts.ptx_version = facts.ptx_version.filter(|&version| version >= oldest);
        }
        facts
    }
}

/// A PTX version that has `processor`, from the release notes of NVIDIA's PTX ISA. Later GPUs need
/// a version that has all that a library for every GPU can use.
fn oldest_ptx_version(processor: &str) -> Option<u32> {
    match processor.strip_prefix("sm_")?.parse().ok()? {
        ..=70_u32 => Some(60),
        72 => Some(61),
        75 => Some(63),
        80 => Some(70),
        86 => Some(71),
        87 => Some(74),
        89 | 90 => Some(78),
        _ => None,
    }
}
