//! A SPIR-V module, as far as linking goes.
//!
//! ```text
//! five header words, the first 0x07230203
//! instructions: a word with the length in words (high half) and the opcode, then operands
//! OpEntryPoint (15)  model, function, name...
//! OpFunction (54)    type, result...
//! OpDecorate (71)    target, LinkageAttributes (41), name..., 0 export | 1 import | 2 once
//! ```

use super::symbol::{Binding, Symbol};
use super::{Cursor, Result, c_string, malformed, slice};
use std::collections::HashSet;

pub const MAGIC: &[u8] = &0x0723_0203_u32.to_le_bytes();

const ENTRY_POINT: u16 = 15;
const FUNCTION: u16 = 54;
const DECORATE: u16 = 71;
const LINKAGE_ATTRIBUTES: u32 = 41;

pub struct SpirvModule<'a> {
    pub kernels: Vec<&'a [u8]>,
    /// Kernels, exports and imports.
    pub symbols: Vec<Symbol<'a>>,
}

impl<'a> SpirvModule<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut module = Cursor::new(bytes, "the SPIR-V module");
        if !module.take(20)?.starts_with(MAGIC) {
            malformed!("the SPIR-V module has a wrong magic number");
        }
        let (mut kernels, mut linked, mut functions) = (Vec::new(), Vec::new(), HashSet::new());
        while !module.rest.is_empty() {
            let (opcode, words) = (module.u16()?, module.u16()?);
            let Some(operands) = words.checked_sub(1) else {
                malformed!("the SPIR-V module has an instruction of length 0");
            };
            let operands = module.take(u64::from(operands) * 4)?;
            if ![ENTRY_POINT, FUNCTION, DECORATE].contains(&opcode) {
                continue;
            }
            let mut operands = Cursor::new(operands, "a SPIR-V instruction");
            let (first, second) = (operands.u32()?, operands.u32()?);
            match (opcode, second) {
                (ENTRY_POINT, _) => kernels.push(string(&mut operands)?),
                (FUNCTION, _) => drop(functions.insert(second)),
                (_, LINKAGE_ATTRIBUTES) => {
                    linked.push((first, string(&mut operands)?, operands.u32()?))
                }
                _ => {}
            }
        }
        let symbol =
            |name, binding, is_function| Symbol { name, binding, is_function, is_hidden: false };
        let linked = linked.into_iter().map(|(id, name, linkage)| {
            symbol(name, Binding::new(linkage == 1, linkage > 1, false), functions.contains(&id))
        });
        let entry_points = kernels.iter().map(|name| symbol(name, Binding::Defined, true));
        Ok(Self { symbols: entry_points.chain(linked).collect(), kernels })
    }
}

fn string<'a>(operands: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let Some(text) = c_string(operands.rest) else { malformed!("a SPIR-V name has no end") };
    operands.take((text.len() as u64 + 1).next_multiple_of(4))?;
    Ok(text)
}

/// The first of several modules in a section. It ends at padding, or at the next one's magic.
pub fn first_module(bytes: &[u8]) -> &[u8] {
    let mut end = 20;
    while let Some(word @ [_, _, low, high]) = bytes.get(end..end + 4)
        && word != MAGIC
        && let words @ 1.. = u16::from_le_bytes([*low, *high])
    {
        end += usize::from(words) * 4;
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
