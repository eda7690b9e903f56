//! Gives sections their new contents, and cuts the space that those leave free out of the file.

use super::growth::Growth;
use super::headers::{SECTION_HEADER_SIZE, SEGMENT_HEADER_SIZE, Section};
use super::patches::Piece;
use super::{LinkedElf, PAGE_SIZE};
use crate::format::moves::{Move, moved_range};
use crate::format::{Result, malformed};
use object::{LittleEndian as LE, bytes_of, elf};
use std::cmp::Reverse;
use std::ops::Range;

/// Each cut costs every process a mapping.
const MAX_CUTS: usize = 32;
/// A cut in the middle of a section makes two of it, which is not worth doing for less.
const MIN_INNER_CUT: u64 = 64 << 10;

/// A loaded section whose parts have been packed anew.
pub struct Repacked {
    pub index: usize,
    /// In order, and within the old size of the section.
    pub moves: Vec<Move>,
}

pub struct Shrunk<'a> {
    pub pieces: Vec<Piece<'a>>,
    /// The free bytes that stay in the file as zeros, because no segment could be added.
    pub stranded: u64,
}

/// Free space in a section, as offsets in the old file.
#[derive(Clone)]
struct Hole {
    section: usize,
    range: Range<u64>,
    /// Contents of the section follow it.
    is_inner: bool,
}

/// A section that was split off another, and has what lay at `from` and beyond in that one.
pub struct SplitOff {
    section: usize,
    from: u64,
    new_section: usize,
}

impl<'a> LinkedElf<'a> {
    /// The new file, with the pointers that have been set.
    pub fn shrink(mut self, mut repacked: Vec<Repacked>) -> Result<Shrunk<'a>> {
        // A linker may leave spare program headers, for just this purpose.
        self.segments.retain(|segment| segment.kind != elf::PT_NULL);

        let mut trimmed = Vec::new();
        let mut holes = Vec::new();
        for (position, section) in repacked.iter_mut().enumerate() {
            trimmed.push(self.trim_start(section));
            holes.extend(self.place_parts(position, section)?);
        }
        holes.sort_by_key(|hole| Reverse(self.gain(hole)));
        let (count, growth) = self.plan_cuts(&holes)?;
        let (to_cut, to_clear) = holes.split_at_mut(count);

        let stranded =
            if count == 0 { to_clear.iter().map(|hole| self.gain(hole)).sum() } else { 0 };
        for hole in to_clear {
            self.patches.clear(hole.range.clone());
        }
        for range in trimmed {
            self.patches.clear(growth.region.end.clamp(range.start, range.end)..range.end);
        }

        let split_off = self.number_split_sections(to_cut);
        self.move_symbols(&repacked, &growth, &split_off);
        self.resize_sections(&repacked, &split_off);

        let front = self.slide(&growth);
        if let Some(largest) = to_cut.first_mut() {
            let section = &self.sections[largest.section];
            let address = section.address + (largest.range.start - section.offset);
            largest.range.start = self.evict(&growth, largest.range.start, address)?;
        }

        let mut cuts = Vec::new();
        for hole in to_cut {
            cuts.push(self.cut(&hole.range)?);
        }
        self.write_headers(front, &cuts);
        Ok(Shrunk { pieces: self.patches.apply(self.bytes)?, stranded })
    }

    /// Makes the section start with its first part, and returns what it has given up of the file.
    fn trim_start(&mut self, repacked: &mut Repacked) -> Range<u64> {
        let section = &mut self.sections[repacked.index];
        let starts = repacked.moves.iter().map(|part| part.new.start);
        let distance = starts.min().unwrap_or_default().min(section.size);
        for part in &mut repacked.moves {
            part.new = part.new.start - distance..part.new.end - distance;
        }

        section.offset += distance;
        section.address += distance;
        section.size -= distance;
        section.offset - distance..section.offset
    }

    /// Reserves the new place of each part, and returns the space that is left.
    fn place_parts(&mut self, position: usize, repacked: &Repacked) -> Result<Vec<Hole>> {
        let section = &self.sections[repacked.index];
        let hole = |range: Range<u64>, is_inner| Hole {
            section: repacked.index,
            range: section.offset + range.start..section.offset + range.end,
            is_inner,
        };

        let mut holes = Vec::new();
        let mut end = 0;
        for (part, Move { new, .. }) in repacked.moves.iter().enumerate() {
            if new.start < end || new.end > section.size {
                malformed!("the new contents of a section do not fit in it");
            }
            if !new.is_empty() {
                holes.push(hole(end..new.start, true));
                let place = section.offset + new.start..section.offset + new.end;
                self.patches.replace(place, Piece::Part { section: position, part });
                end = new.end;
            }
        }
        holes.push(hole(end..section.size, false));
        Ok(holes)
    }

    /// The loader needs each segment's offset and address to be equal modulo its alignment, so
    /// only multiples of that can leave the file.
    pub(super) fn granule(&self) -> u64 {
        let loads = self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD);
        loads.map(|segment| segment.alignment).fold(PAGE_SIZE, u64::max)
    }

    /// How many bytes a cut of `hole` would save, or 0 if it must stay.
    fn gain(&self, hole: &Hole) -> u64 {
        let Range { start, end } = hole.range;
        let gain = (end - start) / self.granule() * self.granule();

        // Neither a section nor a segment may be left empty.
        let is_at_start = start == self.sections[hole.section].offset;
        let mut others = self.segments.iter().filter(|segment| segment.kind != elf::PT_LOAD);
        let is_shared = others.any(|other| other.offset < end && start < other.in_file().end);
        let is_loaded = self.segments.iter().any(|segment| segment.loads(&hole.range));
        if is_at_start || is_shared || !is_loaded || (hole.is_inner && gain < MIN_INNER_CUT) {
            return 0;
        }
        gain
    }

    /// How many of `holes`, the largest first, can be cut, and how their headers find room.
    fn plan_cuts(&self, holes: &[Hole]) -> Result<(usize, Growth)> {
        let worthwhile = holes.iter().take(MAX_CUTS).take_while(|hole| self.gain(hole) > 0).count();
        for count in (0..=worthwhile).rev() {
            let added = holes[..count].iter().filter(|hole| !self.ends_a_segment(hole)).count();
            let Some(growth) = self.plan_growth(self.segments.len() + added) else { continue };

            // Evicted sections go into the largest hole, which must still be worth its cut.
            let has_room = |largest: &Hole| {
                largest.range.end - largest.range.start >= growth.evicted_size + self.granule()
            };
            if holes[..count].first().is_none_or(has_room) {
                return Ok((count, growth));
            }
        }
        malformed!("its program headers are damaged")
    }

    fn ends_a_segment(&self, hole: &Hole) -> bool {
        let segment = self.segments.iter().find(|segment| segment.loads(&hole.range));
        segment.is_some_and(|segment| segment.offset + segment.memory_size == hole.range.end)
    }

    /// New sections go at the end of the table, so that no index changes.
    fn number_split_sections(&self, cut: &[Hole]) -> Vec<SplitOff> {
        let mut inner: Vec<_> = cut.iter().filter(|hole| hole.is_inner).collect();
        inner.sort_by_key(|hole| hole.range.start);

        let mut split_off = Vec::new();
        for hole in inner {
            split_off.push(SplitOff {
                section: hole.section,
                from: hole.range.end - self.sections[hole.section].offset,
                new_section: self.sections.len() + split_off.len(),
            });
        }
        split_off
    }

    pub(super) fn move_symbols(
        &mut self,
        repacked: &[Repacked],
        growth: &Growth,
        split_off: &[SplitOff],
    ) {
        for table in &self.sections {
            if table.kind != elf::SHT_SYMTAB && table.kind != elf::SHT_DYNSYM {
                continue;
            }
            for (offset, old) in table.entries::<elf::Sym64<LE>>() {
                let index = usize::from(old.st_shndx.get(LE).0);
                let mut new = *old;
                if growth.slid.contains(&index) {
                    new.st_value.set(LE, old.st_value.get(LE).wrapping_add(growth.distance));
                } else if let Some(section) = repacked.iter().find(|section| section.index == index)
                {
                    move_symbol(&mut new, &self.sections[index], section, split_off);
                }

                if bytes_of(&new) != bytes_of(old) {
                    self.patches.write(table.offset + offset, bytes_of(&new).to_vec());
                }
            }
        }
    }

    fn resize_sections(&mut self, repacked: &[Repacked], split_off: &[SplitOff]) {
        // The end of the parts that start within `range` of a section.
        let end_within = |index: usize, range: Range<u64>| {
            let section = repacked.iter().filter(|section| section.index == index);
            let parts = section.flat_map(|section| &section.moves).map(|part| &part.new);
            let within = parts.filter(|part| !part.is_empty() && range.contains(&part.start));
            within.map(|part| part.end).max().unwrap_or(range.start)
        };
        let next_split = |index: usize, after: u64| {
            let next = split_off.iter().find(|split| split.section == index && split.from > after);
            next.map_or(u64::MAX, |split| split.from)
        };

        for &SplitOff { section: index, from, .. } in split_off {
            let mut section = self.sections[index].clone();
            section.address += from;
            section.offset += from;
            section.size = end_within(index, from..next_split(index, from)) - from;
            section.alignment = section.alignment.min(1 << section.address.trailing_zeros());
            self.sections.push(section);
        }
        for &Repacked { index, .. } in repacked {
            self.sections[index].size = end_within(index, 0..next_split(index, 0));
        }
    }

    /// Splits the segment around `hole`, and returns the part of the hole that leaves the file.
    fn cut(&mut self, hole: &Range<u64>) -> Result<Range<u64>> {
        let Some(index) = self.segments.iter().position(|segment| segment.loads(hole)) else {
            malformed!("no segment has the section at offset {}", hole.start);
        };

        let head = &mut self.segments[index];
        let mut tail = head.clone();
        let distance = hole.end - head.offset;
        tail.advance(distance);
        tail.file_size -= distance;
        tail.memory_size -= distance;

        head.file_size = hole.start - head.offset;
        head.memory_size = head.file_size;
        if tail.memory_size > 0 {
            self.segments.insert(index + 1, tail);
        }

        let start = hole.start + (hole.end - hole.start) % self.granule();
        self.patches.clear(hole.start..start);
        self.patches.cut(start..hole.end);
        Ok(start..hole.end)
    }

    /// `front` is the region that starts with the program headers.
    pub(super) fn write_headers(&mut self, mut front: Vec<u8>, cuts: &[Range<u64>]) {
        let new_offset = |offset: u64| {
            let removed = cuts.iter().map(|cut| offset.clamp(cut.start, cut.end) - cut.start);
            offset - removed.sum::<u64>()
        };

        let table_size = self.segments.len() as u64 * SEGMENT_HEADER_SIZE;
        let mut program_headers = Vec::new();
        for segment in &mut self.segments {
            segment.offset = new_offset(segment.offset);
            if segment.kind == elf::PT_PHDR {
                segment.file_size = table_size;
                segment.memory_size = table_size;
            }
            program_headers.extend(segment.encode());
        }
        front.splice(..program_headers.len().min(front.len()), program_headers);
        let front_offset = self.header.e_phoff.get(LE);
        self.patches.write(front_offset, front);

        let mut section_headers = Vec::new();
        for section in &mut self.sections {
            section.offset = new_offset(section.offset);
            section_headers.extend(section.encode());
        }
        let table_offset = self.place_for_section_headers();
        self.patches.write(table_offset, section_headers);

        self.header.e_phoff.set(LE, new_offset(front_offset));
        self.header.e_shoff.set(LE, new_offset(table_offset));
        self.header.e_phnum.set(LE, self.segments.len() as u16);
        self.header.e_shnum.set(LE, self.sections.len() as u16);
        self.patches.write(0, bytes_of(&self.header).to_vec());
    }

    /// The old place, unless the table has grown and something follows it.
    fn place_for_section_headers(&self) -> u64 {
        let offset = self.header.e_shoff.get(LE);
        let old_count = usize::from(self.header.e_shnum.get(LE));
        let length = self.bytes.len() as u64;
        let is_last = offset + old_count as u64 * SECTION_HEADER_SIZE == length;
        if is_last || self.sections.len() == old_count {
            offset
        } else {
            length.next_multiple_of(8)
        }
    }
}

fn move_symbol(
    symbol: &mut elf::Sym64<LE>,
    home: &Section,
    section: &Repacked,
    split_off: &[SplitOff],
) {
    let Some(start) = symbol.st_value.get(LE).checked_sub(home.old_address) else { return };
    let new = moved_range(&section.moves, start..start.saturating_add(symbol.st_size.get(LE)));
    symbol.st_value.set(LE, home.address.wrapping_add(new.start));
    symbol.st_size.set(LE, new.end - new.start);

    let mut splits = split_off.iter().filter(|split| split.section == section.index);
    if let Some(split) = splits.rfind(|split| split.from <= new.start) {
        symbol.st_shndx.set(LE, elf::SymbolSection(split.new_section as u16));
    }
}
