//! Reads offload binaries of any known version, once they are decompressed.

use super::compression::uncompressed_size;
use super::{
    ENTRY_SIZE, Entry, FileHeader, ImageKind, MAGIC, MAX_WORD, OffloadHeader, OffloadImage,
    StringEntry, header_size, plain_word, string_entry_size,
};
use crate::format::{Cursor, Result, c_string, malformed, skip_padding, slice};
use crate::target::OffloadKind;
use object::LittleEndian as LE;

const MAX_STRINGS: u64 = 1024;
const MAX_ENTRIES: u64 = 4096;
/// From version 2 on, this marks an entry that only carries strings.
const FLAG_NO_IMAGE: u32 = 1;

/// Every image of every binary in `section`.
pub fn parse_all(mut section: &[u8]) -> Result<Vec<OffloadImage<'_>>> {
    let mut images = Vec::new();
    while !section.is_empty() {
        let size = parse_one(section, &mut images)?;
        section = skip_padding(&section[size..]);
    }
    Ok(images)
}

/// Adds the images of the binary that `bytes` starts with, and returns its size.
pub fn parse_one<'a>(bytes: &'a [u8], images: &mut Vec<OffloadImage<'a>>) -> Result<usize> {
    if bytes.len() >= MAGIC.len() && !bytes.starts_with(MAGIC) {
        malformed!("the offload binary has a wrong magic number");
    }
    let header: &FileHeader = Cursor::new(bytes, "the offload binary's header").read()?;
    let version = header.version.get(LE);
    let entry_count = entry_count(header)?;
    if uncompressed_size(bytes).is_some() {
        malformed!("a compressed offload binary is not expected here");
    }

    let size = header.size.get(LE);
    if size < header_size(version) + ENTRY_SIZE {
        malformed!("the offload binary's size, {size}, is less than its header's");
    }
    let binary = Binary { bytes: slice(bytes, 0, size, "the offload binary")?, version };

    let entries_offset = header.entries_offset.get(LE);
    let mut entries =
        binary.cursor(entries_offset, entry_count * ENTRY_SIZE, "the offload binary's entry")?;
    for _ in 0..entry_count {
        let entry: &Entry = entries.read()?;
        let has_image = binary.version == 1 || entry.flags.get(LE) & FLAG_NO_IMAGE == 0;
        if has_image {
            images.push(binary.image(entry)?);
        }
    }
    Ok(binary.bytes.len())
}

fn entry_count(header: &FileHeader) -> Result<u64> {
    let field = header.entry_size_or_count.get(LE);
    match header.version.get(LE) {
        1 if field == ENTRY_SIZE => Ok(1),
        1 => malformed!("the offload binary's entry has size {field}, not {ENTRY_SIZE}"),
        2 | 3 if (1..=MAX_ENTRIES).contains(&field) => Ok(field),
        2 | 3 => malformed!("the offload binary has {field} entries, not 1 to {MAX_ENTRIES}"),
        version => {
            malformed!("the offload binary has version {version}; versions 1 to 3 are known")
        }
    }
}

/// One whole binary, which is what the offsets in it count from.
struct Binary<'a> {
    bytes: &'a [u8],
    version: u32,
}

impl<'a> Binary<'a> {
    fn image(&self, entry: &Entry) -> Result<OffloadImage<'a>> {
        let image_kind = entry.image_kind.get(LE);
        let Some(image_kind) = ImageKind::from_number(image_kind) else {
            malformed!("the offload binary has the unknown image kind {image_kind}");
        };
        let kind_number = entry.offload_kind.get(LE);
        if kind_number != 0 && OffloadKind::from_number(kind_number).is_none() {
            malformed!("the offload binary has the unknown offload kind {kind_number}");
        }

        let strings = self.strings(entry)?;
        let header = OffloadHeader { version: self.version, image_kind, kind_number, strings };
        let image = slice(
            self.bytes,
            entry.image_offset.get(LE),
            entry.image_size.get(LE),
            "the device image",
        )?;
        Ok(OffloadImage { header, image })
    }

    fn strings(&self, entry: &Entry) -> Result<Vec<(&'a str, &'a [u8])>> {
        let count = entry.string_count.get(LE);
        if count > MAX_STRINGS {
            malformed!("the offload binary has {count} strings; the limit is {MAX_STRINGS}");
        }
        let list_size = count * string_entry_size(self.version);
        let mut list = self.cursor(entry.strings_offset.get(LE), list_size, "the string list")?;

        let mut strings = Vec::new();
        for _ in 0..count {
            let string: &StringEntry = list.read()?;
            let key = plain_word(self.c_string(string.key_offset.get(LE), MAX_WORD)?, "key")?;

            let value_offset = string.value_offset.get(LE);
            let value = if self.version == 1 {
                self.c_string(value_offset, usize::MAX)?
            } else {
                slice(self.bytes, value_offset, list.u64()?, "a string")?
            };
            strings.push((key, value));
        }
        Ok(strings)
    }

    /// The string at `offset`, which must end within `limit` bytes.
    fn c_string(&self, offset: u64, limit: usize) -> Result<&'a [u8]> {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        match c_string(&rest[..rest.len().min(limit)]) {
            Some(text) => Ok(text),
            None => malformed!("the offload binary's string at offset {offset} has no end"),
        }
    }

    fn cursor(&self, offset: u64, size: u64, what: &'static str) -> Result<Cursor<'a>> {
        Ok(Cursor::new(slice(self.bytes, offset, size, what)?, what))
    }
}
