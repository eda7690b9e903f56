//! Reads a function's body for the values that it uses, and for its calls.
//!
//! Values are numbered: the module's globals and constants, the function's parameters and
//! constants, then each instruction that has a result. An operand is mostly written as its
//! distance from the next number, so every instruction must be understood. One that is not is an
//! error. The layouts are those of `writeInstruction` in LLVM's `BitcodeWriter.cpp`.

use super::block;
use super::constants::{self, Constant};
use super::stream::{Block, BlockInfo, BlockItem};
use super::types::{Signature, Types};
use crate::format::{Error, Result, malformed};

/// The codes of the records in a function's block.
mod code {
    pub const BLOCK_COUNT: u64 = 1;
    pub const BINARY_OPERATION: u64 = 2;
    pub const CAST: u64 = 3;
    pub const EXTRACT_ELEMENT: u64 = 6;
    pub const INSERT_ELEMENT: u64 = 7;
    pub const SHUFFLE_VECTOR: u64 = 8;
    pub const RETURN: u64 = 10;
    pub const BRANCH: u64 = 11;
    pub const SWITCH: u64 = 12;
    pub const UNREACHABLE: u64 = 15;
    pub const PHI: u64 = 16;
    pub const ALLOCA: u64 = 19;
    pub const LOAD: u64 = 20;
    pub const VARIADIC_ARGUMENT: u64 = 23;
    pub const EXTRACT_VALUE: u64 = 26;
    pub const INSERT_VALUE: u64 = 27;
    pub const COMPARE: u64 = 28;
    pub const SELECT: u64 = 29;
    pub const SAME_LOCATION: u64 = 33;
    pub const CALL: u64 = 34;
    pub const LOCATION: u64 = 35;
    pub const FENCE: u64 = 36;
    pub const ATOMIC_LOAD: u64 = 41;
    pub const ELEMENT_POINTER: u64 = 43;
    pub const STORE: u64 = 44;
    pub const ATOMIC_STORE: u64 = 45;
    pub const COMPARE_EXCHANGE: u64 = 46;
    pub const OPERAND_BUNDLE: u64 = 55;
    pub const UNARY_OPERATION: u64 = 56;
    pub const FREEZE: u64 = 58;
    pub const ATOMIC_UPDATE: u64 = 59;
    pub const FIRST_DEBUG_RECORD: u64 = 61;
    pub const LAST_DEBUG_RECORD: u64 = 66;
}

/// The bits of a call's flags that say which fields follow.
const CALL_HAS_TYPE: u64 = 1 << 15;
const CALL_HAS_MATH_FLAGS: u64 = 1 << 17;
/// In an operand bundle, this precedes the ID of metadata.
const METADATA_OPERAND: u64 = 0x8000_0000;

/// All IDs here are absolute.
#[derive(Default)]
pub struct Body {
    pub instruction_count: u64,
    pub constants: Vec<Constant>,
    pub first_constant: u64,
    /// The operands of all instructions but calls.
    pub operands: Vec<u64>,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub callee: u64,
    pub arguments: Vec<u64>,
}

/// One step in the layout of an instruction's record. Fields after the last step are no operands.
#[derive(Clone, Copy)]
enum Step {
    /// A field that is no operand, such as a type or a basic block.
    Skip,
    /// An operand whose type follows from the others.
    Value,
    /// An operand that is followed by its type, if it is defined later.
    Typed,
    Absolute,
    /// Typed operands, up to the end.
    AllTyped,
    /// A signed distance and a basic block for each predecessor.
    Incoming,
}

/// The fields of one record that have not been read.
struct Fields<'a> {
    rest: &'a [u64],
    next_value: u64,
}

impl Body {
    pub fn parse(
        mut function: Block,
        info: &mut BlockInfo,
        types: &Types,
        signature: &Signature,
        module_value_count: u64,
    ) -> Result<Self> {
        let first_constant = module_value_count + signature.parameters.len() as u64;
        let mut body = Self { first_constant, ..Self::default() };
        let mut next_value = first_constant;

        while let Some(item) = function.next(info)? {
            match item {
                BlockItem::Block(block) if block.id == block::CONSTANTS => {
                    body.constants = constants::parse(block, info)?;
                    next_value += body.constants.len() as u64;
                }
                BlockItem::Record(record) if !is_annotation(record.code) => {
                    let code = record.code;
                    let fields = Fields { rest: &record.into_values(), next_value };
                    let has_result = body.add_instruction(code, fields, types)?;
                    next_value += u64::from(has_result);
                }
                _ => {}
            }
        }
        Ok(body)
    }

    /// Returns whether the instruction has a result.
    fn add_instruction(&mut self, code: u64, mut fields: Fields, types: &Types) -> Result<bool> {
        self.instruction_count += 1;
        if code == code::CALL {
            return self.add_call(fields, types);
        }

        let Some(steps) = layout(code) else {
            malformed!("the bitcode has an instruction of kind {code}");
        };
        for step in steps {
            // A `ret` may have no value, and a `br` no condition.
            if fields.rest.is_empty() {
                break;
            }
            match step {
                Step::Skip => _ = fields.take()?,
                Step::Value => self.operands.push(fields.value()?),
                Step::Typed => self.operands.push(fields.typed_value()?),
                Step::Absolute => self.operands.push(fields.take()?),
                Step::AllTyped => fields.all_typed_values(&mut self.operands)?,
                Step::Incoming => fields.incoming_values(&mut self.operands),
            }
        }
        Ok(has_result(code))
    }

    fn add_call(&mut self, mut fields: Fields, types: &Types) -> Result<bool> {
        let _attributes = fields.take()?;
        let flags = fields.take()?;
        if flags & CALL_HAS_TYPE == 0 {
            malformed!("the bitcode has a call without a type");
        }
        if flags & CALL_HAS_MATH_FLAGS != 0 {
            fields.take()?;
        }
        let signature = types.signature(fields.take()?)?;
        let callee = fields.typed_value()?;

        let mut arguments = Vec::new();
        for &is_value in &signature.parameters {
            let argument = fields.value()?;
            if is_value {
                arguments.push(argument);
            }
        }
        fields.all_typed_values(&mut arguments)?;

        self.calls.push(Call { callee, arguments });
        Ok(signature.returns_a_value)
    }
}

/// Debug information may name a global, but is no reason to keep it.
fn is_annotation(code: u64) -> bool {
    use code::*;
    matches!(code, BLOCK_COUNT | LOCATION | SAME_LOCATION | FIRST_DEBUG_RECORD..=LAST_DEBUG_RECORD)
}

/// GPUs have no exceptions and no computed jumps, so their instructions are missing here.
fn layout(code: u64) -> Option<&'static [Step]> {
    use Step::*;
    use code::*;

    Some(match code {
        UNREACHABLE | FENCE => &[],
        RETURN | CAST | UNARY_OPERATION | FREEZE | EXTRACT_VALUE | LOAD | ATOMIC_LOAD => &[Typed],
        BINARY_OPERATION | COMPARE => &[Typed, Value],
        EXTRACT_ELEMENT | INSERT_VALUE | STORE | ATOMIC_STORE | ATOMIC_UPDATE => &[Typed, Typed],
        INSERT_ELEMENT | SELECT => &[Typed, Value, Typed],
        SHUFFLE_VECTOR => &[Typed, Value, Value],
        COMPARE_EXCHANGE => &[Typed, Typed, Value],
        BRANCH => &[Skip, Skip, Value],
        SWITCH | VARIADIC_ARGUMENT => &[Skip, Value],
        ALLOCA => &[Skip, Skip, Absolute],
        ELEMENT_POINTER => &[Skip, Skip, AllTyped],
        OPERAND_BUNDLE => &[Skip, AllTyped],
        PHI => &[Skip, Incoming],
        _ => return None,
    })
}

fn has_result(code: u64) -> bool {
    use code::*;
    !matches!(
        code,
        RETURN | BRANCH | SWITCH | UNREACHABLE | FENCE | STORE | ATOMIC_STORE | OPERAND_BUNDLE
    )
}

impl Fields<'_> {
    fn take(&mut self) -> Result<u64> {
        let field = self.rest.split_off_first();
        field.copied().ok_or_else(|| Error("an instruction in the bitcode is cut short".into()))
    }

    /// The distance to a value that is defined later is negative, in 32 bits.
    fn value(&mut self) -> Result<u64> {
        let distance = self.take()? as u32;
        Ok((self.next_value as u32).wrapping_sub(distance).into())
    }

    fn typed_value(&mut self) -> Result<u64> {
        let value = self.value()?;
        if value >= self.next_value {
            self.take()?;
        }
        Ok(value)
    }

    fn all_typed_values(&mut self, values: &mut Vec<u64>) -> Result<()> {
        loop {
            match self.rest {
                [] => return Ok(()),
                [METADATA_OPERAND, _, rest @ ..] => self.rest = rest,
                _ => values.push(self.typed_value()?),
            }
        }
    }

    /// The lowest bit is the sign. A value that is defined later is neither global nor constant.
    fn incoming_values(&mut self, values: &mut Vec<u64>) {
        let (pairs, _flags) = self.rest.as_chunks();
        for [distance, _block] in pairs {
            if distance & 1 == 0 {
                values.push(self.next_value.wrapping_sub(distance >> 1));
            }
        }
    }
}
