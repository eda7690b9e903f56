//! A content-addressed store that many links may share. It can cost time, but never a link:
//! reading gives a verified entry or nothing, and a link goes on after failing to write.
//!
//! ```text
//! DIRECTORY/offlink-v1/ab/cdef...   an entry, named by the 64 hex digits of its key
//! DIRECTORY/offlink-v1/usage        the total size at the last trim, then each size added
//!
//! entry   "offlink1", BLAKE3 of the key and all that follows, u64 size of the note, note, data
//! ```

mod key;
#[cfg(test)]
mod released_tests;
mod upkeep;

pub use key::{Key, KeyBuilder};
pub use upkeep::parse_size;

use crate::sys::blob::Blob;
use crate::sys::rope::{self, Rope};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A later format gets another directory, so that releases can share a cache.
pub const FORMAT_VERSION: u32 = 1;
pub const DEFAULT_SIZE_LIMIT: u64 = 5 << 30;

const MAGIC: &[u8; 8] = b"offlink1";

pub struct Cache {
    root: PathBuf,
    pub size_limit: u64,
}

pub struct CacheEntry {
    /// What the tools said when they made the data.
    pub note: Vec<u8>,
    pub data: Blob,
}

impl Cache {
    pub fn new(directory: &Path, size_limit: Option<u64>) -> Self {
        let root = directory.join(format!("offlink-v{FORMAT_VERSION}"));
        Self { root, size_limit: size_limit.unwrap_or(DEFAULT_SIZE_LIMIT) }
    }

    pub fn get(&self, key: Key) -> Option<CacheEntry> {
        let path = self.path(key);
        if !path.is_file() {
            return None;
        }
        // Eviction goes by this time. It is set first because a blob remembers it.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        let file = Blob::open(&path).ok()?;
        let (checksum, body) = file.strip_prefix(MAGIC)?.split_first_chunk::<32>()?;
        if checksum_of(key, &file.share(body).into()).ok()? != *checksum {
            return None;
        }
        let (note_size, rest) = body.split_first_chunk()?;
        let (note, data) = rest.split_at_checked(u64::from_le_bytes(*note_size) as usize)?;
        Some(CacheEntry { note: note.to_vec(), data: file.share(data) })
    }

    /// The error is for whoever asks why nothing was stored.
    pub fn put(&self, key: Key, note: &[u8], data: &Rope) -> Result<()> {
        let mut body = Rope::from([&(note.len() as u64).to_le_bytes(), note].concat());
        body.append(data);
        ensure!(body.len() < self.size_limit, "the image is past the cache's size limit");
        let mut entry = Rope::from([&MAGIC[..], checksum_of(key, &body)?.as_bytes()].concat());
        entry.append(&body);
        let path = self.path(key);
        let directory = path.parent().unwrap_or(&self.root);
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        // `publish` would write through whatever else is in the entry's place.
        let is_taken = path.symlink_metadata().is_ok_and(|existing| !existing.is_file());
        ensure!(!is_taken, "{} is not a regular file", path.display());
        entry.publish(&path, rope::PLAIN)?;
        self.account_for(entry.len());
        Ok(())
    }

    fn path(&self, key: Key) -> PathBuf {
        let digits = key.0.to_hex();
        self.root.join(&digits[..2]).join(&digits[2..])
    }
}

fn checksum_of(key: Key, body: &Rope) -> std::io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    body.write_to(hasher.update(key.0.as_bytes()))?;
    Ok(hasher.finalize())
}
