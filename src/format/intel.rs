//! The container in which OpenMP's Level Zero plugin expects SPIR-V.
//!
//! ```text
//! LLVM 21, 22   ELF64, ET_DYN, no program headers, with the sections
//!               .note.inteloneompoffload   version; index, format and options; image count
//!               __openmp_offload_spirv_0   the module
//! LLVM 23       an offload binary of version 2, with the options as strings
//! ```

use super::Result;
use super::offload::{ImageKind, OffloadHeader};
use crate::target::{LlvmVersion, OffloadKind};
use object::{Object, ObjectSection, elf};

pub const EM_INTELGT: elf::Machine = elf::Machine(205);
const NOTE_OWNER: &[u8] = b"INTELONEOMPOFFLOAD\0";
pub const IMAGE_SECTION_PREFIX: &[u8] = b"__openmp_offload_spirv_";
const VERSION: &[u8] = b"1.0";
/// In the order that LLVM writes them.
const SECTION_NAMES: &[u8] =
    b"\0.note.inteloneompoffload\0.shstrtab\0.strtab\0__openmp_offload_spirv_0\0";

/// What the plugin passes on to the driver's compiler and linker.
#[derive(Clone, Copy, Default)]
pub struct JitOptions<'a> {
    pub compile: &'a [u8],
    pub link: &'a [u8],
}

pub fn wrap(
    module: &[u8],
    triple: &str,
    options: JitOptions,
    llvm_version: LlvmVersion,
) -> Vec<u8> {
    if llvm_version.offload_binary_version() == 1 {
        let machine = if llvm_version <= LlvmVersion(21) { elf::EM_IA_64 } else { EM_INTELGT };
        return elf_container(module, options, machine);
    }
    let mut strings = vec![("triple", triple.as_bytes()), ("version", VERSION)];
    let options = [("compile-opts", options.compile), ("link-opts", options.link)];
    strings.extend(options.into_iter().filter(|(_, value)| !value.is_empty()));
    let kind_number = OffloadKind::OpenMp.number(llvm_version);
    OffloadHeader { version: 2, image_kind: ImageKind::Spirv, kind_number, strings }.wrap(module)
}

/// Written by hand because LLVM's differs from any that the `object` crate writes: it has
/// sections without alignment, and a string table without a symbol table.
fn elf_container(module: &[u8], options: JitOptions, machine: elf::Machine) -> Vec<u8> {
    // Image 0 has format 1, SPIR-V.
    let details = [&b"0"[..], b"1", options.compile, options.link].join(&0);
    let notes = [note(1, VERSION), note(3, &details), note(2, b"1")].concat();
    let sections: [(u32, elf::SectionType, &[u8], u64); 4] = [
        (1, elf::SHT_NOTE, &notes, 0),
        (44, elf::SHT_PROGBITS, module, 0),
        (36, elf::SHT_STRTAB, &[0], 1),
        (26, elf::SHT_STRTAB, SECTION_NAMES, 1),
    ];
    let (mut body, mut table) = (Vec::new(), vec![0; 64]);
    for (name, kind, data, alignment) in sections {
        table.extend([name, kind.0].into_iter().flat_map(u32::to_le_bytes));
        let words = [0, 0, 64 + body.len() as u64, data.len() as u64, 0, alignment, 0];
        table.extend(words.into_iter().flat_map(u64::to_le_bytes));
        body.extend(data);
    }
    body.resize(body.len().next_multiple_of(8), 0);

    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    header.extend([elf::ET_DYN.0, machine.0, 1, 0].into_iter().flat_map(u16::to_le_bytes));
    header.extend([0, 0, 64 + body.len() as u64].into_iter().flat_map(u64::to_le_bytes));
    header.extend([0, 0, 64, 0, 0, 64, 5, 4].into_iter().flat_map(u16::to_le_bytes));
    [header, body, table].concat()
}

fn note(kind: u32, description: &[u8]) -> Vec<u8> {
    let sizes = [NOTE_OWNER.len() as u32, description.len() as u32, kind];
    let mut note: Vec<u8> = sizes.into_iter().flat_map(u32::to_le_bytes).collect();
    for part in [NOTE_OWNER, description] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    note
}

/// The modules of an ELF container; none if `file` is some other ELF file.
pub fn modules<'a>(file: &object::File<'a>) -> Result<Vec<&'a [u8]>> {
    let is_module = |name: &[u8]| name.starts_with(IMAGE_SECTION_PREFIX);
    let sections = file.sections().filter(|section| section.name_bytes().is_ok_and(is_module));
    sections.map(|section| Ok(section.data()?)).collect()
}
