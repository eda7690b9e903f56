//! The images in a file from Intel's DPC++, which has its own layout and not that of LLVM's SYCL.
//!
//! ```text
//! __CLANG_OFFLOAD_BUNDLE__sycl-TARGET   allocated: every image for that target, with zeros between
//! .tgtimg                               u64 address and u64 size of each image of every target
//! ```
//!
//! An image may be one zstd frame. `.tgtimg` then has the size that it expands to.

use super::codec::{Codec, Compressed, ZSTD_MAGIC};
use super::linked_entries::relocated_value;
use super::{Cursor, Magic, Result, malformed, skip_padding, slice, spirv};
use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use zstd::zstd_safe;

const TABLE_SECTION: &str = ".tgtimg";
const TABLE_ENTRY_SIZE: u64 = 16;

pub struct DpcppImage<'a> {
    pub stored: &'a [u8],
    pub compressed: Option<Compressed>,
}

/// The images in `section`, which is a section of `file`.
pub fn images<'a>(
    file: &object::File<'a>,
    section: &object::Section<'a, '_>,
) -> Result<Vec<DpcppImage<'a>>> {
    let bytes = section.data()?;
    let sizes = listed_sizes(file, section)?;

    let mut images = Vec::new();
    let mut rest = skip_padding(bytes);
    while !rest.is_empty() {
        let offset = (bytes.len() - rest.len()) as u64;
        let address = section.address().wrapping_add(offset);
        let image = first_image(rest, sizes.get(&address).copied())?;
        rest = skip_padding(&rest[image.stored.len()..]);
        images.push(image);
    }
    Ok(images)
}

fn first_image(bytes: &[u8], listed_size: Option<u64>) -> Result<DpcppImage<'_>> {
    if bytes.starts_with(ZSTD_MAGIC) {
        return compressed_image(bytes);
    }

    let stored = match listed_size {
        Some(size @ 1..) => slice(bytes, 0, size, "a SYCL image")?,
        _ if Magic::of(bytes) == Magic::Spirv => spirv::first_module(bytes),
        _ => malformed!("a SYCL image is not in {TABLE_SECTION}, so its end is unknown"),
    };
    Ok(DpcppImage { stored, compressed: None })
}

fn compressed_image(bytes: &[u8]) -> Result<DpcppImage<'_>> {
    let stored_size = zstd_safe::find_frame_compressed_size(bytes);
    let size = zstd_safe::get_frame_content_size(bytes);
    let (Ok(stored_size), Ok(Some(size))) = (stored_size, size) else {
        malformed!("a compressed SYCL image is damaged, or does not state its size");
    };

    let compressed = Compressed::new(Codec::Zstd, size)?;
    Ok(DpcppImage { stored: &bytes[..stored_size], compressed: Some(compressed) })
}

/// The size of each image in `section`, by its address.
fn listed_sizes(file: &object::File, section: &object::Section) -> Result<HashMap<u64, u64>> {
    let mut sizes = HashMap::default();
    let Some(table) = file.section_by_name(TABLE_SECTION) else { return Ok(sizes) };
    let relocated = relocated_addresses(file, &table, section)?;

    let mut entries = Cursor::new(table.data()?, TABLE_SECTION);
    for index in 0..entries.rest.len() as u64 / TABLE_ENTRY_SIZE {
        let in_place = entries.u64()?;
        let size = entries.u64()?;
        match relocated.get(&(index * TABLE_ENTRY_SIZE)) {
            Some(&address) => sizes.insert(address, size),
            None if in_place != 0 => sizes.insert(in_place, size),
            None => continue,
        };
    }
    Ok(sizes)
}

/// The addresses that a linker or the loader will write into `table`, by their offsets in it.
fn relocated_addresses(
    file: &object::File,
    table: &object::Section,
    section: &object::Section,
) -> Result<HashMap<u64, u64>> {
    let mut addresses = HashMap::default();
    for (place, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let offset = place.wrapping_sub(table.address());
        if offset < table.size()
            && let Some(address) = relocated_value(file, &relocation)
        {
            addresses.insert(offset, address);
        }
    }

    for (offset, relocation) in table.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(index)?;
        if symbol.section_index() == Some(section.index()) {
            addresses.insert(offset, symbol.address().wrapping_add_signed(relocation.addend()));
        }
    }
    Ok(addresses)
}
