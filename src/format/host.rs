//! What a host object says besides its images: its offload entries, and which LLVM compiled it.

use super::entry::{EntryTable, OffloadEntry, is_entry_symbol};
use super::{Magic, Result, bitcode, bundle, major_version, nvidia, offload};
use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, SectionIndex};

/// A section that holds a part of the table of offload entries.
pub struct EntrySection<'a> {
    pub index: SectionIndex,
    pub table: EntryTable,
    pub data: &'a [u8],
}

impl EntrySection<'_> {
    fn entry_at(&self, file: &object::File, symbol: &[u8], offset: u64) -> Option<OffloadEntry> {
        let bytes = self.data.get(offset as usize..)?;
        let pointer_size = if file.is_64() { 8 } else { 4 };
        OffloadEntry::parse(symbol, self.table, bytes, pointer_size, file.is_little_endian())
    }
}

/// The entries in `sections`, which are sections of `file` in the order of their indices.
pub fn entries(file: &object::File, sections: &[EntrySection]) -> Result<Vec<OffloadEntry>> {
    let mut entries = Vec::new();
    if sections.is_empty() {
        return Ok(entries);
    }

    for symbol in file.symbols() {
        let Some(index) = symbol.section_index() else { continue };
        let Ok(position) = sections.binary_search_by_key(&index.0, |section| section.index.0)
        else {
            continue;
        };

        let name = source_name(symbol.name_bytes()?);
        if is_entry_symbol(name) {
            entries.extend(sections[position].entry_at(file, name, symbol.address()));
        }
    }

    // In an object without symbols, the layout of the first entry still tells the LLVM version.
    if entries.is_empty() {
        for section in sections {
            entries.extend(section.entry_at(file, b"", 0));
        }
    }
    Ok(entries)
}

/// The name that the compiler gave a symbol, without what COFF adds to it.
fn source_name(mut name: &[u8]) -> &[u8] {
    // A weak symbol lies in no section. Its default does, as `.weak.NAME.default.OTHER`.
    if let Some(rest) = name.strip_prefix(b".weak.") {
        name = rest.split_once_str(".default").map_or(rest, |(name, _)| name);
    }
    // On i386, every name starts with an underscore.
    name.strip_prefix(b"_").unwrap_or(name)
}

/// The major version of the newest clang or flang that a `.comment` section names.
pub fn producer(comment: &[u8]) -> Option<u32> {
    const MARK: &str = "lang version ";
    comment.find_iter(MARK).filter_map(|at| major_version(&comment[at + MARK.len()..])).max()
}

/// The [`producer`] of an object whose other sections are of no interest.
pub fn producer_of_object(bytes: &[u8]) -> Option<u32> {
    let file = object::File::parse(bytes).ok()?;
    producer(file.section_by_name(".comment")?.data().ok()?)
}

/// Whether bytes hold the start of a fat binary that is ready for a runtime.
pub fn hints_at_fat_binary(bytes: &[u8]) -> bool {
    // Tools that read bundles have the bare magic number too, so it must be followed by a count.
    let is_table = |start: usize| {
        bundle::Table::parse(&bytes[start..]).is_ok_and(|table| !table.entries.is_empty())
    };
    let marks = [nvidia::HEADER_START, b"CCOB\x02\0\x01\0", b"CCOB\x03\0\x01\0"];
    marks.iter().any(|mark| bytes.contains_str(mark))
        || bytes.find_iter(bundle::MAGIC).any(is_table)
}

/// Whether bytes that cannot be parsed look as if they held device code.
pub fn hints_at_device_code(bytes: &[u8]) -> bool {
    let marks = [
        offload::MAGIC,
        offload::SECTION.as_bytes(),
        b".offloading.entry",
        bitcode::HIP_UNIT_PREFIX,
        nvidia::RELOCATABLE_SECTION.as_bytes(),
    ];
    let is_bundle = matches!(Magic::of(bytes), Magic::Bundle | Magic::CompressedBundle);
    is_bundle || marks.iter().any(|mark| bytes.contains_str(mark))
}
