//! What refers into a section of an object. Unlike in a linked file, all of it can be found.

use super::{Editor, symbols_in};
use crate::format::moves::{Move, moved, moved_range};
use object::elf::{self, Rela64, Sym64};
use object::{Endianness, slice_from_bytes, slice_from_bytes_mut};
use std::collections::BTreeSet;

impl Editor<'_> {
    /// The offsets in the section at `index` that symbols and relocations name; `None` if the
    /// object has tables that we do not read.
    pub fn references_to(&self, index: usize) -> Option<BTreeSet<u64>> {
        let mut kinds = self.sections.iter().map(|section| section.kind);
        let unread = [elf::SHT_REL, elf::SHT_CREL, elf::SHT_SYMTAB_SHNDX];
        if !self.is_64() || kinds.any(|kind| unread.contains(&kind)) {
            return None;
        }

        let values = self.symbol_values_in(index);
        let mut references: BTreeSet<_> = values.iter().flatten().copied().collect();
        for section in self.sections.iter().filter(|section| section.kind == elf::SHT_RELA) {
            let count = section.data.len() / size_of::<Rela64<Endianness>>();
            for relocation in slice_from_bytes::<Rela64<_>>(&section.data, count).ok()?.0 {
                if let Some(value) = symbol_value(relocation, &values, self.endian) {
                    references
                        .insert(value.wrapping_add_signed(relocation.r_addend.get(self.endian)));
                }
            }
        }
        Some(references)
    }

    /// Makes the symbols and the relocations follow the parts of the section at `index`.
    pub fn move_references(&mut self, index: usize, moves: &[Move]) {
        let Some(table) = self.symbol_table().filter(|_| self.is_64()) else { return };
        if moves.iter().any(|part| part.old.start != part.new.start) {
            self.move_addends(index, moves);
        }

        let endian = self.endian;
        for symbol in symbols_in::<Sym64<Endianness>>(self.sections[table].data.to_mut()) {
            if usize::from(symbol.st_shndx.get(endian).0) == index {
                let start = symbol.st_value.get(endian);
                let new =
                    moved_range(moves, start..start.saturating_add(symbol.st_size.get(endian)));
                symbol.st_value.set(endian, new.start);
                symbol.st_size.set(endian, new.end - new.start);
            }
        }
    }

    fn move_addends(&mut self, index: usize, moves: &[Move]) {
        let endian = self.endian;
        let values = self.symbol_values_in(index);
        for section in self.sections.iter_mut().filter(|section| section.kind == elf::SHT_RELA) {
            let count = section.data.len() / size_of::<Rela64<Endianness>>();
            let relocations = slice_from_bytes_mut::<Rela64<_>>(section.data.to_mut(), count);
            for relocation in relocations.unwrap_or_default().0 {
                let Some(value) = symbol_value(relocation, &values, endian) else { continue };
                let target = value.wrapping_add_signed(relocation.r_addend.get(endian));
                let addend = moved(moves, target).wrapping_sub(moved(moves, value));
                relocation.r_addend.set(endian, addend as i64);
            }
        }
    }

    /// For each symbol, its value if it is in the section at `index`.
    fn symbol_values_in(&self, index: usize) -> Vec<Option<u64>> {
        let Some(table) = self.symbol_table() else { return Vec::new() };
        let bytes = &self.sections[table].data;
        let count = bytes.len() / size_of::<Sym64<Endianness>>();

        let mut values = Vec::new();
        for symbol in slice_from_bytes::<Sym64<Endianness>>(bytes, count).unwrap_or_default().0 {
            let is_inside = usize::from(symbol.st_shndx.get(self.endian).0) == index;
            values.push(is_inside.then(|| symbol.st_value.get(self.endian)));
        }
        values
    }
}

fn symbol_value(
    relocation: &Rela64<Endianness>,
    values: &[Option<u64>],
    endian: Endianness,
) -> Option<u64> {
    *values.get(relocation.r_sym(endian, false) as usize)?
}
