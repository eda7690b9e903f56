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

const MAX_ENTRIES: u64 = 4096;
const MAX_ID: u64 = 1024;
pub const MAX_TABLE_SIZE: u64 = 32 + MAX_ENTRIES * (24 + MAX_ID);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BundleEntry<'a> {
    pub id: &'a str,
    pub offset: u64,
    pub size: u64,
}

pub struct Table<'a> {
    pub entries: Vec<BundleEntry<'a>>,
    /// The size of the header and the entries.
    pub length: u64,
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
            let (offset, size, id_length) = (cursor.u64()?, cursor.u64()?, cursor.u64()?);
            if id_length > MAX_ID {
                malformed!("a bundle entry's ID has {id_length} bytes; the limit is {MAX_ID}");
            }
            let id = cursor.take(id_length)?;
            match id.to_str() {
                Ok(id) if id.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    entries.push(BundleEntry { id, offset, size });
                }
                _ => malformed!("a bundle entry's ID is not a plain word: {:?}", id.as_bstr()),
            }
        }
        Ok(Self { entries, length: (bytes.len() - cursor.rest.len()) as u64 })
    }

    /// Places images of the given IDs and sizes, in that order.
    pub fn lay_out(images: &[(&'a str, u64)]) -> Self {
        let length = images.iter().fold(32, |sum, (id, _)| sum + 24 + id.len() as u64);
        let mut end = length;
        let place = |&(id, size): &(&'a str, u64)| {
            let offset = end.next_multiple_of(ALIGNMENT);
            end = offset + size;
            BundleEntry { id, offset, size }
        };
        Self { entries: images.iter().map(place).collect(), length }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, &(self.entries.len() as u64).to_le_bytes()].concat();
        for BundleEntry { id, offset, size } in &self.entries {
            out.extend([*offset, *size, id.len() as u64].into_iter().flat_map(u64::to_le_bytes));
            out.extend(id.bytes());
        }
        out
    }

    /// Where the bundle ends. No field says so: it is the end of the last image.
    pub fn end(&self) -> u64 {
        let images = self.entries.iter().filter(|entry| entry.size != 0);
        images.map(|entry| entry.offset.saturating_add(entry.size)).fold(self.length, u64::max)
    }
}

impl BundleEntry<'_> {
    pub fn image<'a>(&self, bundle: &'a [u8]) -> Result<&'a [u8]> {
        let offset = if self.size == 0 { 0 } else { self.offset };
        slice(bundle, offset, self.size, &format!("the bundle's entry {}", self.id))
    }
}

/// The ID under which the HIP runtime looks for `target`.
pub fn id(target: &Target) -> String {
    format!("hip-{}--{}", target.triple.text().trim_end_matches('-'), target.arch)
}

/// The language and target of a device entry; `None` for the host's.
pub fn parse_id(id: &str) -> Option<(&str, Target)> {
    let (kind, rest) = id.split_once('-').unwrap_or((id, ""));
    let fields: Vec<&str> = rest.splitn(4, '-').collect();
    let (triple, tail) = (fields[..fields.len().min(3)].join("-"), *fields.get(3).unwrap_or(&""));
    // In an old ID the target follows the third field at once.
    let is_target = |text: &str| ["gfx", "sm_", "amdgcnspirv"].iter().any(|p| text.starts_with(p));
    let target = match tail.split_once('-').unwrap_or((tail, "")) {
        _ if is_target(tail) => Target::new(&triple, tail),
        ("" | "unknown", arch) => Target::new(&triple, arch),
        (environment, arch) => Target::new(&format!("{triple}-{environment}"), arch),
    };
    match kind {
        "host" => None,
        "hipv4" => Some(("hip", target)),
        _ => Some((kind, target)),
    }
}
