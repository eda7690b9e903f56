//! Bytes that remember which file they came from, so that the kernel can copy them.

use anyhow::{Context, Result};
use memmap2::UncheckedAdvice;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Linux allows a process 65,530 mappings, and a link may have more inputs than that.
const MAX_MAPPINGS: usize = 40_000;
/// A smaller file is read in less time than it takes to map and unmap it.
const SMALLEST_MAPPED: u64 = 16 << 10;
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
/// Linux maps this much around a page that is read, so it would soon map less again.
const MIN_RELEASE_SIZE: usize = 64 << 10;

/// Tells one version of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    pub device_and_inode: (u64, u64),
    pub length: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
}

impl FileIdentity {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            device_and_inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// The identity of the regular file at `path`, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        if metadata.is_file() { Some(Self::new(&metadata)) } else { None }
    }
}

enum Storage {
    Memory(Vec<u8>),
    Mapped { map: memmap2::Mmap, path: PathBuf, identity: FileIdentity },
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Mapped { .. } = self {
            MAPPINGS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// A cheaply cloned range of a buffer or a mapped file.
#[derive(Clone)]
pub struct Blob {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Blob {
    /// Maps a regular file, and reads anything else into memory.
    pub fn open(path: &Path) -> Result<Self> {
        Self::map_or_read(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn map_or_read(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Self::map(&file, path, FileIdentity::new(&metadata));
        }

        // A named pipe must not be opened again: its writer may be gone by then.
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    pub fn map(file: &File, path: &Path, identity: FileIdentity) -> io::Result<Self> {
        if identity.length < SMALLEST_MAPPED || MAPPINGS.load(Ordering::Relaxed) >= MAX_MAPPINGS {
            let mut bytes = vec![0; identity.length as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(bytes.into());
        }

        // SAFETY: another process may change the file under us, as under any linker. We parse
        // with bounds checks, survive truncation (see `signals`), and compare identities afterwards.
        #[allow(unsafe_code)]
        let map = unsafe { memmap2::Mmap::map(file)? };
        MAPPINGS.fetch_add(1, Ordering::Relaxed);

        let range = 0..map.len();
        Ok(Self { storage: Arc::new(Storage::Mapped { map, path: path.into(), identity }), range })
    }

    /// The blob for `part`, which was borrowed from this one; a copy if it was not.
    pub fn share(&self, part: &[u8]) -> Self {
        match self.offset_of(part) {
            Some(offset) => {
                let start = self.range.start + offset;
                Self { storage: self.storage.clone(), range: start..start + part.len() }
            }
            None => part.to_vec().into(),
        }
    }

    /// Where `part` starts, if it was borrowed from this blob.
    pub fn offset_of(&self, part: &[u8]) -> Option<usize> {
        let whole = self.as_ptr_range();
        let part = part.as_ptr_range();
        if part.start < whole.start || part.end > whole.end {
            return None;
        }
        Some(part.start.addr() - whole.start.addr())
    }

    /// Lets go of the pages that have been read, so that a pass over a large file does not make the
    /// process seem as large. They come back when they are read again.
    pub fn release(&self) {
        if let Storage::Mapped { map, .. } = &*self.storage
            && self.len() >= MIN_RELEASE_SIZE
        {
            // SAFETY: the mapping is read-only, so the pages hold nothing that the file does not.
            #[allow(unsafe_code)]
            let _ = unsafe {
                map.unchecked_advise_range(UncheckedAdvice::DontNeed, self.range.start, self.len())
            };
        }
    }

    /// The file that holds these bytes, positioned at the first of them. Returns `None` if there is
    /// no such file, or if it has changed.
    pub fn reopen(&self) -> Option<File> {
        let Storage::Mapped { path, identity, .. } = &*self.storage else { return None };
        let mut file = File::open(path).ok()?;
        if FileIdentity::new(&file.metadata().ok()?) != *identity {
            return None;
        }
        file.seek(SeekFrom::Start(self.range.start as u64)).ok()?;
        Some(file)
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Memory(bytes) => &bytes[self.range.clone()],
            Storage::Mapped { map, .. } => &map[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Memory(bytes)) }
    }
}

impl Default for Blob {
    fn default() -> Self {
        Vec::new().into()
    }
}
