//! LLVM's offload binary: a device image with a few strings that describe it.
//!
//! ```text
//! a `FileHeader`, and from version 3 on a `u64`: 0, or the size of the binary when decompressed
//! an `Entry` for each image; version 1 has exactly one
//! a `StringEntry` for each key and value
//! the strings, then the images
//! ```
//!
//! Offsets count from the magic. A section holds any number of binaries, one after another.
//! In a compressed binary, all that follows the header is one zstd or zlib stream.
//! The source is LLVM's `Object/OffloadBinary.h`.

mod compression;
mod read;
mod write;

pub use compression::{Decompressed, compressed_header, decompress};
pub use read::{parse_all, parse_one};
pub use write::encode_start;

use super::{Result, malformed, pod_struct};
use crate::target::OffloadKind;
use bstr::ByteSlice;
use object::{LittleEndian as LE, U16, U32, U64};

pub const MAGIC: &[u8; 4] = &[0x10, 0xFF, 0x10, 0xAD];
pub const SECTION: &str = ".llvm.offloading";
/// Where a finished relocatable object keeps its linked images.
pub const RELOCATABLE_SECTION: &str = ".llvm.offloading.relocatable";
/// Where LLVM's main branch puts SYCL's linked images, so that no later link takes them again.
pub const SYCL_SECTION: &str = ".sycl_fatbin";
pub const SECTION_TYPE: object::elf::SectionType = object::elf::SectionType(0x6fff_4c0b);
pub const ALIGNMENT: u64 = 8;
/// The first version that can be compressed, and the newest that we know.
pub const COMPRESSIBLE_VERSION: u32 = 3;

const ENTRY_SIZE: u64 = size_of::<Entry>() as u64;
/// The length of the longest key, triple or architecture.
const MAX_WORD: usize = 256;

pod_struct! {
    struct FileHeader {
        magic: [u8; 4],
        version: U32<LE>,
        /// The size of the whole binary, with its padding unless it is compressed.
        size: U64<LE>,
        entries_offset: U64<LE>,
        /// In version 1 the size of the entry; in later ones the number of entries.
        entry_size_or_count: U64<LE>,
    }
}

pod_struct! {
    struct Entry {
        image_kind: U16<LE>,
        offload_kind: U16<LE>,
        flags: U32<LE>,
        strings_offset: U64<LE>,
        string_count: U64<LE>,
        image_offset: U64<LE>,
        image_size: U64<LE>,
    }
}

pod_struct! {
    /// From version 2 on, the value's size follows as a `u64`.
    struct StringEntry {
        key_offset: U64<LE>,
        value_offset: U64<LE>,
    }
}

pub fn header_size(version: u32) -> u64 {
    let uncompressed_size_field = if version < COMPRESSIBLE_VERSION { 0 } else { size_of::<u64>() };
    (size_of::<FileHeader>() + uncompressed_size_field) as u64
}

fn string_entry_size(version: u32) -> u64 {
    let value_size_field = if version == 1 { 0 } else { size_of::<u64>() };
    (size_of::<StringEntry>() + value_size_field) as u64
}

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

impl ImageKind {
    const ALL: [Self; 7] = [
        Self::None,
        Self::Object,
        Self::Bitcode,
        Self::Cubin,
        Self::Fatbinary,
        Self::Ptx,
        Self::Spirv,
    ];

    fn from_number(number: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u16 == number)
    }

    /// The extension of a file with such an image, by LLVM's `getImageKindName`.
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Object => "o",
            Self::Bitcode => "bc",
            Self::Cubin => "cubin",
            Self::Fatbinary => "fatbin",
            Self::Ptx => "s",
            Self::Spirv => "spv",
        }
    }

    pub fn from_extension(extension: &[u8]) -> Self {
        let known = Self::ALL.into_iter().find(|kind| kind.extension().as_bytes() == extension);
        known.unwrap_or(Self::None)
    }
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

    /// The value of `key`; empty if there is none.
    pub fn bytes(&self, key: &str) -> &'a [u8] {
        match self.strings.iter().find(|(name, _)| *name == key) {
            Some((_, value)) => value,
            None => &[],
        }
    }

    /// The value of `key`, which must be a plain word; empty if there is none.
    pub fn word(&self, key: &str) -> Result<&'a str> {
        plain_word(self.bytes(key), key)
    }
}

/// Checks that `bytes` can go into a message or a file's name as they are.
fn plain_word<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    if bytes.len() <= MAX_WORD
        && bytes.iter().all(u8::is_ascii_graphic)
        && let Ok(word) = bytes.to_str()
    {
        return Ok(word);
    }

    let start = bytes[..bytes.len().min(40)].as_bstr();
    malformed!("the offload binary's {what} is not a plain word: {start:?}")
}
