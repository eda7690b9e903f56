//! Respells what LLVM's back end writes for AMD and Khronos's translator cannot read back.
//!
//! ```text
//! OpExtension (10)                       name...
//! OpCapability (17)                      capability
//! OpTypePointer (32)                     result, storage class, pointee
//! OpSpecConstantOp (52)                  type, result, opcode, operands...
//! OpExecutionModeId (331)                function, mode...
//! OpConstantFunctionPointerINTEL (5600)  type, result, function
//! ```

use super::{HEADER_SIZE, Instruction, Linkage, OP_DECORATE, WORD_SIZE};
use crate::format::symbol::Binding;
use crate::format::{Cursor, Result, malformed};
use std::collections::HashMap;

const OP_EXTENSION: u16 = 10;
const OP_CAPABILITY: u16 = 17;
const OP_TYPE_POINTER: u16 = 32;
const OP_SPEC_CONSTANT_OP: u16 = 52;
const OP_PTR_CAST_TO_GENERIC: u32 = 121;
const OP_EXECUTION_MODE_ID: u16 = 331;
const OP_CONSTANT_FUNCTION_POINTER: u16 = 5600;
const OP_DECORATE_STRING: u16 = 5632;
const DECORATION_USER_SEMANTIC: u32 = 5635;

const STORAGE_CLASS_GENERIC: u32 = 8;
const STORAGE_CLASS_CODE_SECTION: u32 = 5605;

/// This extension only says where floating-point code may be inexact.
const FLOAT_CONTROLS_EXTENSION: &[u8] = b"SPV_KHR_float_controls2\0";
const FLOAT_CONTROLS_MODE: u32 = 6028;
const FLOAT_CONTROLS_CAPABILITY: u32 = 6029;

/// The word of the header that is greater than every ID.
const ID_BOUND: usize = 3;

/// How an intrinsic's name starts, and a spelling that the translator takes for any function. It
/// would otherwise check the intrinsic against its own LLVM, which may be older.
pub const INTRINSIC_DISGUISES: [(&str, &str); 2] =
    [("spirv.llvm_", "spirv-llvm_"), ("llvm.", "llvm-")];

/// The module that is being written.
struct Writer {
    words: Vec<u32>,
    /// For each type of function pointers, which is now generic, a copy as it was.
    code_pointer_types: HashMap<u32, u32>,
}

pub fn for_khronos_translator(module: &[u8]) -> Result<Vec<u8>> {
    let mut rest = Cursor::new(module, "the SPIR-V module");
    let words = to_words(rest.take(HEADER_SIZE)?);
    let mut writer = Writer { words, code_pointer_types: HashMap::new() };
    while !rest.rest.is_empty() {
        writer.copy(Instruction::take(&mut rest)?)?;
    }
    Ok(writer.words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

impl Writer {
    fn copy(&mut self, instruction: Instruction) -> Result<()> {
        let opcode = instruction.opcode;
        let bytes = instruction.operands.rest;
        let operands = to_words(bytes);
        match (opcode, &operands[..]) {
            (OP_CAPABILITY, [FLOAT_CONTROLS_CAPABILITY]) => {}
            (OP_EXECUTION_MODE_ID, [_, FLOAT_CONTROLS_MODE, ..]) => {}
            (OP_EXTENSION, _) if bytes.starts_with(FLOAT_CONTROLS_EXTENSION) => {}

            // The back end hints at fine-grained memory so. The translator takes it for a pointer's.
            (OP_DECORATE | OP_DECORATE_STRING, [_, DECORATION_USER_SEMANTIC, ..]) => {}
            (OP_DECORATE, _) => self.push(opcode, &to_words(&with_intrinsic_disguised(bytes)?)),

            // The back end uses a function's address as a generic pointer without a cast.
            (OP_TYPE_POINTER, &[result, STORAGE_CLASS_CODE_SECTION, pointee]) => {
                let copy = self.new_id()?;
                self.code_pointer_types.insert(result, copy);
                self.push(opcode, &[copy, STORAGE_CLASS_CODE_SECTION, pointee]);
                self.push(opcode, &[result, STORAGE_CLASS_GENERIC, pointee]);
            }
            (OP_CONSTANT_FUNCTION_POINTER, &[generic, result, function]) => {
                let code = self.code_pointer_types.get(&generic).copied();
                let Some(code) = code else {
                    self.push(opcode, &operands);
                    return Ok(());
                };
                let address = self.new_id()?;
                self.push(opcode, &[code, address, function]);
                self.push(OP_SPEC_CONSTANT_OP, &[generic, result, OP_PTR_CAST_TO_GENERIC, address]);
            }

            _ => self.push(opcode, &operands),
        }
        Ok(())
    }

    fn push(&mut self, opcode: u16, operands: &[u32]) {
        let word_count = operands.len() as u32 + 1;
        self.words.push(word_count << 16 | u32::from(opcode));
        self.words.extend(operands);
    }

    fn new_id(&mut self) -> Result<u32> {
        let id = self.words[ID_BOUND];
        let Some(bound) = id.checked_add(1) else {
            malformed!("the SPIR-V module has too many IDs")
        };
        self.words[ID_BOUND] = bound;
        Ok(id)
    }
}

/// The operands of an `OpDecorate`, with another name if they import an intrinsic.
fn with_intrinsic_disguised(operands: &[u8]) -> Result<Vec<u8>> {
    const NAME_OFFSET: usize = 2 * WORD_SIZE as usize;

    let mut copy = operands.to_vec();
    if let Some(linkage) = Linkage::from_decoration(Cursor::new(operands, "a SPIR-V decoration"))? {
        for (start, disguise) in INTRINSIC_DISGUISES {
            if linkage.binding == Binding::Undefined && linkage.name.starts_with(start.as_bytes()) {
                copy[NAME_OFFSET..][..start.len()].copy_from_slice(disguise.as_bytes());
            }
        }
    }
    Ok(copy)
}

fn to_words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}
