//! What an object's code means for a shared object that it might be linked into.

use super::{Magic, Result};
use bstr::ByteSlice;
use object::elf::{self, RelocationType};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionFlags,
};

/// The starts of the names of the sections that list functions to run at load.
const CONSTRUCTOR_SECTIONS: [&str; 2] = [".init_array", ".ctors"];

/// Where the target of a relocation may lie.
#[derive(PartialEq)]
enum Reach {
    Anywhere,
    /// At a fixed distance from the code.
    SameFile,
    /// At a fixed address, or at a fixed distance from the thread pointer.
    Executable,
}

/// Whether a linker can put `object` into a shared object, given which of the object's undefined
/// symbols that shared object `defines`. Machines whose relocations we do not know get a yes.
pub fn fits_shared_object(object: &[u8], defines: impl Fn(&[u8]) -> bool) -> Result<bool> {
    // Bitcode has no relocations yet.
    if Magic::of(object) != Magic::Elf {
        return Ok(true);
    }
    let file = object::File::parse(object)?;

    // Such an object has no code until GCC's linker plugin has compiled it.
    if file.symbol_by_name("__gnu_lto_slim").is_some() {
        return Ok(false);
    }

    for section in file.sections().filter(is_loaded) {
        for (_, relocation) in section.relocations() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            let reach = reach_of(file.architecture(), r_type);
            if reach == Reach::Executable {
                return Ok(false);
            }

            if reach == Reach::SameFile
                && let RelocationTarget::Symbol(index) = relocation.target()
            {
                let symbol = file.symbol_by_index(index)?;
                if symbol.is_undefined() && !defines(symbol.name_bytes()?) {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

/// Whether `object` has code that runs when it is loaded.
pub fn has_constructor(object: &[u8]) -> Result<bool> {
    if Magic::of(object) != Magic::Elf {
        // Bitcode keeps its symbols' names as plain text.
        return Ok(object.contains_str("llvm.global_ctors"));
    }

    for section in object::File::parse(object)?.sections() {
        let name = section.name_bytes()?;
        if CONSTRUCTOR_SECTIONS.iter().any(|start| name.starts_with_str(start)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_loaded(section: &object::Section) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(elf::SHF_ALLOC))
}

/// The rules are those of each processor's psABI.
fn reach_of(architecture: Architecture, kind: RelocationType) -> Reach {
    match (architecture, kind) {
        (Architecture::X86_64, elf::R_X86_64_32 | elf::R_X86_64_32S | elf::R_X86_64_TPOFF32) => {
            Reach::Executable
        }
        (Architecture::X86_64, elf::R_X86_64_PC32) => Reach::SameFile,
        (
            Architecture::Aarch64,
            elf::R_AARCH64_MOVW_UABS_G0_NC | elf::R_AARCH64_TLSLE_ADD_TPREL_HI12,
        ) => Reach::Executable,
        (Architecture::Aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => Reach::SameFile,
        _ => Reach::Anywhere,
    }
}
