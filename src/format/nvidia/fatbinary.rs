//! NVIDIA's fatbinary.
//!
//! ```text
//! a `FileHeader`, then for each image an `EntryHeader` and the payload, padded to 8 bytes
//! ```
//!
//! Each header states its own size, since it may have more fields than we know. There is no table
//! and no checksum, so a fatbinary is any list of entries behind a new file header.

use super::MAGIC;
use crate::format::codec::{Codec, Compressed};
use crate::format::{Cursor, Result, malformed, pod_struct, slice};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};

/// Of a fatbinary in its section, and of each entry in a fatbinary.
pub const ALIGNMENT: u64 = 8;

const VERSION: u16 = 1;
const FLAG_LZ4: u64 = 1 << 13;
const FLAG_ZSTD: u64 = 1 << 15;
const FLAG_ARCH_SPECIFIC: u64 = 1 << 20;
const FLAG_FAMILY_SPECIFIC: u64 = 1 << 21;

const ENTRY: &str = "an NVIDIA fatbinary's entry";

pod_struct! {
    struct FileHeader {
        magic: [u8; 4],
        version: U16<LE>,
        header_size: U16<LE>,
        entries_size: U64<LE>,
    }
}

pod_struct! {
    struct EntryHeader {
        kind: U16<LE>,
        version: U16<LE>,
        header_size: U32<LE>,
        /// As stored, with the padding.
        payload_size: U64<LE>,
        /// Without the padding; 0 if the payload is not compressed.
        compressed_size: U32<LE>,
        options_offset: U32<LE>,
        /// The major version is in the upper half.
        payload_version: U32<LE>,
        /// The 80 of `sm_80`.
        architecture: U32<LE>,
        name_offset: U32<LE>,
        name_size: U32<LE>,
        flags: U64<LE>,
        /// Not 0 if the payload is scrambled, as LTO IR always is.
        scrambling_key: U64<LE>,
        /// 0 if the payload is not compressed.
        uncompressed_size: U64<LE>,
    }
}

pod_struct! {
    /// Where the text of the compiler's options lies, counted from the start of the entry.
    struct OptionsRecord {
        offset: U32<LE>,
        size: U32<LE>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// The input of `nvlink -dlto`.
    LtoIr,
    Unknown,
}

pub struct Fatbinary<'a> {
    pub entries: Vec<FatbinEntry<'a>>,
    /// The size in bytes, with the header.
    pub size: usize,
}

pub struct FatbinEntry<'a> {
    pub kind: EntryKind,
    /// Such as `sm_80`, `sm_90a` or `sm_100f`, for PTX and LTO IR too.
    pub arch: String,
    /// As stored. A compressed payload comes without its padding.
    pub payload: &'a [u8],
    /// `None` if the payload is plain, or scrambled so that only NVIDIA's tools can expand it.
    pub compressed: Option<Compressed>,
    /// The whole entry, to be copied into another fatbinary.
    pub bytes: &'a [u8],
    header: &'a EntryHeader,
}

/// Reads the fatbinary that `bytes` starts with.
pub fn parse(bytes: &[u8]) -> Result<Fatbinary<'_>> {
    let header: &FileHeader = Cursor::new(bytes, "the NVIDIA fatbinary's header").read()?;
    let version = header.version.get(LE);
    let header_size = usize::from(header.header_size.get(LE));
    if header.magic != MAGIC {
        malformed!("the NVIDIA fatbinary has a wrong magic number");
    }
    if version != VERSION || header_size < size_of::<FileHeader>() {
        malformed!("the NVIDIA fatbinary has the unknown version {version} or a damaged header");
    }
    let body =
        slice(bytes, header_size as u64, header.entries_size.get(LE), "the NVIDIA fatbinary")?;

    let mut entries = Vec::new();
    let mut rest = body;
    while !rest.is_empty() {
        let entry = FatbinEntry::parse(rest)?;
        rest = &rest[entry.bytes.len()..];
        entries.push(entry);
    }
    Ok(Fatbinary { entries, size: header_size + body.len() })
}

/// What goes before entries of `entries_size` bytes in all. A fatbinary may have none.
pub fn file_header(entries_size: u64) -> Vec<u8> {
    let header = FileHeader {
        magic: MAGIC.try_into().expect("the magic number has four bytes"),
        version: U16::new(LE, VERSION),
        header_size: U16::new(LE, size_of::<FileHeader>() as u16),
        entries_size: U64::new(LE, entries_size),
    };
    bytes_of(&header).to_vec()
}

/// A fatbinary that holds only `entry`.
pub fn with_one_entry(entry: &[u8]) -> Vec<u8> {
    [&file_header(entry.len() as u64), entry].concat()
}

impl<'a> FatbinEntry<'a> {
    /// Reads the entry that `bytes` starts with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header: &EntryHeader = Cursor::new(bytes, ENTRY).read()?;
        let header_size = header.header_size.get(LE) as usize;
        if header_size < size_of::<EntryHeader>() {
            malformed!("{ENTRY} has a header of {header_size} bytes");
        }

        let padded = slice(bytes, header_size as u64, header.payload_size.get(LE), ENTRY)?;
        let compressed = header.compressed()?;
        let payload = match compressed {
            Some(_) => slice(padded, 0, header.compressed_size.get(LE).into(), ENTRY)?,
            None => padded,
        };

        let bytes = &bytes[..header_size + padded.len()];
        Ok(Self { kind: header.kind(), arch: header.arch(), payload, compressed, bytes, header })
    }

    /// The version of the payload's format, as a number that grows with it.
    pub fn payload_version(&self) -> u32 {
        self.header.payload_version.get(LE)
    }

    /// The options that the payload is to be compiled with, such as `-ftz=0 -fmad=1`.
    pub fn options(&self) -> Result<&'a [u8]> {
        let record_offset = self.header.options_offset.get(LE);
        if record_offset == 0 {
            return Ok(&[]);
        }

        let record_size = size_of::<OptionsRecord>() as u64;
        let record = slice(self.bytes, record_offset.into(), record_size, ENTRY)?;
        let record: &OptionsRecord = Cursor::new(record, ENTRY).read()?;
        slice(self.bytes, record.offset.get(LE).into(), record.size.get(LE).into(), ENTRY)
    }

    /// Whether the payload can only be listed and copied.
    pub fn is_scrambled(&self) -> bool {
        self.header.is_scrambled()
    }

    /// This entry's header, for another payload of `stored_size` bytes. The caller pads that
    /// payload to [`ALIGNMENT`].
    pub fn header_for(&self, stored_size: u64, compressed: Option<Compressed>) -> Result<Vec<u8>> {
        let mut header = *self.header;
        let mut flags = header.flags.get(LE) & !(FLAG_LZ4 | FLAG_ZSTD);
        header.payload_size.set(LE, stored_size.next_multiple_of(ALIGNMENT));
        header.compressed_size.set(LE, 0);
        header.uncompressed_size.set(LE, 0);

        if let Some(Compressed { codec, size }) = compressed {
            let Ok(stored_size) = u32::try_from(stored_size) else {
                malformed!("{ENTRY} cannot hold more than 4 GiB of compressed code");
            };
            header.compressed_size.set(LE, stored_size);
            header.uncompressed_size.set(LE, size);
            flags |= match codec {
                Codec::Lz4 => FLAG_LZ4,
                Codec::Zstd => FLAG_ZSTD,
            };
        }
        header.flags.set(LE, flags);

        // The name and the compiler's options follow the fields that we know.
        let rest = &self.bytes[size_of::<EntryHeader>()..header.header_size.get(LE) as usize];
        Ok([bytes_of(&header), rest].concat())
    }
}

impl EntryHeader {
    fn kind(&self) -> EntryKind {
        match self.kind.get(LE) {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            8 => EntryKind::LtoIr,
            _ => EntryKind::Unknown,
        }
    }

    fn arch(&self) -> String {
        let suffix = match self.flags.get(LE) & (FLAG_ARCH_SPECIFIC | FLAG_FAMILY_SPECIFIC) {
            0 => "",
            FLAG_FAMILY_SPECIFIC => "f",
            _ => "a",
        };
        format!("sm_{}{suffix}", self.architecture.get(LE))
    }

    fn is_scrambled(&self) -> bool {
        self.scrambling_key.get(LE) != 0
    }

    fn compressed(&self) -> Result<Option<Compressed>> {
        if self.compressed_size.get(LE) == 0 || self.is_scrambled() {
            return Ok(None);
        }

        let flags = self.flags.get(LE);
        let codec = match flags & (FLAG_LZ4 | FLAG_ZSTD) {
            FLAG_LZ4 => Codec::Lz4,
            FLAG_ZSTD => Codec::Zstd,
            _ => malformed!("{ENTRY} is compressed by an unknown method; its flags are {flags:#x}"),
        };
        Compressed::new(codec, self.uncompressed_size.get(LE)).map(Some)
    }
}
