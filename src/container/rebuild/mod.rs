//! Writes a file again without some of its images, or with smaller ones.
//!
//! The result is a rope that refers to the old file wherever that is unchanged, so no image is
//! copied into memory. Each function returns `None` for a node that stays as it is.
//!
//! | File | It rebuilds |
//! |---|---|
//! | `mod.rs` | Archives, objects and bare files |
//! | `fat_binary.rs` | One fat binary, and its images |
//! | `packing.rs` | A section of fat binaries |
//! | `linked.rs`, `loaded.rs`, `openmp.rs` | A program or a library, and its pointers to fat binaries |
//! | `verify.rs` | Nothing: it compares the result with the original |

mod fat_binary;
mod linked;
mod loaded;
mod openmp;
mod packing;
mod verify;

pub use verify::verify;

use super::hip::Compression;
use super::node::{ImageId, Node, NodeKind, Position};
use super::{ContainerError, Result};
use crate::format::archive::NewMember;
use crate::format::elf::ElfHeader;
use crate::format::elf_edit::Editor;
use crate::format::{Magic, offload, symbols};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::workers::Workers;
use crate::target::Target;
use packing::Packed;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

const IS_AN_IMAGE: &str = "this is itself an image for another GPU";
const UNKNOWN_TO_THE_WRITER: &str = "only ELF files, archives and bare fat binaries can be pruned";

/// How a file should change.
#[derive(Default)]
pub struct Edits {
    pub dropped: HashSet<ImageId>,
    /// The images that go before an entry of a bundle, or take its place if it is dropped.
    pub added: HashMap<ImageId, Vec<(Target, Blob)>>,
    pub strip_debug: bool,
    /// For the bundles and the NVIDIA entries that zstd has not compressed yet.
    pub compression: Option<Compression>,
}

pub struct Rebuilt {
    pub contents: Rope,
    /// Free space that a linked file still has, as zeros, because its headers could not grow.
    pub stranded: u64,
}

/// The file of which `root` is the tree, with `edits` applied; `None` if they change nothing.
pub fn rebuild(root: &Node, edits: &Edits, workers: &Workers) -> Result<Option<Rebuilt>> {
    let rebuilder = Rebuilder { edits, workers, stranded: AtomicU64::new(0) };
    let contents = rebuilder.file(root)?;
    Ok(contents.map(|contents| Rebuilt { contents, stranded: rebuilder.stranded.into_inner() }))
}

struct Rebuilder<'r> {
    edits: &'r Edits,
    workers: &'r Workers,
    stranded: AtomicU64,
}

impl Rebuilder<'_> {
    /// Whether `node` is an image that goes, or has one.
    fn drops(&self, node: &Node) -> bool {
        self.edits.dropped.contains(&node.id())
            || node.children.iter().any(|child| self.drops(child))
    }

    fn adds_to(&self, bundle: &Node) -> bool {
        bundle.children.iter().any(|entry| self.edits.added.contains_key(&entry.id()))
    }

    /// For a node that we cannot write. It may keep its debug information, but not a dropped image.
    fn refuse_to_drop<T>(&self, node: &Node, why: &str) -> Result<Option<T>> {
        if self.drops(node) { Err(refusal(why)) } else { Ok(None) }
    }

    fn blob(&self, node: &Node) -> Result<Blob> {
        node.data.to_blob(&self.workers.spool)
    }

    /// What `rebuild` makes of each child of `parent`, in parallel; `None` if none changes.
    fn children(
        &self,
        parent: &Node,
        rebuild: impl Fn(&Node) -> Result<Option<Rope>> + Sync,
    ) -> Result<Option<Vec<Rope>>> {
        let rebuilt = self.workers.try_each(parent.children.iter().collect(), rebuild)?;
        if rebuilt.iter().all(Option::is_none) {
            return Ok(None);
        }

        let mut contents = Vec::new();
        for (child, new) in parent.children.iter().zip(rebuilt) {
            contents.push(match new {
                Some(new) => new,
                None => self.blob(child)?.into(),
            });
        }
        Ok(Some(contents))
    }

    /// Rebuilds a whole file or an archive member.
    fn file(&self, file: &Node) -> Result<Option<Rope>> {
        match file.kind {
            _ if file.children.is_empty() => self.refuse_to_drop(file, IS_AN_IMAGE),
            NodeKind::Archive => self.archive(file),
            NodeKind::Object => self.object(file),
            NodeKind::Bitcode => {
                self.refuse_to_drop(file, "bitcode cannot be rewritten; compile it for fewer GPUs")
            }
            NodeKind::OffloadBinaries => self.offload_binaries(file),
            // Such a file may be the copy of a section, which is to be put back.
            NodeKind::FatBinaries => Ok(self.packed(file, &|_| false)?.map(Packed::into_rope)),
            _ => self.refuse_to_drop(file, UNKNOWN_TO_THE_WRITER),
        }
    }

    fn archive(&self, archive: &Node) -> Result<Option<Rope>> {
        if Magic::of(archive.data.bytes()?) == Magic::ThinArchive {
            return Err(refusal("a thin archive holds no bytes of its members"));
        }

        let rebuild =
            |member: &Node| self.file(member).map_err(|error| error.in_member(member_name(member)));
        let Some(contents) = self.children(archive, rebuild)? else { return Ok(None) };

        let mut members = Vec::new();
        for (member, contents) in archive.children.iter().zip(&contents) {
            let symbols = symbols::definitions(member.data.bytes()?)?;
            members.push(NewMember { name: member_name(member), size: contents.len(), symbols });
        }
        Ok(Some(Rope::archive(&members, contents.into_iter())?))
    }

    fn object(&self, object: &Node) -> Result<Option<Rope>> {
        if let [image] = &object.children[..]
            && matches!(image.position, Position::InOrder)
        {
            self.refuse_to_drop::<()>(image, IS_AN_IMAGE)?;
            return Ok(self.stripped(&self.blob(image)?));
        }

        match ElfHeader::parse(object.data.bytes()?) {
            Ok(header) if header.is_relocatable() => self.relocatable_object(object),
            Ok(_) => self.linked_file(object),
            Err(_) => self.refuse_to_drop(object, UNKNOWN_TO_THE_WRITER),
        }
    }

    fn relocatable_object(&self, object: &Node) -> Result<Option<Rope>> {
        let file = self.blob(object)?;
        let mut editor = Editor::parse(&file)?;
        let mut new_sections = HashMap::new();
        for section in &object.children {
            let Position::Section { index } = section.position else { continue };
            let Some(contents) = self.section_of_object(section, index, &mut editor)? else {
                continue;
            };

            if contents.len() == 0 {
                editor.sections[index].discard();
            } else {
                editor.sections[index].reserve(contents.len());
            }
            new_sections.insert(index, contents);
        }
        if new_sections.is_empty() {
            return Ok(None);
        }

        let mut rebuilt = Rope::default();
        for extent in editor.finish() {
            rebuilt.pad_to(extent.offset);
            match extent.section.and_then(|index| new_sections.get(&index)) {
                Some(contents) => rebuilt.append(contents),
                None => rebuilt.push(file.share(&extent.bytes)),
            }
        }
        Ok(Some(rebuilt))
    }

    fn section_of_object(
        &self,
        section: &Node,
        index: usize,
        editor: &mut Editor,
    ) -> Result<Option<Rope>> {
        match section.kind {
            NodeKind::OffloadBinaries => self.offload_binaries(section),
            NodeKind::FatBinaries if openmp::has_offload_binaries(section) => self.refuse_to_drop(
                section,
                "the OpenMP or SYCL registration of a -r output points at each image; \
                 prune its inputs, or the program",
            ),
            NodeKind::FatBinaries => {
                let starts = packing::starts(section)?;
                let references = editor.references_to(index);
                let can_move = references.is_some_and(|found| found.is_subset(&starts));

                let Some(packed) = self.packed(section, &|_| can_move)? else { return Ok(None) };
                editor.move_references(index, &packed.moves);
                Ok(Some(packed.into_rope()))
            }
            // HIP's old driver gives each image a section of its own.
            NodeKind::Image(_) => Ok(self.drops(section).then(Rope::default)),
            _ => self.refuse_to_drop(section, linked::IS_DPCPP),
        }
    }

    /// Nothing points into a section that waits to be linked.
    fn offload_binaries(&self, section: &Node) -> Result<Option<Rope>> {
        let Some(binaries) = self.children(section, |binary| self.fat_binary(binary))? else {
            return Ok(None);
        };

        let mut rebuilt = Rope::default();
        for binary in binaries {
            rebuilt.append(&binary);
            rebuilt.align(offload::ALIGNMENT);
        }
        Ok(Some(rebuilt))
    }

    fn add_stranded(&self, size: u64) {
        self.stranded.fetch_add(size, Ordering::Relaxed);
    }
}

fn member_name<'n>(member: &'n Node) -> &'n [u8] {
    match &member.position {
        Position::Member { name } => name,
        _ => b"",
    }
}

/// Where the bytes of `child` start among those of `parent`.
fn offset_in(parent: &Node, child: &Node) -> Result<u64> {
    let whole = parent.data.bytes()?;
    match child.data.bytes()?.first().and_then(|first| whole.element_offset(first)) {
        Some(offset) => Ok(offset as u64),
        None => Err(refusal("it has an empty image")),
    }
}

fn refusal(why: impl std::fmt::Display) -> ContainerError {
    ContainerError::Unsupported(format!("cannot prune safely: {why}"))
}
