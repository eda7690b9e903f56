//! Changes the sections of a relocatable ELF object without renumbering any.
//!
//! Such an object has no program headers, so its sections may lie anywhere: the result is the
//! file header, each section's bytes in turn, and the section table. The `object` crate's
//! editor refuses groups and LLVM's section types, which ordinary objects have.

use super::{Result, malformed};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endian, Endianness, SectionIndex, elf};
use std::borrow::Cow;
use std::mem::offset_of;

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

struct Original<'a> {
    name: &'a [u8],
    header: &'a [u8],
    alignment: u64,
    link: usize,
}

pub struct Editor<'a> {
    pub sections: Vec<Section<'a>>,
    header: &'a [u8],
    names: usize,
    is_64: bool,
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
        (self.kind, self.flags) = (elf::SHT_PROGBITS, elf::SHF_EXCLUDE);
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
        let header = super::elf::ElfHeader::parse(bytes)?;
        match header.is_64 {
            _ if !header.is_relocatable() => malformed!("this is not a relocatable object"),
            true => Self::new(elf::FileHeader64::parse(bytes)?, bytes),
            false => Self::new(elf::FileHeader32::parse(bytes)?, bytes),
        }
    }

    fn new<H: FileHeader<Endian = Endianness>>(header: &'a H, bytes: &'a [u8]) -> Result<Self> {
        let endian = header.endian()?;
        let table = header.sections(endian, bytes)?;
        let section = |(index, section): (SectionIndex, &'a H::SectionHeader)| {
            let name = table.section_name(endian, section)?;
            let data = if index.0 == 0 { &[] } else { section.data(endian, bytes)? };
            let original = Original {
                name,
                header: object::bytes_of(section),
                alignment: section.sh_addralign(endian).into().clamp(1, MAX_FILE_ALIGNMENT),
                link: section.sh_link(endian) as usize,
            };
            let (kind, flags) = (section.sh_type(endian), section.sh_flags(endian));
            Ok(Section {
                name: name.into(),
                kind,
                flags,
                data: data.into(),
                reserved: None,
                original,
            })
        };
        Ok(Self {
            sections: table.enumerate().map(section).collect::<Result<_>>()?,
            header: object::bytes_of(header),
            names: header.section_strings_index(endian, bytes)?.0,
            is_64: header.is_type_64(),
            endian,
        })
    }

    /// Gives each symbol for which `rename` has a new name that name.
    pub fn rename_symbols(&mut self, rename: impl Fn(&[u8]) -> Option<String>) {
        let Some(table) = self.sections.iter().position(|s| s.kind == elf::SHT_SYMTAB) else {
            return;
        };
        let strings = self.sections[table].original.link;
        let mut symbols = std::mem::take(&mut self.sections[table].data).into_owned();
        let size = if self.is_64 { 24 } else { 16 };
        for symbol in symbols.chunks_exact_mut(size) {
            // The name comes first in both classes.
            let Ok((start, _)) = object::from_bytes::<elf::Sym32<Endianness>>(symbol) else {
                break;
            };
            let name = self.sections.get(strings).and_then(|strings| {
                super::c_string(strings.data.get(start.st_name(self.endian) as usize..)?)
            });
            if let Some(name) = name.and_then(&rename) {
                let offset = self.add_string(strings, name.as_bytes());
                symbol[..4].copy_from_slice(&self.endian.write_u32(offset));
            }
        }
        self.sections[table].data = symbols.into();
    }

    /// Shortens the symbols that reach past the end of their section, now that it has shrunk.
    pub fn fit_symbols(&mut self) {
        let table = self.sections.iter().position(|section| section.kind == elf::SHT_SYMTAB);
        let (Some(table), endian) = (table.filter(|_| self.is_64), self.endian) else { return };
        let mut bytes = std::mem::take(&mut self.sections[table].data).into_owned();
        for symbol in object::slice_from_all_bytes_mut::<elf::Sym64<Endianness>>(&mut bytes)
            .unwrap_or_default()
        {
            let section = self.sections.get(usize::from(symbol.st_shndx(endian).0));
            if let Some(Section { reserved: Some(size), .. }) = section {
                let room = size.saturating_sub(symbol.st_value(endian));
                symbol.st_size.set(endian, symbol.st_size(endian).min(room));
            }
        }
        self.sections[table].data = bytes.into();
    }

    /// Lays the object out.
    pub fn finish(self) -> Vec<Extent<'a>> {
        self.lay_out(None).extents
    }

    /// Lays the object out so that it ends with `size` bytes for the section at `index`.
    pub fn finish_with_tail(self, index: usize, size: u64) -> ObjectHead<'a> {
        self.lay_out(Some((index, size)))
    }

    fn lay_out(mut self, streamed: Option<(usize, u64)>) -> ObjectHead<'a> {
        let mut headers: Vec<_> =
            self.sections.iter().map(|s| s.original.header.to_vec()).collect();
        for (index, header) in headers.iter_mut().enumerate() {
            let Section { name, original, .. } = &self.sections[index];
            if *name != original.name && self.names < self.sections.len() {
                let name = name.clone();
                let offset = self.add_string(self.names, &name);
                header[..4].copy_from_slice(&self.endian.write_u32(offset));
            }
        }
        let word = if self.is_64 { 8 } else { 4 };
        let put = |bytes: &mut [u8], at: usize, value: u64| match word {
            8 => bytes[at..at + 8].copy_from_slice(&self.endian.write_u64(value)),
            _ => bytes[at..at + 4].copy_from_slice(&self.endian.write_u32(value as u32)),
        };
        // After the name and the type come words: flags, address, offset, size.
        let (flags_at, offset_at, size_at) = (8, 8 + 2 * word, 8 + 3 * word);

        let mut pieces =
            vec![Extent { offset: 0, section: None, bytes: Cow::Borrowed(self.header) }];
        let mut end = self.header.len() as u64;
        for (index, section) in self.sections.iter_mut().enumerate().skip(1) {
            let header = &mut headers[index];
            header[4..8].copy_from_slice(&self.endian.write_u32(section.kind.0));
            put(header, flags_at, section.flags.0);
            let offset = end.next_multiple_of(section.original.alignment);
            put(header, offset_at, offset);
            if section.kind != elf::SHT_NOBITS {
                let size = section.reserved.unwrap_or(section.data.len() as u64);
                put(header, size_at, size);
                end = offset + size;
                pieces.push(Extent {
                    offset,
                    section: Some(index),
                    bytes: std::mem::take(&mut section.data),
                });
            }
        }
        let table_at = end.next_multiple_of(8);
        end = table_at + headers.iter().map(|header| header.len() as u64).sum::<u64>();
        if let Some((index, size)) = streamed {
            end = end.next_multiple_of(MAX_FILE_ALIGNMENT);
            put(&mut headers[index], offset_at, end);
            put(&mut headers[index], size_at, size);
        }
        let table_field = match self.is_64 {
            true => offset_of!(elf::FileHeader64<Endianness>, e_shoff),
            false => offset_of!(elf::FileHeader32<Endianness>, e_shoff),
        };
        put(pieces[0].bytes.to_mut(), table_field, table_at);
        pieces.push(Extent { offset: table_at, section: None, bytes: headers.concat().into() });
        ObjectHead { extents: pieces, tail_offset: end }
    }

    fn add_string(&mut self, table: usize, text: &[u8]) -> u32 {
        let table = self.sections[table].data.to_mut();
        let offset = table.len();
        table.extend(text.iter().chain(&[0]));
        offset as u32
    }
}
