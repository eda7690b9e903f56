//! The link's view of an input: the branches of the tree that wait to be linked.
//!
//! The link leaves finished fat binaries to the host linker, so it does not parse them, and
//! damage to one is not its concern.

use super::host::SectionRole;
use super::node::{ImageLabel, Node, NodeKind, Position};
use super::{ContainerError, Data, Result, fat_binary};
use crate::format::bitcode::{self, Bitcode};
use crate::format::entry::{EntryTable, OffloadEntry};
use crate::format::host::{self, EntrySection};
use crate::format::nvidia::{self, host_object};
use crate::format::{Magic, bundle, offload};
use crate::sys::blob::Blob;
use crate::sys::spool::Spool;
use bstr::ByteSlice;
use object::{Object, ObjectSection};

#[derive(Default)]
pub struct HostObject {
    /// What the host linker is to read.
    pub host_code: Blob,
    unlinked_sections: Vec<Blob>,
    old_hip_sections: Vec<OldHipSection>,
    pub nvcc_modules: Vec<UnlinkedModule>,
    pub entries: Vec<OffloadEntry>,
    /// The major version of the newest LLVM that had a hand in the object.
    pub producer: Option<u32>,
    /// This is a registration object, so a wrapper has done the device work for this link.
    pub is_registration: bool,
}

/// One target's bitcode from HIP's old driver. After `ld -r` it is that of several source files.
struct OldHipSection {
    label: ImageLabel,
    contents: Blob,
}

/// One source file's code from `nvcc -rdc=true`.
pub struct UnlinkedModule {
    pub id: String,
    /// It starts with the fatbinary, which has not been looked into. `None` if there is none.
    pub fatbinary: Option<Blob>,
}

pub struct UnlinkedImage {
    pub label: ImageLabel,
    pub bytes: Blob,
    pub packaging: Packaging,
}

/// How the compiler stored an image in its object.
#[derive(Clone, Copy)]
pub enum Packaging {
    OffloadBinary { version: u32 },
    OldHip,
}

impl HostObject {
    /// Finds the sections of `file`, but does not look into them yet: a link treats a damaged host
    /// object differently from damaged device code.
    pub fn parse(file: &Blob) -> Result<Self> {
        match Magic::of(file) {
            Magic::Elf | Magic::Coff => Self::from_sections(file),
            Magic::Bitcode => Self::from_bitcode(file),
            Magic::OffloadBinary => {
                Ok(Self { unlinked_sections: vec![file.clone()], ..Self::default() })
            }
            Magic::Bundle | Magic::CompressedBundle => Self::from_bundle(file),
            _ => Err(ContainerError::Malformed("this is not an object file".into())),
        }
    }

    pub fn has_unlinked_section(&self) -> bool {
        !self.unlinked_sections.is_empty()
    }

    pub fn is_old_hip(&self) -> bool {
        !self.old_hip_sections.is_empty()
    }

    pub fn concerns_devices(&self) -> bool {
        self.has_unlinked_section()
            || !self.entries.is_empty()
            || self.is_old_hip()
            || !self.nvcc_modules.is_empty()
            || self.is_registration
    }

    /// The images that wait to be linked. One in Intel's container stays in it.
    pub fn unlinked_images(&self) -> Result<Vec<UnlinkedImage>> {
        let mut images = Vec::new();
        for section in &self.unlinked_sections {
            for binary in
                fat_binary::parse_offload_binaries(Data::Shared(section.clone()))?.children
            {
                let NodeKind::OffloadBinary { version, .. } = binary.kind else { continue };
                for image in binary.children {
                    if let NodeKind::Image(label) | NodeKind::IntelContainer(label) = image.kind {
                        let bytes = image.data.to_blob(&Spool::in_memory())?;
                        let packaging = Packaging::OffloadBinary { version };
                        images.push(UnlinkedImage { label, bytes, packaging });
                    }
                }
            }
        }

        for section in &self.old_hip_sections {
            images.extend(section.images()?);
        }
        Ok(images)
    }

    /// Keeps what is bundled under `id`, unless it is the host's or another language's.
    fn add_bundled(&mut self, id: &str, contents: Blob) {
        if let Some(id) = bundle::parse_id(id)
            && id.language == "hip"
        {
            let label = ImageLabel::for_target("hip", &id.target);
            self.old_hip_sections.push(OldHipSection { label, contents });
        }
    }

    fn from_sections(file: &Blob) -> Result<Self> {
        let object = object::File::parse(&**file)?;
        let mut found = Self { host_code: file.clone(), ..Self::default() };
        let mut entry_sections = Vec::new();
        let mut has_relocatable_fatbinaries = false;

        for section in object.sections() {
            let name = section.name_bytes()?;
            match SectionRole::of(name, section.flags(), object.format()) {
                Some(SectionRole::Unlinked) => {
                    found.unlinked_sections.push(file.share(section.data()?));
                }
                Some(SectionRole::Registration) => found.is_registration = true,
                Some(SectionRole::OldHipImage) => {
                    let id = name[bundle::MAGIC.len()..].to_str_lossy();
                    found.add_bundled(&id, file.share(section.data()?));
                }
                Some(SectionRole::FatBinaries) => {
                    has_relocatable_fatbinaries |= name == nvidia::RELOCATABLE_SECTION.as_bytes();
                }
                Some(SectionRole::IntelModule | SectionRole::DpcppImages) => {}
                None if name == b".comment" => found.producer = host::producer(section.data()?),
                None => {
                    if let Some(table) = EntryTable::for_section(name) {
                        let data = section.data()?;
                        entry_sections.push(EntrySection { index: section.index(), table, data });
                    }
                }
            }
        }

        if has_relocatable_fatbinaries {
            for module in host_object::unlinked_modules(&object)? {
                let fatbinary = module.fatbinary.map(|bytes| file.share(bytes));
                found.nvcc_modules.push(UnlinkedModule { id: module.id.into(), fatbinary });
            }
        }
        found.entries = host::entries(&object, &entry_sections)?;
        Ok(found)
    }

    /// With `-flto` the host code is bitcode, which has no sections. HIP's old driver then writes
    /// a bundle of it and the images.
    fn from_bundle(file: &Blob) -> Result<Self> {
        let mut found = Self::default();
        let section = fat_binary::parse_fat_binaries(Data::Shared(file.clone()))?;
        let entries = &section.children[0].children;
        let Some(host) = entries.iter().find(|entry| is_host_code(entry)) else { return Ok(found) };

        let spool = Spool::in_memory();
        found.host_code = host.data.to_blob(&spool)?;
        for entry in entries {
            if let Position::BundleEntry { id, .. } = &entry.position {
                found.add_bundled(id, entry.data.to_blob(&spool)?);
            }
        }
        Ok(found)
    }

    fn from_bitcode(file: &Blob) -> Result<Self> {
        let bitcode = Bitcode::parse(file)?;
        let producer = bitcode.producer;
        let data = bitcode.offload_data(&[offload::SECTION])?;
        let unlinked_sections = data.contents.into_iter().map(Blob::from).collect();
        let host_code = file.clone();
        Ok(Self {
            host_code,
            unlinked_sections,
            entries: data.entries,
            producer,
            ..Self::default()
        })
    }
}

/// A finished bundle has an entry for the host too, but an empty one.
fn is_host_code(entry: &Node) -> bool {
    matches!(entry.kind, NodeKind::Other) && entry.data.size() > 0
}

impl UnlinkedModule {
    /// The blob for a `part` of the fatbinary.
    pub fn share(&self, part: &[u8]) -> Blob {
        self.fatbinary.as_ref().map(|fatbinary| fatbinary.share(part)).unwrap_or_default()
    }
}

impl OldHipSection {
    fn images(&self) -> Result<Vec<UnlinkedImage>> {
        let files = bitcode::split_files(&self.contents).map_err(|error| {
            ContainerError::Malformed(format!("the image for {}: {error}", self.label.target()))
        })?;

        let mut images = Vec::new();
        for file in files {
            let bytes = self.contents.share(file);
            let label = self.label.clone();
            images.push(UnlinkedImage { label, bytes, packaging: Packaging::OldHip });
        }
        Ok(images)
    }
}
