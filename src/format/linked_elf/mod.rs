//! Makes a program or a shared library smaller, without linking it again.
//!
//! Host code finds its data by PC-relative addresses, so no address of code or data may change.
//! Offsets in the file may. When a section's contents shrink, the segment around it is split in
//! two, and the pages in between leave the file:
//!
//! ```text
//! before   file and memory   [ .rodata | .hip_fatbin                  | .eh_frame ]
//! after    memory            [ .rodata | .hip_fatbin ]   not mapped   [ .eh_frame ]
//!          file              [ .rodata | .hip_fatbin ][ .eh_frame ]
//! ```
//!
//! | File | Its job |
//! |---|---|
//! | `pointers.rs` | Find and change the pointers in the file's data |
//! | `shrink.rs` | Choose the holes, and split sections and segments around them |
//! | `growth.rs` | Make room for the added program headers |
//! | `relocate.rs` | Move a section that has grown to the end |
//! | `patches.rs` | Describe the new file as changes to the old one |
//! | `strip.rs` | Remove the debug information of a code object |

mod growth;
mod headers;
mod patches;
mod pointers;
mod relocate;
mod shrink;
mod strip;

pub use patches::Piece;
pub use pointers::Pointer;
pub use shrink::Repacked;
pub use strip::without_debug_info;

use super::{Result, malformed, slice};
use headers::{Section, Segment};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use patches::Patches;
use std::ops::Range;

pub const PAGE_SIZE: u64 = 4096;
/// No address or size that a loader would take is as large, and the sum of a few cannot overflow.
const MAX_VALUE: u64 = 1 << 56;
/// Sections that we add must still be numbered below the reserved indices.
const MAX_SECTIONS: usize = 0xfe00;
const MAX_SEGMENTS: usize = 1000;

/// A 64-bit, little-endian ELF file with program headers. Every host of a GPU has such files.
pub struct LinkedElf<'a> {
    bytes: &'a [u8],
    header: elf::FileHeader64<LE>,
    segments: Vec<Segment>,
    sections: Vec<Section<'a>>,
    patches: Patches,
}

impl<'a> LinkedElf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let Ok(header) = elf::FileHeader64::<LE>::parse(bytes) else {
            malformed!("it is not a 64-bit ELF file");
        };
        if !header.is_little_endian() || header.endian().is_err() {
            malformed!("it is not a little-endian ELF file");
        }

        let segments: Vec<_> =
            header.program_headers(LE, bytes)?.iter().map(Segment::new).collect();
        let table = header.sections(LE, bytes)?;
        let mut sections = Vec::new();
        for section in table.iter() {
            let name = table.section_name(LE, section)?;
            sections.push(Section::new(section, name, section.data(LE, bytes)?));
        }

        let file = Self { bytes, header: *header, segments, sections, patches: Patches::default() };
        file.check_headers()?;
        Ok(file)
    }

    fn check_headers(&self) -> Result<()> {
        let has_usual_counts = self.sections.len() == usize::from(self.header.e_shnum.get(LE))
            && (1..MAX_SECTIONS).contains(&self.sections.len())
            && (1..MAX_SEGMENTS).contains(&self.segments.len());
        if !has_usual_counts {
            let (sections, segments) = (self.sections.len(), self.segments.len());
            malformed!("it has {sections} sections and {segments} segments");
        }

        for segment in &self.segments {
            slice(self.bytes, segment.offset, segment.file_size, "a segment")?;
            let is_too_large = segment.address.max(segment.memory_size) > MAX_VALUE;
            let is_bad_load = segment.kind == elf::PT_LOAD
                && (segment.memory_size < segment.file_size
                    || !segment.alignment.max(1).is_power_of_two());
            if is_too_large || is_bad_load {
                malformed!("the segment at offset {} is damaged", segment.offset);
            }
        }
        for section in &self.sections {
            let values = [section.address, section.offset, section.size, section.alignment];
            if values.iter().any(|&value| value > MAX_VALUE) {
                malformed!("the section at offset {} is damaged", section.offset);
            }
        }
        Ok(())
    }

    /// The addresses of the section at `index`; `None` if the loader does not map it.
    pub fn addresses_of(&self, index: usize) -> Option<Range<u64>> {
        let section = self.sections.get(index).filter(|section| section.is_loaded())?;
        let is_mapped = self.offset_of(section.address, section.size) == Some(section.offset);
        is_mapped.then_some(section.address..section.address + section.size)
    }

    /// Where in the file the loader finds the `size` bytes at `address`.
    pub fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        for segment in self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD) {
            if let Some(distance) = address.checked_sub(segment.address)
                && distance.saturating_add(size) <= segment.file_size
            {
                return Some(segment.offset + distance);
            }
        }
        None
    }

    pub fn read_u32(&self, address: u64) -> Option<u32> {
        self.read(address).map(u32::from_le_bytes)
    }

    pub fn write_u32(&mut self, address: u64, value: u32) -> Result<()> {
        self.write(address, &value.to_le_bytes())
    }

    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let offset = self.offset_of(address, N as u64)?;
        self.bytes[offset as usize..].first_chunk().copied()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let Some(offset) = self.offset_of(address, bytes.len() as u64) else {
            malformed!("no segment has the address {address:#x}");
        };
        self.patches.write(offset, bytes.to_vec());
        Ok(())
    }
}
