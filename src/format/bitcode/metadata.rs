//! The named metadata of a module, as far as its elements are triples of strings and values. Those
//! of `llvm.module.flags` and `nvvm.annotations` are.

use super::METADATA_STRINGS;
use super::stream::{Block, BlockInfo, metadata_strings};
use crate::format::Result;
use foldhash::HashMap;

/// The codes of the records in a block of metadata.
mod code {
    pub const VALUE: u64 = 2;
    pub const NODE: u64 = 3;
    pub const NAME: u64 = 4;
    pub const KIND: u64 = 6;
    pub const NAMED_NODE: u64 = 10;
    pub const GLOBAL_ATTACHMENT: u64 = 36;
    pub const INDEX_OFFSET: u64 = 38;
    pub const INDEX: u64 = 39;
}

#[derive(Clone, Copy)]
pub enum Element<'a> {
    String(&'a [u8]),
    /// A value ID.
    Value(u64),
    Other,
}

#[derive(Default)]
pub struct Metadata<'a> {
    /// The strings have the first IDs.
    strings: Vec<&'a [u8]>,
    values: HashMap<u64, u64>,
    /// Each operand is its ID plus one.
    triples: HashMap<u64, [u64; 3]>,
    named: HashMap<Vec<u8>, Vec<u64>>,
}

impl<'a> Metadata<'a> {
    pub fn parse(mut block: Block<'a>, info: &mut BlockInfo) -> Result<Self> {
        let mut metadata = Self::default();
        let mut next_id = 0;
        let mut name = Vec::new();
        while let Some(record) = block.next_record(info)? {
            match record.code {
                METADATA_STRINGS => {
                    metadata.strings = metadata_strings(&record)?;
                    next_id += metadata.strings.len() as u64;
                }
                code::NAME => name = record.text(),
                code::NAMED_NODE => _ = metadata.named.insert(name.clone(), record.into_values()),
                code::KIND | code::GLOBAL_ATTACHMENT | code::INDEX_OFFSET | code::INDEX => {}
                code => {
                    match (code, &record.fields[..]) {
                        (code::VALUE, &[_type, id]) => _ = metadata.values.insert(next_id, id),
                        (code::NODE, &[a, b, c]) => _ = metadata.triples.insert(next_id, [a, b, c]),
                        _ => {}
                    }
                    next_id += 1;
                }
            }
        }
        Ok(metadata)
    }

    pub fn triples_of(&self, name: &str) -> Vec<[Element<'a>; 3]> {
        let mut found = Vec::new();
        for id in self.named.get(name.as_bytes()).into_iter().flatten() {
            if let Some(operands) = self.triples.get(id) {
                found.push(operands.map(|operand| self.element(operand.wrapping_sub(1))));
            }
        }
        found
    }

    fn element(&self, id: u64) -> Element<'a> {
        if let Some(string) = self.strings.get(id as usize) {
            return Element::String(string);
        }
        self.values.get(&id).map_or(Element::Other, |&value| Element::Value(value))
    }
}
