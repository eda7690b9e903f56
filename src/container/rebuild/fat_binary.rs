//! Rebuilds one fat binary from the images that it keeps.

use super::{Rebuilder, refusal};
use crate::container::data::CompressedBundle;
use crate::container::hip::{self, Compression};
use crate::container::node::{Node, NodeKind, Position};
use crate::container::nvidia::{self, EntryCompression};
use crate::container::offload_binary::{self, NewImage};
use crate::container::{ContainerError, Result};
use crate::format;
use crate::format::codec::Codec;
use crate::format::compressed::DEFAULT_LEVEL;
use crate::format::linked_elf::{self, Piece};
use crate::format::nvidia::{EntryKind, FatbinEntry};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use std::io;

/// The zstd level for a bundle that has grown at the usual one.
const THOROUGH_LEVEL: i32 = 19;

impl Rebuilder<'_> {
    pub(super) fn fat_binary(&self, fat_binary: &Node) -> Result<Option<Rope>> {
        let rebuilt = match &fat_binary.kind {
            NodeKind::Bundle => self.bundle(fat_binary),
            NodeKind::CompressedBundle(old) => self.compressed_bundle(fat_binary, old),
            NodeKind::NvidiaFatbinary => self.nvidia_fatbinary(fat_binary),
            NodeKind::OffloadBinary { .. } => self.offload_binary(fat_binary),
            _ => self.refuse_to_drop(fat_binary, "a SYCL registration points at each image"),
        };
        fat_binary.data.release();
        rebuilt
    }

    /// `image` without its debug information, if that is asked for and it has any.
    pub(super) fn stripped(&self, image: &Blob) -> Option<Rope> {
        if self.edits.strip_debug { without_debug_info(image) } else { None }
    }

    fn bundle(&self, bundle: &Node) -> Result<Option<Rope>> {
        let old = self.blob(bundle)?;
        let new = self.bundle_contents(bundle, &old)?;
        let Some(compression) = self.edits.compression else { return Ok(new) };
        self.compress(&new.unwrap_or_else(|| old.into()), compression).map(Some)
    }

    fn compressed_bundle(&self, bundle: &Node, old: &CompressedBundle) -> Result<Option<Rope>> {
        if !self.drops(bundle) && !self.adds_to(bundle) && !self.edits.strip_debug {
            return Ok(None);
        }
        let old_contents = old.decompress(&self.workers.spool)?;
        let Some(new) = self.bundle_contents(bundle, &old_contents)? else { return Ok(None) };

        // Version 1 is no longer written, so anything before 3 becomes the default.
        let version = if old.header.version == 3 { Some(3) } else { None };
        let level = self.edits.compression.and_then(|compression| compression.level);
        let compressed = self.compress(&new, Compression { level, version })?;

        // The images were much alike, so the dropped ones may have cost next to nothing.
        if compressed.len() > bundle.data.size() && !self.adds_to(bundle) {
            let thorough = Compression { level: Some(THOROUGH_LEVEL), version };
            return self.compress(&new, thorough).map(Some);
        }
        Ok(Some(compressed))
    }

    /// A bundle of the kept images, laid out anew. `old` is the old one, uncompressed.
    fn bundle_contents(&self, bundle: &Node, old: &Blob) -> Result<Option<Rope>> {
        let mut has_changed = self.drops(bundle) || self.adds_to(bundle);
        let mut images = Vec::new();
        for entry in &bundle.children {
            for (target, code) in self.edits.added.get(&entry.id()).into_iter().flatten() {
                let bytes = self.stripped(code).unwrap_or_else(|| code.clone().into());
                images.push(hip::BundledImage { id: format::bundle::id(target), bytes });
            }
            if self.drops(entry) {
                continue;
            }

            let Position::BundleEntry { id, offset } = &entry.position else { continue };
            let size = entry.data.size();
            let offset = if size == 0 { 0 } else { *offset };
            let image = old.share(format::slice(old, offset, size, "a bundle's entry")?);

            let is_device_code = matches!(entry.kind, NodeKind::Image(_));
            let stripped = self.stripped(&image).filter(|_| is_device_code);
            has_changed |= stripped.is_some();
            let bytes = stripped.unwrap_or_else(|| image.into());
            images.push(hip::BundledImage { id: id.clone(), bytes });
        }
        Ok(has_changed.then(|| hip::bundle(&images)))
    }

    fn compress(&self, bundle: &Rope, compression: Compression) -> Result<Rope> {
        compression.compress(bundle, &self.workers.spool).map_err(|error| {
            error.downcast::<io::Error>().map_or_else(refusal, ContainerError::Spool)
        })
    }

    fn nvidia_fatbinary(&self, fatbinary: &Node) -> Result<Option<Rope>> {
        let old = self.blob(fatbinary)?;
        let mut has_changed = self.drops(fatbinary);
        let mut entries = Vec::new();
        for (entry, image) in format::nvidia::parse(&old)?.entries.iter().zip(&fatbinary.children) {
            if !self.drops(image) {
                let compressed = self.compressed_entry(entry, image)?;
                has_changed |= compressed.is_some();
                entries.push(compressed.unwrap_or_else(|| old.share(entry.bytes).into()));
            }
        }
        Ok(has_changed.then(|| nvidia::fatbinary(&entries)))
    }

    fn compressed_entry(&self, old: &FatbinEntry, image: &Node) -> Result<Option<Rope>> {
        let Some(Compression { level, .. }) = self.edits.compression else { return Ok(None) };
        let is_readable =
            matches!(old.kind, EntryKind::Cubin | EntryKind::Ptx) && !old.is_scrambled();
        let is_zstd = old.compressed.is_some_and(|compressed| compressed.codec == Codec::Zstd);
        if !is_readable || is_zstd {
            return Ok(None);
        }

        let zstd = EntryCompression { codec: Codec::Zstd, level: level.unwrap_or(DEFAULT_LEVEL) };
        let entry = nvidia::entry(old, self.blob(image)?, Some(zstd), &self.workers.spool)?;
        Ok(Some(entry).filter(|entry| entry.len() < old.bytes.len() as u64))
    }

    /// From version 2 on, a binary may hold several images.
    fn offload_binary(&self, binary: &Node) -> Result<Option<Rope>> {
        let mut has_changed = self.drops(binary);
        let mut kept = Vec::new();
        for (header, image) in binary.offload_headers()?.into_iter().zip(&binary.children) {
            if !self.drops(image) {
                let old = self.blob(image)?;
                let stripped = self.stripped(&old);
                has_changed |= stripped.is_some();
                kept.push(NewImage { header, bytes: stripped.unwrap_or_else(|| old.into()) });
            }
        }

        if !has_changed {
            return Ok(None);
        }
        if let NodeKind::OffloadBinary { decompressed: Some(_), .. } = binary.kind {
            return offload_binary::compressed(&kept, DEFAULT_LEVEL, &self.workers.spool).map(Some);
        }
        Ok(Some(offload_binary::concatenated(&kept)))
    }
}

pub(super) fn without_debug_info(image: &Blob) -> Option<Rope> {
    let pieces = linked_elf::without_debug_info(image)?;
    Some(join(pieces, image, &[]))
}

/// The rope of `pieces`, which borrow from `old` and may stand for the `parts` of sections.
pub(super) fn join(pieces: Vec<Piece>, old: &Blob, parts: &[Vec<Rope>]) -> Rope {
    let mut rope = Rope::default();
    for piece in pieces {
        match piece {
            Piece::Bytes(bytes) => rope.push(old.share(&bytes)),
            Piece::Zeros(count) => rope.pad_to(rope.len() + count),
            Piece::Part { section, part } => rope.append(&parts[section][part]),
        }
    }
    rope
}
