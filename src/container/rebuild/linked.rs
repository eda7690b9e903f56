//! Rebuilds a program or a shared library, and mends its pointers to the fat binaries that move.
//!
//! HIP and CUDA register a fat binary through a wrapper in the file's data:
//!
//! ```c
//! struct { uint32_t magic, version; const void *fat_binary, *unused; }
//! ```
//!
//! Compilers refer to such a fat binary in no other way, so it can move. One without a wrapper may
//! have its address in an instruction, as for `cuModuleLoadData`. It shrinks where it is.

use super::loaded::{LoadedSection, is_in_wrapper, section_index, stray_pointer};
use super::packing::{self, DOES_NOT_FIT, Packed};
use super::{Rebuilder, fat_binary, openmp, refusal};
use crate::container::Result;
use crate::container::node::{Node, NodeKind};
use crate::format::linked_elf::{LinkedElf, Repacked};
use crate::format::moves::moved;
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use std::collections::BTreeSet;

pub(super) const IS_DPCPP: &str = "the descriptors of Intel's DPC++ point at each image";

impl Rebuilder<'_> {
    pub(super) fn linked_file(&self, linked: &Node) -> Result<Option<Rope>> {
        let mut changed = Vec::new();
        for section in &linked.children {
            let parts = match section.kind {
                NodeKind::FatBinaries | NodeKind::OffloadBinaries => {
                    self.children(section, |fat_binary| self.fat_binary(fat_binary))?
                }
                NodeKind::DpcppImages => self.refuse_to_drop(section, IS_DPCPP)?,
                _ => self.refuse_to_drop(section, "it has device code that was never linked")?,
            };
            changed.extend(parts.map(|parts| (section, parts)));
        }
        if changed.is_empty() {
            return Ok(None);
        }

        let file = self.blob(linked)?;
        let mut elf = LinkedElf::parse(&file).map_err(refusal)?;
        if let [(section, parts)] = &changed[..]
            && !self.edits.added.is_empty()
            && let Some(loaded) = LoadedSection::new(section, linked, &elf)
        {
            let packed = Packed::new(section, parts.clone(), &|_| true)?;
            if packed.size() > section.data.size() {
                return relocated(&loaded, packed, elf, &file).map(Some);
            }
        }

        let mut repacked = Vec::new();
        let mut all_parts = Vec::new();
        for (section, parts) in changed {
            let packed = match LoadedSection::new(section, linked, &elf) {
                Some(loaded) if openmp::has_offload_binaries(section) => {
                    self.pack_openmp(&loaded, parts, &mut elf)?
                }
                Some(loaded) => pack_wrapped(&loaded, parts, &mut elf)?,
                // No loaded code can refer to a section that is not loaded itself.
                None => Packed::new(section, parts, &|_| true)?,
            };
            if packed.size() > section.data.size() {
                return Err(refusal(DOES_NOT_FIT));
            }
            repacked.extend(
                section_index(section).map(|index| Repacked { index, moves: packed.moves }),
            );
            all_parts.push(packed.parts);
        }

        let shrunk = elf.shrink(repacked).map_err(refusal)?;
        self.add_stranded(shrunk.stranded);
        Ok(Some(fat_binary::join(shrunk.pieces, &file, &all_parts)))
    }
}

fn pack_wrapped(section: &LoadedSection, parts: Vec<Rope>, elf: &mut LinkedElf) -> Result<Packed> {
    let starts = packing::starts(section.node)?;
    let mut wrapped = BTreeSet::new();
    let mut pinned = BTreeSet::new();
    for pointer in &section.pointers {
        let offset = section.offset_of(pointer);
        if is_in_wrapper(pointer, elf) && pointer.can_follow() {
            wrapped.insert(offset);
        } else if pointer.is_guess() || !pointer.can_follow() {
            pinned.insert(offset);
        }
    }

    let can_move = |offset| wrapped.contains(&offset) && !pinned.contains(&offset);
    let packed = Packed::after(section.room, section.node, parts, &can_move)?;
    for pointer in &section.pointers {
        let offset = section.offset_of(pointer);
        if starts.contains(&offset) {
            elf.set_pointer(pointer, section.addresses.start + moved(&packed.moves, offset))?;
        } else if !pointer.is_guess() && packed.moves.iter().any(|part| part.old.contains(&offset))
        {
            return Err(stray_pointer(pointer));
        }
    }
    Ok(packed)
}

/// The file with `section` at its end, where there is room for added images.
fn relocated(
    section: &LoadedSection,
    packed: Packed,
    mut elf: LinkedElf,
    file: &Blob,
) -> Result<Rope> {
    let Some(index) = section_index(section.node) else { return Err(refusal(DOES_NOT_FIT)) };
    let address = elf.vacate(index).map_err(refusal)?;
    let starts = packing::starts(section.node)?;
    let mut wrapped = BTreeSet::new();
    for pointer in &section.pointers {
        let offset = section.offset_of(pointer);
        if starts.contains(&offset) && is_in_wrapper(pointer, &elf) && pointer.can_follow() {
            elf.set_pointer(pointer, address + moved(&packed.moves, offset))?;
            wrapped.insert(offset);
        } else if !pointer.is_guess() && section.addresses.contains(&pointer.target) {
            return Err(stray_pointer(pointer));
        }
    }

    if wrapped != starts {
        return Err(refusal(
            "its fat binaries have grown, and one that is not registered cannot move",
        ));
    }
    let pieces = elf.relocate(Repacked { index, moves: packed.moves }).map_err(refusal)?;
    Ok(fat_binary::join(pieces, file, &[packed.parts]))
}
