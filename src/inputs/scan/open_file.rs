//! An open file, from which headers are read without keeping it mapped.

use crate::format::{self, Magic, elf};
use crate::inputs::object::{Object, Source};
use crate::sys::blob::{Blob, FileIdentity};
use anyhow::{Context, Result};
use bstr::BString;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// A larger archive would take too much memory while its headers are read through a map.
const MAX_MAPPED_FOR_HEADERS: u64 = 8 << 20;

pub struct OpenFile {
    file: File,
    pub source: Arc<Source>,
    /// The whole file, if [`expect_many_reads`](Self::expect_many_reads) has mapped it.
    contents: OnceLock<Blob>,
}

impl OpenFile {
    pub fn new(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let source = Source::new(path, FileIdentity::new(&file.metadata()?)).into();
        Ok(Self { file, source, contents: OnceLock::new() })
    }

    pub fn whole(&self) -> Range<u64> {
        0..self.source.identity.length
    }

    /// A page fault brings in many headers, for the price of a system call that reads one.
    pub fn expect_many_reads(&self) {
        if self.whole().end <= MAX_MAPPED_FOR_HEADERS
            && let Ok(contents) = self.map()
        {
            self.contents.get_or_init(|| contents);
        }
    }

    /// Up to `size` bytes at `offset` within `range`.
    pub fn read(&self, range: &Range<u64>, offset: u64, size: usize) -> format::Result<Vec<u8>> {
        let start = range.start.saturating_add(offset).min(range.end);
        let size = size.min((range.end - start) as usize);
        if let Some(contents) = self.contents.get() {
            return Ok(format::slice(contents, start, size as u64, "a member")?.to_vec());
        }

        let mut bytes = vec![0; size];
        match self.file.read_exact_at(&mut bytes, start) {
            Ok(()) => Ok(bytes),
            Err(error) => Err(format::Error(error.to_string())),
        }
    }

    /// Enough of `range` for any magic number, and for an ELF header.
    pub fn read_start(&self, range: &Range<u64>) -> format::Result<Vec<u8>> {
        self.read(range, 0, elf::HEADER_SIZE)
    }

    pub fn map(&self) -> Result<Blob> {
        Blob::map(&self.file, &self.source.path, self.source.identity)
            .with_context(|| format!("cannot read {}", self.source.path.display()))
    }

    /// The object at `range`, as yet without its device code. `name` is the file on the command
    /// line, which for a member of a thin archive is not this one.
    pub fn object(
        &self,
        name: &Arc<Path>,
        member: Option<BString>,
        range: Range<u64>,
        magic: Magic,
    ) -> Object {
        Object {
            file: name.clone(),
            member,
            magic,
            is_hidden_from_host: false,
            device: None,
            unbundled: None,
            source: self.source.clone(),
            range,
        }
    }
}
