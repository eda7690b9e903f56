//! Mends OpenMP's registration in a linked file. Its runtime is given a list of images:
//!
//! ```c
//! struct { void *start, *end; entry *first, *stop; } slots[N];
//! struct { int count; void *slots; entry *first, *stop; } descriptor;
//! ```
//!
//! All slots have the same entries. So the kept images take the first slots, and `count` goes down.

use super::loaded::{LoadedSection, stray_pointer};
use super::packing::Packed;
use super::{Rebuilder, offset_in, refusal};
use crate::container::Result;
use crate::container::node::{Node, NodeKind};
use crate::format::linked_elf::{LinkedElf, Pointer};
use crate::sys::rope::Rope;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const SLOT_SIZE: u64 = 32;
const END_IN_SLOT: u64 = 8;
const SLOTS_IN_DESCRIPTOR: u64 = 8;

const UNKNOWN_REGISTRATION: &str =
    "its images are not registered as OpenMP's are; prune the objects, and link again";

pub(super) struct Descriptor {
    address: u64,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    start: Pointer,
    end: Pointer,
    /// Which of the section's offload binaries it names.
    binary: usize,
    /// Some versions of LLVM point at the offload binary, and others at the image in it.
    includes_header: bool,
}

pub(super) fn has_offload_binaries(section: &Node) -> bool {
    section.children.iter().any(|child| matches!(child.kind, NodeKind::OffloadBinary { .. }))
}

impl Rebuilder<'_> {
    /// Packs `parts`, the new offload binaries of `section`, and points the slots at those.
    pub(super) fn pack_openmp(
        &self,
        section: &LoadedSection,
        parts: Vec<Rope>,
        elf: &mut LinkedElf,
    ) -> Result<Packed> {
        let descriptors = descriptors(section, elf)?;
        let packed = Packed::after(section.room, section.node, parts, &|_| true)?;
        let base = section.addresses.start;

        for Descriptor { address, slots } in descriptors {
            let mut ranges = Vec::new();
            for slot in &slots {
                let mut place = packed.moves[slot.binary].new.clone();
                if place.is_empty() {
                    continue;
                }
                if !slot.includes_header {
                    let image = self.new_image_range(&section.node.children[slot.binary])?;
                    place = place.start + image.start..place.start + image.end;
                }
                ranges.push(place);
            }
            elf.write_u32(address, ranges.len() as u32)?;

            // A slot that is no longer counted must not point at what leaves the file.
            ranges.resize(slots.len(), 0..0);
            for (slot, range) in slots.iter().zip(ranges) {
                elf.set_pointer(&slot.start, base + range.start)?;
                elf.set_pointer(&slot.end, base + range.end)?;
            }
        }
        Ok(packed)
    }

    /// Where the one image of `binary` lies once that is rebuilt.
    fn new_image_range(&self, binary: &Node) -> Result<Range<u64>> {
        let old_range = image_range(binary, binary)?;
        let Some(stripped) = self.stripped(&self.blob(&binary.children[0])?) else {
            return Ok(old_range);
        };

        let start = binary.offload_headers()?[0].encode(stripped.len()).len() as u64;
        Ok(start..start + stripped.len())
    }
}

/// The descriptors that register the images of `section`. Fails unless that is all of its images,
/// and nothing else points at them.
pub(super) fn descriptors(section: &LoadedSection, elf: &LinkedElf) -> Result<Vec<Descriptor>> {
    let mut slots = slots(section)?;
    let lists = elf.pointers(&|target| slots.contains_key(&target), &section.device_sections);

    let mut descriptors = Vec::new();
    for list in lists {
        let address = list.address.wrapping_sub(SLOTS_IN_DESCRIPTOR);
        let count = u64::from(elf.read_u32(address).unwrap_or_default());
        let places = (0..count).map(|index| list.target + index * SLOT_SIZE);
        if count > 0 && places.clone().all(|place| slots.contains_key(&place)) {
            let slots = places.filter_map(|place| slots.remove(&place)).collect();
            descriptors.push(Descriptor { address, slots });
        }
    }

    let mut registered = BTreeSet::new();
    let mut known_pointers = BTreeSet::new();
    for slot in descriptors.iter().flat_map(|descriptor| &descriptor.slots) {
        registered.insert(slot.binary);
        known_pointers.extend([slot.start.address, slot.end.address]);
    }
    if registered.len() != section.node.children.len() {
        return Err(refusal(UNKNOWN_REGISTRATION));
    }

    // A pointer to either end of the section may be meant for its neighbour.
    let inside = section.addresses.start + 1..section.addresses.end;
    for pointer in section.pointers.iter().filter(|pointer| inside.contains(&pointer.target)) {
        if !pointer.is_guess() && !known_pointers.contains(&pointer.address) {
            return Err(stray_pointer(pointer));
        }
    }
    Ok(descriptors)
}

/// Each pair of pointers that spans one of the images, by its address.
fn slots(section: &LoadedSection) -> Result<BTreeMap<u64, Slot>> {
    let mut spans = BTreeMap::new();
    for (index, binary) in section.node.children.iter().enumerate() {
        let start = offset_in(section.node, binary)?;
        spans.insert((start, start + binary.data.size()), (index, true));

        if let Ok(image) = image_range(section.node, binary) {
            spans.insert((image.start, image.end), (index, false));
        }
    }

    let independent = section.pointers.iter().filter(|pointer| pointer.is_independent());
    let pointers: BTreeMap<_, _> = independent.map(|pointer| (pointer.address, *pointer)).collect();
    let mut slots = BTreeMap::new();
    for (&address, &start) in &pointers {
        if let Some(&end) = pointers.get(&address.wrapping_add(END_IN_SLOT))
            && let Some(&(binary, includes_header)) =
                spans.get(&(section.offset_of(&start), section.offset_of(&end)))
        {
            slots.insert(address, Slot { start, end, binary, includes_header });
        }
    }
    Ok(slots)
}

/// Where in `parent` the one image of `binary` lies.
fn image_range(parent: &Node, binary: &Node) -> Result<Range<u64>> {
    let [image] = &binary.children[..] else { return Err(refusal(UNKNOWN_REGISTRATION)) };
    let start = offset_in(parent, image)?;
    Ok(start..start + image.data.size())
}
