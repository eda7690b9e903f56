//! The device images and offload entries of a host object that was compiled for LTO.
//!
//! Both are variables in certain sections. A variable's record names its initializer by a value
//! ID: the globals are numbered in the order of their records, and then the constants.

use super::constants::constant_code;
use super::stream::{Block, BlockInfo, BlockItem, Record};
use super::{block, field, global_name, module_code};
use crate::format::entry::{EntryTable, OffloadEntry};
use crate::format::{Result, malformed};
use std::collections::HashMap;

/// What host bitcode holds for a device link.
#[derive(Default)]
pub struct OffloadData {
    /// The contents of each variable in one of the sections that were asked for.
    pub contents: Vec<Vec<u8>>,
    pub entries: Vec<OffloadEntry>,
}

/// A variable whose initializer we need.
enum Variable<'a> {
    Images,
    Entry { symbol: &'a [u8], table: EntryTable },
}

/// What the records before a module's constants say.
#[derive(Default)]
struct Globals<'a> {
    section_names: Vec<Vec<u8>>,
    count: u64,
    by_initializer: HashMap<u64, Variable<'a>>,
}

/// An entry whose fields are still value IDs, since a constant may refer to later ones.
struct UnresolvedEntry<'a> {
    symbol: &'a [u8],
    table: EntryTable,
    field_ids: Vec<u64>,
}

impl OffloadData {
    pub(super) fn read_module<'a>(
        &mut self,
        mut module: Block<'a>,
        strings: &'a [u8],
        image_sections: &[&str],
    ) -> Result<()> {
        let info = &mut BlockInfo::default();
        let mut globals = Globals::default();
        while let Some(item) = module.next(info)? {
            match item {
                BlockItem::Record(record) => globals.add(&record, strings, image_sections)?,
                BlockItem::Block(block) if block.id == block::CONSTANTS => {
                    return self.read_constants(block, info, globals);
                }
                BlockItem::Block(_) => {}
            }
        }
        Ok(())
    }

    fn read_constants(
        &mut self,
        mut constants: Block,
        info: &mut BlockInfo,
        globals: Globals,
    ) -> Result<()> {
        let mut wanted = globals.by_initializer;
        if wanted.is_empty() {
            return Ok(());
        }

        let mut integers = HashMap::new();
        let mut entries = Vec::new();
        let mut id = globals.count;
        while let Some(record) = constants.next_record(info)? {
            if record.code == constant_code::SET_TYPE {
                continue;
            }
            match wanted.remove(&id) {
                Some(Variable::Images) => self.contents.push(string_constant(&record)),
                Some(Variable::Entry { symbol, table })
                    if record.code == constant_code::AGGREGATE =>
                {
                    // Each ID is as wide as the greatest one needs, which may be exactly a byte.
                    let field_ids = record.into_values();
                    entries.push(UnresolvedEntry { symbol, table, field_ids });
                }
                None if record.code == constant_code::INTEGER => {
                    // The lowest bit is the sign.
                    integers.insert(id, record.field(0) >> 1);
                }
                _ => {}
            }
            id += 1;
        }
        if !wanted.is_empty() {
            malformed!("the bitcode lacks the contents of its offload section");
        }

        for entry in entries {
            self.entries.extend(entry.resolve(&integers));
        }
        Ok(())
    }
}

impl<'a> Globals<'a> {
    fn add(&mut self, record: &Record, strings: &'a [u8], image_sections: &[&str]) -> Result<()> {
        match record.code {
            module_code::SECTION_NAME => self.section_names.push(record.text()),
            module_code::FUNCTION | module_code::ALIAS | module_code::IFUNC => self.count += 1,
            module_code::VARIABLE => {
                self.count += 1;
                self.add_variable(record, strings, image_sections)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_variable(
        &mut self,
        record: &Record,
        strings: &'a [u8],
        image_sections: &[&str],
    ) -> Result<()> {
        // Both fields count from 1, and 0 means none.
        let initializer = record.field(field::VARIABLE_INITIALIZER).checked_sub(1);
        let section_index = record.field(field::VARIABLE_SECTION).checked_sub(1);
        let section = section_index.and_then(|index| self.section_names.get(index as usize));
        let (Some(initializer), Some(section)) = (initializer, section) else { return Ok(()) };

        let variable = if let Some(table) = EntryTable::for_section(section) {
            Variable::Entry { symbol: global_name(record, strings)?, table }
        } else if image_sections.iter().any(|name| name.as_bytes() == section) {
            Variable::Images
        } else {
            return Ok(());
        };

        // Variables with equal contents share one constant, and the first stands for all.
        self.by_initializer.entry(initializer).or_insert(variable);
        Ok(())
    }
}

impl UnresolvedEntry<'_> {
    fn resolve(&self, integers: &HashMap<u64, u64>) -> Option<OffloadEntry> {
        // A zero is a null constant, not an integer.
        let values: Vec<u64> =
            self.field_ids.iter().map(|id| integers.get(id).copied().unwrap_or(0)).collect();
        OffloadEntry::from_values(self.symbol, self.table, &values)
    }
}

/// The bytes of a constant array; none if it is all zeros, or no string.
fn string_constant(record: &Record) -> Vec<u8> {
    match record.code {
        constant_code::STRING => record.text(),
        constant_code::C_STRING => {
            let mut bytes = record.text();
            bytes.push(0);
            bytes
        }
        _ => Vec::new(),
    }
}
