//! The store of actions' outputs, which many links may share. An entry is named by a hash of what
//! went into it, not of what it holds.
//!
//! The cache may cost a link time, but never fails one: reading gives a verified entry or nothing,
//! and a link goes on after a failure to write.
//!
//! ```text
//! DIRECTORY/offlink-v1/ab/cdef...   an entry, named by the 64 hex digits of its key
//! DIRECTORY/offlink-v1/usage        the ledger: the total size at the last trim, then each size added
//!
//! entry   "offlink1", BLAKE3 of the key and the body, body
//! body    the size of the note as 64 little-endian bits, note, data
//! ```

mod key;
#[cfg(test)]
mod released_tests;
mod tool;
mod upkeep;

pub use key::{Key, KeyBuilder};

use crate::sys::blob::Blob;
use crate::sys::output;
use crate::sys::rope::Rope;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tool::ToolIdentities;

/// A later format gets another directory, so that releases can share a cache.
pub const FORMAT_VERSION: u32 = 1;
pub const DEFAULT_SIZE_LIMIT: u64 = 5 << 30;

const MAGIC: &[u8; 8] = b"offlink1";
/// This many hex digits of a key name the entry's directory, and the rest its file.
const DIRECTORY_DIGITS: usize = 2;
const FILE_DIGITS: usize = 2 * blake3::OUT_LEN - DIRECTORY_DIGITS;

pub struct Cache {
    root: PathBuf,
    pub size_limit: u64,
    pub tools: ToolIdentities,
}

pub struct CacheEntry {
    /// What the tool printed when it made the data.
    pub note: Vec<u8>,
    pub data: Blob,
}

impl Cache {
    pub fn new(directory: &Path, size_limit: Option<u64>) -> Self {
        let root = directory.join(format!("offlink-v{FORMAT_VERSION}"));
        let size_limit = size_limit.unwrap_or(DEFAULT_SIZE_LIMIT);
        Self { root, size_limit, tools: ToolIdentities::default() }
    }

    /// The entry for `key`, if there is one and it is whole.
    pub fn get(&self, key: Key) -> Option<CacheEntry> {
        let path = self.path_of(key);
        if !path.is_file() {
            return None;
        }

        // A blob takes a later change of its file's time for a change of the file, so this is first.
        mark_as_used(&path);
        let file = Blob::open(&path).ok()?;
        CacheEntry::decode(key, &file)
    }

    /// Stores an entry. An error is only an explanation, and no reason to fail the link.
    pub fn put(&self, key: Key, note: &[u8], data: &Rope) -> Result<()> {
        let size = note.len() as u64 + data.len();
        ensure!(size < self.size_limit, "the image is past the cache's size limit");

        let path = self.path_of(key);
        let directory = path.parent().unwrap_or(&self.root);
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;

        // `publish` would write through a symbolic link or into a pipe that has the entry's name.
        if let Ok(existing) = path.symlink_metadata() {
            ensure!(existing.is_file(), "{} is not a regular file", path.display());
        }

        let entry = CacheEntry::encode(key, note, data)?;
        output::publish(&entry, &path)?;
        self.account_for(entry.len());
        Ok(())
    }

    fn path_of(&self, key: Key) -> PathBuf {
        let digits = key.0.to_hex();
        let (directory, file) = digits.split_at(DIRECTORY_DIGITS);
        self.root.join(directory).join(file)
    }
}

impl CacheEntry {
    fn encode(key: Key, note: &[u8], data: &Rope) -> io::Result<Rope> {
        let note_size = note.len() as u64;
        let mut body = Rope::from(note_size.to_le_bytes().to_vec());
        body.push(note.to_vec());
        body.append(data);

        let mut entry = Rope::from(MAGIC.to_vec());
        entry.push(checksum_of(key, &body)?.as_bytes().to_vec());
        entry.append(&body);
        Ok(entry)
    }

    /// `None` if `file` is damaged, or was stored under another key.
    fn decode(key: Key, file: &Blob) -> Option<Self> {
        let after_magic = file.strip_prefix(MAGIC)?;
        let (checksum, body) = after_magic.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        let actual_checksum = checksum_of(key, &Rope::from(file.share(body))).ok()?;
        if actual_checksum != *checksum {
            return None;
        }

        let (note_size, rest) = body.split_first_chunk()?;
        let (note, data) = rest.split_at_checked(u64::from_le_bytes(*note_size) as usize)?;
        Some(Self { note: note.to_vec(), data: file.share(data) })
    }
}

fn checksum_of(key: Key, body: &Rope) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(key.0.as_bytes());
    body.write_to(&mut hasher)?;
    Ok(hasher.finalize())
}

/// Eviction goes by the time of modification. In a read-only cache that cannot be set, but nothing
/// is evicted there either.
fn mark_as_used(entry: &Path) {
    if let Ok(file) = File::open(entry) {
        let _ = file.set_modified(SystemTime::now());
    }
}

/// Reads a size such as `500M`, `1.5 GiB` or `4096`. All units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    // The crate wants a digit first, but `+5G` and `.5G` have always been accepted.
    let mut unsigned = text.trim().trim_start_matches('+').to_owned();
    if unsigned.starts_with('.') {
        unsigned.insert(0, '0');
    }

    let size = parse_size::Config::new().with_binary().parse_size(unsigned);
    size.ok().with_context(|| format!("'{text}' is not a size such as 500M or 5G"))
}
