//! Reads the tables of offload entries from a linked ELF or PE file, as the registration will see
//! them at start-up. This needs no symbols, so it works on a stripped file.

use super::entry::{EntryField, EntryLayout, EntryTable};
use super::{c_string, offload};
use crate::target::LlvmVersion;
use bstr::ByteSlice;
use foldhash::HashMap;
use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable};
use object::{Relocation, RelocationTarget};
use std::ops::Range;

/// A Windows linker cuts the names of a program's sections to this length.
const PE_NAME_LENGTH: usize = 8;

/// The entries of one output section, or those between one pair of bounds.
pub struct LinkedTable<'a> {
    pub table: EntryTable,
    pub entries: Vec<LinkedEntry<'a>>,
}

/// A kernel or a device variable.
pub struct LinkedEntry<'a> {
    pub name: &'a [u8],
    pub is_kernel: bool,
    /// The host address by which the runtime knows it; `None` if another file defines it.
    pub address: Option<u64>,
}

/// `None` if the file does not show its tables: it has no section headers, for example, or keeps
/// its pointers in relocations that we cannot read.
pub fn read(bytes: &[u8]) -> Option<Vec<LinkedTable<'_>>> {
    let file = object::File::parse(bytes).ok()?;
    file.sections().next()?;

    let mut places = places_by_section(&file);
    if places.is_empty() {
        places = places_by_bounds(&file);
    }
    if places.is_empty() {
        return Some(Vec::new());
    }

    let memory = Memory::new(&file, &places);
    places.iter().map(|place| read_table(&memory, place)).collect()
}

/// Whether an entry for one of `names` may lie somewhere in the file, outside the tables that
/// [`read`] finds. Wherever a script has moved it, an entry still points at its name.
pub fn may_hide_an_entry<'n>(bytes: &[u8], names: impl IntoIterator<Item = &'n [u8]>) -> bool {
    let Ok(file) = object::File::parse(bytes) else { return true };
    if has_android_relocations(&file) {
        return true;
    }

    let everywhere = Place { table: EntryTable::Shared, start: 0, end: u64::MAX };
    let memory = Memory::new(&file, &[everywhere]);

    // OpenMP's descriptor has the start and the end of an image, and a name may begin at that end.
    let images = addresses_of_section(&file, offload::SECTION);
    let is_end_of_image = |pointer: u64| {
        let start = memory.pointer_before(pointer);
        start.is_some_and(|start| images.contains(&start))
    };

    for name in names {
        for address in memory.addresses_of(&[name, b"\0"].concat()) {
            if !memory.pointers_to(address).into_iter().all(is_end_of_image) {
                return true;
            }
        }
    }
    false
}

/// Empty if there is no such section.
fn addresses_of_section(file: &object::File, name: &str) -> Range<u64> {
    let Some(section) = file.section_by_name(name) else { return 0..0 };
    section.address()..section.address().saturating_add(section.size())
}

/// lld's `--pack-dyn-relocs=android` writes pointers in a form that we do not read.
fn has_android_relocations(file: &object::File) -> bool {
    let section = file.section_by_name(".rela.dyn");
    section.is_some_and(|section| section.data().is_ok_and(|data| data.starts_with(b"APS2")))
}

/// Where a table lies in memory.
struct Place {
    table: EntryTable,
    start: u64,
    end: u64,
}

fn places_by_section(file: &object::File) -> Vec<Place> {
    let mut places = Vec::new();
    for table in EntryTable::ALL {
        let mut name = table.section();
        if file.format() == BinaryFormat::Pe {
            name = &name[..PE_NAME_LENGTH];
        }
        for section in file.sections() {
            if section.name().is_ok_and(|own| own == name || own == table.section()) {
                let start = section.address();
                places.push(Place { table, start, end: start.saturating_add(section.size()) });
            }
        }
    }
    places
}

/// A linker script may put a table into another section, and define its bounds there.
fn places_by_bounds(file: &object::File) -> Vec<Place> {
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for symbol in file.symbols().filter(|symbol| !symbol.is_undefined()) {
        let name = symbol.name_bytes().unwrap_or_default();
        if let Some(table) = name.strip_prefix(b"__start_").and_then(EntryTable::for_section) {
            starts.push((table, symbol.address()));
        }
        if let Some(table) = name.strip_prefix(b"__stop_").and_then(EntryTable::for_section) {
            ends.push((table, symbol.address()));
        }
    }

    let mut places = Vec::new();
    for (table, start) in starts {
        if let Some(&(_, end)) = ends.iter().find(|(other, _)| *other == table) {
            places.push(Place { table, start, end });
        }
    }
    places
}

fn read_table<'a>(memory: &Memory<'a>, place: &Place) -> Option<LinkedTable<'a>> {
    let layout = EntryLayout::new(layout_version(memory, place), memory.pointer_size);
    let stride = u64::from(layout.stride);
    let count = place.end.saturating_sub(place.start).div_ceil(stride);

    let mut entries = Vec::new();
    for index in 0..count {
        let entry = place.start + index * stride;
        let size = memory.integer(entry, layout.size)?;
        let flags = memory.integer(entry, layout.flags)?;
        // OpenMP also records its `requires` clauses here, and they name nothing on the device.
        if size == 0 && flags != 0 {
            continue;
        }

        let Some(name_address) = memory.pointer(entry, layout.name) else {
            // A Windows linker may pad a section with zeros.
            if memory.is_pe {
                continue;
            }
            return None;
        };
        entries.push(LinkedEntry {
            name: c_string(memory.bytes_from(name_address)?)?,
            is_kernel: size == 0,
            address: memory.pointer(entry, layout.address),
        });
    }
    Some(LinkedTable { table: place.table, entries })
}

/// An LLVM version whose entries are laid out as this table's are.
fn layout_version(memory: &Memory, place: &Place) -> LlvmVersion {
    if place.table == EntryTable::Shared {
        return LlvmVersion(21);
    }

    // A versioned entry starts with 64 zero bits and then a 1.
    let reserved = memory.integer(place.start, EntryField { offset: 0, size: 8 });
    let version = memory.integer(place.start, EntryField { offset: 8, size: 2 });
    if reserved == Some(0) && version == Some(1) { LlvmVersion(20) } else { LlvmVersion(19) }
}

/// The file as it is once loaded at the address that it was linked for.
struct Memory<'a> {
    /// Each loaded section's address and contents.
    sections: Vec<(u64, &'a [u8])>,
    /// The pointers that the loader writes into the tables, by their addresses. lld leaves zeros
    /// in their place.
    relocated: HashMap<u64, u64>,
    relocation_table: Range<u64>,
    pointer_size: u8,
    is_little_endian: bool,
    is_pe: bool,
}

impl<'a> Memory<'a> {
    fn new(file: &object::File<'a>, places: &[Place]) -> Self {
        let mut sections = Vec::new();
        for section in file.sections().filter(|section| section.address() != 0) {
            sections.push((section.address(), section.data().unwrap_or_default()));
        }

        let mut relocated = HashMap::default();
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if places.iter().any(|place| (place.start..place.end).contains(&address))
                && let Some(value) = relocated_value(file, &relocation)
            {
                relocated.insert(address, value);
            }
        }

        Self {
            sections,
            relocated,
            relocation_table: addresses_of_section(file, ".rela.dyn"),
            pointer_size: if file.is_64() { 8 } else { 4 },
            is_little_endian: file.is_little_endian(),
            is_pe: file.format() == BinaryFormat::Pe,
        }
    }

    /// The bytes from `address` to the end of its section.
    fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.sections.iter().find_map(|&(start, contents)| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            contents.get(offset..).filter(|rest| !rest.is_empty())
        })
    }

    /// Each address at which `bytes` occur.
    fn addresses_of(&self, bytes: &[u8]) -> Vec<u64> {
        let mut addresses = Vec::new();
        for &(start, contents) in &self.sections {
            let offsets = contents.find_iter(bytes);
            addresses.extend(offsets.map(|offset| start.wrapping_add(offset as u64)));
        }
        addresses
    }

    /// The address of each pointer to `target`.
    fn pointers_to(&self, target: u64) -> Vec<u64> {
        let mut encoded = target.to_le_bytes()[..self.pointer_size.into()].to_vec();
        if !self.is_little_endian {
            encoded.reverse();
        }

        let mut pointers = self.addresses_of(&encoded);
        // A relocation's own addend is no pointer.
        pointers.retain(|pointer| !self.relocation_table.contains(pointer));
        for (&pointer, &value) in &self.relocated {
            if value == target {
                pointers.push(pointer);
            }
        }
        pointers
    }

    fn pointer_before(&self, address: u64) -> Option<u64> {
        let field = EntryField { offset: 0, size: self.pointer_size };
        self.pointer(address.checked_sub(self.pointer_size.into())?, field)
    }

    fn integer(&self, entry: u64, field: EntryField) -> Option<u64> {
        field.read(self.bytes_from(entry)?, self.is_little_endian)
    }

    /// `None` for a null pointer.
    fn pointer(&self, entry: u64, field: EntryField) -> Option<u64> {
        let relocated = self.relocated.get(&entry.checked_add(field.offset.into())?).copied();
        relocated.or_else(|| self.integer(entry, field)).filter(|&pointer| pointer != 0)
    }
}

/// `None` if the value is in the file already, or comes from another file.
pub(super) fn relocated_value(file: &object::File, relocation: &Relocation) -> Option<u64> {
    let RelocationTarget::Symbol(index) = relocation.target() else {
        return (!relocation.has_implicit_addend()).then_some(relocation.addend() as u64);
    };

    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
    if symbol.is_undefined() {
        return None;
    }
    Some(symbol.address().wrapping_add_signed(relocation.addend()))
}
