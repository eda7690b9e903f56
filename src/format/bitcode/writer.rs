//! Writes LLVM's bitstream, which `stream.rs` describes. Records are written without abbreviations.

use super::stream::item;

/// Writes the contents of one block, from the lowest bit of each byte to the highest.
pub struct BlockWriter {
    id_width: u32,
    bytes: Vec<u8>,
    /// The bits that do not fill a byte yet, and how many they are.
    pending: u64,
    pending_count: u32,
}

impl BlockWriter {
    pub fn new(id_width: u32) -> Self {
        Self { id_width, bytes: Vec::new(), pending: 0, pending_count: 0 }
    }

    pub fn record(&mut self, code: u64, fields: &[u64]) {
        self.fixed(item::PLAIN_RECORD, self.id_width);
        self.vbr(code, 6);
        self.vbr(fields.len() as u64, 6);
        for &field in fields {
            self.vbr(field, 6);
        }
    }

    /// Adds an inner block. No contents depend on where their block lies, so they can be copied.
    pub fn block(&mut self, id: u64, id_width: u32, contents: &[u8]) {
        self.fixed(item::ENTER_BLOCK, self.id_width);
        self.vbr(id, 8);
        self.vbr(id_width.into(), 4);
        self.align();
        self.fixed(contents.len() as u64 / 4, 32);
        self.bytes.extend(contents);
    }

    /// Ends the block, and returns its contents.
    pub fn end(mut self) -> Vec<u8> {
        self.fixed(item::END_BLOCK, self.id_width);
        self.align();
        self.bytes
    }

    /// The outermost level of a stream has no end marker.
    pub fn end_top_level(self) -> Vec<u8> {
        self.bytes
    }

    fn fixed(&mut self, value: u64, width: u32) {
        self.pending |= value << self.pending_count;
        self.pending_count += width;
        while self.pending_count >= 8 {
            self.bytes.push(self.pending as u8);
            self.pending >>= 8;
            self.pending_count -= 8;
        }
    }

    fn vbr(&mut self, mut value: u64, width: u32) {
        let continuation_bit = 1 << (width - 1);
        while value >= continuation_bit {
            self.fixed((value % continuation_bit) | continuation_bit, width);
            value /= continuation_bit;
        }
        self.fixed(value, width);
    }

    fn align(&mut self) {
        let position = self.bytes.len() * 8 + self.pending_count as usize;
        self.fixed(0, (position.next_multiple_of(32) - position) as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::bitcode::stream::{Block, BlockInfo, BlockItem, TOP_LEVEL_ID_WIDTH};

    #[test]
    fn the_reader_finds_the_records_of_a_block_that_was_written() {
        let fields = [0, 31, 32, 1 << 40, u64::MAX];
        let mut inner = BlockWriter::new(3);
        inner.record(7, &fields);
        let mut top = BlockWriter::new(TOP_LEVEL_ID_WIDTH);
        top.block(200, 3, &inner.end());
        let stream = top.end_top_level();

        let info = &mut BlockInfo::default();
        let Ok(Some(BlockItem::Block(mut block))) = Block::top(&stream).next(info) else {
            panic!("no block was read");
        };
        let record = block.next_record(info).unwrap().unwrap();

        assert_eq!((block.id, record.code, &record.fields[..]), (200, 7, &fields[..]));
        assert!(block.next_record(info).unwrap().is_none());
    }
}
