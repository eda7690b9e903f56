//! The container in which OpenMP's Level Zero plugin expects SPIR-V.
//!
//! ```text
//! LLVM 21, 22   ELF64, ET_DYN, no program headers, with the sections
//!               .note.inteloneompoffload   version; index, format and options; image count
//!               __openmp_offload_spirv_0   the module
//! LLVM 23       an offload binary of version 2, with the options as strings
//! ```
//!
//! Both are what LLVM's `containerizeOpenMPSPIRVImage` writes.

use super::Result;
use super::offload::{ImageKind, OffloadHeader};
use crate::target::{LlvmVersion, OffloadKind};
use bstr::ByteSlice;
use object::{LittleEndian as LE, Object, ObjectSection, U16, U32, U64, bytes_of, elf};

pub const EM_INTELGT: elf::Machine = elf::Machine(205);
pub const IMAGE_SECTION_PREFIX: &[u8] = b"__openmp_offload_spirv_";

const VERSION: &[u8] = b"1.0";
const NOTE_OWNER: &[u8] = b"INTELONEOMPOFFLOAD\0";
const NOTE_VERSION: elf::NoteType = elf::NoteType(1);
const NOTE_IMAGE_COUNT: elf::NoteType = elf::NoteType(2);
const NOTE_IMAGE_DETAILS: elf::NoteType = elf::NoteType(3);
/// The contents of `.shstrtab`, in the order that LLVM writes them.
const SECTION_NAMES: &[u8] =
    b"\0.note.inteloneompoffload\0.shstrtab\0.strtab\0__openmp_offload_spirv_0\0";

type FileHeader = elf::FileHeader64<LE>;
type SectionHeader = elf::SectionHeader64<LE>;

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
    if !options.compile.is_empty() {
        strings.push(("compile-opts", options.compile));
    }
    if !options.link.is_empty() {
        strings.push(("link-opts", options.link));
    }

    let kind_number = OffloadKind::OpenMp.number(llvm_version);
    OffloadHeader { version: 2, image_kind: ImageKind::Spirv, kind_number, strings }.wrap(module)
}

/// The modules of an ELF container; none if `file` is some other ELF file.
pub fn modules<'a>(file: &object::File<'a>) -> Result<Vec<&'a [u8]>> {
    let mut modules = Vec::new();
    for section in file.sections() {
        if section.name_bytes().is_ok_and(|name| name.starts_with(IMAGE_SECTION_PREFIX)) {
            modules.push(section.data()?);
        }
    }
    Ok(modules)
}

struct Section<'a> {
    name: &'static str,
    kind: elf::SectionType,
    data: &'a [u8],
    alignment: u64,
}

/// The `object` crate's writer cannot make LLVM's container, which has sections without alignment,
/// and a string table without a symbol table.
fn elf_container(module: &[u8], options: JitOptions, machine: elf::Machine) -> Vec<u8> {
    let notes = notes(options);
    let sections = [
        Section {
            name: ".note.inteloneompoffload",
            kind: elf::SHT_NOTE,
            data: &notes,
            alignment: 0,
        },
        Section {
            name: "__openmp_offload_spirv_0",
            kind: elf::SHT_PROGBITS,
            data: module,
            alignment: 0,
        },
        Section { name: ".strtab", kind: elf::SHT_STRTAB, data: &[0], alignment: 1 },
        Section { name: ".shstrtab", kind: elf::SHT_STRTAB, data: SECTION_NAMES, alignment: 1 },
    ];

    // The file header is filled in last. The table starts with the null section.
    let mut file = vec![0; size_of::<FileHeader>()];
    let mut table = vec![0; size_of::<SectionHeader>()];
    for section in &sections {
        table.extend(bytes_of(&section.header(file.len() as u64)));
        file.extend(section.data);
    }
    file.resize(file.len().next_multiple_of(8), 0);

    let header = file_header(machine, file.len() as u64, sections.len() as u16 + 1);
    file[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
    file.extend(table);
    file
}

impl Section<'_> {
    fn header(&self, offset: u64) -> SectionHeader {
        let name_offset = SECTION_NAMES.find(self.name).unwrap_or_default();
        SectionHeader {
            sh_name: U32::new(LE, name_offset as u32),
            sh_type: U32::new(LE, self.kind),
            sh_flags: U64::new(LE, elf::SectionFlags(0)),
            sh_addr: U64::new(LE, 0),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, self.data.len() as u64),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, self.alignment),
            sh_entsize: U64::new(LE, 0),
        }
    }
}

/// The header of a file whose last section holds the sections' names.
fn file_header(machine: elf::Machine, table_offset: u64, section_count: u16) -> FileHeader {
    FileHeader {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_DYN),
        e_machine: U16::new(LE, machine),
        e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
        e_entry: U64::new(LE, 0),
        e_phoff: U64::new(LE, 0),
        e_shoff: U64::new(LE, table_offset),
        e_flags: U32::new(LE, elf::FileFlags(0)),
        e_ehsize: U16::new(LE, size_of::<FileHeader>() as u16),
        e_phentsize: U16::new(LE, 0),
        e_phnum: U16::new(LE, 0),
        e_shentsize: U16::new(LE, size_of::<SectionHeader>() as u16),
        e_shnum: U16::new(LE, section_count),
        e_shstrndx: U16::new(LE, elf::SymbolSection(section_count - 1)),
    }
}

fn notes(options: JitOptions) -> Vec<u8> {
    const IMAGE_INDEX: &[u8] = b"0";
    const FORMAT_SPIRV: &[u8] = b"1";
    let details = [IMAGE_INDEX, FORMAT_SPIRV, options.compile, options.link].join(&0);

    let mut notes = Vec::new();
    append_note(&mut notes, NOTE_VERSION, VERSION);
    append_note(&mut notes, NOTE_IMAGE_DETAILS, &details);
    append_note(&mut notes, NOTE_IMAGE_COUNT, b"1");
    notes
}

fn append_note(notes: &mut Vec<u8>, kind: elf::NoteType, description: &[u8]) {
    let header = elf::NoteHeader64 {
        n_namesz: U32::new(LE, NOTE_OWNER.len() as u32),
        n_descsz: U32::new(LE, description.len() as u32),
        n_type: U32::new(LE, kind),
    };
    for part in [bytes_of(&header), NOTE_OWNER, description] {
        notes.extend(part);
        notes.resize(notes.len().next_multiple_of(4), 0);
    }
}
