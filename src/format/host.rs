//! Where a host object keeps its device code.
//!
//! ```text
//! ELF      sections of type SHT_LLVM_OFFLOADING; allocated ones hold linked images
//! COFF     sections named .llvm.offloading
//! bitcode  variables in that section
//! ```
//!
//! HIP's old driver instead adds one section per target, named after the bundle's magic.

use super::bitcode::Bitcode;
use super::entry::{EntryTable, OffloadEntry, is_entry_symbol};
use super::{Magic, Result, bundle, major_version, malformed, offload};
use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, SectionFlags};
use std::borrow::Cow;
use std::collections::HashMap;

#[derive(Default)]
pub struct HostObject<'a> {
    /// Offload binaries that wait to be linked.
    pub offload_sections: Vec<Cow<'a, [u8]>>,
    pub entries: Vec<OffloadEntry>,
    /// The major version of the newest LLVM that had a hand in it.
    pub producer: Option<u32>,
    pub is_old_hip: bool,
    /// It is a registration object: a wrapper has done the device work for this link.
    pub is_registration: bool,
}

impl<'a> HostObject<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        match Magic::of(bytes) {
            Magic::Elf | Magic::Coff => Self::from_sections(&object::File::parse(bytes)?),
            Magic::Bitcode => Self::from_bitcode(Bitcode::parse(bytes)?),
            Magic::OffloadBinary => {
                Ok(Self { offload_sections: vec![bytes.into()], ..Self::default() })
            }
            Magic::Bundle | Magic::CompressedBundle => {
                Ok(Self { is_old_hip: true, ..Self::default() })
            }
            _ => malformed!("this is not an object file"),
        }
    }

    pub fn concerns_devices(&self) -> bool {
        !self.offload_sections.is_empty()
            || !self.entries.is_empty()
            || self.is_old_hip
            || self.is_registration
    }

    fn from_bitcode(bitcode: Bitcode) -> Result<Self> {
        let producer = bitcode.producer;
        let data = bitcode.offload_data(&[offload::SECTION])?;
        let offload_sections = data.contents.into_iter().map(Cow::Owned).collect();
        Ok(Self { offload_sections, entries: data.entries, producer, ..Self::default() })
    }

    fn from_sections(file: &object::File<'a>) -> Result<Self> {
        let mut found = Self::default();
        let mut tables = HashMap::new();
        for section in file.sections() {
            let name = section.name_bytes()?;
            let is_named = name == offload::SECTION.as_bytes();
            let (holds_images, is_linked) = match section.flags() {
                SectionFlags::Elf { sh_type, sh_flags } => (
                    is_named || sh_type == offload::SECTION_TYPE,
                    sh_flags.contains(object::elf::SHF_ALLOC),
                ),
                SectionFlags::Coff { characteristics } => {
                    (is_named, !characteristics.contains(object::pe::IMAGE_SCN_LNK_REMOVE))
                }
                _ => (false, false),
            };
            if holds_images && !is_linked {
                found.offload_sections.push(section.data()?.into());
            } else if let Some(table) = EntryTable::for_section(name) {
                tables.insert(section.index(), (table, section.data()?));
            } else if name == b".comment" {
                found.producer = producer(section.data()?);
            }
            found.is_registration |= is_named && is_linked;
            found.is_old_hip |= name.starts_with(bundle::MAGIC);
        }
        if tables.is_empty() {
            return Ok(found);
        }
        let pointer = if file.is_64() { 8 } else { 4 };
        let parse = |name, &(table, data): &(_, &[u8]), offset: u64| {
            OffloadEntry::parse(
                name,
                table,
                data.get(offset as usize..)?,
                pointer,
                file.is_little_endian(),
            )
        };
        for symbol in file.symbols() {
            if let Some(table) = symbol.section_index().and_then(|index| tables.get(&index)) {
                // On i386, COFF puts an underscore before every name.
                let name = symbol.name_bytes()?;
                let name = name.strip_prefix(b"_").unwrap_or(name);
                found
                    .entries
                    .extend(parse(name, table, symbol.address()).filter(|_| is_entry_symbol(name)));
            }
        }
        if found.entries.is_empty() {
            // Without symbols the first entry still tells the LLVM version.
            found.entries.extend(tables.values().filter_map(|table| parse(b"", table, 0)));
        }
        Ok(found)
    }
}

fn producer(comment: &[u8]) -> Option<u32> {
    const MARK: &str = "lang version ";
    comment.find_iter(MARK).filter_map(|at| major_version(&comment[at + MARK.len()..])).max()
}

/// Whether bytes that cannot be parsed look as if they held device code.
pub fn hints_at_device_code(bytes: &[u8]) -> bool {
    [offload::MAGIC, offload::SECTION.as_bytes(), b".offloading.entry"]
        .iter()
        .any(|mark| bytes.contains_str(mark))
}
