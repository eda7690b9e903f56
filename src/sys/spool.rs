//! Room for bytes that no file holds yet, such as a decompressed bundle.

use super::blob::{Blob, FileIdentity};
use super::rope::Rope;
use super::{signals, without_path};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::{SpooledData, SpooledTempFile};

/// Small inputs stay under this, and so need no temporary directory.
const MEMORY_BUDGET: usize = 16 << 20;

/// Keeps what is written to it in memory until its budget is spent, and then in temporary files.
/// The files have no names, so nothing is left behind however the process ends.
pub struct Spool {
    memory_left: AtomicUsize,
    directory: PathBuf,
}

/// Bytes on their way into a [`Spool`].
pub struct SpoolWriter<'a> {
    file: SpooledTempFile,
    directory: &'a Path,
}

impl Spool {
    /// A spool that never touches the file system, for the library.
    pub fn in_memory() -> Self {
        Self { memory_left: usize::MAX.into(), directory: PathBuf::new() }
    }

    pub fn with_files_in(directory: &Path) -> Self {
        Self { memory_left: MEMORY_BUDGET.into(), directory: directory.into() }
    }

    pub fn writer(&self) -> SpoolWriter<'_> {
        let memory_left = self.memory_left.load(Ordering::Relaxed);
        let file = SpooledTempFile::new_in(memory_left, &self.directory);
        SpoolWriter { file, directory: &self.directory }
    }

    /// `contents` in one piece.
    pub fn store(&self, contents: &Rope) -> io::Result<Blob> {
        let mut writer = self.writer();
        contents.write_to(&mut writer)?;
        self.finish(writer)
    }

    /// Returns what was written to `writer`.
    pub fn finish(&self, writer: SpoolWriter) -> io::Result<Blob> {
        match writer.file.into_inner() {
            SpooledData::InMemory(cursor) => {
                let bytes = cursor.into_inner();
                let spend = |left: usize| left.saturating_sub(bytes.len());
                self.memory_left.update(Ordering::Relaxed, Ordering::Relaxed, spend);
                Ok(bytes.into())
            }
            SpooledData::OnDisk(file) => {
                let identity = FileIdentity::new(&file.metadata()?);
                Blob::map(&file, Path::new(""), identity)
            }
        }
    }
}

impl Write for SpoolWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        signals::check()?;
        self.file.write(bytes).map_err(|error| cannot_write_in(self.directory, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for SpoolWriter<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

fn cannot_write_in(directory: &Path, error: io::Error) -> io::Error {
    let cause = without_path(error);
    let message = format!("cannot write a temporary file in {}: {cause}", directory.display());
    io::Error::new(cause.kind(), message)
}
