//! Writes offload binaries, byte for byte as LLVM's `OffloadBinary::write` does.

use super::{
    ALIGNMENT, ENTRY_SIZE, Entry, FileHeader, MAGIC, OffloadHeader, StringEntry, header_size,
    string_entry_size,
};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};
use std::collections::HashMap;

/// Everything that comes before the images of a binary, given the header and size of each. The
/// caller appends the images and pads the whole to [`ALIGNMENT`]. Version 1 holds only one image.
pub fn encode_start(version: u32, images: &[(&OffloadHeader, u64)]) -> Vec<u8> {
    let strings: Vec<_> = images.iter().flat_map(|(header, _)| header.strings.clone()).collect();
    let table = StringTable::new(&strings);

    let entry_count = images.len() as u64;
    let entries_offset = header_size(version);
    let mut strings_offset = entries_offset + entry_count * ENTRY_SIZE;
    let table_offset = strings_offset + strings.len() as u64 * string_entry_size(version);
    let start_size = (table_offset + table.bytes.len() as u64).next_multiple_of(ALIGNMENT);
    let images_size: u64 = images.iter().map(|&(_, size)| size).sum();

    let mut out = Vec::new();
    out.extend(bytes_of(&FileHeader {
        magic: *MAGIC,
        version: U32::new(LE, version),
        size: U64::new(LE, (start_size + images_size).next_multiple_of(ALIGNMENT)),
        entries_offset: U64::new(LE, entries_offset),
        entry_size_or_count: U64::new(LE, if version == 1 { ENTRY_SIZE } else { entry_count }),
    }));
    // In version 3, these zeros say that the binary is not compressed.
    out.resize(entries_offset as usize, 0);

    let mut image_offset = start_size;
    for &(header, image_size) in images {
        let string_count = header.strings.len() as u64;
        out.extend(bytes_of(&Entry {
            image_kind: U16::new(LE, header.image_kind as u16),
            offload_kind: U16::new(LE, header.kind_number),
            flags: U32::new(LE, 0),
            strings_offset: U64::new(LE, strings_offset),
            string_count: U64::new(LE, string_count),
            image_offset: U64::new(LE, image_offset),
            image_size: U64::new(LE, image_size),
        }));
        strings_offset += string_count * string_entry_size(version);
        image_offset += image_size;
    }

    for &(key, value) in &strings {
        out.extend(bytes_of(&StringEntry {
            key_offset: U64::new(LE, table_offset + table.offsets[key.as_bytes()]),
            value_offset: U64::new(LE, table_offset + table.offsets[value]),
        }));
        if version > 1 {
            out.extend((value.len() as u64).to_le_bytes());
        }
    }

    out.extend(table.bytes);
    out.resize(start_size as usize, 0);
    out
}

impl OffloadHeader<'_> {
    /// [`encode_start`] for a binary that has only this image.
    pub fn encode(&self, image_size: u64) -> Vec<u8> {
        encode_start(self.version, &[(self, image_size)])
    }

    /// The whole binary, for an image that is in memory anyway.
    pub fn wrap(&self, image: &[u8]) -> Vec<u8> {
        let mut out = self.encode(image.len() as u64);
        out.extend(image);
        out.resize(out.len().next_multiple_of(ALIGNMENT as usize), 0);
        out
    }
}

/// Strings as LLVM's `StringTableBuilder` lays them out: one that ends another shares its bytes.
struct StringTable<'a> {
    bytes: Vec<u8>,
    offsets: HashMap<&'a [u8], u64>,
}

impl<'a> StringTable<'a> {
    fn new(pairs: &[(&'a str, &'a [u8])]) -> Self {
        let mut texts = Vec::new();
        for &(key, value) in pairs {
            texts.push(key.as_bytes());
            texts.push(value);
        }
        // Read backwards and in descending order, each string follows those that end with it.
        texts.sort_by(|a, b| b.iter().rev().cmp(a.iter().rev()));

        let mut bytes = vec![0];
        let mut offsets = HashMap::new();
        let mut last_stored: &[u8] = &[];
        for text in texts {
            if !last_stored.ends_with(text) {
                bytes.extend(text);
                bytes.push(0);
                last_stored = text;
            }
            let offset = if text.is_empty() { 0 } else { bytes.len() - 1 - text.len() };
            offsets.insert(text, offset as u64);
        }
        Self { bytes, offsets }
    }
}
