//! A module's own records, and where its blocks lie. That is all that a [`Slice`](super::Slice)
//! needs, and it is read without looking into any block.

use super::global::Global;
use super::stream::{Block, BlockInfo, BlockItem, Record};
use super::{Bitcode, MAGIC, block, field, module_code};
use crate::format::{Result, malformed};
use std::ops::Range;

/// The version in which globals have their names in the string table, and operands are relative.
const MODULE_VERSION: u64 = 2;

#[derive(Default)]
pub struct Outline {
    /// In the order of their value IDs.
    pub globals: Vec<Global>,
    pub has_assembly: bool,
    pub is_thin: bool,
    /// The bytes of the module that are no function's body. Every slice has them.
    pub shared_size: usize,
    /// The number of the section `llvm.metadata`, which has `llvm.used` and is never emitted.
    pub(super) section_of_lists: Option<u64>,
    pub(super) top_level: Vec<BlockSpan>,
    pub(super) items: Vec<Item>,
}

/// Something that the module block holds.
pub(super) enum Item {
    Record {
        code: u64,
        fields: Vec<u64>,
    },
    Block(BlockSpan),
    /// The record of the global with this index.
    Global(usize),
    Body {
        function: usize,
        span: BlockSpan,
    },
}

pub(super) struct BlockSpan {
    pub id: u64,
    pub id_width: u32,
    pub contents: Range<usize>,
}

impl Outline {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = Bitcode::parse(bytes)?;
        let [module] = &file.modules[..] else { malformed!("the bitcode holds several modules") };

        let mut outline = Self { shared_size: module.contents().len(), ..Self::default() };
        outline.read_module(module.clone(), bytes, file.strings)?;

        // A linker makes the symbol table again if it finds none.
        let mut top = Block::top(&bytes[MAGIC.len()..]);
        while let Some(BlockItem::Block(block)) = top.next(&mut BlockInfo::default())? {
            if block.id != block::SYMBOL_TABLE {
                outline.top_level.push(BlockSpan::of(&block, bytes));
            }
        }
        Ok(outline)
    }

    fn read_module(&mut self, mut module: Block, bytes: &[u8], strings: &[u8]) -> Result<()> {
        let info = &mut BlockInfo::default();
        let mut next_function = 0;
        while let Some(item) = module.next_with_block_info(info)? {
            let span = match item {
                BlockItem::Record(record) => {
                    self.add_record(record, strings)?;
                    continue;
                }
                BlockItem::Block(block) => BlockSpan::of(&block, bytes),
            };

            match span.id {
                block::FUNCTION => {
                    let function = self.function_with_body(next_function)?;
                    next_function = function + 1;
                    self.shared_size -= span.contents.len();
                    self.items.push(Item::Body { function, span });
                }
                // These describe the whole module, so they would be wrong in a slice. LLVM can do
                // without them.
                block::FUNCTION_OFFSETS | block::FULL_SUMMARY => {}
                block::THIN_SUMMARY => self.is_thin = true,
                _ => self.items.push(Item::Block(span)),
            }
        }

        if self.function_with_body(next_function).is_ok() {
            malformed!("the bitcode lacks the body of a function");
        }
        Ok(())
    }

    fn add_record(&mut self, record: Record, strings: &[u8]) -> Result<()> {
        if let Some(kind) = Global::kind_of(&record) {
            self.items.push(Item::Global(self.globals.len()));
            let global = Global::parse(kind, record, strings)?;
            if global.is_used_list() {
                self.section_of_lists = Some(global.field(field::VARIABLE_SECTION));
            }
            self.globals.push(global);
            return Ok(());
        }

        match record.code {
            module_code::VERSION if record.field(0) != MODULE_VERSION => {
                malformed!("the bitcode has a module of version {}", record.field(0))
            }
            module_code::IFUNC => malformed!("the bitcode has an ifunc"),
            module_code::FUNCTION_OFFSETS_POSITION | module_code::HASH => {}
            code => {
                self.has_assembly |= code == module_code::ASSEMBLY;
                self.items.push(Item::Record { code, fields: record.into_values() });
            }
        }
        Ok(())
    }

    /// The bodies are in the order of the functions. This finds the next one from `start`.
    fn function_with_body(&self, start: usize) -> Result<usize> {
        match self.globals[start..].iter().position(Global::has_body) {
            Some(distance) => Ok(start + distance),
            None => malformed!("the bitcode has a body that belongs to no function"),
        }
    }
}

impl BlockSpan {
    fn of(block: &Block, file: &[u8]) -> Self {
        let contents = block.contents();
        let start = contents.first().and_then(|first| file.element_offset(first)).unwrap_or(0);
        Self { id: block.id, id_width: block.id_width, contents: start..start + contents.len() }
    }
}
