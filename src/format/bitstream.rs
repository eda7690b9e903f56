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
//! the link, and it cannot step over a large string without reading it.

use super::{Cursor, Error, Result, malformed};
use std::collections::HashMap;
use std::rc::Rc;

const BLOCK_INFO: u64 = 0;
const SET_BLOCK_ID: u64 = 1;
const MAX_OPERANDS: u64 = 256;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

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
    shift: u32,
}

impl<'a> Bytes<'a> {
    pub fn aligned(&self) -> &'a [u8] {
        if self.shift == 0 { self.data } else { &[] }
    }

    fn append_to(&self, out: &mut Vec<u8>) {
        match self.shift {
            0 => out.extend(self.data),
            shift => out.extend(self.data.windows(2).map(|b| b[0] >> shift | b[1] << (8 - shift))),
        }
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
    pub fn field(&self, index: usize) -> u64 {
        self.fields.get(index).copied().unwrap_or(0)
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

pub struct Block<'a> {
    pub id: u64,
    data: &'a [u8],
    bit: usize,
    width: u32,
    abbreviations: Vec<Abbreviation>,
}

impl<'a> Block<'a> {
    /// The outermost level of a stream, without its magic.
    pub fn top(data: &'a [u8]) -> Self {
        Self { id: u64::MAX, data, bit: 0, width: 2, abbreviations: Vec::new() }
    }

    /// The next record or inner block. An inner block that is dropped costs nothing.
    pub fn next(&mut self, info: &mut BlockInfo) -> Result<Option<BlockItem<'a>>> {
        let mut described = None;
        loop {
            // The top level has no end marker, and may be followed by padding.
            if self.id == u64::MAX && self.remaining() < 64 {
                return Ok(None);
            }
            let record = match self.fixed(self.width)? {
                0 => return Ok(None),
                1 => match self.enter(info)? {
                    _ if self.id == BLOCK_INFO => malformed!("the bitcode nests its block info"),
                    mut block if block.id == BLOCK_INFO => {
                        block.next(info)?;
                        continue;
                    }
                    block => return Ok(Some(BlockItem::Block(block))),
                },
                2 => {
                    let abbreviation = self.abbreviation()?;
                    match described {
                        Some(id) => info.0.entry(id).or_default().push(abbreviation),
                        None => self.abbreviations.push(abbreviation),
                    }
                    continue;
                }
                3 => self.plain_record()?,
                id => match self.abbreviations.get(id as usize - 4).cloned() {
                    Some(abbreviation) => self.abbreviated_record(&abbreviation)?,
                    None => malformed!("the bitcode uses the undefined abbreviation {id}"),
                },
            };
            match record.code {
                SET_BLOCK_ID if self.id == BLOCK_INFO => described = Some(record.field(0)),
                _ if self.id == BLOCK_INFO => {}
                _ => return Ok(Some(BlockItem::Record(record))),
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

    fn enter(&mut self, info: &BlockInfo) -> Result<Self> {
        let (id, width) = (self.vbr(8)?, self.vbr(4)?);
        let mut abbreviations = info.0.get(&id).map_or(&[][..], Vec::as_slice);
        abbreviations = &abbreviations[..abbreviations.len().min(MAX_OPERANDS as usize)];
        if !(2..=32).contains(&width) || id == u64::MAX {
            malformed!("the bitcode has a damaged block header");
        }
        self.align();
        let words = self.fixed(32)?;
        let data = self.bytes(words * 4)?.data;
        Ok(Self { id, data, bit: 0, width: width as u32, abbreviations: abbreviations.to_vec() })
    }

    fn abbreviation(&mut self) -> Result<Abbreviation> {
        let count = self.vbr(5)?;
        if !(1..=MAX_OPERANDS).contains(&count) {
            malformed!("the bitcode has an abbreviation of {count} operands");
        }
        (0..count).map(|_| self.operand()).collect()
    }

    fn operand(&mut self) -> Result<Operand> {
        if self.fixed(1)? == 1 {
            return Ok(Operand::Literal(self.vbr(8)?));
        }
        Ok(match self.fixed(3)? {
            encoding @ (1 | 2) => match (encoding, self.vbr(5)?) {
                (_, 0) => Operand::Literal(0),
                (1, width @ 1..=32) => Operand::Fixed(width as u32),
                (2, width @ 2..=32) => Operand::Vbr(width as u32),
                (_, width) => malformed!("the bitcode has an operand of {width} bits"),
            },
            3 => Operand::Array,
            4 => Operand::Char6,
            5 => Operand::Blob,
            other => malformed!("the bitcode has the unknown operand encoding {other}"),
        })
    }

    fn plain_record(&mut self) -> Result<Record<'a>> {
        let (code, count) = (self.vbr(6)?, self.vbr(6)?);
        let fields = (0..count).map(|_| self.vbr(6)).collect::<Result<_>>()?;
        Ok(Record { code, fields, ..Record::default() })
    }

    fn abbreviated_record(&mut self, operands: &[Operand]) -> Result<Record<'a>> {
        let mut record = Record { code: self.scalar(operands[0])?, ..Record::default() };
        for at in 1..operands.len() {
            match operands[at..] {
                [Operand::Array, element] => {
                    let count = self.vbr(6)?;
                    match element {
                        Operand::Fixed(8) => record.tail = self.bytes(count)?,
                        _ if count > self.remaining() as u64 => return Err(cut_short()),
                        Operand::Literal(_) => {}
                        _ => (0..count).try_for_each(|_| {
                            self.scalar(element).map(|field| record.fields.push(field))
                        })?,
                    }
                    break;
                }
                [Operand::Blob] => {
                    let length = self.vbr(6)?;
                    self.align();
                    record.tail = self.bytes(length)?;
                    self.align();
                }
                _ => record.fields.push(self.scalar(operands[at])?),
            }
        }
        Ok(record)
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
        (self.data.len() * 8).saturating_sub(self.bit)
    }

    fn align(&mut self) {
        self.bit = self.bit.next_multiple_of(32);
    }

    fn bytes(&mut self, count: u64) -> Result<Bytes<'a>> {
        if count > self.remaining() as u64 / 8 {
            return Err(cut_short());
        }
        let (start, shift) = (self.bit / 8, self.bit as u32 % 8);
        self.bit += count as usize * 8;
        Ok(Bytes { data: self.data.get(start..self.bit.div_ceil(8)).unwrap_or_default(), shift })
    }

    fn fixed(&mut self, width: u32) -> Result<u64> {
        let end = self.bit + width as usize;
        let bytes = self.data.get(self.bit / 8..end.div_ceil(8)).ok_or_else(cut_short)?;
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let value = word >> (self.bit % 8) & ((1 << width) - 1);
        self.bit = end;
        Ok(value)
    }

    fn vbr(&mut self, width: u32) -> Result<u64> {
        let (more, mut value) = (1 << (width - 1), 0);
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        malformed!("the bitcode has a number of more than 64 bits")
    }
}

/// The strings of a metadata block: one blob holds their lengths, in vbr6, and then their bytes.
pub fn metadata_strings<'a>(record: &Record<'a>) -> Result<Vec<&'a [u8]>> {
    let (count, start) = (record.field(0), record.field(1) as usize);
    let (lengths, text) = record.tail.aligned().split_at_checked(start).ok_or_else(cut_short)?;
    let (mut lengths, mut text) = (Block::top(lengths), Cursor::new(text, "the metadata"));
    (0..count).map(|_| text.take(lengths.vbr(6)?)).collect()
}

fn cut_short() -> Error {
    Error("the bitcode is cut short".into())
}
