//! The little that a linker needs from LLVM bitcode. Function bodies are never read.
//!
//! ```text
//! "BC" C0 DE
//! identification   the producer, "LLVM22.1.8"
//! module           triple, section names, a record per global, constants, summary
//! symbol table     a blob of 32-bit words: a header, then 24 bytes per symbol
//! string table     a blob with the names
//! ```
//!
//! Globals and then constants are numbered in the order of their records.

use super::bitstream::{Block, BlockInfo, BlockItem, Record, metadata_strings};
use super::entry::{EntryTable, OffloadEntry};
use super::symbol::{Binding, Symbol};
use super::{Cursor, Result, major_version, malformed, slice};
use bstr::ByteSlice;
use std::collections::HashMap;

pub const MAGIC: &[u8] = b"BC\xC0\xDE";

mod block {
    pub const MODULE: u64 = 8;
    pub const ATTRIBUTE_GROUPS: u64 = 10;
    pub const CONSTANTS: u64 = 11;
    pub const IDENTIFICATION: u64 = 13;
    pub const METADATA: u64 = 15;
    pub const THIN_SUMMARY: u64 = 20;
    pub const STRING_TABLE: u64 = 23;
    pub const SYMBOL_TABLE: u64 = 25;
}

mod code {
    pub const TRIPLE: u64 = 2;
    pub const SECTION_NAME: u64 = 5;
    pub const VARIABLE: u64 = 7;
    pub const FUNCTION: u64 = 8;
    pub const ALIAS: u64 = 14;
    pub const IFUNC: u64 = 15;

    pub const SET_TYPE: u64 = 1;
    pub const INTEGER: u64 = 4;
    pub const AGGREGATE: u64 = 7;
    pub const STRING: u64 = 8;
    pub const C_STRING: u64 = 9;

    pub const METADATA_STRINGS: u64 = 35;
}

/// The calling conventions of PTX, SPIR and AMDGPU kernels.
const KERNEL_CONVENTIONS: [u64; 3] = [71, 76, 91];

/// The top level of a bitcode file.
#[derive(Default)]
pub struct Bitcode<'a> {
    pub producer: Option<u32>,
    /// Split ThinLTO objects have two.
    modules: Vec<Block<'a>>,
    symbol_table: Option<&'a [u8]>,
    strings: &'a [u8],
}

/// What device bitcode says about itself.
#[derive(Default)]
pub struct DeviceModule<'a> {
    pub triple: String,
    pub processor: String,
    pub kernels: Vec<&'a [u8]>,
    pub is_thin: bool,
    /// The PTX version that its functions were compiled for, such as 88.
    pub ptx_version: Option<u32>,
}

/// What host bitcode holds for a device link.
#[derive(Default)]
pub struct OffloadData {
    /// The contents of each variable in one of the sections that were asked for.
    pub contents: Vec<Vec<u8>>,
    pub entries: Vec<OffloadEntry>,
}

/// A variable in one of the sections that matter.
struct Variable<'a> {
    name: &'a [u8],
    table: Option<EntryTable>,
}

impl<'a> Bitcode<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let Some(stream) = bytes.strip_prefix(MAGIC) else { malformed!("this is not bitcode") };
        let (mut top, info) = (Block::top(stream), &mut BlockInfo::default());
        let mut file = Self::default();
        while let Some(BlockItem::Block(mut block)) = top.next(info)? {
            let id = block.id;
            let mut first_record = || block.next_record(info).map(Option::unwrap_or_default);
            match id {
                block::IDENTIFICATION => {
                    let text = first_record()?.text();
                    file.producer = text.strip_prefix(b"LLVM").and_then(major_version);
                }
                block::SYMBOL_TABLE => file.symbol_table = Some(first_record()?.tail.aligned()),
                block::STRING_TABLE => file.strings = first_record()?.tail.aligned(),
                block::MODULE => file.modules.push(block),
                _ => {}
            }
        }
        if file.modules.is_empty() {
            malformed!("the bitcode holds no module");
        }
        Ok(file)
    }

    /// The global symbols as a linker sees them; `None` if the file has no table of them.
    pub fn symbols(&self) -> Result<Option<Vec<Symbol<'a>>>> {
        const HIDDEN: u32 = 3;
        const UNDEFINED: u32 = 1 << 3;
        const WEAK: u32 = 1 << 4;
        const COMMON: u32 = 1 << 5;
        const GLOBAL: u32 = 1 << 10;
        const FORMAT_SPECIFIC: u32 = 1 << 11;
        const EXECUTABLE: u32 = 1 << 13;

        let Some(table) = self.symbol_table else { return Ok(None) };
        let mut header = Cursor::new(table, "the bitcode's symbol table");
        header.take(28)?;
        let (offset, count) = (header.u32()?.into(), u64::from(header.u32()?));
        let mut symbols = Vec::new();
        for record in slice(table, offset, count * 24, header.what)?.chunks(24) {
            let mut record = Cursor::new(record, header.what);
            let name = self.name(record.u32()?.into(), record.u32()?.into())?;
            record.take(12)?;
            let flags = record.u32()?;
            let has = |flag| flags & flag != 0;
            if has(GLOBAL) && !has(FORMAT_SPECIFIC) {
                let binding = Binding::new(has(UNDEFINED), has(WEAK), has(COMMON));
                symbols.push(Symbol {
                    name,
                    binding,
                    is_function: has(EXECUTABLE),
                    is_hidden: has(HIDDEN),
                });
            }
        }
        Ok(Some(symbols))
    }

    pub fn device_module(mut self) -> Result<DeviceModule<'a>> {
        let mut found = DeviceModule::default();
        for mut module in std::mem::take(&mut self.modules) {
            let info = &mut BlockInfo::default();
            while let Some(item) = module.next(info)? {
                match item {
                    BlockItem::Record(record) if record.code == code::TRIPLE => {
                        found.triple = record.text().to_str_lossy().into();
                    }
                    BlockItem::Record(record) if record.code == code::FUNCTION => {
                        let is_defined = record.field(4) == 0;
                        if is_defined && KERNEL_CONVENTIONS.contains(&record.field(3)) {
                            found.kernels.push(self.name(record.field(0), record.field(1))?);
                        }
                    }
                    BlockItem::Block(mut groups) if groups.id == block::ATTRIBUTE_GROUPS => {
                        while let Some(group) = groups.next_record(info)? {
                            found.note_attributes(&group.text());
                        }
                    }
                    BlockItem::Block(block) => found.is_thin |= block.id == block::THIN_SUMMARY,
                    BlockItem::Record(_) => {}
                }
            }
        }
        Ok(found)
    }

    /// The images and entries that host bitcode holds as initialised variables.
    /// `sections` names those whose contents count as images.
    pub fn offload_data(mut self, sections: &[&str]) -> Result<OffloadData> {
        let mut object = OffloadData::default();
        for module in std::mem::take(&mut self.modules) {
            self.scan_module(module, sections, &mut object)?;
        }
        Ok(object)
    }

    fn scan_module(
        &self,
        mut module: Block<'a>,
        wanted: &[&str],
        object: &mut OffloadData,
    ) -> Result<()> {
        let info = &mut BlockInfo::default();
        let (mut sections, mut globals) = (Vec::new(), 0);
        let mut by_initializer = HashMap::<u64, Vec<Variable>>::new();
        while let Some(item) = module.next(info)? {
            match item {
                BlockItem::Record(record) => match record.code {
                    code::SECTION_NAME => sections.push(record.text()),
                    code::FUNCTION | code::ALIAS | code::IFUNC => globals += 1,
                    code::VARIABLE => {
                        globals += 1;
                        // Both fields count from 1, and 0 means none.
                        let (initializer, section) = (record.field(4), record.field(7) as usize);
                        let Some(section) = sections.get(section.wrapping_sub(1)) else { continue };
                        let table = EntryTable::for_section(section);
                        if initializer != 0
                            && (table.is_some()
                                || wanted.iter().any(|name| name.as_bytes() == section))
                        {
                            let name = self.name(record.field(0), record.field(1))?;
                            by_initializer
                                .entry(initializer - 1)
                                .or_default()
                                .push(Variable { name, table });
                        }
                    }
                    _ => {}
                },
                BlockItem::Block(block) if block.id == block::CONSTANTS => {
                    return read_initializers(block, info, globals, by_initializer, object);
                }
                BlockItem::Block(_) => {}
            }
        }
        Ok(())
    }

    fn name(&self, offset: u64, size: u64) -> Result<&'a [u8]> {
        slice(self.strings, offset, size, "a symbol's name")
    }
}

/// A copy in which the module flags of a compile for full LTO have names that mean nothing.
/// `opt --thinlto-bc` aborts on one of them, and the other would keep the module out of ThinLTO.
pub fn without_lto_flags(bytes: &[u8]) -> Result<Vec<u8>> {
    const FLAGS: [&[u8]; 2] = [b"EnableSplitLTOUnit", b"ThinLTO"];
    let mut copy = bytes.to_vec();
    for mut module in Bitcode::parse(bytes)?.modules {
        let info = &mut BlockInfo::default();
        while let Some(item) = module.next(info)? {
            // The strings are their block's first record.
            if let BlockItem::Block(mut block @ Block { id: block::METADATA, .. }) = item
                && let Some(record @ Record { code: code::METADATA_STRINGS, .. }) =
                    block.next_record(info)?
            {
                let flags = metadata_strings(&record)?.into_iter().filter(|s| FLAGS.contains(s));
                for at in flags.filter_map(|flag| bytes.element_offset(&flag[0])) {
                    copy[at].make_ascii_lowercase();
                }
            }
        }
    }
    Ok(copy)
}

impl DeviceModule<'_> {
    fn note_attributes(&mut self, group: &[u8]) {
        let after = |key: &str| Some(group.split_once_str(key)?.1);
        self.ptx_version = self.ptx_version.max(after("+ptx").and_then(major_version));
        if let Some(processor) = after("target-cpu\0").and_then(super::c_string) {
            self.processor = processor.to_str_lossy().into();
        }
    }
}

fn read_initializers<'a>(
    mut constants: Block<'a>,
    info: &mut BlockInfo,
    first_id: u64,
    mut wanted: HashMap<u64, Vec<Variable<'a>>>,
    object: &mut OffloadData,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut integers = HashMap::new();
    let mut entries: Vec<(&[u8], EntryTable, Record)> = Vec::new();
    let mut id = first_id;
    while let Some(record) = constants.next_record(info)? {
        if record.code == code::SET_TYPE {
            continue;
        }
        match (wanted.remove(&id).as_deref(), record.code) {
            (None, code::INTEGER) => drop(integers.insert(id, record.field(0) >> 1)),
            (Some([Variable { name, table: Some(table) }, ..]), code::AGGREGATE) => {
                entries.push((name, *table, record));
            }
            (Some([Variable { table: None, .. }, ..]), kind) => {
                let mut bytes = match kind {
                    code::STRING | code::C_STRING => record.text(),
                    _ => Vec::new(),
                };
                bytes.extend((kind == code::C_STRING).then_some(0));
                object.contents.push(bytes);
            }
            _ => {}
        }
        id += 1;
    }
    if !wanted.is_empty() {
        malformed!("the bitcode lacks the contents of its offload section");
    }
    for (symbol, table, record) in entries {
        // A zero is a null constant, not an integer.
        let values = record.fields.iter().map(|id| integers.get(id).copied().unwrap_or(0));
        object.entries.extend(OffloadEntry::from_values(
            symbol,
            table,
            &values.collect::<Vec<_>>(),
        ));
    }
    Ok(())
}
