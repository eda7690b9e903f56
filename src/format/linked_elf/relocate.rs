//! Moves a section that has outgrown its place to a new segment at the end of the file.

use super::growth::Growth;
use super::headers::Segment;
use super::patches::Piece;
use super::shrink::Repacked;
use super::{LinkedElf, PAGE_SIZE};
use crate::format::{Result, malformed};
use object::elf;

/// The new segment starts with any of the loader's tables that must give way.
struct Place {
    segment: Segment,
    section_offset: u64,
}

impl Place {
    fn section_address(&self) -> u64 {
        self.segment.address + (self.section_offset - self.segment.offset)
    }
}

impl<'a> LinkedElf<'a> {
    /// Gives up the place of the section at `index`, and returns the address that
    /// [`relocate`](Self::relocate) will give it.
    pub fn vacate(&mut self, index: usize) -> Result<u64> {
        self.sections[index].data = &[];
        Ok(self.place_at_end()?.section_address())
    }

    /// The new file, with the pointers that have been set. The section's old place becomes zeros.
    pub fn relocate(mut self, repacked: Repacked) -> Result<Vec<Piece<'a>>> {
        let place = self.place_at_end()?;
        let growth = self.growth_for_one_segment()?;
        self.segments.retain(|segment| segment.kind != elf::PT_NULL);

        let section = &mut self.sections[repacked.index];
        let old_end = section.offset + section.size;
        self.patches.clear(growth.region.end.clamp(section.offset, old_end)..old_end);
        section.offset = place.section_offset;
        section.address = place.section_address();
        for (part, moved) in repacked.moves.iter().enumerate() {
            let range = section.offset + moved.new.start..section.offset + moved.new.end;
            self.patches.replace(range, Piece::Part { section: 0, part });
            section.size = moved.new.end;
        }

        let mut segment = place.segment;
        segment.file_size = section.offset + section.size - segment.offset;
        segment.memory_size = segment.file_size;
        self.move_symbols(&[repacked], &growth, &[]);

        let front = self.slide(&growth);
        self.evict(&growth, segment.offset, segment.address)?;

        // The loader wants its segments in the order of their addresses.
        let last_load = self.segments.iter().rposition(|other| other.kind == elf::PT_LOAD);
        self.segments.insert(last_load.map_or(0, |index| index + 1), segment);
        self.write_headers(front, &[]);
        self.patches.apply(self.bytes)
    }

    fn place_at_end(&self) -> Result<Place> {
        let alignment = self.granule();
        let ends = self.segments.iter().map(|segment| segment.address + segment.memory_size);
        let address = ends.max().unwrap_or(0).next_multiple_of(alignment);
        let offset = (self.bytes.len() as u64).next_multiple_of(alignment);

        let evicted_size = self.growth_for_one_segment()?.evicted_size;
        let segment = Segment {
            kind: elf::PT_LOAD,
            flags: elf::PF_R,
            offset,
            address,
            physical_address: address,
            file_size: 0,
            memory_size: 0,
            alignment,
        };
        Ok(Place { segment, section_offset: offset + evicted_size.next_multiple_of(PAGE_SIZE) })
    }

    fn growth_for_one_segment(&self) -> Result<Growth> {
        let used = self.segments.iter().filter(|segment| segment.kind != elf::PT_NULL).count();
        let Some(growth) = self.plan_growth(used + 1) else {
            malformed!("it has no room for another program header");
        };
        Ok(growth)
    }
}
