//! A new file, as a set of changes at offsets of the old one.

use crate::format::{Result, malformed};
use std::borrow::Cow;
use std::ops::Range;

/// A stretch of the new file.
pub enum Piece<'a> {
    Bytes(Cow<'a, [u8]>),
    Zeros(u64),
    /// The caller's new contents for a part of a section, by their indices among those it gave.
    Part {
        section: usize,
        part: usize,
    },
}

#[derive(Default)]
pub struct Patches(Vec<Patch>);

struct Patch {
    old: Range<u64>,
    new: Piece<'static>,
}

impl Patches {
    pub fn replace(&mut self, old: Range<u64>, new: Piece<'static>) {
        if !old.is_empty() {
            self.0.push(Patch { old, new });
        }
    }

    pub fn write(&mut self, offset: u64, bytes: Vec<u8>) {
        self.replace(offset..offset + bytes.len() as u64, Piece::Bytes(bytes.into()));
    }

    pub fn clear(&mut self, range: Range<u64>) {
        self.replace(range.clone(), Piece::Zeros(range.end - range.start));
    }

    /// Makes all that follows `range` move up.
    pub fn cut(&mut self, range: Range<u64>) {
        self.replace(range, Piece::Zeros(0));
    }

    /// The `old` bytes at `offset` with what has been written to them, which is then forgotten.
    pub fn take(&mut self, offset: u64, old: &[u8]) -> Vec<u8> {
        let mut bytes = old.to_vec();
        let end = offset + old.len() as u64;
        self.0.retain(|patch| match &patch.new {
            Piece::Bytes(new) if offset <= patch.old.start && patch.old.end <= end => {
                let start = (patch.old.start - offset) as usize;
                bytes[start..start + new.len()].copy_from_slice(new);
                false
            }
            _ => true,
        });
        bytes
    }

    /// The new file, from start to end. A patch may lie past the end of the old `file`.
    pub fn apply(mut self, file: &[u8]) -> Result<Vec<Piece<'_>>> {
        self.0.sort_by_key(|patch| patch.old.start);
        let length = file.len() as u64;
        let unchanged = |range: Range<u64>| {
            let range = range.start.min(length) as usize..range.end.min(length) as usize;
            Piece::Bytes(file[range].into())
        };

        let mut pieces = Vec::new();
        let mut done = 0;
        for Patch { old, new } in self.0 {
            if old.start < done {
                malformed!("its sections or headers overlap at offset {}", old.start);
            }
            pieces.push(unchanged(done..old.start));
            pieces.push(Piece::Zeros(old.start.saturating_sub(length.max(done))));
            pieces.push(new);
            done = old.end;
        }
        pieces.push(unchanged(done..length.max(done)));
        Ok(pieces)
    }
}
