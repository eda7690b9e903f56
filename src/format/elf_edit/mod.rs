//! Changes the sections of a relocatable ELF object without renumbering any.
//!
//! Such an object has no program headers, so its sections may lie anywhere: the result is the
//! file header, each section's bytes in turn, and the section table. The `object` crate's
//! editor refuses groups and LLVM's section types, which ordinary objects have.

mod references;

use super::elf::ElfHeader;
use super::{Result, c_string, malformed};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, Pod, bytes_of, elf};
use std::borrow::Cow;

/// A section's offset in the file only needs the alignment of what is read in place.
const MAX_FILE_ALIGNMENT: u64 = 4096;

pub struct Section<'a> {
    pub name: Cow<'a, [u8]>,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub data: Cow<'a, [u8]>,
    /// The size of contents that the caller writes in place of `data`.
    reserved: Option<u64>,
    original: Original<'a>,
}

/// What the file said of a section before any edit.
struct Original<'a> {
    name: &'a [u8],
    header: AnySectionHeader,
    alignment: u64,
    link: usize,
}

pub struct Editor<'a> {
    pub sections: Vec<Section<'a>>,
    header: AnyFileHeader,
    /// The index of the section that holds the sections' names.
    names_index: usize,
    endian: Endianness,
}

/// Bytes of the result, and the offset at which they go. Zeros fill the gaps.
pub struct Extent<'a> {
    pub offset: u64,
    /// The index of the section that starts here, unless these are headers.
    pub section: Option<usize>,
    pub bytes: Cow<'a, [u8]>,
}

/// An object that lacks the bytes of one section, which the caller streams.
pub struct ObjectHead<'a> {
    pub extents: Vec<Extent<'a>>,
    /// Where the missing bytes go, which is past all extents.
    pub tail_offset: u64,
}

impl Section<'_> {
    /// Leaves only an empty placeholder, which linkers drop.
    pub fn discard(&mut self) {
        self.name = b".discarded".into();
        self.kind = elf::SHT_PROGBITS;
        self.flags = elf::SHF_EXCLUDE;
        self.data = Cow::default();
    }

    /// Leaves room for `size` bytes, which the caller writes at the section's extent.
    pub fn reserve(&mut self, size: u64) {
        self.data = Cow::default();
        self.reserved = Some(size);
    }
}

impl<'a> Editor<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = ElfHeader::parse(bytes)?;
        if !header.is_relocatable() {
            malformed!("this is not a relocatable object");
        }

        if header.is_64 {
            Self::new(bytes, AnyFileHeader::Elf64, AnySectionHeader::Elf64)
        } else {
            Self::new(bytes, AnyFileHeader::Elf32, AnySectionHeader::Elf32)
        }
    }

    fn new<H: FileHeader<Endian = Endianness>>(
        bytes: &'a [u8],
        any_file_header: fn(H) -> AnyFileHeader,
        any_section_header: fn(H::SectionHeader) -> AnySectionHeader,
    ) -> Result<Self> {
        let file_header = H::parse(bytes)?;
        let endian = file_header.endian()?;
        let table = file_header.sections(endian, bytes)?;

        let mut sections = Vec::new();
        for (index, header) in table.enumerate() {
            let name = table.section_name(endian, header)?;
            // The null section's size may be the count of sections.
            let data = if index.0 == 0 { &[] } else { header.data(endian, bytes)? };
            sections.push(Section {
                name: name.into(),
                kind: header.sh_type(endian),
                flags: header.sh_flags(endian),
                data: data.into(),
                reserved: None,
                original: Original {
                    name,
                    header: any_section_header(*header),
                    alignment: header.sh_addralign(endian).into().clamp(1, MAX_FILE_ALIGNMENT),
                    link: header.sh_link(endian) as usize,
                },
            });
        }

        let names_index = file_header.section_strings_index(endian, bytes)?.0;
        Ok(Self { sections, header: any_file_header(*file_header), names_index, endian })
    }

    /// Gives each symbol for which `rename` has a new name that name.
    pub fn rename_symbols(&mut self, rename: impl Fn(&[u8]) -> Option<String>) {
        let Some(table) = self.symbol_table() else { return };
        let strings = self.sections[table].original.link;
        let mut bytes = std::mem::take(&mut self.sections[table].data).into_owned();

        let names: Vec<_> = if self.is_64() {
            symbols_in::<elf::Sym64<_>>(&mut bytes).map(|symbol| &mut symbol.st_name).collect()
        } else {
            symbols_in::<elf::Sym32<_>>(&mut bytes).map(|symbol| &mut symbol.st_name).collect()
        };
        for st_name in names {
            if let Some(old_name) = self.string_at(strings, st_name.get(self.endian))
                && let Some(new_name) = rename(old_name)
            {
                let offset = self.add_string(strings, new_name.as_bytes());
                st_name.set(self.endian, offset);
            }
        }

        self.sections[table].data = bytes.into();
    }

    /// Lays the object out.
    pub fn finish(mut self) -> Vec<Extent<'a>> {
        let layout = self.lay_out();
        self.into_extents(layout)
    }

    /// Lays the object out so that it ends with `size` bytes for the section at `index`.
    pub fn finish_with_tail(mut self, index: usize, size: u64) -> ObjectHead<'a> {
        let mut layout = self.lay_out();

        let tail_offset = layout.end().next_multiple_of(MAX_FILE_ALIGNMENT);
        layout.headers[index].set_offset(self.endian, tail_offset);
        layout.headers[index].set_size(self.endian, size);

        ObjectHead { extents: self.into_extents(layout), tail_offset }
    }

    fn lay_out(&mut self) -> Layout<'a> {
        // New names make their string table grow, so they come before any offset is chosen.
        let mut headers = self.headers_with_new_names();

        let mut contents = Vec::new();
        let mut end = self.header.bytes().len() as u64;
        for (index, section) in self.sections.iter_mut().enumerate().skip(1) {
            let offset = end.next_multiple_of(section.original.alignment);
            headers[index].set_kind(self.endian, section.kind, section.flags);
            headers[index].set_offset(self.endian, offset);
            if section.kind == elf::SHT_NOBITS {
                continue;
            }

            let size = section.reserved.unwrap_or(section.data.len() as u64);
            headers[index].set_size(self.endian, size);
            end = offset + size;

            let bytes = std::mem::take(&mut section.data);
            contents.push(Extent { offset, section: Some(index), bytes });
        }
        Layout { contents, headers, table_offset: end.next_multiple_of(8) }
    }

    fn headers_with_new_names(&mut self) -> Vec<AnySectionHeader> {
        let has_names = self.names_index < self.sections.len();

        let mut headers = Vec::new();
        for index in 0..self.sections.len() {
            let section = &self.sections[index];
            let mut header = section.original.header;
            if has_names && section.name != section.original.name {
                let name = section.name.clone();
                let offset = self.add_string(self.names_index, &name);
                header.set_name(self.endian, offset);
            }
            headers.push(header);
        }
        headers
    }

    fn into_extents(mut self, layout: Layout<'a>) -> Vec<Extent<'a>> {
        self.header.set_table_offset(self.endian, layout.table_offset);
        let header = self.header.bytes().to_vec();
        let table = layout.headers.iter().flat_map(AnySectionHeader::bytes).copied().collect();

        let mut extents = vec![Extent { offset: 0, section: None, bytes: header.into() }];
        extents.extend(layout.contents);
        extents.push(Extent { offset: layout.table_offset, section: None, bytes: table });
        extents
    }

    fn is_64(&self) -> bool {
        matches!(self.header, AnyFileHeader::Elf64(_))
    }

    fn symbol_table(&self) -> Option<usize> {
        self.sections.iter().position(|section| section.kind == elf::SHT_SYMTAB)
    }

    fn string_at(&self, table: usize, offset: u32) -> Option<&[u8]> {
        let strings = &self.sections.get(table)?.data;
        c_string(strings.get(offset as usize..)?)
    }

    /// Appends `text` to the string table at index `table`, and returns its offset there.
    fn add_string(&mut self, table: usize, text: &[u8]) -> u32 {
        let strings = self.sections[table].data.to_mut();
        let offset = strings.len();
        strings.extend(text);
        strings.push(0);
        offset as u32
    }
}

fn symbols_in<S: Pod + Sym<Endian = Endianness>>(table: &mut [u8]) -> impl Iterator<Item = &mut S> {
    let count = table.len() / size_of::<S>();
    let (symbols, _) = object::slice_from_bytes_mut::<S>(table, count).unwrap_or_default();
    symbols.iter_mut()
}

/// Where everything goes that follows the file header.
struct Layout<'a> {
    contents: Vec<Extent<'a>>,
    headers: Vec<AnySectionHeader>,
    table_offset: u64,
}

impl Layout<'_> {
    fn end(&self) -> u64 {
        let table_size: usize = self.headers.iter().map(|header| header.bytes().len()).sum();
        self.table_offset + table_size as u64
    }
}

/// A file header of either class. The `object` crate's traits can only read one.
enum AnyFileHeader {
    Elf32(elf::FileHeader32<Endianness>),
    Elf64(elf::FileHeader64<Endianness>),
}

impl AnyFileHeader {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Elf32(header) => bytes_of(header),
            Self::Elf64(header) => bytes_of(header),
        }
    }

    fn set_table_offset(&mut self, endian: Endianness, offset: u64) {
        match self {
            Self::Elf32(header) => header.e_shoff.set(endian, offset as u32),
            Self::Elf64(header) => header.e_shoff.set(endian, offset),
        }
    }
}

#[derive(Clone, Copy)]
enum AnySectionHeader {
    Elf32(elf::SectionHeader32<Endianness>),
    Elf64(elf::SectionHeader64<Endianness>),
}

impl AnySectionHeader {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Elf32(header) => bytes_of(header),
            Self::Elf64(header) => bytes_of(header),
        }
    }

    fn set_name(&mut self, endian: Endianness, offset: u32) {
        match self {
            Self::Elf32(header) => header.sh_name.set(endian, offset),
            Self::Elf64(header) => header.sh_name.set(endian, offset),
        }
    }

    fn set_kind(&mut self, endian: Endianness, kind: elf::SectionType, flags: elf::SectionFlags) {
        match self {
            Self::Elf32(header) => {
                header.sh_type.set(endian, kind);
                header.sh_flags.set_u64_truncate(endian, flags);
            }
            Self::Elf64(header) => {
                header.sh_type.set(endian, kind);
                header.sh_flags.set(endian, flags);
            }
        }
    }

    fn set_offset(&mut self, endian: Endianness, offset: u64) {
        match self {
            Self::Elf32(header) => header.sh_offset.set(endian, offset as u32),
            Self::Elf64(header) => header.sh_offset.set(endian, offset),
        }
    }

    fn set_size(&mut self, endian: Endianness, size: u64) {
        match self {
            Self::Elf32(header) => header.sh_size.set(endian, size as u32),
            Self::Elf64(header) => header.sh_size.set(endian, size),
        }
    }
}
