//! The host objects of `nvcc -rdc=true`. Clang's old CUDA driver writes the same for `-fgpu-rdc`.
//!
//! Each source file is a module with an ID. After `ld -r` an object holds several.
//!
//! ```text
//! __nv_relfatbin     the module's fatbinary: cubins, PTX and LTO IR that wait for nvlink
//! .nvFatBinSegment   __fatbinwrap<ID>: { u32 magic, u32 version, fatbinary *, void * }
//! a constructor      calls __cudaRegisterLinkedBinary<ID>, which the device link defines
//! ```

use super::{ALIGNMENT, RELOCATABLE_SECTION, WRAPPER_SECTION};
use crate::format::{Error, Result, malformed};
use bstr::ByteSlice;
use foldhash::HashMap;
use object::{
    Architecture, BinaryFormat, Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget,
    SectionIndex, SectionKind,
};

pub const REGISTER_PREFIX: &str = "__cudaRegisterLinkedBinary";
pub const WRAPPER_PREFIX: &str = "__fatbinwrap";
pub const WRAPPER_SIZE: u64 = 24;
/// Where a wrapper has the pointer to its fatbinary.
pub const WRAPPER_POINTER_OFFSET: u64 = 8;

pub struct NvccModule<'a> {
    pub id: &'a str,
    /// From the start of its fatbinary to the end of the section; `None` if no wrapper leads there.
    pub fatbinary: Option<&'a [u8]>,
}

/// The modules of `file` that wait for a device link.
pub fn unlinked_modules<'a>(file: &object::File<'a>) -> Result<Vec<NvccModule<'a>>> {
    let mut ids = Vec::new();
    let mut wrappers = HashMap::default();
    for symbol in file.symbols().filter(ObjectSymbol::is_global) {
        let name = symbol.name_bytes()?;
        if let Some(id) = name.strip_prefix(REGISTER_PREFIX.as_bytes())
            && symbol.is_undefined()
        {
            ids.push(id);
        } else if let Some(id) = name.strip_prefix(WRAPPER_PREFIX.as_bytes())
            && let Some(section) = symbol.section_index()
        {
            let pointer = symbol.address().wrapping_add(WRAPPER_POINTER_OFFSET);
            wrappers.insert(id, (section, pointer));
        }
    }

    let pointers = wrapper_pointers(file);
    let mut modules = Vec::new();
    for id in ids {
        let fatbinary = wrappers.get(id).and_then(|place| pointers.get(place)).copied();
        let Ok(id) = id.to_str() else { malformed!("the module ID {} is not text", id.as_bstr()) };
        modules.push(NvccModule { id, fatbinary });
    }
    Ok(modules)
}

/// What each pointer in the wrappers points at, by the section and offset of the pointer.
fn wrapper_pointers<'a>(file: &object::File<'a>) -> HashMap<(SectionIndex, u64), &'a [u8]> {
    let mut pointers = HashMap::default();
    for section in file.sections().filter(|section| section.name() == Ok(WRAPPER_SECTION)) {
        for (offset, relocation) in section.relocations() {
            if let Some(bytes) = pointee(file, &relocation) {
                pointers.insert((section.index(), offset), bytes);
            }
        }
    }
    pointers
}

fn pointee<'a>(file: &object::File<'a>, relocation: &object::Relocation) -> Option<&'a [u8]> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    let symbol = file.symbol_by_index(index).ok()?;
    let section = file.section_by_index(symbol.section_index()?).ok()?;

    let offset = symbol.address().checked_add_signed(relocation.addend())?;
    section.data().ok()?.get(usize::try_from(offset).ok()?..)
}

/// The least object from which nvlink takes `fatbinary`. It has no host code, so an edit of that
/// does not change it, and it names no kernels as used by the host, so nvlink keeps them all.
///
/// A bare fatbinary will not do: nvlink drops its LTO IR, without a word, from a link that has
/// other code too.
pub fn carrier(fatbinary: &[u8]) -> Result<Vec<u8>> {
    let mut object =
        object::write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);

    let section = object.add_section(vec![], RELOCATABLE_SECTION.into(), SectionKind::ReadOnlyData);
    object.set_section_data(section, fatbinary, ALIGNMENT);

    // nvlink passes over an object that lacks this section, but it does not read the wrapper.
    let section = object.add_section(vec![], WRAPPER_SECTION.into(), SectionKind::Data);
    object.set_section_data(section, vec![0; WRAPPER_SIZE as usize], ALIGNMENT);

    object.write().map_err(|error| Error(error.to_string()))
}
