//! LLVM's bitstream: nested blocks of records, whose encodings the stream itself defines.
//!
//! ```text
//! each item starts with an ID of the block's width:
//! 0 end of block   align to 32 bits
//! 1 block          vbr8 block ID, vbr4 new width, align, u32 length in words
//! 2 abbreviation   vbr5 count, then operands: a literal, or fixed, vbr, array, char6, blob
//! 3 plain record   vbr6 code, vbr6 count, vbr6 fields
//! 4...             a record in that abbreviation
//! ```
//!
//! The `llvm-bitcode` crate allocates from counts in the stream, so a damaged file would abort
//! the link, and it cannot step over a large string without reading it. The format is described
//! in LLVM's `BitCodeFormat.rst`.

use crate::format::{Cursor, Error, Result, malformed};
use std::collections::HashMap;
use std::rc::Rc;

/// The IDs that an item starts with.
pub mod item {
    pub const END_BLOCK: u64 = 0;
    pub const ENTER_BLOCK: u64 = 1;
    pub const DEFINE_ABBREVIATION: u64 = 2;
    pub const PLAIN_RECORD: u64 = 3;
    pub const FIRST_ABBREVIATION: u64 = 4;
}

/// The encodings of an abbreviation's operands.
mod encoding {
    pub const FIXED: u64 = 1;
    pub const VBR: u64 = 2;
    pub const ARRAY: u64 = 3;
    pub const CHAR6: u64 = 4;
    pub const BLOB: u64 = 5;
}

/// The ID of the block that defines abbreviations for other blocks.
const BLOCK_INFO: u64 = 0;
/// The code of the record that says for which blocks.
const SET_BLOCK_ID: u64 = 1;
/// The ID that we give to the outermost level, which is no block in the stream.
const TOP_LEVEL: u64 = u64::MAX;
pub const TOP_LEVEL_ID_WIDTH: u32 = 2;
const BLOCK_HEADER_BITS: usize = 64;
const MAX_OPERANDS: u64 = 256;
const MAX_SHARED_ABBREVIATIONS: usize = 256;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// Whether the next item at the top level, where IDs have two bits, is a block.
pub fn starts_outermost_block(byte: u8) -> bool {
    u64::from(byte & 0b11) == item::ENTER_BLOCK
}

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u32),
    Vbr(u32),
    Char6,
    Array,
    Blob,
}

type Abbreviation = Rc<[Operand]>;

/// The abbreviations that a module defines once for all blocks of an ID.
#[derive(Default)]
pub struct BlockInfo(HashMap<u64, Vec<Abbreviation>>);

/// Whole bytes that need not start on a byte boundary.
#[derive(Clone, Copy, Default)]
pub struct Bytes<'a> {
    data: &'a [u8],
    /// The bit of the first byte of `data` at which they start.
    shift: u32,
}

impl<'a> Bytes<'a> {
    /// The bytes if they start on a byte boundary, as a blob does; otherwise none.
    pub fn aligned(&self) -> &'a [u8] {
        if self.shift == 0 { self.data } else { &[] }
    }

    fn append_to(&self, out: &mut Vec<u8>) {
        if self.shift == 0 {
            out.extend(self.data);
            return;
        }
        let pairs = self.data.windows(2);
        out.extend(pairs.map(|pair| (pair[0] >> self.shift) | (pair[1] << (8 - self.shift))));
    }
}

#[derive(Default)]
pub struct Record<'a> {
    pub code: u64,
    pub fields: Vec<u64>,
    /// A final blob or array of bytes, left where it is.
    pub tail: Bytes<'a>,
}

impl Record<'_> {
    /// The field at `index`, or 0 in a shorter record.
    pub fn field(&self, index: usize) -> u64 {
        self.fields.get(index).copied().unwrap_or(0)
    }

    /// All the fields, with those that the writer happened to store as an array of bytes.
    pub fn into_values(mut self) -> Vec<u64> {
        let mut bytes = Vec::new();
        self.tail.append_to(&mut bytes);
        self.fields.extend(bytes.into_iter().map(u64::from));
        self.fields
    }

    /// The record as a string, however it was encoded.
    pub fn text(&self) -> Vec<u8> {
        let mut text = self.fields.iter().map(|&field| field as u8).collect();
        self.tail.append_to(&mut text);
        text
    }
}

pub enum BlockItem<'a> {
    Block(Block<'a>),
    Record(Record<'a>),
}

#[derive(Clone)]
pub struct Block<'a> {
    pub id: u64,
    bits: BitReader<'a>,
    /// How many bits the ID of each item has.
    pub id_width: u32,
    abbreviations: Vec<Abbreviation>,
}

impl<'a> Block<'a> {
    /// The outermost level of a stream, without its magic.
    pub fn top(data: &'a [u8]) -> Self {
        let bits = BitReader::new(data);
        Self { id: TOP_LEVEL, bits, id_width: TOP_LEVEL_ID_WIDTH, abbreviations: Vec::new() }
    }

    /// All that follows the block's header. It starts and ends on a 32-bit boundary.
    pub fn contents(&self) -> &'a [u8] {
        self.bits.data
    }

    /// The next record or inner block. An inner block that is dropped costs nothing.
    pub fn next(&mut self, info: &mut BlockInfo) -> Result<Option<BlockItem<'a>>> {
        loop {
            match self.next_with_block_info(info)? {
                Some(BlockItem::Block(block)) if block.id == BLOCK_INFO => {}
                item => return Ok(item),
            }
        }
    }

    /// As [`Self::next`], for a caller that copies the stream and so needs its block info too.
    pub fn next_with_block_info(&mut self, info: &mut BlockInfo) -> Result<Option<BlockItem<'a>>> {
        loop {
            // The top level has no end marker, and may be followed by padding.
            if self.id == TOP_LEVEL && self.bits.remaining() < BLOCK_HEADER_BITS {
                return Ok(None);
            }

            match self.bits.fixed(self.id_width)? {
                item::END_BLOCK => return Ok(None),
                item::ENTER_BLOCK => {
                    let block = self.enter(info)?;
                    if block.id == BLOCK_INFO {
                        block.clone().read_block_info(info)?;
                    }
                    return Ok(Some(BlockItem::Block(block)));
                }
                item::DEFINE_ABBREVIATION => self.abbreviations.push(self.bits.abbreviation()?),
                id => return Ok(Some(BlockItem::Record(self.record(id)?))),
            }
        }
    }

    /// The next record, passing over inner blocks.
    pub fn next_record(&mut self, info: &mut BlockInfo) -> Result<Option<Record<'a>>> {
        while let Some(item) = self.next(info)? {
            if let BlockItem::Record(record) = item {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn read_block_info(mut self, info: &mut BlockInfo) -> Result<()> {
        let mut described_block = None;
        loop {
            match self.bits.fixed(self.id_width)? {
                item::END_BLOCK => return Ok(()),
                item::ENTER_BLOCK => malformed!("the bitcode nests its block info"),
                item::DEFINE_ABBREVIATION => {
                    let abbreviation = self.bits.abbreviation()?;
                    match described_block {
                        Some(id) => info.0.entry(id).or_default().push(abbreviation),
                        None => self.abbreviations.push(abbreviation),
                    }
                }
                id => {
                    let record = self.record(id)?;
                    if record.code == SET_BLOCK_ID {
                        described_block = Some(record.field(0));
                    }
                }
            }
        }
    }

    /// Steps over an inner block, and returns a reader for it.
    fn enter(&mut self, info: &BlockInfo) -> Result<Self> {
        let id = self.bits.vbr(8)?;
        let id_width = self.bits.vbr(4)?;
        if !(2..=32).contains(&id_width) || id == TOP_LEVEL {
            malformed!("the bitcode has a damaged block header");
        }

        self.bits.align();
        let word_count = self.bits.fixed(32)?;
        let contents = self.bits.bytes(word_count * 4)?.aligned();

        let mut abbreviations = Vec::new();
        if let Some(shared) = info.0.get(&id) {
            abbreviations.extend(shared.iter().take(MAX_SHARED_ABBREVIATIONS).cloned());
        }
        Ok(Self { id, bits: BitReader::new(contents), id_width: id_width as u32, abbreviations })
    }

    /// Reads the record whose item has this `id`.
    fn record(&mut self, id: u64) -> Result<Record<'a>> {
        if id == item::PLAIN_RECORD {
            return self.bits.plain_record();
        }
        match self.abbreviations.get((id - item::FIRST_ABBREVIATION) as usize) {
            Some(abbreviation) => self.bits.abbreviated_record(abbreviation),
            None => malformed!("the bitcode uses the undefined abbreviation {id}"),
        }
    }
}

/// Reads bits from the lowest of each byte to the highest.
#[derive(Clone)]
struct BitReader<'a> {
    data: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    fn new(data: &'a [u8]) -> Self {
        Self { data, position: 0 }
    }

    fn abbreviation(&mut self) -> Result<Abbreviation> {
        let count = self.vbr(5)?;
        if !(1..=MAX_OPERANDS).contains(&count) {
            malformed!("the bitcode has an abbreviation of {count} operands");
        }
        (0..count).map(|_| self.operand()).collect()
    }

    fn operand(&mut self) -> Result<Operand> {
        let is_literal = self.fixed(1)? == 1;
        if is_literal {
            return Ok(Operand::Literal(self.vbr(8)?));
        }

        match self.fixed(3)? {
            encoding::FIXED => match self.vbr(5)? {
                0 => Ok(Operand::Literal(0)),
                width @ 1..=32 => Ok(Operand::Fixed(width as u32)),
                width => malformed!("the bitcode has an operand of {width} bits"),
            },
            encoding::VBR => match self.vbr(5)? {
                0 => Ok(Operand::Literal(0)),
                width @ 2..=32 => Ok(Operand::Vbr(width as u32)),
                width => malformed!("the bitcode has an operand of {width} bits"),
            },
            encoding::ARRAY => Ok(Operand::Array),
            encoding::CHAR6 => Ok(Operand::Char6),
            encoding::BLOB => Ok(Operand::Blob),
            other => malformed!("the bitcode has the unknown operand encoding {other}"),
        }
    }

    fn plain_record(&mut self) -> Result<Record<'a>> {
        let mut record = Record { code: self.vbr(6)?, ..Record::default() };
        let count = self.vbr(6)?;
        for _ in 0..count {
            record.fields.push(self.vbr(6)?);
        }
        Ok(record)
    }

    fn abbreviated_record(&mut self, operands: &[Operand]) -> Result<Record<'a>> {
        let mut record = Record { code: self.scalar(operands[0])?, ..Record::default() };

        // Only the last field may be an array or a blob.
        for at in 1..operands.len() {
            match operands[at..] {
                [Operand::Array, element] => {
                    self.array(element, &mut record)?;
                    break;
                }
                [Operand::Blob] => record.tail = self.blob()?,
                _ => record.fields.push(self.scalar(operands[at])?),
            }
        }
        Ok(record)
    }

    fn array(&mut self, element: Operand, record: &mut Record<'a>) -> Result<()> {
        let count = self.vbr(6)?;
        if count > self.remaining() as u64 {
            return Err(cut_short());
        }

        match element {
            // An array of bytes may be a whole device image, so it is not copied.
            Operand::Fixed(8) => record.tail = self.bytes(count)?,
            // Literals take no bits, so a short file could ask for any number of them.
            Operand::Literal(_) => {}
            _ => {
                for _ in 0..count {
                    record.fields.push(self.scalar(element)?);
                }
            }
        }
        Ok(())
    }

    fn blob(&mut self) -> Result<Bytes<'a>> {
        let length = self.vbr(6)?;
        self.align();
        let blob = self.bytes(length)?;
        self.align();
        Ok(blob)
    }

    fn scalar(&mut self, operand: Operand) -> Result<u64> {
        match operand {
            Operand::Literal(value) => Ok(value),
            Operand::Fixed(width) => self.fixed(width),
            Operand::Vbr(width) => self.vbr(width),
            Operand::Char6 => Ok(CHAR6[self.fixed(6)? as usize].into()),
            Operand::Array | Operand::Blob => malformed!("the bitcode has a misplaced array"),
        }
    }

    fn remaining(&self) -> usize {
        (self.data.len() * 8).saturating_sub(self.position)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn bytes(&mut self, count: u64) -> Result<Bytes<'a>> {
        if count > self.remaining() as u64 / 8 {
            return Err(cut_short());
        }

        let start = self.position;
        self.position += count as usize * 8;
        let data = self.data.get(start / 8..self.position.div_ceil(8)).unwrap_or_default();
        Ok(Bytes { data, shift: (start % 8) as u32 })
    }

    /// Reads a number of `width` bits, at most 32.
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let start = self.position;
        let end = start + width as usize;
        let bytes = self.data.get(start / 8..end.div_ceil(8)).ok_or_else(cut_short)?;
        self.position = end;

        let mut word = 0;
        for &byte in bytes.iter().rev() {
            word = (word << 8) | u64::from(byte);
        }
        let mask = (1 << width) - 1;
        Ok((word >> (start % 8)) & mask)
    }

    /// Reads a number in chunks of `width` bits. The top bit of each says whether another follows.
    fn vbr(&mut self, width: u32) -> Result<u64> {
        let continuation_bit = 1 << (width - 1);

        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !continuation_bit) << shift;
            if chunk & continuation_bit == 0 {
                return Ok(value);
            }
        }
        malformed!("the bitcode has a number of more than 64 bits")
    }
}

/// The strings of a metadata block: one blob holds their lengths, in vbr6, and then their bytes.
pub fn metadata_strings<'a>(record: &Record<'a>) -> Result<Vec<&'a [u8]>> {
    let count = record.field(0);
    let text_offset = record.field(1) as usize;
    let (lengths, text) =
        record.tail.aligned().split_at_checked(text_offset).ok_or_else(cut_short)?;

    let mut lengths = BitReader::new(lengths);
    let mut text = Cursor::new(text, "the metadata");
    (0..count).map(|_| text.take(lengths.vbr(6)?)).collect()
}

fn cut_short() -> Error {
    Error("the bitcode is cut short".into())
}
