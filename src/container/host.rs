//! Recognises the sections in which a host file keeps device code.
//!
//! ```text
//! .llvm.offloading              offload binaries that wait to be linked; in ELF, so does any
//!                               section of type SHT_LLVM_OFFLOADING, whatever its name
//! .llvm.offloading, allocated   the linked images of OpenMP and SYCL
//! .llvm.offloading.relocatable  the same, in the output of a link with -r
//! .sycl_fatbin                  the same, for SYCL
//! .hip_fatbin                   HIP bundles
//! .nv_fatbin, __nv_relfatbin    NVIDIA fatbinaries; the latter are for separate compilation
//! __CLANG_OFFLOAD_BUNDLE__ID    one image, from HIP's old driver; if allocated, all the images
//!                               for one target, from Intel's DPC++
//! __openmp_offload_spirv_N      one module of Intel's container
//! ```
//!
//! Host bitcode has variables that are placed in these sections.

use super::node::{ImageLabel, Node, NodeKind, Position};
use super::{Data, Result, fat_binary};
use crate::format::bitcode::Bitcode;
use crate::format::{Magic, bundle, dpcpp, intel, nvidia, offload};
use bstr::ByteSlice;
use object::{BinaryFormat, Object, ObjectSection, SectionFlags};

const FAT_BINARY_SECTIONS: [&str; 6] = [
    offload::SECTION,
    offload::RELOCATABLE_SECTION,
    offload::SYCL_SECTION,
    bundle::SECTION,
    nvidia::SECTION,
    nvidia::RELOCATABLE_SECTION,
];

/// A Windows linker cuts the names of a program's sections to this length.
const PE_NAME_LENGTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SectionRole {
    /// Offload binaries that wait to be linked.
    Unlinked,
    /// The images of a registration object, for which a wrapper has done the device link.
    Registration,
    /// Any other fat binaries that are ready for a runtime.
    FatBinaries,
    OldHipImage,
    IntelModule,
    DpcppImages,
}

impl SectionRole {
    /// The role of the section called `name`; `None` if it holds no device code.
    pub(super) fn of(name: &[u8], flags: SectionFlags, format: BinaryFormat) -> Option<Self> {
        let has_offload_name = name == offload::SECTION.as_bytes();
        let mut has_offload_type = false;
        let mut is_loaded = true;
        match flags {
            SectionFlags::Elf { sh_type, sh_flags } => {
                has_offload_type = sh_type == offload::SECTION_TYPE;
                is_loaded = sh_flags.contains(object::elf::SHF_ALLOC);
            }
            SectionFlags::Coff { characteristics } => {
                is_loaded = !characteristics.contains(object::pe::IMAGE_SCN_LNK_REMOVE);
            }
            _ => {}
        }

        if (has_offload_name || has_offload_type) && !is_loaded {
            Some(Self::Unlinked)
        } else if has_offload_name {
            Some(Self::Registration)
        } else if has_offload_type || is_fat_binary_section(name, format) {
            Some(Self::FatBinaries)
        } else if is_loaded && is_dpcpp_section(name, format) {
            Some(Self::DpcppImages)
        } else if name.starts_with(bundle::MAGIC) {
            Some(Self::OldHipImage)
        } else if name.starts_with(intel::IMAGE_SECTION_PREFIX) {
            Some(Self::IntelModule)
        } else {
            None
        }
    }
}

fn is_fat_binary_section(name: &[u8], format: BinaryFormat) -> bool {
    let may_be_cut = format == BinaryFormat::Pe && name.len() == PE_NAME_LENGTH;
    let mut known_names = FAT_BINARY_SECTIONS.iter().map(|known| known.as_bytes());
    known_names.any(|known| name == known || may_be_cut && known.starts_with(name))
}

fn is_dpcpp_section(name: &[u8], format: BinaryFormat) -> bool {
    if format == BinaryFormat::Pe && name == &bundle::MAGIC[..PE_NAME_LENGTH] {
        return true;
    }
    name.strip_prefix(bundle::MAGIC).is_some_and(|id| id.starts_with(b"sycl-"))
}

/// How many bytes of fat binaries an object adds to the program.
pub fn fat_binaries_size(object: &[u8]) -> Result<u64> {
    let object = object::File::parse(object)?;
    let mut size: u64 = 0;
    for section in object.sections() {
        let role = SectionRole::of(section.name_bytes()?, section.flags(), object.format());
        if matches!(role, Some(SectionRole::FatBinaries | SectionRole::Registration)) {
            size = size.saturating_add(section.size());
        }
    }
    Ok(size)
}

/// The nodes for those sections of `object` that hold device code. `file` holds its bytes.
pub(super) fn parse_sections<'a>(object: &object::File, file: &Data<'a>) -> Result<Vec<Node<'a>>> {
    let mut sections = Vec::new();
    for section in object.sections() {
        let role = SectionRole::of(section.name_bytes()?, section.flags(), object.format());
        sections.extend(role.map(|role| (section, role)));
    }
    // A section that `prune` has split in two has its second header at the end of the table.
    sections.sort_by_key(|(section, _)| section.address());

    let mut nodes = Vec::new();
    for (section, role) in sections {
        let name = section.name_bytes()?;
        let data = file.part(section.data()?);
        let node = match role {
            SectionRole::Unlinked => fat_binary::parse_offload_binaries(data)?.unlinked(),
            SectionRole::FatBinaries if name == nvidia::RELOCATABLE_SECTION.as_bytes() => {
                fat_binary::parse_fat_binaries(data)?.unlinked()
            }
            SectionRole::FatBinaries if name == offload::RELOCATABLE_SECTION.as_bytes() => {
                Node { is_joined: true, ..fat_binary::parse_fat_binaries(data)? }
            }
            SectionRole::Registration | SectionRole::FatBinaries => {
                fat_binary::parse_fat_binaries(data)?
            }
            SectionRole::OldHipImage => {
                let id = name[bundle::MAGIC.len()..].to_str_lossy();
                fat_binary::bundled_image(&id, data).unlinked()
            }
            SectionRole::IntelModule => {
                Node::image(ImageLabel::new("openmp", "spirv64-intel", ""), data)
            }
            SectionRole::DpcppImages => parse_dpcpp_images(object, &section, data)?,
        };
        nodes.push(node.at(Position::Section { index: section.index().0 }));
    }
    Ok(nodes)
}

fn parse_dpcpp_images<'a, 'file>(
    object: &object::File<'file>,
    section: &object::Section<'file, '_>,
    data: Data<'a>,
) -> Result<Node<'a>> {
    // A name that a Windows linker has cut no longer tells the target.
    let name = section.name_bytes()?;
    let id = name.strip_prefix(bundle::MAGIC).unwrap_or(b"sycl-spir64").to_str_lossy();

    let mut children = Vec::new();
    for image in dpcpp::images(object, section)? {
        let stored = data.part(image.stored);
        let is_fat = matches!(Magic::of(image.stored), Magic::Bundle | Magic::NvidiaFatbinary);
        children.push(match image.compressed {
            Some(compressed) => fat_binary::bundled_image(&id, stored.expanded(compressed, false)),
            None if is_fat => fat_binary::parse_fat_binaries(stored)?,
            None => fat_binary::bundled_image(&id, stored),
        });
    }
    Ok(Node::new(NodeKind::DpcppImages, data, children))
}

/// The nodes for those variables of host bitcode that hold device code. Bitcode does not store
/// bytes as they are, so their contents are decoded into memory.
pub(super) fn parse_variables<'a>(bitcode: &[u8]) -> Result<Vec<Node<'a>>> {
    let mut nodes = Vec::new();
    for contents in Bitcode::parse(bitcode)?.offload_data(&FAT_BINARY_SECTIONS)?.contents {
        let is_unlinked = Magic::of(&contents) == Magic::OffloadBinary;
        let node = fat_binary::parse_fat_binaries(Data::Shared(contents.into()))?;
        nodes.push(if is_unlinked { node.unlinked() } else { node });
    }
    Ok(nodes)
}
