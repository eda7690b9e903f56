//! A section of a linked file, with the pointers that lead into it.

use super::refusal;
use crate::container::ContainerError;
use crate::container::node::{Node, NodeKind, Position};
use crate::format::linked_elf::{LinkedElf, Pointer};
use std::ops::Range;

/// HIP's and CUDA's.
const WRAPPER_MAGICS: [u32; 2] = [0x4849_5046, 0x4662_43b1];
const POINTER_IN_WRAPPER: u64 = 8;

/// A section of fat binaries, as the loader sees it.
pub(super) struct LoadedSection<'n, 'a> {
    pub node: &'n Node<'a>,
    pub addresses: Range<u64>,
    /// How much of its start the program headers would like to grow into.
    pub room: u64,
    /// All that point into it, or just past its end.
    pub pointers: Vec<Pointer>,
    /// The indices of the file's sections of device code, which hold no pointers.
    pub device_sections: Vec<usize>,
}

impl<'n, 'a> LoadedSection<'n, 'a> {
    /// `None` if `node`, a section of `file`, is not loaded.
    pub fn new(node: &'n Node<'a>, file: &Node, elf: &LinkedElf) -> Option<Self> {
        let index = section_index(node)?;
        let addresses = elf.addresses_of(index)?;

        // A section of data that also embeds fat binaries may well hold pointers.
        let mut device_sections = Vec::new();
        for section in file.children.iter().filter(|node| !matches!(node.kind, NodeKind::Embedded))
        {
            device_sections.extend(section_index(section));
        }

        let is_inside = |target| (addresses.start..=addresses.end).contains(&target);
        let pointers = elf.pointers(&is_inside, &device_sections);
        Some(Self { node, addresses, room: elf.room_wanted_from(index), pointers, device_sections })
    }

    pub fn offset_of(&self, pointer: &Pointer) -> u64 {
        pointer.target - self.addresses.start
    }
}

pub(super) fn stray_pointer(pointer: &Pointer) -> ContainerError {
    let Pointer { address, target, .. } = pointer;
    refusal(format_args!("the pointer at {address:#x} leads to {target:#x}, within a fat binary"))
}

pub(super) fn is_in_wrapper(pointer: &Pointer, elf: &LinkedElf) -> bool {
    let magic = elf.read_u32(pointer.address.wrapping_sub(POINTER_IN_WRAPPER));
    magic.is_some_and(|magic| WRAPPER_MAGICS.contains(&magic))
}

pub(super) fn section_index(section: &Node) -> Option<usize> {
    match section.position {
        Position::Section { index } => Some(index),
        _ => None,
    }
}
