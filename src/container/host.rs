//! Recognises the sections in which a host file keeps device code.
//!
//! ```text
//! .llvm.offloading              offload binaries that wait to be linked; in ELF, so does any
//!                               section of type SHT_LLVM_OFFLOADING, whatever its name
//! .llvm.offloading, allocated   the linked images of OpenMP and SYCL
//! .llvm.offloading.relocatable  the same, in the output of a link with -r
//! .hip_fatbin                   HIP bundles
//! .nv_fatbin, __nv_relfatbin    NVIDIA fatbinaries; the latter are for separate compilation
//! __CLANG_OFFLOAD_BUNDLE__ID    one image, from HIP's old driver
//! __openmp_offload_spirv_N      one module of Intel's container
//! ```
//!
//! Host bitcode has variables that are placed in these sections.

use super::node::{ImageLabel, Node, Position};
use super::{Data, Result, fat_binary};
use crate::format::bitcode::Bitcode;
use crate::format::{bundle, intel, nvidia, offload};
use bstr::ByteSlice;
use object::{BinaryFormat, Object, ObjectSection, SectionFlags};

const FAT_BINARY_SECTIONS: [&str; 5] = [
    offload::SECTION,
    offload::RELOCATABLE_SECTION,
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

/// The nodes for those sections of `object` that hold device code. `file` holds its bytes.
pub(super) fn parse_sections<'a>(object: &object::File, file: &Data<'a>) -> Result<Vec<Node<'a>>> {
    let mut nodes = Vec::new();
    for section in object.sections() {
        let name = section.name_bytes()?;
        let Some(role) = SectionRole::of(name, section.flags(), object.format()) else { continue };

        let data = file.part(section.data()?);
        let node = match role {
            SectionRole::Unlinked => fat_binary::parse_offload_binaries(data)?.unlinked(),
            SectionRole::FatBinaries if name == nvidia::RELOCATABLE_SECTION.as_bytes() => {
                fat_binary::parse_fat_binaries(data)?.unlinked()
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
        };
        nodes.push(node.at(Position::Section { index: section.index().0 }));
    }
    Ok(nodes)
}

/// The nodes for those variables of host bitcode that hold device code. Bitcode does not store
/// bytes as they are, so their contents are decoded into memory.
pub(super) fn parse_variables<'a>(bitcode: &[u8]) -> Result<Vec<Node<'a>>> {
    let mut nodes = Vec::new();
    for contents in Bitcode::parse(bitcode)?.offload_data(&FAT_BINARY_SECTIONS)?.contents {
        nodes.push(fat_binary::parse_fat_binaries(Data::Shared(contents.into()))?);
    }
    Ok(nodes)
}
