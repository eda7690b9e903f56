//! Questions about an ELF file that its headers alone can answer.

use super::{Result, malformed, nvidia, offload};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadRef, elf};

/// The size of the larger of the two file headers.
pub const HEADER_SIZE: usize = size_of::<elf::FileHeader64<Endianness>>();

type Section32 = elf::SectionHeader32<Endianness>;
type Section64 = elf::SectionHeader64<Endianness>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElfHeader {
    pub machine: elf::Machine,
    pub is_64: bool,
    pub is_little_endian: bool,
    pub file_type: elf::FileType,
    pub flags: u32,
    pub abi_version: u8,
    section_table_at: u64,
    section_count: u16,
}

impl ElfHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match object::FileKind::parse(bytes)? {
            object::FileKind::Elf32 => Self::new(elf::FileHeader32::parse(bytes)?),
            object::FileKind::Elf64 => Self::new(elf::FileHeader64::parse(bytes)?),
            _ => malformed!("this is not an ELF file"),
        }
    }

    fn new(header: &impl FileHeader<Endian = Endianness>) -> Result<Self> {
        let endian = header.endian()?;
        Ok(Self {
            machine: header.e_machine(endian),
            is_64: header.is_type_64(),
            is_little_endian: header.is_little_endian(),
            file_type: header.e_type(endian),
            flags: header.e_flags(endian).0,
            abi_version: header.e_ident().abi_version,
            section_table_at: header.e_shoff(endian).into(),
            section_count: header.e_shnum(endian),
        })
    }

    pub fn is_relocatable(&self) -> bool {
        self.file_type == elf::ET_REL
    }

    /// Whether a linker would combine the two files.
    pub fn matches(&self, other: &Self) -> bool {
        self.machine == other.machine
            && self.is_64 == other.is_64
            && self.is_little_endian == other.is_little_endian
    }

    /// The offset and size of the section table, unless the count is too large for the header.
    pub fn section_table(&self) -> Option<(u64, usize)> {
        if self.section_count == 0 {
            return None;
        }
        let header_size = if self.is_64 { size_of::<Section64>() } else { size_of::<Section32>() };
        Some((self.section_table_at, usize::from(self.section_count) * header_size))
    }

    /// Whether any section in `table` could hold device code. Their names are not needed.
    pub fn may_concern_devices(&self, table: &[u8]) -> bool {
        let endian = if self.is_little_endian { Endianness::Little } else { Endianness::Big };
        if self.is_64 {
            has_suspect_section::<Section64>(table, endian)
        } else {
            has_suspect_section::<Section32>(table, endian)
        }
    }

    /// The first field of a triple for this machine.
    pub fn cpu(&self) -> Option<&'static str> {
        match self.machine {
            elf::EM_X86_64 if self.is_64 => Some("x86_64"),
            elf::EM_386 => Some("i386"),
            elf::EM_AARCH64 if self.is_64 && self.is_little_endian => Some("aarch64"),
            elf::EM_AARCH64 if self.is_64 => Some("aarch64_be"),
            elf::EM_PPC64 if self.is_little_endian => Some("powerpc64le"),
            elf::EM_PPC64 => Some("powerpc64"),
            elf::EM_RISCV if self.is_64 => Some("riscv64"),
            elf::EM_S390 if self.is_64 => Some("s390x"),
            elf::EM_LOONGARCH if self.is_64 => Some("loongarch64"),
            _ => None,
        }
    }
}

fn has_suspect_section<S: SectionHeader>(table: &[u8], endian: S::Endian) -> bool {
    let sections = table.read_slice_at::<S>(0, table.len() / size_of::<S>()).unwrap_or_default();
    for section in sections {
        let kind = section.sh_type(endian);
        let is_excluded = section.sh_flags(endian).contains(elf::SHF_EXCLUDE);
        if kind == offload::SECTION_TYPE || (kind == elf::SHT_PROGBITS && is_excluded) {
            return true;
        }
        if kind == elf::SHT_RELA
            && let Some(target) = sections.get(section.sh_info(endian) as usize)
            && may_hold_nvcc_wrappers(target, section, endian)
        {
            return true;
        }
    }
    false
}

/// No type or flag marks nvcc's sections. But its wrappers are writable, and each is as large as a
/// relocation and has one or two of them.
fn may_hold_nvcc_wrappers<S: SectionHeader>(
    section: &S,
    relocations: &S,
    endian: S::Endian,
) -> bool {
    let size: u64 = section.sh_size(endian).into();
    let relocations_size: u64 = relocations.sh_size(endian).into();
    section.sh_flags(endian).contains(elf::SHF_WRITE)
        && size.is_multiple_of(nvidia::host_object::WRAPPER_SIZE)
        && (size..=size.saturating_mul(2)).contains(&relocations_size)
}

/// The symbols that a program or shared object defines for the dynamic linker.
pub fn exported_names(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    use object::{Object, ObjectSymbol};

    let file = object::File::parse(bytes)?;
    let definitions = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    definitions.map(|symbol| Ok(symbol.name_bytes()?)).collect()
}

/// Whether an object has a `.deplibs` section, which names libraries for lld to link.
pub fn has_dependent_libraries(bytes: &[u8]) -> Result<bool> {
    fn search(header: &impl FileHeader, bytes: &[u8]) -> Result<bool> {
        let endian = header.endian()?;
        let mut sections = header.section_headers(endian, bytes)?.iter();
        Ok(sections.any(|section| section.sh_type(endian) == elf::SHT_LLVM_DEPENDENT_LIBRARIES))
    }

    if ElfHeader::parse(bytes)?.is_64 {
        search(elf::FileHeader64::<Endianness>::parse(bytes)?, bytes)
    } else {
        search(elf::FileHeader32::<Endianness>::parse(bytes)?, bytes)
    }
}

/// The bytes of debug information in `image`; 0 if it is not ELF.
pub fn debug_size(image: &[u8]) -> u64 {
    use object::{Object, ObjectSection};
    const PREFIXES: [&str; 3] = [".debug", ".rela.debug", ".nv_debug"];

    let Ok(file) = object::File::parse(image) else { return 0 };
    let mut size: u64 = 0;
    for section in file.sections() {
        let name = section.name().unwrap_or_default();
        if PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            size = size.saturating_add(section.size());
        }
    }
    size.min(image.len() as u64)
}

/// The libraries that a shared object or program asks for, and its own name.
#[derive(Default)]
pub struct Dynamic<'a> {
    pub soname: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
}

impl<'a> Dynamic<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if ElfHeader::parse(bytes)?.is_64 {
            Self::new(elf::FileHeader64::<Endianness>::parse(bytes)?, bytes)
        } else {
            Self::new(elf::FileHeader32::<Endianness>::parse(bytes)?, bytes)
        }
    }

    fn new(header: &impl FileHeader, bytes: &'a [u8]) -> Result<Self> {
        let endian = header.endian()?;
        let table = header.sections(endian, bytes)?.dynamic_table(endian, bytes)?;

        let mut found = Self::default();
        for entry in table.iter() {
            match entry.tag {
                elf::DT_SONAME => found.soname = Some(table.string(entry)?),
                elf::DT_NEEDED => found.needed.push(table.string(entry)?),
                _ => {}
            }
        }
        Ok(found)
    }
}

/// What the program headers of a program or a shared object say about it.
#[derive(Default)]
pub struct Executable<'a> {
    /// The path of the dynamic loader. A static program has none.
    pub interpreter: Option<&'a [u8]>,
    pub build_id: Option<&'a [u8]>,
}

impl<'a> Executable<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if ElfHeader::parse(bytes)?.is_64 {
            Self::new(elf::FileHeader64::<Endianness>::parse(bytes)?, bytes)
        } else {
            Self::new(elf::FileHeader32::<Endianness>::parse(bytes)?, bytes)
        }
    }

    fn new(header: &'a impl FileHeader, bytes: &'a [u8]) -> Result<Self> {
        let endian = header.endian()?;
        let mut found = Self::default();
        for segment in header.program_headers(endian, bytes)? {
            if let Some(path) = segment.interpreter(endian, bytes)? {
                found.interpreter = Some(path);
            }

            let Some(mut notes) = segment.notes(endian, bytes)? else { continue };
            while let Some(note) = notes.next()? {
                if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
                    found.build_id = Some(note.desc());
                }
            }
        }
        Ok(found)
    }
}
