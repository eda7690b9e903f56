//! Writes an offload binary with one image, byte for byte as LLVM's `OffloadBinary::write` does.

use super::{
    ALIGNMENT, ENTRY_SIZE, Entry, FileHeader, HEADER_SIZE, MAGIC, OffloadHeader, StringEntry,
    string_entry_size,
};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};
use std::collections::HashMap;

impl OffloadHeader<'_> {
    /// Everything that comes before an image of `image_size` bytes. The caller appends the
    /// image and pads it to [`ALIGNMENT`].
    pub fn encode(&self, image_size: u64) -> Vec<u8> {
        let table = StringTable::new(&self.strings);
        let string_count = self.strings.len() as u64;
        let strings_offset = HEADER_SIZE + ENTRY_SIZE;
        let table_offset = strings_offset + string_count * string_entry_size(self.version);
        let image_offset = (table_offset + table.bytes.len() as u64).next_multiple_of(ALIGNMENT);

        let mut out = Vec::new();
        out.extend(bytes_of(&FileHeader {
            magic: *MAGIC,
            version: U32::new(LE, self.version),
            size: U64::new(LE, (image_offset + image_size).next_multiple_of(ALIGNMENT)),
            entries_offset: U64::new(LE, HEADER_SIZE),
            entry_size_or_count: U64::new(LE, if self.version == 1 { ENTRY_SIZE } else { 1 }),
        }));
        out.extend(bytes_of(&Entry {
            image_kind: U16::new(LE, self.image_kind as u16),
            offload_kind: U16::new(LE, self.kind_number),
            flags: U32::new(LE, 0),
            strings_offset: U64::new(LE, strings_offset),
            string_count: U64::new(LE, string_count),
            image_offset: U64::new(LE, image_offset),
            image_size: U64::new(LE, image_size),
        }));

        for &(key, value) in &self.strings {
            out.extend(bytes_of(&StringEntry {
                key_offset: U64::new(LE, table_offset + table.offsets[key.as_bytes()]),
                value_offset: U64::new(LE, table_offset + table.offsets[value]),
            }));
            if self.version > 1 {
                out.extend((value.len() as u64).to_le_bytes());
            }
        }

        out.extend(table.bytes);
        out.resize(image_offset as usize, 0);
        out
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
