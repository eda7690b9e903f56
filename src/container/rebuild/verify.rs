//! Reads a rebuilt file as any other, and compares it with the file that it was made from.

use super::fat_binary::without_debug_info;
use super::loaded::{LoadedSection, is_in_wrapper};
use super::{Edits, offset_in, openmp, refusal};
use crate::container::data::CompressedBundle;
use crate::container::node::{FoundImage, Node, NodeKind};
use crate::container::{ContainerError, Data, Result, parse};
use crate::format::elf::{ElfHeader, Executable};
use crate::format::linked_elf::LinkedElf;
use crate::format::slice;
use crate::sys::blob::Blob;
use crate::sys::spool::Spool;
use crate::sys::workers::Workers;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Pages are given back after each comparison of this many bytes.
const CHUNK_SIZE: usize = 8 << 20;

/// Fails unless `result` has just the images of `old` that `edits` keep, and registers them as before.
pub fn verify(old: &Node, edits: &Edits, result: Blob, workers: &Workers) -> Result<()> {
    let new = parse(Data::Shared(result));
    let checked = new.and_then(|new| {
        compare_images(old, &new, edits, workers)?;
        compare_registrations(old, &new)
    });
    checked.map_err(|error| match error {
        ContainerError::Spool(_) => error,
        _ => refusal(format_args!("the result failed its check: {error}")),
    })
}

fn difference(what: impl Into<String>) -> ContainerError {
    ContainerError::Malformed(what.into())
}

fn compare_images(old: &Node, new: &Node, edits: &Edits, workers: &Workers) -> Result<()> {
    let mut kept = Vec::new();
    for image in old.images() {
        for (target, code) in edits.added.get(&image.id).into_iter().flatten() {
            let mut label = image.label.clone();
            label.triple = target.triple.text().into();
            label.arch = target.arch.to_string();
            kept.push(FoundImage { label, data: Data::Shared(code.clone()), ..image.clone() });
        }
        if !edits.dropped.contains(&image.id) {
            kept.push(image);
        }
    }

    let found = new.images();
    if found.len() != kept.len() {
        return Err(difference(format!("it has {} images, not {}", found.len(), kept.len())));
    }

    // The images of one compressed bundle go together, so that it is expanded only once.
    let pairs: Vec<_> = kept.iter().zip(&found).collect();
    let batches = pairs.chunk_by(|(_, one), (_, next)| one.data.shares_bundle_with(&next.data));
    workers.try_each(batches.collect(), |batch| compare_batch(batch, edits, &workers.spool))?;
    Ok(())
}

fn compare_batch(pairs: &[(&FoundImage, &FoundImage)], edits: &Edits, spool: &Spool) -> Result<()> {
    let mut old_reader = ImageReader { spool, expanded: None };
    let mut new_reader = ImageReader { spool, expanded: None };
    for (old, new) in pairs {
        let target = old.label.target();
        if new.label.target() != target || new.label.code() != old.label.code() {
            return Err(difference(format!("an image for {target} has another label")));
        }
        if old.data.is_compressed_like(&new.data)? {
            continue;
        }

        let old = old_reader.read(&old.data)?;
        let new = new_reader.read(&new.data)?;
        let stripped = if edits.strip_debug { without_debug_info(&old) } else { None };
        let is_stripped = stripped.is_some_and(|stripped| stripped.equals(&new));
        if !is_stripped && !are_equal(&old, &new) {
            return Err(difference(format!("an image for {target} has changed")));
        }
        old.release();
        new.release();
    }
    Ok(())
}

fn are_equal(one: &Blob, other: &Blob) -> bool {
    let mut chunks = one.chunks(CHUNK_SIZE).zip(other.chunks(CHUNK_SIZE));
    one.len() == other.len()
        && chunks.all(|(left, right)| {
            let is_equal = left == right;
            one.share(left).release();
            other.share(right).release();
            is_equal
        })
}

/// Reads images without leaving their expanded bundles in the tree.
struct ImageReader<'s, 'a> {
    spool: &'s Spool,
    expanded: Option<(Arc<CompressedBundle<'a>>, Blob)>,
}

impl<'a> ImageReader<'_, 'a> {
    fn read(&mut self, image: &Data<'a>) -> Result<Blob> {
        let Data::Compressed { bundle, offset, size } = image else {
            return image.to_blob(self.spool);
        };

        let contents = match self.expanded.take() {
            Some((last, contents)) if Arc::ptr_eq(&last, bundle) => contents,
            _ => bundle.decompress(self.spool)?,
        };
        let image = contents.share(slice(&contents, *offset, *size, "a bundle's entry")?);
        self.expanded = Some((bundle.clone(), contents));
        Ok(image)
    }
}

/// Follows the pointers of a linked file as its loader and its runtime would.
fn compare_registrations(old: &Node, new: &Node) -> Result<()> {
    let old_bytes = old.data.bytes()?;
    let new_bytes = new.data.bytes()?;
    if !ElfHeader::parse(old_bytes).is_ok_and(|header| !header.is_relocatable()) {
        return Ok(());
    }

    // mold 1 writes a segment of notes that cannot be read.
    let build_id = |bytes| Executable::parse(bytes).ok().and_then(|file| file.build_id);
    if build_id(old_bytes) != build_id(new_bytes) {
        return Err(difference("it has lost its build ID"));
    }
    if wrappers(old)? != wrappers(new)? {
        return Err(difference("a wrapper no longer leads to its fat binary"));
    }
    if registered_sections(new)? < registered_sections(old)?.min(offload_sections(new).count()) {
        return Err(difference("OpenMP's registration no longer leads to its images"));
    }
    Ok(())
}

/// The address of each wrapper's pointer, and the number of the fat binary to which it leads.
fn wrappers(file: &Node) -> Result<BTreeMap<u64, usize>> {
    let elf = LinkedElf::parse(file.data.bytes()?)?;
    let mut numbers = HashMap::new();
    let mut wrappers = BTreeMap::new();
    for section in &file.children {
        if !matches!(section.kind, NodeKind::FatBinaries) || openmp::has_offload_binaries(section) {
            continue;
        }
        for fat_binary in &section.children {
            numbers.insert(offset_in(file, fat_binary)?, numbers.len());
        }

        let Some(loaded) = LoadedSection::new(section, file, &elf) else { continue };
        for pointer in loaded.pointers.iter().filter(|pointer| is_in_wrapper(pointer, &elf)) {
            if let Some(number) = elf.offset_of(pointer.target, 1).and_then(|at| numbers.get(&at)) {
                wrappers.insert(pointer.address, *number);
            }
        }
    }
    Ok(wrappers)
}

fn offload_sections<'n, 'a>(file: &'n Node<'a>) -> impl Iterator<Item = &'n Node<'a>> {
    let fat_binaries =
        file.children.iter().filter(|node| matches!(node.kind, NodeKind::FatBinaries));
    fat_binaries.filter(|section| openmp::has_offload_binaries(section))
}

/// How many sections have OpenMP descriptors for all their images.
fn registered_sections(file: &Node) -> Result<usize> {
    let elf = LinkedElf::parse(file.data.bytes()?)?;
    let loaded = offload_sections(file).filter_map(|node| LoadedSection::new(node, file, &elf));
    Ok(loaded.filter(|section| openmp::descriptors(section, &elf).is_ok()).count())
}
