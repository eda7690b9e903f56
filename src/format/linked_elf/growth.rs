//! Makes room for more program headers, right behind the old ones.
//!
//! The table cannot go elsewhere, because GNU `strip` would move it back over whatever follows.
//! What follows is notes and the interpreter's name, and then the loader's tables. Only headers
//! point at the former, so they slide along; the build ID thus stays in the first page, which is
//! where a core dump finds it. Only `.dynamic` points at the latter, so one that is in the way is
//! evicted to the space that the fat binaries have freed.

use super::headers::{SEGMENT_HEADER_SIZE, Section};
use super::{LinkedElf, PAGE_SIZE};
use crate::format::{Result, malformed};
use object::{LittleEndian as LE, elf};
use std::mem::offset_of;
use std::ops::Range;

/// Enough for a note and for each of the loader's tables.
const ALIGNMENT: u64 = 8;
/// How many headers a section makes room for, if it is in their way.
const SPARE_HEADERS: u64 = 4;

/// The sections that must give way, by their indices.
#[derive(Default)]
pub struct Growth {
    pub distance: u64,
    pub slid: Vec<usize>,
    pub evicted: Vec<usize>,
    /// The part of the file that the table and those sections take up, now or afterwards.
    pub region: Range<u64>,
    /// The room that the evicted sections need, wherever it starts.
    pub evicted_size: u64,
}

impl LinkedElf<'_> {
    /// How many bytes at its start the section at `index` should give up. In a program that is not
    /// position-independent, lld and mold put device code right behind the table.
    pub fn room_wanted_from(&self, index: usize) -> u64 {
        let section = &self.sections[index];
        if section.offset >= PAGE_SIZE || self.plan_growth(self.segments.len() + 1).is_some() {
            return 0;
        }
        (SPARE_HEADERS * SEGMENT_HEADER_SIZE).next_multiple_of(section.alignment.max(ALIGNMENT))
    }

    /// How the table can come to have `count` entries; `None` if it cannot.
    pub(super) fn plan_growth(&self, count: usize) -> Option<Growth> {
        let start = self.header.e_phoff.get(LE);
        let old_size = u64::from(self.header.e_phnum.get(LE)) * SEGMENT_HEADER_SIZE;
        let distance = (count as u64 * SEGMENT_HEADER_SIZE).saturating_sub(old_size);
        let mut needed_until = start + old_size + distance;
        let mut growth = Growth { distance, region: start..needed_until, ..Growth::default() };
        if distance == 0 {
            return Some(growth);
        }

        for index in self.sections_from(start) {
            let section = &self.sections[index];
            let end = section.offset + section.size;
            if section.offset >= needed_until {
                break;
            } else if section.offset < start + old_size || section.alignment > ALIGNMENT {
                return None;
            } else if section.kind == elf::SHT_NOTE || section.name == b".interp" {
                growth.slid.push(index);
                needed_until = needed_until.max(end + distance);
            } else {
                self.dynamic_field_for(section)?;
                growth.evicted.push(index);
                growth.evicted_size += section.size + ALIGNMENT;
            }
            growth.region.end = growth.region.end.max(needed_until).max(end);
        }

        self.segments.iter().any(|segment| segment.loads(&growth.region)).then_some(growth)
    }

    /// The sections with contents that end after `offset`, in the order of the file.
    fn sections_from(&self, offset: u64) -> Vec<usize> {
        let mut indices = Vec::new();
        for (index, section) in self.sections.iter().enumerate() {
            if !section.data.is_empty() && section.offset + section.size > offset {
                indices.push(index);
            }
        }
        indices.sort_by_key(|&index| self.sections[index].offset);
        indices
    }

    /// The offset in the file at which `.dynamic` has the address of `table`.
    fn dynamic_field_for(&self, table: &Section) -> Option<u64> {
        let tag = match table.kind {
            elf::SHT_HASH => elf::DT_HASH,
            elf::SHT_GNU_HASH => elf::DT_GNU_HASH,
            elf::SHT_DYNSYM => elf::DT_SYMTAB,
            elf::SHT_STRTAB => elf::DT_STRTAB,
            elf::SHT_GNU_VERSYM => elf::DT_VERSYM,
            elf::SHT_GNU_VERDEF => elf::DT_VERDEF,
            elf::SHT_GNU_VERNEED => elf::DT_VERNEED,
            _ => return None,
        };

        let dynamic = self.sections.iter().find(|section| section.kind == elf::SHT_DYNAMIC)?;
        for (offset, entry) in dynamic.entries::<elf::Dyn64<LE>>() {
            if entry.d_tag.get(LE) == tag && entry.d_val.get(LE) == table.address {
                return Some(dynamic.offset + offset + offset_of!(elf::Dyn64<LE>, d_val) as u64);
            }
        }
        None
    }

    /// Moves the sections of `growth` that slide, and the segments that describe them. Returns the
    /// new contents of its region, with zeros where the table goes.
    pub(super) fn slide(&mut self, growth: &Growth) -> Vec<u8> {
        let mut region = vec![0; (growth.region.end - growth.region.start) as usize];

        // Going backwards, nothing is moved twice.
        for &index in growth.slid.iter().rev() {
            let section = &mut self.sections[index];
            for segment in &mut self.segments {
                if segment.kind != elf::PT_LOAD && segment.offset == section.offset {
                    segment.advance(growth.distance);
                }
            }

            section.offset += growth.distance;
            section.address += growth.distance;
            let start = (section.offset - growth.region.start) as usize;
            region[start..start + section.data.len()].copy_from_slice(section.data);
        }
        region
    }

    /// Moves the sections of `growth` that are evicted to `offset`, which is free and is mapped at
    /// `address`. Returns the offset at which they end.
    pub(super) fn evict(&mut self, growth: &Growth, offset: u64, address: u64) -> Result<u64> {
        let mut contents = Vec::new();
        for &index in &growth.evicted {
            let Some(field) = self.dynamic_field_for(&self.sections[index]) else {
                malformed!("its dynamic section is damaged");
            };
            let distance = (address + contents.len() as u64).next_multiple_of(ALIGNMENT) - address;

            let section = &mut self.sections[index];
            contents.resize(distance as usize, 0);
            contents.extend(self.patches.take(section.offset, section.data));
            section.offset = offset + distance;
            section.address = address + distance;
            self.patches.write(field, section.address.to_le_bytes().into());
        }

        let end = offset + contents.len() as u64;
        self.patches.write(offset, contents);
        Ok(end)
    }
}
