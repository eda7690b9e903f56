//! A cubin: NVIDIA's machine code, in an ELF file.
//!
//! ```text
//! .text.NAME        a function's code
//! .nv.shared.NAME   as large as a kernel's static shared memory
//! .nv.info          records: u8 format, u8 attribute, u16 value. In format 4 the value is the
//!                   size of the data that follows: for our attributes, u32 symbol and u32 value
//! .note.nv.tkinfo   the options of the tool that wrote the cubin, from version 8 of the ABI
//! ```

use crate::format::elf::ElfHeader;
use crate::format::{Cursor, Result};
use bstr::ByteSlice;
use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind};

/// The bit of a symbol's `st_other` that marks a kernel.
const STO_ENTRY: u8 = 0x10;
/// `EF_CUDA_ACCELERATORS` in LLVM's `ELF.h`, within its byte of `e_flags`.
const FLAG_ARCH_SPECIFIC: u8 = 0x8;

const FORMAT_SIZED: u8 = 4;
const ATTRIBUTE_STACK_SIZE: u8 = 0x12;
const ATTRIBUTE_REGISTERS: u8 = 0x2f;
/// The stack size of a kernel that recurses.
const UNBOUNDED: u32 = u32::MAX;

pub struct CubinKernel<'a> {
    pub name: &'a [u8],
    /// Its index in the symbol table.
    pub symbol: usize,
    /// The bytes of its code.
    pub size: u64,
    pub registers: u64,
    /// The bytes of static shared memory per block.
    pub shared: u64,
    /// The bytes of stack per thread; 0 if only the device link, or the run, can tell.
    pub stack: u64,
}

/// Such as `sm_80`, `sm_90a` or `sm_100f`.
pub fn arch(cubin: &[u8]) -> Result<String> {
    let header = ElfHeader::parse(cubin)?;

    // Version 8 of the ABI swapped the two low bytes of `e_flags`.
    let [low, high, ..] = header.flags.to_le_bytes();
    let (number, flags) = if header.abi_version >= 8 { (high, low) } else { (low, high) };
    if flags & FLAG_ARCH_SPECIFIC != 0 {
        return Ok(format!("sm_{number}a"));
    }

    // No flag marks code for a family, so only the options tell.
    let file = object::File::parse(cubin)?;
    let options = section_data(&file, ".note.nv.tkinfo")?;
    for arch in [format!("sm_{number}a"), format!("sm_{number}f")] {
        if options.contains_str(&arch) {
            return Ok(arch);
        }
    }
    Ok(format!("sm_{number}"))
}

pub fn kernels(cubin: &[u8]) -> Result<Vec<CubinKernel<'_>>> {
    let file = object::File::parse(cubin)?;
    let attributes = Attributes::parse(section_data(&file, ".nv.info")?)?;
    let shared_sizes = shared_sizes(&file)?;

    let mut kernels = Vec::new();
    for symbol in file.symbols().filter(is_kernel) {
        let name = symbol.name_bytes()?;
        let index = symbol.index().0;
        kernels.push(CubinKernel {
            name,
            symbol: index,
            size: symbol.size(),
            registers: attributes.get(ATTRIBUTE_REGISTERS, index),
            shared: shared_sizes.get(name).copied().unwrap_or(0),
            stack: attributes.get(ATTRIBUTE_STACK_SIZE, index),
        });
    }
    Ok(kernels)
}

/// Whether the cubin is sound, and defines no function and no variable.
pub fn is_empty(cubin: &[u8]) -> bool {
    const CONTENTS: [&str; 3] = [".text", ".nv.global", ".nv.constant"];

    let Ok(file) = object::File::parse(cubin) else { return false };
    let mut names = file.sections().map(|section| section.name().unwrap_or_default());
    !names.any(|name| CONTENTS.iter().any(|start| name.starts_with(start)))
}

fn is_kernel(symbol: &object::Symbol) -> bool {
    let SymbolFlags::Elf { st_other, .. } = symbol.flags() else { return false };
    st_other.0 & STO_ENTRY != 0 && symbol.kind() == SymbolKind::Text && !symbol.is_undefined()
}

/// Empty if there is no such section.
fn section_data<'a>(file: &object::File<'a>, name: &str) -> Result<&'a [u8]> {
    match file.section_by_name(name) {
        Some(section) => Ok(section.data()?),
        None => Ok(&[]),
    }
}

/// The size of each kernel's shared memory, by its name.
fn shared_sizes<'a>(file: &object::File<'a>) -> Result<HashMap<&'a [u8], u64>> {
    let mut sizes = HashMap::default();
    for section in file.sections() {
        if let Some(kernel) = section.name_bytes()?.strip_prefix(b".nv.shared.") {
            sizes.insert(kernel, section.size());
        }
    }
    Ok(sizes)
}

/// The values in `.nv.info`, by attribute and symbol.
struct Attributes(HashMap<(u8, usize), u32>);

impl Attributes {
    fn parse(section: &[u8]) -> Result<Self> {
        let mut values = HashMap::default();
        let mut records = Cursor::new(section, "the cubin's .nv.info");
        while !records.rest.is_empty() {
            let [format, attribute] = records.array()?;
            let size = records.u16()?;
            if format != FORMAT_SIZED {
                continue;
            }

            let mut data = Cursor::new(records.take(size.into())?, records.what);
            if matches!(attribute, ATTRIBUTE_REGISTERS | ATTRIBUTE_STACK_SIZE) {
                let symbol = data.u32()? as usize;
                values.insert((attribute, symbol), data.u32()?);
            }
        }
        Ok(Self(values))
    }

    fn get(&self, attribute: u8, symbol: usize) -> u64 {
        match self.0.get(&(attribute, symbol)) {
            None | Some(&UNBOUNDED) => 0,
            Some(&value) => value.into(),
        }
    }
}
