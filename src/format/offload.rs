//! LLVM's offload binary: a device image with a few strings that describe it.
//!
//! ```text
//! header  10 FF 10 AD, u32 version, u64 total size, u64 offset of the entries,
//!         u64 entry size (version 1) or entry count (version 2)
//! entry   u16 image kind, u16 offload kind, u32 flags,
//!         u64 offset and u64 count of the pairs, u64 offset and u64 size of the image
//! pair    u64 key offset, u64 value offset, and in version 2 a u64 value length
//! ```
//!
//! Offsets count from the magic. A section holds any number of binaries, one after another.

use super::{Cursor, Result, c_string, malformed, skip_padding, slice};
use crate::target::OffloadKind;
use bstr::ByteSlice;

pub const MAGIC: &[u8] = &[0x10, 0xFF, 0x10, 0xAD];
pub const SECTION: &str = ".llvm.offloading";
/// Where a finished relocatable object keeps its linked images.
pub const RELOCATABLE_SECTION: &str = ".llvm.offloading.relocatable";
pub const SECTION_TYPE: object::elf::SectionType = object::elf::SectionType(0x6fff_4c0b);
pub const ALIGNMENT: u64 = 8;

const HEADER_SIZE: u64 = 32;
const ENTRY_SIZE: u64 = 40;
const MAX_PAIRS: u64 = 1024;
const MAX_ENTRIES: u64 = 4096;
const MAX_KEY: usize = 256;
/// In version 2, an entry that only carries strings.
const FLAG_NO_IMAGE: u32 = 1;

/// What the header says the image is. Cubins and SPIR-V both arrive as `Object`, so readers
/// go by the image's own magic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    None = 0,
    Object = 1,
    Bitcode = 2,
    Cubin = 3,
    Fatbinary = 4,
    Ptx = 5,
    Spirv = 6,
}

/// All that an offload binary says about its image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffloadHeader<'a> {
    pub version: u32,
    pub image_kind: ImageKind,
    /// As [`OffloadKind::number`] gives it; 0 for a library that any language may use.
    pub kind_number: u16,
    pub strings: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffloadImage<'a> {
    pub header: OffloadHeader<'a>,
    pub image: &'a [u8],
}

impl<'a> OffloadHeader<'a> {
    pub fn kind(&self) -> Option<OffloadKind> {
        OffloadKind::from_number(self.kind_number)
    }

    pub fn bytes(&self, key: &str) -> &'a [u8] {
        self.strings.iter().find(|(name, _)| *name == key).map_or(&[], |(_, value)| value)
    }

    /// The value of `key`, which must be a plain word; empty if there is none.
    pub fn word(&self, key: &str) -> Result<&'a str> {
        word(self.bytes(key), key)
    }

    /// Everything that comes before an image of `image_size` bytes. The caller appends the
    /// image and pads it to [`ALIGNMENT`].
    pub fn encode(&self, image_size: u64) -> Vec<u8> {
        let pairs_at = HEADER_SIZE + ENTRY_SIZE;
        let table_at = pairs_at + pair_size(self.version) * self.strings.len() as u64;
        let texts = self.strings.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        let table = StringTable::new(texts.collect());
        let image_at = (table_at + table.bytes.len() as u64).next_multiple_of(ALIGNMENT);
        let total = (image_at + image_size).next_multiple_of(ALIGNMENT);

        let mut out = [MAGIC, &self.version.to_le_bytes()].concat();
        let mut words = vec![total, HEADER_SIZE, if self.version == 1 { ENTRY_SIZE } else { 1 }];
        words.push(self.image_kind as u64 | u64::from(self.kind_number) << 16);
        words.extend([pairs_at, self.strings.len() as u64, image_at, image_size]);
        for (key, value) in &self.strings {
            words.extend([key.as_bytes(), value].map(|text| table_at + table.offset(text)));
            words.extend((self.version > 1).then_some(value.len() as u64));
        }
        out.extend(words.into_iter().flat_map(u64::to_le_bytes));
        out.extend(table.bytes);
        out.resize(image_at as usize, 0);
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

fn pair_size(version: u32) -> u64 {
    if version == 1 { 16 } else { 24 }
}

/// Strings in LLVM's order, with shared tails merged, so that our bytes equal its bytes.
struct StringTable<'a> {
    bytes: Vec<u8>,
    offsets: Vec<(&'a [u8], usize)>,
}

impl<'a> StringTable<'a> {
    fn new(mut texts: Vec<&'a [u8]>) -> Self {
        texts.sort_by(|a, b| b.iter().rev().cmp(a.iter().rev()));
        let mut table = Self { bytes: vec![0], offsets: Vec::new() };
        let mut previous: &[u8] = &[];
        for text in texts.into_iter().filter(|text| !text.is_empty()) {
            if !previous.ends_with(text) {
                table.bytes.extend(text.iter().chain(&[0]));
                previous = text;
            }
            table.offsets.push((text, table.bytes.len() - 1 - text.len()));
        }
        table
    }

    fn offset(&self, text: &[u8]) -> u64 {
        self.offsets.iter().find(|(known, _)| *known == text).map_or(0, |&(_, at)| at as u64)
    }
}

/// Every image of every binary in `section`.
pub fn parse_all(mut section: &[u8]) -> Result<Vec<OffloadImage<'_>>> {
    let mut members = Vec::new();
    while !section.is_empty() {
        let size = parse_one(section, &mut members)?;
        section = skip_padding(&section[size..]);
    }
    Ok(members)
}

/// Adds the images of the binary that `bytes` starts with, and returns its size.
pub fn parse_one<'a>(bytes: &'a [u8], members: &mut Vec<OffloadImage<'a>>) -> Result<usize> {
    let mut header = Cursor::new(bytes, "the offload binary's header");
    if header.take(4)? != MAGIC {
        malformed!("the offload binary has a wrong magic number");
    }
    let (version, size) = (header.u32()?, header.u64()?);
    let (entries_at, size_or_count) = (header.u64()?, header.u64()?);
    let count = match version {
        1 if size_or_count == ENTRY_SIZE => 1,
        1 => malformed!("the offload binary's entry has size {size_or_count}, not {ENTRY_SIZE}"),
        2 if (1..=MAX_ENTRIES).contains(&size_or_count) => size_or_count,
        2 => malformed!("the offload binary has {size_or_count} entries, not 1 to {MAX_ENTRIES}"),
        _ => malformed!("the offload binary has version {version}; versions 1 and 2 are known"),
    };
    if size < HEADER_SIZE + ENTRY_SIZE {
        malformed!("the offload binary's size, {size}, is less than its header's");
    }
    let binary = slice(bytes, 0, size, "the offload binary")?;
    let entries = slice(binary, entries_at, count * ENTRY_SIZE, "the offload binary's entry")?;
    for entry in entries.chunks(ENTRY_SIZE as usize) {
        members.extend(parse_entry(binary, version, entry)?);
    }
    Ok(binary.len())
}

fn parse_entry<'a>(
    binary: &'a [u8],
    version: u32,
    entry: &[u8],
) -> Result<Option<OffloadImage<'a>>> {
    use ImageKind as K;
    let mut entry = Cursor::new(entry, "the offload binary's entry");
    let (image_kind, kind_number, flags) = (entry.u16()?, entry.u16()?, entry.u32()?);
    let (pairs_at, pair_count) = (entry.u64()?, entry.u64()?);
    if version > 1 && flags & FLAG_NO_IMAGE != 0 {
        return Ok(None);
    }
    let kinds = [K::None, K::Object, K::Bitcode, K::Cubin, K::Fatbinary, K::Ptx, K::Spirv];
    let Some(&image_kind) = kinds.get(usize::from(image_kind)) else {
        malformed!("the offload binary has the unknown image kind {image_kind}");
    };
    if kind_number != 0 && OffloadKind::from_number(kind_number).is_none() {
        malformed!("the offload binary has the unknown offload kind {kind_number}");
    }
    if pair_count > MAX_PAIRS {
        malformed!("the offload binary has {pair_count} strings; the limit is {MAX_PAIRS}");
    }
    let pairs = slice(binary, pairs_at, pair_count * pair_size(version), "the string list")?;
    let strings = pairs.chunks(pair_size(version) as usize);
    let strings = strings.map(|pair| parse_pair(binary, version, pair)).collect::<Result<_>>()?;
    let image = slice(binary, entry.u64()?, entry.u64()?, "the device image")?;
    Ok(Some(OffloadImage {
        header: OffloadHeader { version, image_kind, kind_number, strings },
        image,
    }))
}

fn parse_pair<'a>(binary: &'a [u8], version: u32, pair: &[u8]) -> Result<(&'a str, &'a [u8])> {
    let text_at = |offset: u64, limit: usize| {
        let rest = binary.get(offset as usize..).unwrap_or_default();
        match c_string(&rest[..rest.len().min(limit)]) {
            Some(text) => Ok(text),
            None => malformed!("the offload binary's string at offset {offset} has no end"),
        }
    };
    let mut pair = Cursor::new(pair, "the string list");
    let (key, value_at) = (word(text_at(pair.u64()?, MAX_KEY)?, "key")?, pair.u64()?);
    let value = match version {
        1 => text_at(value_at, usize::MAX)?,
        _ => slice(binary, value_at, pair.u64()?, "a string")?,
    };
    Ok((key, value))
}

fn word<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    match bytes.to_str() {
        Ok(text) if text.len() <= MAX_KEY && text.bytes().all(|b| b.is_ascii_graphic()) => Ok(text),
        _ => {
            let start = bytes[..bytes.len().min(40)].as_bstr();
            malformed!("the offload binary's {what} is not a plain word: {start:?}")
        }
    }
}
