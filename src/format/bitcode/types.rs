//! A module's table of types, as far as it decides how instructions are laid out.

use super::stream::{Block, BlockInfo};
use crate::format::{Result, malformed};

/// The codes of the records in the block of types.
mod type_code {
    pub const COUNT: u64 = 1;
    pub const VOID: u64 = 2;
    pub const LABEL: u64 = 5;
    pub const INTEGER: u64 = 7;
    pub const ARRAY: u64 = 11;
    pub const METADATA: u64 = 16;
    pub const STRUCT_NAME: u64 = 19;
    pub const FUNCTION: u64 = 21;
}

#[derive(Default)]
pub struct Types(Vec<Type>);

enum Type {
    Void,
    /// A label or metadata. An argument of such a type is not given by a value ID.
    NoValue,
    Integer {
        bits: u64,
    },
    Array {
        length: u64,
        element: u64,
    },
    Function(Signature),
    Other,
}

pub struct Signature {
    pub returns_a_value: bool,
    /// For each fixed parameter, whether its argument is given by a value ID.
    pub parameters: Vec<bool>,
}

impl Types {
    pub fn parse(mut block: Block, info: &mut BlockInfo) -> Result<Self> {
        let mut types = Self::default();
        while let Some(record) = block.next_record(info)? {
            let next = match (record.code, &record.into_values()[..]) {
                (type_code::COUNT | type_code::STRUCT_NAME, _) => continue,
                (type_code::VOID, _) => Type::Void,
                (type_code::LABEL | type_code::METADATA, _) => Type::NoValue,
                (type_code::INTEGER, &[bits]) => Type::Integer { bits },
                (type_code::ARRAY, &[length, element]) => Type::Array { length, element },
                (type_code::FUNCTION, [_is_variadic, result, parameters @ ..]) => {
                    Type::Function(types.make_signature(*result, parameters))
                }
                _ => Type::Other,
            };
            types.0.push(next);
        }
        Ok(types)
    }

    pub fn signature(&self, id: u64) -> Result<&Signature> {
        match self.get(id) {
            Some(Type::Function(signature)) => Ok(signature),
            _ => malformed!("the bitcode takes something that is no function for one"),
        }
    }

    /// A name that is the same in every module, for an integer type or an array of one.
    pub fn plain_name(&self, id: u64) -> Option<String> {
        match self.get(id)? {
            Type::Integer { bits } => Some(format!("i{bits}")),
            Type::Array { length, element } => match self.get(*element)? {
                Type::Integer { bits } => Some(format!("[{length} x i{bits}]")),
                _ => None,
            },
            _ => None,
        }
    }

    fn make_signature(&self, result: u64, parameters: &[u64]) -> Signature {
        let is_value = |&id: &u64| !matches!(self.get(id), Some(Type::NoValue));
        Signature {
            returns_a_value: !matches!(self.get(result), Some(Type::Void)),
            parameters: parameters.iter().map(is_value).collect(),
        }
    }

    fn get(&self, id: u64) -> Option<&Type> {
        self.0.get(id as usize)
    }
}
