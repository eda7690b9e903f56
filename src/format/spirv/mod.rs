//! A SPIR-V module, as far as linking goes.
//!
//! ```text
//! five header words, the first 0x07230203
//! instructions: a word with the length in words (high half) and the opcode, then operands
//! OpEntryPoint (15)  model, function, name...
//! OpFunction (54)    type, result...
//! OpFunctionEnd (56)
//! OpFunctionCall (57) type, result, function...
//! OpVariable (59)    type, result, storage class...
//! OpDecorate (71)    target, LinkageAttributes (41), name..., 0 export | 1 import | 2 once
//! ```

mod for_translator;

pub use for_translator::{INTRINSIC_DISGUISES, for_khronos_translator};

use super::symbol::{Binding, Symbol};
use super::{Cursor, Result, c_string, malformed, slice};
use std::collections::{HashMap, HashSet};

pub const MAGIC: &[u8] = &0x0723_0203_u32.to_le_bytes();

const WORD_SIZE: u64 = 4;
const HEADER_SIZE: u64 = 5 * WORD_SIZE;

const OP_ENTRY_POINT: u16 = 15;
const OP_FUNCTION: u16 = 54;
const OP_FUNCTION_END: u16 = 56;
const OP_FUNCTION_CALL: u16 = 57;
const OP_VARIABLE: u16 = 59;
const OP_DECORATE: u16 = 71;
const DECORATION_LINKAGE_ATTRIBUTES: u32 = 41;
const LINKAGE_EXPORT: u32 = 0;
const LINKAGE_IMPORT: u32 = 1;
const STORAGE_CLASS_WORKGROUP: u32 = 4;

pub struct SpirvModule<'a> {
    /// Kernels, exports and imports.
    pub symbols: Vec<Symbol<'a>>,
}

/// The name by which other modules know a function or variable.
struct Linkage<'a> {
    id: u32,
    name: &'a [u8],
    binding: Binding,
}

impl<'a> SpirvModule<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut module = instructions(bytes)?;
        let mut kernels = Vec::new();
        let mut function_ids = HashSet::new();
        let mut workgroup_ids = HashSet::new();
        let mut linkages = Vec::new();
        while !module.rest.is_empty() {
            let Instruction { opcode, mut operands } = Instruction::take(&mut module)?;
            match opcode {
                OP_ENTRY_POINT => kernels.push(SpirvKernel::from_entry_point(operands)?.name),
                OP_FUNCTION => {
                    let _type = operands.u32()?;
                    function_ids.insert(operands.u32()?);
                }
                OP_VARIABLE => {
                    let _type = operands.u32()?;
                    let id = operands.u32()?;
                    if operands.u32()? == STORAGE_CLASS_WORKGROUP {
                        workgroup_ids.insert(id);
                    }
                }
                OP_DECORATE => linkages.extend(Linkage::from_decoration(operands)?),
                _ => {}
            }
        }

        let mut symbols = Vec::new();
        for &name in &kernels {
            symbols.push(Symbol {
                name,
                binding: Binding::Defined,
                is_function: true,
                is_hidden: false,
            });
        }
        for Linkage { id, name, binding } in linkages {
            // A launch sizes a work-group's imported array, and no module defines it.
            if binding == Binding::Undefined && workgroup_ids.contains(&id) {
                continue;
            }
            let is_function = function_ids.contains(&id);
            symbols.push(Symbol { name, binding, is_function, is_hidden: false });
        }
        Ok(Self { symbols })
    }
}

impl<'a> Linkage<'a> {
    /// Reads the operands of an `OpDecorate`; `None` for any other decoration.
    fn from_decoration(mut operands: Cursor<'a>) -> Result<Option<Self>> {
        let id = operands.u32()?;
        if operands.u32()? != DECORATION_LINKAGE_ATTRIBUTES {
            return Ok(None);
        }

        let name = take_string(&mut operands)?;
        let binding = match operands.u32()? {
            LINKAGE_EXPORT => Binding::Defined,
            LINKAGE_IMPORT => Binding::Undefined,
            _ => Binding::Weak,
        };
        Ok(Some(Self { id, name, binding }))
    }
}

pub struct SpirvKernel<'a> {
    pub name: &'a [u8],
    /// The ID of its function, and of those that it is the first kernel to call. An entry point is
    /// often no more than one call.
    pub functions: Vec<u32>,
    /// The bytes of those functions.
    pub size: u64,
}

struct Function {
    size: u64,
    callees: Vec<u32>,
}

impl<'a> SpirvKernel<'a> {
    fn from_entry_point(mut operands: Cursor<'a>) -> Result<Self> {
        let _model = operands.u32()?;
        let id = operands.u32()?;
        Ok(Self { name: take_string(&mut operands)?, functions: vec![id], size: 0 })
    }
}

pub fn kernels(bytes: &[u8]) -> Result<Vec<SpirvKernel<'_>>> {
    let mut module = instructions(bytes)?;
    let mut kernels = Vec::new();
    let mut functions = HashMap::new();
    while !module.rest.is_empty() {
        let size_from_here = module.rest.len();
        let Instruction { opcode, mut operands } = Instruction::take(&mut module)?;
        if opcode == OP_ENTRY_POINT {
            kernels.push(SpirvKernel::from_entry_point(operands)?);
        } else if opcode == OP_FUNCTION {
            let _type = operands.u32()?;
            let callees = take_body(&mut module)?;
            let size = (size_from_here - module.rest.len()) as u64;
            functions.insert(operands.u32()?, Function { size, callees });
        }
    }

    for kernel in &mut kernels {
        let mut reached = std::mem::take(&mut kernel.functions);
        while let Some(id) = reached.pop() {
            let Some(function) = functions.remove(&id) else { continue };
            kernel.functions.push(id);
            kernel.size += function.size;
            reached.extend(function.callees);
        }
    }
    Ok(kernels)
}

/// Takes the rest of a function, and returns the IDs of the functions that it calls.
fn take_body(module: &mut Cursor) -> Result<Vec<u32>> {
    let mut callees = Vec::new();
    loop {
        let Instruction { opcode, mut operands } = Instruction::take(module)?;
        if opcode == OP_FUNCTION_END {
            return Ok(callees);
        }
        if opcode == OP_FUNCTION_CALL {
            let _type_and_result = operands.take(2 * WORD_SIZE)?;
            callees.push(operands.u32()?);
        }
    }
}

/// What follows a module's header.
fn instructions(bytes: &[u8]) -> Result<Cursor<'_>> {
    let mut module = Cursor::new(bytes, "the SPIR-V module");
    if !module.take(HEADER_SIZE)?.starts_with(MAGIC) {
        malformed!("the SPIR-V module has a wrong magic number");
    }
    Ok(module)
}

struct Instruction<'a> {
    opcode: u16,
    operands: Cursor<'a>,
}

impl<'a> Instruction<'a> {
    fn take(module: &mut Cursor<'a>) -> Result<Self> {
        let opcode = module.u16()?;
        let word_count = u64::from(module.u16()?);
        if word_count == 0 {
            malformed!("the SPIR-V module has an instruction of length 0");
        }

        let operands = module.take((word_count - 1) * WORD_SIZE)?;
        Ok(Self { opcode, operands: Cursor::new(operands, "a SPIR-V instruction") })
    }
}

fn take_string<'a>(operands: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let Some(text) = c_string(operands.rest) else { malformed!("a SPIR-V name has no end") };
    operands.take((text.len() as u64 + 1).next_multiple_of(WORD_SIZE))?;
    Ok(text)
}

/// The first of several modules in a section. It ends at padding, or at the next one's magic.
pub fn first_module(bytes: &[u8]) -> &[u8] {
    let mut end = HEADER_SIZE as usize;
    while let Some(word) = bytes.get(end..end + WORD_SIZE as usize) {
        let word_count = u16::from_le_bytes([word[2], word[3]]);
        if word_count == 0 || word == MAGIC {
            break;
        }
        end += usize::from(word_count) * WORD_SIZE as usize;
    }
    &bytes[..end.min(bytes.len())]
}

/// The module behind HIPRTC's size prefix.
pub fn strip_size_prefix(bytes: &[u8]) -> Result<&[u8]> {
    let size = Cursor::new(bytes, "the size prefix").u32()?;
    slice(bytes, 4, size.into(), "the SPIR-V module")
}

pub fn size_prefix(module: &[u8]) -> Result<[u8; 4]> {
    match u32::try_from(module.len()) {
        Ok(size) => Ok(size.to_le_bytes()),
        Err(_) => malformed!("a size prefix cannot describe a module past 4 GiB"),
    }
}
