//! Removes the DWARF sections of a linked code object. All that is loaded stays as it is.

use super::LinkedElf;
use super::headers::{SEGMENT_HEADER_SIZE, Section};
use super::patches::Piece;
use object::{LittleEndian as LE, bytes_of, elf};
use std::borrow::Cow;

const FILE_HEADER_SIZE: u64 = size_of::<elf::FileHeader64<LE>>() as u64;
/// No section that is only read from the file needs more.
const MAX_ALIGNMENT: u64 = 8;

/// `image` without its debug information; `None` if it has none, or is not a file that this can
/// be done to. A cubin is not, since NVIDIA's own sections refer to others in ways that we do not know.
pub fn without_debug_info(image: &[u8]) -> Option<Vec<Piece<'_>>> {
    let file = LinkedElf::parse(image).ok()?;
    let first_debug = file.sections.iter().position(is_debug_info)?;

    // Linkers put these sections last, so no index that the loader sees has to change.
    let (kept, rest) = file.sections.split_at(first_debug);
    let is_cubin = file.header.e_machine.get(LE) == elf::EM_CUDA;
    if is_cubin || kept.is_empty() || rest.iter().any(Section::is_loaded) {
        return None;
    }
    file.strip()
}

fn is_debug_info(section: &Section) -> bool {
    let name = section.name.strip_prefix(b".rela").unwrap_or(section.name);
    !section.is_loaded() && (name.starts_with(b".debug_") || name.starts_with(b".zdebug_"))
}

impl<'a> LinkedElf<'a> {
    fn strip(mut self) -> Option<Vec<Piece<'a>>> {
        let new_indices = self.remove_debug_sections();
        let names_index = (*new_indices.get(usize::from(self.header.e_shstrndx.get(LE).0))?)?;
        let mut names = self.new_names(names_index);

        let loaded = self.bytes.get(FILE_HEADER_SIZE as usize..self.loaded_size() as usize)?;
        let mut pieces = vec![Piece::Bytes(loaded.into())];
        let mut end = self.loaded_size();
        for (index, section) in self.sections.iter_mut().enumerate().skip(1) {
            if section.is_loaded() {
                continue;
            }
            let mut data = Cow::Borrowed(section.data);
            if section.kind == elf::SHT_SYMTAB {
                data = renumbered_symbols(section, &new_indices).into();
            } else if let Some(names) = names.take_if(|_| index == usize::from(names_index)) {
                data = names.into();
            }

            section.offset = end.next_multiple_of(section.alignment.clamp(1, MAX_ALIGNMENT));
            section.size = data.len() as u64;
            pieces.extend([Piece::Zeros(section.offset - end), Piece::Bytes(data)]);
            end = section.offset + section.size;
        }

        let table_offset = end.next_multiple_of(MAX_ALIGNMENT);
        let table = self.sections.iter().flat_map(Section::encode).collect();
        pieces.extend([Piece::Zeros(table_offset - end), Piece::Bytes(table)]);

        self.header.e_shoff.set(LE, table_offset);
        self.header.e_shnum.set(LE, self.sections.len() as u16);
        self.header.e_shstrndx.set(LE, elf::SymbolSection(names_index));
        pieces.insert(0, Piece::Bytes(bytes_of(&self.header).to_vec().into()));
        Some(pieces)
    }

    /// Returns the new index of each old section.
    fn remove_debug_sections(&mut self) -> Vec<Option<u16>> {
        let mut new_indices = Vec::new();
        let mut count = 0;
        for section in &self.sections {
            let is_kept = !is_debug_info(section);
            new_indices.push(is_kept.then_some(count));
            count += u16::from(is_kept);
        }

        self.sections.retain(|section| !is_debug_info(section));
        let renumbered = |index: u32| new_indices.get(index as usize).copied().flatten();
        for section in &mut self.sections {
            section.link = renumbered(section.link).unwrap_or_default().into();
            if section.kind == elf::SHT_RELA {
                section.info = renumbered(section.info).unwrap_or_default().into();
            }
        }
        new_indices
    }

    /// A table of the names that are left, unless symbols have their names in the old one too.
    fn new_names(&mut self, names_index: u16) -> Option<Vec<u8>> {
        if self.sections.iter().any(|section| section.link == u32::from(names_index)) {
            return None;
        }

        let mut names = Vec::new();
        for section in &mut self.sections {
            section.name_offset = names.len() as u32;
            names.extend(section.name);
            names.push(0);
        }
        Some(names)
    }

    /// The length of the file's start that has everything for the loader.
    fn loaded_size(&self) -> u64 {
        let table_size = self.segments.len() as u64 * SEGMENT_HEADER_SIZE;
        let mut size = self.header.e_phoff.get(LE) + table_size;
        for segment in &self.segments {
            size = size.max(segment.in_file().end);
        }
        for section in self.sections.iter().filter(|section| section.is_loaded()) {
            if section.kind != elf::SHT_NOBITS {
                size = size.max(section.offset + section.size);
            }
        }
        size
    }
}

/// A symbol of a removed section becomes absolute, so that the others keep their indices.
fn renumbered_symbols(table: &Section, new_indices: &[Option<u16>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (_, old) in table.entries::<elf::Sym64<LE>>() {
        let mut symbol = *old;
        if let Some(index) = new_indices.get(usize::from(symbol.st_shndx.get(LE).0)) {
            symbol.st_shndx.set(LE, index.map_or(elf::SHN_ABS, elf::SymbolSection));
        }
        bytes.extend(bytes_of(&symbol));
    }
    bytes
}
