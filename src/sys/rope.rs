//! The contents of a file to be written, as a list of pieces that stay where they are.

use super::blob::Blob;
use super::signals;
use crate::format::archive::{self, NewMember};
use crate::format::{self, elf_edit};
use anyhow::{Context, Result};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

const BUFFER_SIZE: usize = 256 << 10;
/// How much is copied between two checks for a signal.
const CHUNK_SIZE: usize = 64 << 20;
/// How much of a mapped file is in our memory at once, where the kernel cannot copy it.
const MAPPED_CHUNK_SIZE: usize = 8 << 20;

#[derive(Clone)]
enum Piece {
    Bytes(Blob),
    Zeros(u64),
}

#[derive(Clone, Default)]
pub struct Rope {
    pieces: Vec<Piece>,
    length: u64,
}

impl Rope {
    /// An archive of `members`, whose bytes `contents` gives in the same order.
    pub fn archive(
        members: &[NewMember],
        contents: impl Iterator<Item = Self>,
    ) -> format::Result<Self> {
        let archive::ArchiveFrame { start, headers } = archive::encode(members)?;
        let mut rope = Self::from(start);
        for (header, bytes) in headers.into_iter().zip(contents) {
            rope.push(header);
            rope.append(&bytes);

            // Each member starts at an even offset.
            if rope.length % 2 == 1 {
                rope.push(vec![b'\n']);
            }
        }
        Ok(rope)
    }

    /// An edited ELF file; `share` gives the blob for bytes that did not change.
    pub fn from_pieces(pieces: Vec<elf_edit::Extent>, share: impl Fn(&[u8]) -> Blob) -> Self {
        let mut rope = Self::default();
        for elf_edit::Extent { offset, bytes, .. } in pieces {
            rope.pad_to(offset);
            rope.push(match bytes {
                Cow::Borrowed(bytes) => share(bytes),
                Cow::Owned(bytes) => bytes.into(),
            });
        }
        rope
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn push(&mut self, bytes: impl Into<Blob>) {
        let bytes = bytes.into();
        self.length += bytes.len() as u64;
        self.pieces.push(Piece::Bytes(bytes));
    }

    pub fn append(&mut self, other: &Self) {
        self.length += other.length;
        self.pieces.extend_from_slice(&other.pieces);
    }

    /// Adds zeros until the length is `length`.
    pub fn pad_to(&mut self, length: u64) {
        if length > self.length {
            self.pieces.push(Piece::Zeros(length - self.length));
            self.length = length;
        }
    }

    pub fn align(&mut self, alignment: u64) {
        self.pad_to(self.length.next_multiple_of(alignment));
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length as usize);
        for piece in &self.pieces {
            match piece {
                Piece::Bytes(blob) => bytes.extend_from_slice(blob),
                Piece::Zeros(count) => bytes.resize(bytes.len() + *count as usize, 0),
            }
        }
        bytes
    }

    pub fn equals(&self, mut bytes: &[u8]) -> bool {
        self.length == bytes.len() as u64
            && self.pieces.iter().all(|piece| match piece {
                Piece::Bytes(blob) => bytes.split_off(..blob.len()) == Some(blob),
                Piece::Zeros(count) => {
                    let zeros = bytes.split_off(..*count as usize).unwrap_or_default();
                    zeros.iter().all(|&byte| byte == 0)
                }
            })
    }

    pub fn write_to(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
        for piece in &self.pieces {
            match piece {
                Piece::Bytes(blob) => write_blob(blob, &mut out)?,
                Piece::Zeros(count) => {
                    io::copy(&mut io::repeat(0).take(*count), &mut out)?;
                }
            }
        }
        out.flush()?;
        signals::check_no_truncation()
    }

    /// Writes a temporary file. A file that the user sees goes through `output` instead.
    pub fn save(&self, path: &Path) -> Result<()> {
        let result = File::create(path).and_then(|file| self.write_to(file));
        result.with_context(|| format!("cannot write {}", path.display()))
    }
}

impl<T: Into<Blob>> From<T> for Rope {
    fn from(bytes: T) -> Self {
        let mut rope = Self::default();
        rope.push(bytes);
        rope
    }
}

/// A large blob goes from file to file without entering our memory, because `io::copy` leaves the
/// work to the kernel when `out` is a file.
fn write_blob(blob: &Blob, out: &mut impl Write) -> io::Result<()> {
    signals::check()?;
    if blob.len() >= BUFFER_SIZE
        && let Some(file) = blob.reopen()
    {
        return copy_in_chunks(&file, blob.len(), out);
    }

    for chunk in blob.chunks(MAPPED_CHUNK_SIZE) {
        out.write_all(chunk)?;
        blob.share(chunk).release();
    }
    Ok(())
}

fn copy_in_chunks(file: &File, length: usize, out: &mut impl Write) -> io::Result<()> {
    for start in (0..length).step_by(CHUNK_SIZE) {
        signals::check()?;
        let chunk = CHUNK_SIZE.min(length - start) as u64;
        if io::copy(&mut file.take(chunk), out)? != chunk {
            return Err(io::Error::other("an input was cut short while it was being copied"));
        }
    }
    Ok(())
}
