//! Counts and evicts entries. Only regular files with names that the cache gives are touched.

use super::{Cache, DIRECTORY_DIGITS, FILE_DIGITS};
use crate::sys::file_name;
use crate::sys::output::{self, TEMPORARY_PREFIX};
use crate::sys::rope::Rope;
use anyhow::{Context, Result};
use std::cmp::Reverse;
use std::fs::{self, DirEntry, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A temporary file of this age is taken to be left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
}

/// The files in the cache's directory that the cache wrote.
#[derive(Default)]
struct Listing {
    entries: Vec<CacheFile>,
    /// The files that a link is writing, or was writing when it was killed.
    temporaries: Vec<CacheFile>,
}

struct CacheFile {
    path: PathBuf,
    size: u64,
    last_used: SystemTime,
}

impl Cache {
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for entry in &Listing::of(&self.root).entries {
            usage.add(entry);
        }
        usage
    }

    /// Removes the least recently used entries until the rest fit in `limit`, and returns what
    /// was removed. A limit of zero clears the cache.
    pub fn trim(&self, limit: u64) -> Result<Usage> {
        let Listing { mut entries, temporaries } = Listing::of(&self.root);
        let is_clearing = limit == 0;

        for temporary in temporaries {
            if is_clearing || temporary.is_older_than(ABANDONED_AFTER) {
                remove(&temporary.path)?;
            }
        }

        let mut kept = Usage::default();
        let mut removed = Usage::default();
        entries.sort_by_key(|entry| Reverse(entry.last_used));
        for entry in &entries {
            if is_clearing || kept.bytes + entry.size > limit {
                remove(&entry.path)?;
                removed.add(entry);
            } else {
                kept.add(entry);
            }
        }

        self.restart_ledger(kept)?;
        Ok(removed)
    }

    /// Records a new entry of `size` bytes, and trims the cache if that has filled it. The ledger
    /// spares most links a walk over the whole cache.
    pub(super) fn account_for(&self, size: u64) {
        let limit = match self.add_to_ledger(size) {
            Some(total) if total <= self.size_limit => return,
            // Trimming a tenth more than is needed leaves room for the next links.
            Some(_) => (self.size_limit / 10 * 9).max(size),
            // The trim counts the entries, and writes a new ledger.
            None => self.size_limit,
        };

        // If this fails, the next link that stores an entry tries again.
        let _ = self.trim(limit);
    }

    /// Returns the ledger's new total, or `None` if the ledger is missing or damaged.
    fn add_to_ledger(&self, size: u64) -> Option<u64> {
        // A single append is never mixed with that of another link.
        let mut ledger = File::options().append(true).open(self.ledger()).ok()?;
        ledger.write_all(format!("{size}\n").as_bytes()).ok()?;

        let mut total: u64 = 0;
        for line in fs::read_to_string(self.ledger()).ok()?.lines() {
            total = total.checked_add(line.parse().ok()?)?;
        }
        Some(total)
    }

    fn restart_ledger(&self, usage: Usage) -> Result<()> {
        if usage.entries == 0 {
            return remove(&self.ledger());
        }
        let total = format!("{}\n", usage.bytes);
        output::publish(&Rope::from(total.into_bytes()), &self.ledger())
    }

    fn ledger(&self) -> PathBuf {
        self.root.join("usage")
    }
}

impl Usage {
    fn add(&mut self, entry: &CacheFile) {
        self.entries += 1;
        self.bytes += entry.size;
    }
}

impl Listing {
    fn of(root: &Path) -> Self {
        let mut listing = Self::default();
        for child in children(root) {
            let is_directory = child.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && has_hex_name(&child, DIRECTORY_DIGITS) {
                listing.add_directory_of_entries(&child.path());
            } else if is_temporary(&child) {
                listing.temporaries.extend(CacheFile::new(&child));
            }
        }
        listing
    }

    fn add_directory_of_entries(&mut self, directory: &Path) {
        for child in children(directory) {
            if has_hex_name(&child, FILE_DIGITS) {
                self.entries.extend(CacheFile::new(&child));
            } else if is_temporary(&child) {
                self.temporaries.extend(CacheFile::new(&child));
            }
        }
    }
}

impl CacheFile {
    /// `None` if `child` is not a regular file, or another link has just removed it.
    fn new(child: &DirEntry) -> Option<Self> {
        let metadata = child.metadata().ok()?;
        if !metadata.is_file() {
            return None;
        }
        let last_used = metadata.modified().ok()?;
        Some(Self { path: child.path(), size: metadata.len(), last_used })
    }

    fn is_older_than(&self, age: Duration) -> bool {
        self.last_used.elapsed().is_ok_and(|elapsed| elapsed > age)
    }
}

/// A directory that is missing or cannot be read counts as empty.
fn children(directory: &Path) -> Vec<DirEntry> {
    match fs::read_dir(directory) {
        Ok(children) => children.filter_map(Result::ok).collect(),
        Err(_) => Vec::new(),
    }
}

fn has_hex_name(child: &DirEntry, digits: usize) -> bool {
    let name = child.file_name();
    let mut bytes = name.as_encoded_bytes().iter();
    name.len() == digits && bytes.all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_temporary(child: &DirEntry) -> bool {
    file_name(&child.path()).starts_with(TEMPORARY_PREFIX)
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        // Another link has removed the file first.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}
