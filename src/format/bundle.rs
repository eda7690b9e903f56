//! Clang's offload bundle, which is HIP's fat binary.
//!
//! ```text
//! "__CLANG_OFFLOAD_BUNDLE__", u64 count
//! per entry, unpadded: u64 offset, u64 size, u64 length of the ID, the ID
//! the images, each at a multiple of 4096, with nothing after the last
//! ```
//!
//! An ID is `KIND-TRIPLE-TARGET`, where the triple has four fields, or three in old bundles.

use super::{Cursor, Result, malformed, slice};
use crate::target::Target;
use bstr::ByteSlice;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const SECTION: &str = ".hip_fatbin";
pub const ALIGNMENT: u64 = 4096;
/// The runtime ignores the host entry, and upstream names this one on every host.
pub const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";

const HEADER_SIZE: u64 = 32;
/// The size of an entry without its ID.
const ENTRY_SIZE: u64 = 24;
const MAX_ENTRIES: u64 = 4096;
const MAX_ID: u64 = 1024;
pub const MAX_TABLE_SIZE: u64 = HEADER_SIZE + MAX_ENTRIES * (ENTRY_SIZE + MAX_ID);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BundleEntry<'a> {
    pub id: &'a str,
    pub offset: u64,
    pub size: u64,
}

#[derive(Default)]
pub struct Table<'a> {
    pub entries: Vec<BundleEntry<'a>>,
}

/// What the ID of a device entry says.
pub struct DeviceId<'a> {
    /// Such as `hip` or `openmp`.
    pub language: &'a str,
    pub target: Target,
}

impl<'a> Table<'a> {
    /// Reads the table from the start of a bundle; the images need not be there.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "the bundle's table");
        if cursor.take(MAGIC.len() as u64)? != MAGIC {
            malformed!("the bundle has a wrong magic number");
        }
        let count = cursor.u64()?;
        if count > MAX_ENTRIES {
            malformed!("the bundle has {count} entries; the limit is {MAX_ENTRIES}");
        }

        let mut entries = Vec::new();
        for _ in 0..count {
            entries.push(BundleEntry::parse(&mut cursor)?);
        }
        Ok(Self { entries })
    }

    /// Places the images after the table, in the order of their entries.
    pub fn assign_offsets(&mut self) {
        let mut end = self.size();
        for entry in &mut self.entries {
            entry.offset = end.next_multiple_of(ALIGNMENT);
            end = entry.offset + entry.size;
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend((self.entries.len() as u64).to_le_bytes());
        for entry in &self.entries {
            out.extend(entry.offset.to_le_bytes());
            out.extend(entry.size.to_le_bytes());
            out.extend((entry.id.len() as u64).to_le_bytes());
            out.extend(entry.id.bytes());
        }
        out
    }

    /// Where the bundle ends. No field says so: it is the end of the last image.
    pub fn end(&self) -> u64 {
        let image_ends = self.entries.iter().map(|entry| entry.start().saturating_add(entry.size));
        image_ends.fold(self.size(), u64::max)
    }

    /// The size of the header and the entries.
    fn size(&self) -> u64 {
        let entry_sizes = self.entries.iter().map(|entry| ENTRY_SIZE + entry.id.len() as u64);
        HEADER_SIZE + entry_sizes.sum::<u64>()
    }
}

impl<'a> BundleEntry<'a> {
    fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        let offset = cursor.u64()?;
        let size = cursor.u64()?;
        let id_length = cursor.u64()?;
        if id_length > MAX_ID {
            malformed!("a bundle entry's ID has {id_length} bytes; the limit is {MAX_ID}");
        }

        let id = cursor.take(id_length)?;
        match id.to_str() {
            Ok(id) if id.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self { id, offset, size })
            }
            _ => malformed!("a bundle entry's ID is not a plain word: {:?}", id.as_bstr()),
        }
    }

    /// Where the image starts. The offset of an empty one may lie past the end of the bundle.
    pub fn start(&self) -> u64 {
        if self.size == 0 { 0 } else { self.offset }
    }

    pub fn image<'b>(&self, bundle: &'b [u8]) -> Result<&'b [u8]> {
        slice(bundle, self.start(), self.size, &format!("the bundle's entry {}", self.id))
    }
}

/// The ID under which the HIP runtime looks for `target`.
pub fn id(target: &Target) -> String {
    format!("hip-{}-{}", target.triple.four_fields(), target.arch)
}

/// Reads an entry's ID; `None` for the host's.
pub fn parse_id(id: &str) -> Option<DeviceId<'_>> {
    let (kind, rest) = id.split_once('-').unwrap_or((id, ""));
    let language = match kind {
        "host" => return None,
        "hipv4" => "hip",
        _ => kind,
    };

    let mut fields = rest.splitn(4, '-');
    let triple = fields.by_ref().take(3).collect::<Vec<_>>().join("-");
    let tail = fields.next().unwrap_or_default();

    // In an old ID the target ID follows the triple's third field at once.
    if ["gfx", "sm_", "amdgcnspirv"].iter().any(|prefix| tail.starts_with(prefix)) {
        return Some(DeviceId { language, target: Target::new(&triple, tail) });
    }
    let (environment, arch) = tail.split_once('-').unwrap_or((tail, ""));
    let target = match environment {
        "" | "unknown" => Target::new(&triple, arch),
        _ => Target::new(&format!("{triple}-{environment}"), arch),
    };
    Some(DeviceId { language, target })
}
