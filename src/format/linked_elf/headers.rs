//! Program and section headers, with fields that are plain to compute with.

use object::elf::{self, ProgramHeader64, SectionHeader64};
use object::{LittleEndian as LE, U32, U64, bytes_of};
use std::ops::Range;

pub const SEGMENT_HEADER_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;
pub const SECTION_HEADER_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;

#[derive(Clone)]
pub struct Segment {
    pub kind: elf::ProgramType,
    pub flags: elf::ProgramFlags,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

#[derive(Clone)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub name_offset: u32,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
    /// This and `data` are those of the old file, whatever the other fields say now.
    pub old_address: u64,
    pub data: &'a [u8],
}

impl Segment {
    pub fn new(header: &ProgramHeader64<LE>) -> Self {
        Self {
            kind: header.p_type.get(LE),
            flags: header.p_flags.get(LE),
            offset: header.p_offset.get(LE),
            address: header.p_vaddr.get(LE),
            physical_address: header.p_paddr.get(LE),
            file_size: header.p_filesz.get(LE),
            memory_size: header.p_memsz.get(LE),
            alignment: header.p_align.get(LE),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let header = ProgramHeader64 {
            p_type: U32::new(LE, self.kind),
            p_flags: U32::new(LE, self.flags),
            p_offset: U64::new(LE, self.offset),
            p_vaddr: U64::new(LE, self.address),
            p_paddr: U64::new(LE, self.physical_address),
            p_filesz: U64::new(LE, self.file_size),
            p_memsz: U64::new(LE, self.memory_size),
            p_align: U64::new(LE, self.alignment),
        };
        bytes_of(&header).to_vec()
    }

    pub fn in_file(&self) -> Range<u64> {
        self.offset..self.offset + self.file_size
    }

    /// Whether the loader maps all of `range`, a part of the file, by this header.
    pub fn loads(&self, range: &Range<u64>) -> bool {
        self.kind == elf::PT_LOAD && self.offset <= range.start && range.end <= self.in_file().end
    }

    /// Moves the start by `distance`, in the file and in memory.
    pub fn advance(&mut self, distance: u64) {
        self.offset += distance;
        self.address += distance;
        self.physical_address = self.physical_address.wrapping_add(distance);
    }
}

impl<'a> Section<'a> {
    pub fn new(header: &SectionHeader64<LE>, name: &'a [u8], data: &'a [u8]) -> Self {
        Self {
            name,
            name_offset: header.sh_name.get(LE),
            kind: header.sh_type.get(LE),
            flags: header.sh_flags.get(LE),
            address: header.sh_addr.get(LE),
            offset: header.sh_offset.get(LE),
            size: header.sh_size.get(LE),
            link: header.sh_link.get(LE),
            info: header.sh_info.get(LE),
            alignment: header.sh_addralign.get(LE),
            entry_size: header.sh_entsize.get(LE),
            old_address: header.sh_addr.get(LE),
            data,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let header = SectionHeader64 {
            sh_name: U32::new(LE, self.name_offset),
            sh_type: U32::new(LE, self.kind),
            sh_flags: U64::new(LE, self.flags),
            sh_addr: U64::new(LE, self.address),
            sh_offset: U64::new(LE, self.offset),
            sh_size: U64::new(LE, self.size),
            sh_link: U32::new(LE, self.link),
            sh_info: U32::new(LE, self.info),
            sh_addralign: U64::new(LE, self.alignment),
            sh_entsize: U64::new(LE, self.entry_size),
        };
        bytes_of(&header).to_vec()
    }

    pub fn is_loaded(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC)
    }

    /// Each entry of a table such as `.dynsym`, with its offset in the section.
    pub fn entries<T: object::Pod>(&self) -> impl Iterator<Item = (u64, &'a T)> + use<'a, T> {
        let count = self.data.len() / size_of::<T>();
        let (entries, _) = object::slice_from_bytes::<T>(self.data, count).unwrap_or_default();
        (0..).step_by(size_of::<T>()).zip(entries)
    }
}
