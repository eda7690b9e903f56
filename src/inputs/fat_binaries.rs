//! Measures the finished fat binaries, which need no device link but may be too large for the host
//! linker's layout.

use super::{Inputs, Object};
use crate::container::fat_binaries_size;
use crate::format::Magic;
use crate::sys::scheduler::Scheduler;

/// With less input than this, no 32-bit offset can overflow, and no object is looked into.
const LARGE_LINK: u64 = 1 << 30;
/// It would take tens of thousands of smaller objects to make a difference.
const SMALLEST_COUNTED: u64 = 64 << 10;

/// Every archive member counts, since it does no harm to expect too much.
pub fn total_size(inputs: &Inputs, scheduler: &Scheduler) -> u64 {
    let mut objects: Vec<&Object> = Vec::new();
    for id in inputs.static_objects() {
        let object = &inputs.objects[id];
        if object.magic == Magic::Elf && object.size() >= SMALLEST_COUNTED {
            objects.push(object);
        }
    }
    if objects.iter().map(|object| object.size()).sum::<u64>() < LARGE_LINK {
        return 0;
    }

    // A damaged object is the linker's to report.
    let sizes = scheduler.map(&objects, |object| fat_binaries_size(object.bytes().ok()?).ok());
    sizes.into_iter().flatten().fold(0, u64::saturating_add)
}
