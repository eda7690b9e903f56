//! A block of constants, and the other values that each of them is made from.

use super::stream::{Block, BlockInfo, Record};
use super::types::Types;
use crate::format::{Result, malformed};

/// The codes of the records in a block of constants.
pub mod constant_code {
    pub const SET_TYPE: u64 = 1;
    pub const NULL: u64 = 2;
    pub const UNDEF: u64 = 3;
    pub const INTEGER: u64 = 4;
    pub const WIDE_INTEGER: u64 = 5;
    pub const FLOAT: u64 = 6;
    pub const AGGREGATE: u64 = 7;
    pub const STRING: u64 = 8;
    pub const C_STRING: u64 = 9;
    pub const BINARY_OPERATION: u64 = 10;
    pub const CAST: u64 = 11;
    pub const OLD_ELEMENT_POINTER: u64 = 12;
    pub const OLD_IN_BOUNDS_ELEMENT_POINTER: u64 = 20;
    pub const DATA: u64 = 22;
    pub const POISON: u64 = 26;
    pub const INLINE_ASSEMBLY: u64 = 30;
    pub const ELEMENT_POINTER_WITH_RANGE: u64 = 31;
    pub const ELEMENT_POINTER: u64 = 32;
}

pub enum Constant {
    /// An integer, or a value that is all zero or undefined. `number` is as the record has it.
    Plain {
        type_id: u64,
        code: u64,
        number: u64,
    },
    /// Other data that refers to nothing.
    Data,
    InlineAssembly,
    /// An aggregate or an expression, with the value IDs of its operands.
    Compound(Vec<u64>),
}

pub fn parse(mut block: Block, info: &mut BlockInfo) -> Result<Vec<Constant>> {
    let mut constants = Vec::new();
    let mut type_id = u64::MAX;
    while let Some(record) = block.next_record(info)? {
        if record.code == constant_code::SET_TYPE {
            type_id = record.field(0);
        } else {
            constants.push(Constant::parse(record, type_id)?);
        }
    }
    Ok(constants)
}

impl Constant {
    fn parse(record: Record, type_id: u64) -> Result<Self> {
        use constant_code::*;

        let code = record.code;
        Ok(match code {
            NULL | UNDEF | POISON | INTEGER => {
                Self::Plain { type_id, code, number: record.field(0) }
            }
            WIDE_INTEGER | FLOAT | STRING | C_STRING | DATA => Self::Data,
            INLINE_ASSEMBLY => Self::InlineAssembly,
            AGGREGATE => Self::Compound(record.into_values()),
            // The opcode and the operands.
            BINARY_OPERATION => Self::Compound(vec![record.field(1), record.field(2)]),
            // The opcode, and the operand's type and ID.
            CAST => Self::Compound(vec![record.field(2)]),
            // The operands follow the element's type, then flags, then a range's width and bounds.
            OLD_ELEMENT_POINTER | OLD_IN_BOUNDS_ELEMENT_POINTER => {
                Self::of_typed_operands(record, 1)
            }
            ELEMENT_POINTER => Self::of_typed_operands(record, 2),
            ELEMENT_POINTER_WITH_RANGE => Self::of_typed_operands(record, 5),
            _ => malformed!("the bitcode has a constant of kind {code}"),
        })
    }

    /// From `start` on, the record has a type and a value ID for each operand.
    fn of_typed_operands(record: Record, start: usize) -> Self {
        let from_first_id = record.into_values().into_iter().skip(start + 1);
        Self::Compound(from_first_id.step_by(2).collect())
    }

    /// The value of an integer that is not negative. The record keeps the sign in the lowest bit.
    pub fn as_number(&self) -> Option<u64> {
        match self {
            Self::Plain { code: constant_code::INTEGER, number, .. } => Some(number >> 1),
            _ => None,
        }
    }

    /// A text that is the same for equal constants of any two modules, if this one is plain.
    pub fn fingerprint(&self, types: &Types) -> Option<String> {
        let Self::Plain { type_id, code, number } = self else { return None };
        Some(format!("{} {code} {number}", types.plain_name(*type_id)?))
    }
}
