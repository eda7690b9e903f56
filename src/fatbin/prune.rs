//! Removes the images that the chosen GPUs cannot use.
//!
//! What can move shrinks: bare fat binaries, sections of objects, archives. In a linked file
//! nothing can move, so a bundle gets a shorter table and zeros where the images were.

use super::{Error, OrMalformed, Result};
use crate::container::MAX_ARCHIVE_NESTING as MAX_NESTING;
use crate::container::hip::{self, Compression};
use crate::format::archive::{self, NewMember, Place};
use crate::format::bundle::{self, Table};
use crate::format::compressed::CompressedHeader as Compressed;
use crate::format::elf_edit::Editor;
use crate::format::{Magic, elf, offload, skip_padding, symbols};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::target::{Arch, Target};
use object::{Object, ObjectSection};

/// Tried in turn until a pruned bundle fits where the old one was.
const LEVELS: [i32; 2] = [3, 19];

pub struct Pruner<'a> {
    keep: &'a [Arch],
}

impl<'a> Pruner<'a> {
    pub fn new(keep: &'a [Arch]) -> Self {
        Self { keep }
    }

    pub fn keeps(&self, target: &Target) -> bool {
        self.keep.iter().any(|device| target.arch.may_run_on(device))
    }

    pub fn prune(&self, file: &Blob) -> Result<Rope> {
        self.file(file, 0)
    }

    fn file(&self, file: &Blob, depth: usize) -> Result<Rope> {
        let magic = Magic::of(file);
        if magic == Magic::Unknown || !self.has_unwanted(file)? {
            return Ok(file.clone().into());
        }
        match magic {
            Magic::Archive if depth <= MAX_NESTING => self.archive(file, depth),
            Magic::OffloadBinary => self.offload_binaries(file),
            Magic::Bundle | Magic::CompressedBundle => self.bundles(file, true),
            Magic::Elf if elf::ElfHeader::parse(file).or_malformed()?.is_relocatable() => {
                self.checked(self.object(file)?)
            }
            Magic::Elf => self.linked(file),
            Magic::Bitcode => {
                Err(refusal("bitcode cannot be rewritten; compile it for fewer GPUs"))
            }
            Magic::NvidiaFatbinary => Err(refusal(NVIDIA)),
            _ => {
                Err(refusal("only ELF files, archives, bundles and offload binaries can be pruned"))
            }
        }
    }

    fn has_unwanted(&self, bytes: &[u8]) -> Result<bool> {
        Ok(super::read(bytes)?.iter().any(|image| !self.keeps(&image.target())))
    }

    /// An object that is itself an image has no section to take it out of.
    fn checked(&self, pruned: Rope) -> Result<Rope> {
        match self.has_unwanted(&pruned.to_vec())? {
            true => Err(refusal("this is itself an image for another GPU")),
            false => Ok(pruned),
        }
    }

    fn archive(&self, file: &Blob, depth: usize) -> Result<Rope> {
        let old = archive::parse(file).or_malformed()?;
        let (mut members, mut contents) = (Vec::new(), Vec::new());
        for archive::ArchiveMember { name, place, .. } in &old {
            let Place::Inline(range) = place else { continue };
            let bytes = &file[range.start as usize..range.end as usize];
            let pruned =
                self.file(&file.share(bytes), depth + 1).map_err(|error| error.in_member(name))?;
            members.push(NewMember {
                name,
                size: pruned.len(),
                symbols: symbols::definitions(bytes).or_malformed()?,
            });
            contents.push(pruned);
        }
        Rope::archive(&members, contents.into_iter()).or_malformed()
    }

    fn offload_binaries(&self, section: &Blob) -> Result<Rope> {
        let mut kept = Rope::default();
        for offload::OffloadImage { header, image } in offload::parse_all(section).or_malformed()? {
            if self.keeps(&Target::new(
                header.word("triple").or_malformed()?,
                header.word("arch").or_malformed()?,
            )) {
                kept.push(header.encode(image.len() as u64));
                kept.push(section.share(image));
                kept.align(offload::ALIGNMENT);
            }
        }
        Ok(kept)
    }

    fn object(&self, file: &Blob) -> Result<Rope> {
        let mut editor = Editor::parse(file).or_malformed()?;
        for section in &mut editor.sections {
            let old = file.share(&section.data);
            let is_unlinked = section.kind == offload::SECTION_TYPE
                && !section.flags.contains(object::elf::SHF_ALLOC);
            let new = match section.name.strip_prefix(bundle::MAGIC) {
                Some(id) if self.keeps_entry(&String::from_utf8_lossy(id)) => continue,
                Some(_) => Rope::default(),
                None if is_unlinked => self.offload_binaries(&old)?,
                None => match self.linked_section(&section.name, &old, true)? {
                    Some(new) => new,
                    None => continue,
                },
            };
            if new.len() == 0 { section.discard() } else { section.data = new.to_vec().into() }
        }
        editor.fit_symbols();
        Ok(Rope::from_pieces(editor.finish(), |bytes| file.share(bytes)))
    }

    fn linked(&self, file: &Blob) -> Result<Rope> {
        let mut changes = Vec::new();
        for section in object::File::parse(&**file).or_malformed()?.sections() {
            let old = section.data().or_malformed()?;
            let new =
                self.linked_section(section.name_bytes().or_malformed()?, &file.share(old), false)?;
            changes.extend(
                file.offset_of(old).zip(new).map(|(start, new)| (start..start + old.len(), new)),
            );
        }
        changes.sort_by_key(|(range, _)| range.start);
        if changes.is_empty() {
            return Err(refusal("this is itself an image for another GPU"));
        }
        let mut pruned = Rope::default();
        for (range, new) in changes {
            let before = file
                .get(pruned.len() as usize..range.start)
                .ok_or(Error::Malformed("sections overlap".into()))?;
            pruned.push(file.share(before));
            pruned.append(&new);
            pruned.pad_to(range.end as u64);
        }
        pruned.push(file.share(&file[pruned.len() as usize..]));
        Ok(pruned)
    }

    /// The new contents of a section that a runtime reads; `None` if it stays as it is.
    fn linked_section(&self, name: &[u8], old: &Blob, may_shrink: bool) -> Result<Option<Rope>> {
        let contents = old.share(skip_padding(old));
        let why = match Magic::of(&contents) {
            Magic::Bundle | Magic::CompressedBundle if name == bundle::SECTION.as_bytes() => {
                return self.bundles(old, may_shrink).map(Some);
            }
            Magic::OffloadBinary if name.starts_with(offload::SECTION.as_bytes()) => {
                "a linked OpenMP or SYCL registration points at each image; prune the objects, and link again"
            }
            Magic::NvidiaFatbinary => NVIDIA,
            _ => return Ok(None),
        };
        if self.has_unwanted(&contents)? { Err(refusal(why)) } else { Ok(None) }
    }

    /// Each bundle stays at its offset, since something points at it. With `may_shrink` the
    /// last one closes its gaps.
    fn bundles(&self, section: &Blob, may_shrink: bool) -> Result<Rope> {
        let mut pruned = Rope::default();
        let mut rest = skip_padding(section);
        while !rest.is_empty() {
            let length = match Magic::of(rest) {
                Magic::CompressedBundle => Compressed::parse(rest).or_malformed()?.total_size,
                _ => Table::parse(rest).or_malformed()?.end() as usize,
            };
            let old = section
                .share(crate::format::slice(rest, 0, length as u64, "the bundle").or_malformed()?);
            pruned.pad_to((section.len() - rest.len()) as u64);
            rest = skip_padding(&rest[length..]);
            let is_free = may_shrink && rest.is_empty();
            pruned.append(&match Magic::of(&old) {
                _ if !self.has_unwanted(&old)? => old.into(),
                Magic::CompressedBundle => self.compressed(&old, is_free)?,
                _ => self.plain(&old, is_free)?,
            });
        }
        Ok(pruned)
    }

    fn plain(&self, old: &Blob, may_move: bool) -> Result<Rope> {
        let mut table = Table::parse(old).or_malformed()?;
        table.entries.retain(|entry| self.keeps_entry(entry.id));
        let image = |entry: &bundle::BundleEntry| {
            entry.image(old).map(|image| old.share(image)).or_malformed()
        };
        if may_move {
            let entries: Result<Vec<_>> = table
                .entries
                .iter()
                .map(|entry| Ok(hip::BundledImage { id: entry.id.into(), bytes: image(entry)? }))
                .collect();
            return Ok(hip::bundle(&entries?));
        }
        let mut pruned = Rope::from(table.encode());
        table.entries.sort_by_key(|entry| entry.offset);
        for entry in table.entries.iter().filter(|entry| entry.size != 0) {
            if entry.offset < pruned.len() {
                return Err(refusal("the bundle's entries overlap"));
            }
            pruned.pad_to(entry.offset);
            pruned.push(image(entry)?);
        }
        Ok(pruned)
    }

    fn compressed(&self, old: &Blob, may_grow: bool) -> Result<Rope> {
        let packed = Compressed::parse(old).or_malformed()?;
        let mut decoder = packed.decoder(old).or_malformed()?;
        let mut plain = Vec::new();
        while let Some(chunk) = decoder.next_chunk().or_malformed()? {
            plain.extend(chunk);
        }
        let plain = self.plain(&plain.into(), true)?;
        for level in LEVELS {
            let compression =
                Compression { level: Some(level), version: (packed.version == 3).then_some(3) };
            let new = compression
                .compress(&plain, &Spool::in_memory())
                .map_err(|error| refusal(&format!("{error:#}")))?;
            if may_grow || new.len() <= old.len() as u64 {
                return Ok(new);
            }
        }
        Err(refusal("a pruned bundle, compressed again, does not fit in its old place"))
    }

    fn keeps_entry(&self, id: &str) -> bool {
        bundle::parse_id(id).is_none_or(|id| self.keeps(&id.target))
    }
}

const NVIDIA: &str = "only NVIDIA's nvprune can rewrite an NVIDIA fatbinary";

fn refusal(why: &str) -> Error {
    Error::Unsupported(format!("cannot prune safely: {why}"))
}
