//! Counts and evicts entries. Only regular files with names that the cache gives are touched.

use super::Cache;
use crate::sys::file_name;
use crate::sys::rope::{self, Rope, TEMPORARY_PREFIX};
use anyhow::{Context, Result};
use std::fs::{self, DirEntry};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A temporary file of this age has lost its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
}

struct OwnFile {
    path: PathBuf,
    size: u64,
    used: SystemTime,
    is_temporary: bool,
}

impl Cache {
    pub fn usage(&self) -> Usage {
        let entries = self.files().into_iter().filter(|file| !file.is_temporary);
        entries.fold(Usage::default(), Usage::with)
    }

    /// Removes the entries used longest ago until the rest fit in `limit`, and returns what
    /// was removed.
    pub fn trim(&self, limit: u64) -> Result<Usage> {
        let mut files = self.files();
        files.sort_by_key(|file| std::cmp::Reverse(file.used));
        let (mut seen, mut removed) = (Usage::default(), Usage::default());
        for file in files {
            if file.is_temporary {
                if limit == 0 || file.used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                    remove(&file.path)?;
                }
            } else if limit == 0 || seen.bytes + file.size > limit {
                remove(&file.path)?;
                removed = removed.with(file);
            } else {
                seen = seen.with(file);
            }
        }
        match seen.entries {
            0 => remove(&self.ledger())?,
            _ => Rope::from(format!("{}\n", seen.bytes).into_bytes())
                .publish(&self.ledger(), rope::PLAIN)?,
        }
        Ok(removed)
    }

    /// Notes a new entry in the ledger, which spares most links a walk over the whole cache.
    pub(super) fn account_for(&self, size: u64) {
        let add = || {
            let mut ledger = fs::OpenOptions::new().append(true).open(self.ledger()).ok()?;
            ledger.write_all(format!("{size}\n").as_bytes()).ok()?;
            let sizes = fs::read_to_string(self.ledger()).ok()?;
            sizes.lines().try_fold(0u64, |total, size| total.checked_add(size.parse().ok()?))
        };
        let _ = match add() {
            Some(total) if total <= self.size_limit => return,
            // Going a little further leaves room for the next links.
            Some(_) => self.trim((self.size_limit / 10 * 9).max(size)),
            None => self.trim(self.size_limit),
        };
    }

    fn ledger(&self) -> PathBuf {
        self.root.join("usage")
    }

    fn files(&self) -> Vec<OwnFile> {
        let children = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
        let is_hex = |path: &Path, length| {
            let name = file_name(path);
            name.len() == length
                && name.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
        };
        let own = |entry: DirEntry, may_be_entry: bool| {
            let (path, metadata) = (entry.path(), entry.metadata().ok()?);
            let is_temporary = file_name(&path).starts_with(TEMPORARY_PREFIX);
            let is_own = metadata.is_file() && (is_temporary || may_be_entry && is_hex(&path, 62));
            is_own.then_some(OwnFile {
                path,
                size: metadata.len(),
                used: metadata.modified().ok()?,
                is_temporary,
            })
        };
        let mut files = Vec::new();
        for entry in children(&self.root) {
            if is_hex(&entry.path(), 2) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.extend(children(&entry.path()).filter_map(|entry| own(entry, true)));
            } else {
                files.extend(own(entry, false));
            }
        }
        files
    }
}

impl Usage {
    fn with(self, file: OwnFile) -> Self {
        Self { entries: self.entries + 1, bytes: self.bytes + file.size }
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        // Another link was quicker.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Reads a size such as `500M`, `1.5 GiB` or `4096`. All units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = || {
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
        let unit = unit.trim_end_matches('B').trim_end_matches('I');
        let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit)?;
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
        Some((number * 1024f64.powi(power as i32)) as u64)
    };
    size().with_context(|| format!("'{text}' is not a size such as 500M or 5G"))
}
