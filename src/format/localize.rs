//! Makes the hidden functions of a 64-bit, little-endian ELF object local.
//!
//! Local symbols must come first in the table. So the symbols are sorted again, and whatever names
//! one by its index is mended. No section changes its size or its place.

use super::{Error, Result, malformed};
use object::elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Pod, bytes_of_slice};

/// `SHT_LLVM_ADDRSIG`. A linker passes over such a section if its link to the symbols is cleared.
const ADDRESS_SIGNIFICANCE: elf::SectionType = elf::SectionType(0x6FFF_4C03);

pub fn hidden_functions(object: &[u8]) -> Result<Vec<u8>> {
    let header = FileHeader64::<LE>::parse(object)?;
    let mut sections = header.section_headers(LE, object)?.to_vec();
    let mut copy = object.to_vec();
    let Some(table) = sections.iter().position(|section| section.sh_type(LE) == elf::SHT_SYMTAB)
    else {
        return Ok(copy);
    };

    let mut symbols: Vec<Sym64<LE>> = sections[table].data_as_array(LE, object)?.to_vec();
    if !symbols.iter().any(is_hidden_function) {
        return Ok(copy);
    }
    for symbol in symbols.iter_mut().filter(|symbol| is_hidden_function(symbol)) {
        symbol.set_st_info(elf::STB_LOCAL, elf::STT_FUNC);
    }

    let mut old_indices: Vec<usize> = (0..symbols.len()).collect();
    old_indices.sort_by_key(|&index| !symbols[index].is_local());
    let mut new_indices = vec![0; symbols.len()];
    for (new, &old) in old_indices.iter().enumerate() {
        new_indices[old] = new as u32;
    }

    let sorted: Vec<_> = old_indices.iter().map(|&index| symbols[index]).collect();
    overwrite(&mut copy, sections[table].sh_offset(LE), &sorted);
    sections[table].sh_info.set(LE, sorted.partition_point(Sym::is_local) as u32);

    for section in sections.iter_mut().filter(|section| section.sh_link(LE) as usize == table) {
        match section.sh_type(LE) {
            elf::SHT_RELA => {
                let relocations = renumbered(section, object, &new_indices)?;
                overwrite(&mut copy, section.sh_offset(LE), &relocations);
            }
            ADDRESS_SIGNIFICANCE => section.sh_link.set(LE, 0),
            kind => malformed!("a section of type {kind:?} refers to the object's symbols"),
        }
    }
    overwrite(&mut copy, header.e_shoff(LE), &sections);
    Ok(copy)
}

fn is_hidden_function(symbol: &Sym64<LE>) -> bool {
    !symbol.is_local()
        && !symbol.is_undefined(LE)
        && symbol.st_type() == elf::STT_FUNC
        && symbol.st_visibility() == elf::STV_HIDDEN
}

fn renumbered(
    section: &SectionHeader64<LE>,
    object: &[u8],
    new_indices: &[u32],
) -> Result<Vec<Rela64<LE>>> {
    let mut relocations: Vec<Rela64<LE>> = section.data_as_array(LE, object)?.to_vec();
    for relocation in &mut relocations {
        let symbol = new_indices.get(relocation.r_sym(LE, false) as usize);
        let symbol = symbol.ok_or_else(|| Error("a relocation names no symbol".into()))?;
        relocation.set_r_info(LE, false, *symbol, relocation.r_type(LE, false));
    }
    Ok(relocations)
}

/// `records` were read from `offset`, so they fit there.
fn overwrite<T: Pod>(file: &mut [u8], offset: u64, records: &[T]) {
    let bytes = bytes_of_slice(records);
    file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
}
