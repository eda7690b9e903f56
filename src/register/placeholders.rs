//! Stands in for the registrations in a trial link, whose output never runs.

use crate::format::Magic;
use crate::inputs::{Inputs, Object};
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use anyhow::Result;
use object::write::{self, StandardSection, Symbol, SymbolSection};
use object::{Object as _, SectionKind, SymbolFlags, SymbolKind, SymbolScope};
use std::collections::BTreeSet;
use std::path::PathBuf;

const POINTER_SIZE: u64 = 8;

/// Writes an object that defines what any input's convention expects, whether or not the linker
/// will use that input. Returns `None` if the link needs no such object.
pub fn write_placeholders(inputs: &Inputs, scratch: &Scratch) -> Result<Option<PathBuf>> {
    let names: BTreeSet<&[u8]> = inputs.objects.iter().flat_map(Object::expected_symbols).collect();
    let is_native = |object: &&Object| matches!(object.magic, Magic::Elf | Magic::Coff);
    let Some(model) = inputs.objects.iter().find(is_native) else { return Ok(None) };
    if names.is_empty() {
        return Ok(None);
    }

    let model = object::File::parse(model.bytes()?)?;
    let mut object = write::Object::new(model.format(), model.architecture(), model.endianness());
    object.flags = model.flags();
    object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);

    let section = object.section_id(StandardSection::UninitializedData);
    for name in names {
        let value = object.append_section_bss(section, POINTER_SIZE, POINTER_SIZE);
        object.add_symbol(Symbol {
            name: name.into(),
            value,
            size: POINTER_SIZE,
            kind: SymbolKind::Data,
            scope: SymbolScope::Linkage,
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        });
    }

    let path = scratch.numbered("placeholders.o");
    Rope::from(object.write()?).save(&path)?;
    Ok(Some(path))
}
