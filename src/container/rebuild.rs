//! Writes a file again without some of its images.
//!
//! The result is a rope that refers to the old file wherever that is unchanged, so no image is
//! copied into memory. What can move shrinks: bare fat binaries, sections of objects, archives.
//! In a linked file nothing can move, so a bundle gets a shorter table and zeros where the
//! dropped images were.

use super::data::CompressedBundle;
use super::hip::{self, BundledImage, Compression};
use super::node::{ImageId, Node, NodeKind, Position};
use super::offload_binary::{self, NewImage};
use super::{ContainerError, Result};
use crate::format::archive::NewMember;
use crate::format::bundle::{BundleEntry, Table};
use crate::format::elf_edit::Editor;
use crate::format::{elf, offload, symbols};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use std::collections::{HashMap, HashSet};

/// The zstd levels that are tried in turn, until a bundle fits where the old one was.
const LEVELS: [i32; 2] = [3, 19];

const IS_AN_IMAGE: &str = "this is itself an image for another GPU";
const UNKNOWN_TO_THE_WRITER: &str =
    "only ELF files, archives, bundles and offload binaries can be pruned";

/// How a file should change.
#[derive(Default)]
pub struct Edits {
    pub dropped: HashSet<ImageId>,
}

/// The file of which `root` is the tree, with `edits` applied. Compressed bundles pass through
/// `spool`.
pub fn rebuild(root: &Node, edits: &Edits, spool: &Spool) -> Result<Rope> {
    Rebuilder { edits, spool }.file(root)
}

struct Rebuilder<'r> {
    edits: &'r Edits,
    spool: &'r Spool,
}

/// How much space a rebuilt node has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    /// Whatever follows can move.
    Any,
    /// The node must fit where it was.
    AsBefore,
}

impl Rebuilder<'_> {
    fn drops(&self, node: &Node) -> bool {
        match node.kind {
            NodeKind::IntelContainer(_) => self.changes(node),
            _ => self.edits.dropped.contains(&node.id()),
        }
    }

    fn changes(&self, node: &Node) -> bool {
        self.edits.dropped.contains(&node.id())
            || node.children.iter().any(|child| self.changes(child))
    }

    fn blob(&self, node: &Node) -> Result<Blob> {
        node.data.to_blob(self.spool)
    }

    /// Rebuilds a whole file or an archive member.
    fn file(&self, file: &Node) -> Result<Rope> {
        if !self.changes(file) {
            return Ok(self.blob(file)?.into());
        }
        match file.kind {
            NodeKind::Archive => self.archive(file),
            NodeKind::Object => match elf::ElfHeader::parse(file.data.bytes()?) {
                Ok(header) if header.is_relocatable() => self.relocatable_object(file),
                Ok(_) => self.linked_file(file),
                Err(_) => Err(refusal(UNKNOWN_TO_THE_WRITER)),
            },
            NodeKind::Bitcode => {
                Err(refusal("bitcode cannot be rewritten; compile it for fewer GPUs"))
            }
            NodeKind::OffloadBinaries => self.offload_binaries(file),
            NodeKind::FatBinaries => self.fat_binaries(file, Room::Any),
            _ => Err(refusal(UNKNOWN_TO_THE_WRITER)),
        }
    }

    fn archive(&self, archive: &Node) -> Result<Rope> {
        let mut members = Vec::new();
        let mut contents = Vec::new();
        for member in &archive.children {
            let Position::Member { name } = &member.position else { continue };
            let rebuilt = self.file(member).map_err(|error| error.in_member(name))?;
            let symbols = symbols::definitions(member.data.bytes()?)?;
            members.push(NewMember { name, size: rebuilt.len(), symbols });
            contents.push(rebuilt);
        }
        Ok(Rope::archive(&members, contents.into_iter())?)
    }

    fn relocatable_object(&self, object: &Node) -> Result<Rope> {
        let file = self.blob(object)?;
        let mut editor = Editor::parse(&file)?;
        let mut new_sections = HashMap::new();
        for section in object.children.iter().filter(|section| self.changes(section)) {
            let Position::Section { index } = section.position else {
                return Err(refusal(IS_AN_IMAGE));
            };
            let contents = match section.kind {
                NodeKind::OffloadBinaries => self.offload_binaries(section)?,
                NodeKind::FatBinaries => self.fat_binaries(section, Room::Any)?,
                // HIP's old driver gives each image a section of its own.
                _ => Rope::default(),
            };

            if contents.len() == 0 {
                editor.sections[index].discard();
            } else {
                editor.sections[index].reserve(contents.len());
                new_sections.insert(index, contents);
            }
        }
        editor.fit_symbols();

        let mut rebuilt = Rope::default();
        for extent in editor.finish() {
            rebuilt.pad_to(extent.offset);
            match extent.section.and_then(|index| new_sections.get(&index)) {
                Some(contents) => rebuilt.append(contents),
                None => rebuilt.push(file.share(&extent.bytes)),
            }
        }
        Ok(rebuilt)
    }

    fn linked_file(&self, linked: &Node) -> Result<Rope> {
        let file = self.blob(linked)?;
        let mut patches = Vec::new();
        for section in linked.children.iter().filter(|section| self.changes(section)) {
            let contents = match section.kind {
                NodeKind::FatBinaries | NodeKind::OffloadBinaries => {
                    self.fat_binaries(section, Room::AsBefore)?
                }
                _ => return Err(refusal(IS_AN_IMAGE)),
            };
            let offset = offset_in(linked, section)?;
            patches.push(Patch { offset, old_size: section.data.size(), contents });
        }
        patches.sort_by_key(|patch| patch.offset);

        let mut rebuilt = Rope::default();
        for patch in patches {
            let Some(unchanged) = file.get(rebuilt.len() as usize..patch.offset as usize) else {
                return Err(ContainerError::Malformed("sections overlap".into()));
            };
            rebuilt.push(file.share(unchanged));
            rebuilt.append(&patch.contents);
            rebuilt.pad_to(patch.offset + patch.old_size);
        }
        rebuilt.push(file.share(&file[rebuilt.len() as usize..]));
        Ok(rebuilt)
    }

    fn offload_binaries(&self, section: &Node) -> Result<Rope> {
        let mut rebuilt = Rope::default();
        for binary in &section.children {
            if !self.changes(binary) {
                rebuilt.push(self.blob(binary)?);
                rebuilt.align(offload::ALIGNMENT);
                continue;
            }

            // From version 2 on, a binary may hold several images.
            let mut kept = Vec::new();
            for (header, image) in binary.offload_headers()?.into_iter().zip(&binary.children) {
                if !self.drops(image) {
                    kept.push(NewImage { header, bytes: self.blob(image)? });
                }
            }
            if let NodeKind::OffloadBinary { decompressed: Some(_), .. } = binary.kind {
                rebuilt.append(&offload_binary::compressed(&kept, LEVELS[0], self.spool)?);
            } else {
                rebuilt.append(&offload_binary::concatenated(&kept));
            }
        }
        Ok(rebuilt)
    }

    /// Each fat binary stays at its offset, because registration code points at it. So only the
    /// last one can have the `room` of the section.
    fn fat_binaries(&self, section: &Node, room: Room) -> Result<Rope> {
        let mut rebuilt = Rope::default();
        for (index, fat_binary) in section.children.iter().enumerate() {
            let is_last = index + 1 == section.children.len();
            let room = if is_last { room } else { Room::AsBefore };
            rebuilt.pad_to(offset_in(section, fat_binary)?);
            rebuilt.append(&self.fat_binary(fat_binary, room)?);
        }
        Ok(rebuilt)
    }

    fn fat_binary(&self, fat_binary: &Node, room: Room) -> Result<Rope> {
        if !self.changes(fat_binary) {
            return Ok(self.blob(fat_binary)?.into());
        }
        match &fat_binary.kind {
            NodeKind::Bundle => {
                let bytes = self.blob(fat_binary)?;
                match room {
                    Room::Any => self.compact_bundle(fat_binary, &bytes),
                    Room::AsBefore => self.bundle_with_holes(fat_binary, &bytes),
                }
            }
            NodeKind::CompressedBundle(compressed) => {
                self.compressed_bundle(fat_binary, compressed, room)
            }
            NodeKind::NvidiaFatbinary => {
                Err(refusal("only NVIDIA's nvprune can rewrite an NVIDIA fatbinary"))
            }
            _ => Err(refusal(
                "a linked OpenMP or SYCL registration points at each image; \
                 prune the objects, and link again",
            )),
        }
    }

    fn kept_entries<'n>(&self, bundle: &'n Node) -> Vec<BundleEntry<'n>> {
        let mut entries = Vec::new();
        for child in bundle.children.iter().filter(|child| !self.drops(child)) {
            if let Position::BundleEntry { id, offset } = &child.position {
                entries.push(BundleEntry { id, offset: *offset, size: child.data.size() });
            }
        }
        entries
    }

    /// A bundle of the kept images, laid out anew. `bytes` is the old one, uncompressed.
    fn compact_bundle(&self, bundle: &Node, bytes: &Blob) -> Result<Rope> {
        let mut images = Vec::new();
        for entry in self.kept_entries(bundle) {
            let bytes = bytes.share(entry.image(bytes)?);
            images.push(BundledImage { id: entry.id.into(), bytes });
        }
        Ok(hip::bundle(&images))
    }

    /// A bundle in which the kept images stay where they were.
    fn bundle_with_holes(&self, bundle: &Node, bytes: &Blob) -> Result<Rope> {
        let mut table = Table { entries: self.kept_entries(bundle) };
        let mut rebuilt = Rope::from(table.encode());

        table.entries.sort_by_key(|entry| entry.offset);
        for entry in table.entries.iter().filter(|entry| entry.size != 0) {
            if entry.offset < rebuilt.len() {
                return Err(refusal("the bundle's entries overlap"));
            }
            rebuilt.pad_to(entry.offset);
            rebuilt.push(bytes.share(entry.image(bytes)?));
        }
        Ok(rebuilt)
    }

    fn compressed_bundle(&self, bundle: &Node, old: &CompressedBundle, room: Room) -> Result<Rope> {
        let uncompressed = self.compact_bundle(bundle, &old.decompress(self.spool)?)?;
        // Version 1 is no longer written, so anything before 3 becomes the default.
        let version = if old.header.version == 3 { Some(3) } else { None };

        for level in LEVELS {
            let compression = Compression { level: Some(level), version };
            let rebuilt = compression
                .compress(&uncompressed, self.spool)
                .map_err(|error| refusal(&format!("{error:#}")))?;
            if room == Room::Any || rebuilt.len() <= bundle.data.size() {
                return Ok(rebuilt);
            }
        }
        Err(refusal("a pruned bundle, compressed again, does not fit in its old place"))
    }
}

/// New contents for a section of a linked file. Zeros fill the rest of its old size.
struct Patch {
    offset: u64,
    old_size: u64,
    contents: Rope,
}

/// Where the bytes of `child` start among those of `parent`.
fn offset_in(parent: &Node, child: &Node) -> Result<u64> {
    let whole = parent.data.bytes()?;
    match child.data.bytes()?.first().and_then(|first| whole.element_offset(first)) {
        Some(offset) => Ok(offset as u64),
        None => Err(refusal(UNKNOWN_TO_THE_WRITER)),
    }
}

fn refusal(why: &str) -> ContainerError {
    ContainerError::Unsupported(format!("cannot prune safely: {why}"))
}
