//! The pointers in a linked file's data. Those in its code cannot be found.

use super::LinkedElf;
use super::headers::Section;
use crate::format::Result;
use object::read::elf::RelrIterator;
use object::{LittleEndian as LE, U64, elf};
use std::mem::offset_of;

const POINTER_SIZE: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    /// Where the pointer is.
    pub address: u64,
    /// What it points at.
    pub target: u64,
    source: Source,
}

/// What tells the loader the value of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    /// A `RELATIVE` relocation, whose addend is at this offset of the file.
    Addend(u64),
    /// The word itself, which a packed relocation (`DT_RELR`) names.
    PackedWord,
    /// A relocation against a symbol that the file exports.
    Symbol { has_addend: bool },
    /// Nothing. The program is not position-independent, and this word has a fitting value.
    BareWord,
}

impl Pointer {
    /// Whether this may be a number that only looks like an address.
    pub fn is_guess(&self) -> bool {
        self.source == Source::BareWord
    }

    /// Whether it may be given any other target.
    pub fn is_independent(&self) -> bool {
        !matches!(self.source, Source::Symbol { .. })
    }

    /// Whether it can follow its target, as the symbols there do.
    pub fn can_follow(&self) -> bool {
        self.source != Source::Symbol { has_addend: true }
    }
}

impl LinkedElf<'_> {
    /// The pointers whose target is `wanted`. The sections in `opaque` are known to have none.
    pub fn pointers(&self, wanted: &dyn Fn(u64) -> bool, opaque: &[usize]) -> Vec<Pointer> {
        let is_position_independent = self.header.e_type.get(LE) == elf::ET_DYN;

        let mut pointers = Vec::new();
        let mut add = |pointer: Pointer| {
            if wanted(pointer.target) {
                pointers.push(pointer);
            }
        };
        for (index, section) in self.sections.iter().enumerate() {
            if !section.is_loaded() || opaque.contains(&index) {
                continue;
            }
            let is_data = !section.flags.contains(elf::SHF_EXECINSTR);
            match section.kind {
                elf::SHT_RELA => self.find_relocated(section, &mut add),
                elf::SHT_RELR => self.find_packed(section, &mut add),
                elf::SHT_PROGBITS if is_data && !is_position_independent => {
                    find_bare(section, &mut add);
                }
                _ => {}
            }
        }
        pointers
    }

    /// A pointer that depends on a symbol is left as it is, to follow that symbol.
    pub fn set_pointer(&mut self, pointer: &Pointer, target: u64) -> Result<()> {
        if !pointer.is_independent() {
            return Ok(());
        }
        if let Source::Addend(offset) = pointer.source {
            self.patches.write(offset, target.to_le_bytes().into());
        }

        // The loader overwrites a word that has an addend, but tools read it.
        self.write(pointer.address, &target.to_le_bytes())
    }

    fn find_relocated(&self, table: &Section, add: &mut dyn FnMut(Pointer)) {
        let relative = relative_relocation(self.header.e_machine.get(LE));
        let mut symbols = Vec::<&elf::Sym64<LE>>::new();
        if let Some(section) = self.sections.get(table.link as usize) {
            symbols.extend(section.entries::<elf::Sym64<LE>>().map(|(_, symbol)| symbol));
        }

        for (offset, relocation) in table.entries::<elf::Rela64<LE>>() {
            let address = relocation.r_offset.get(LE);
            let addend = relocation.r_addend.get(LE);
            if Some(relocation.r_type(LE, false)) == relative {
                let field = table.offset + offset + offset_of!(elf::Rela64<LE>, r_addend) as u64;
                add(Pointer { address, target: addend as u64, source: Source::Addend(field) });
            } else if let Some(symbol) = symbols.get(relocation.r_sym(LE, false) as usize)
                && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
                && symbol.st_type() != elf::STT_TLS
            {
                let target = symbol.st_value.get(LE).wrapping_add_signed(addend);
                add(Pointer {
                    address,
                    target,
                    source: Source::Symbol { has_addend: addend != 0 },
                });
            }
        }
    }

    fn find_packed(&self, table: &Section, add: &mut dyn FnMut(Pointer)) {
        let count = table.data.len() / POINTER_SIZE as usize;
        let (entries, _) = object::slice_from_bytes(table.data, count).unwrap_or_default();
        for address in RelrIterator::<elf::FileHeader64<LE>>::new(LE, entries) {
            if let Some(target) = self.read(address).map(u64::from_le_bytes) {
                add(Pointer { address, target, source: Source::PackedWord });
            }
        }
    }
}

fn find_bare(section: &Section, add: &mut dyn FnMut(Pointer)) {
    // A section with a pointer in it is aligned for one.
    if !section.address.is_multiple_of(POINTER_SIZE) {
        return;
    }
    for (offset, word) in section.entries::<U64<LE>>() {
        let address = section.address + offset;
        add(Pointer { address, target: word.get(LE), source: Source::BareWord });
    }
}

fn relative_relocation(machine: elf::Machine) -> Option<elf::RelocationType> {
    match machine {
        elf::EM_X86_64 => Some(elf::R_X86_64_RELATIVE),
        elf::EM_AARCH64 => Some(elf::R_AARCH64_RELATIVE),
        elf::EM_PPC64 => Some(elf::R_PPC64_RELATIVE),
        elf::EM_RISCV => Some(elf::R_RISCV_RELATIVE),
        elf::EM_LOONGARCH => Some(elf::R_LARCH_RELATIVE),
        _ => None,
    }
}
