//! Finishes the output of `-r`, so that any later link can take it as an ordinary object.
//!
//! It loses the images that have now been linked, and its entries move to a section of their
//! own, since they belong to its registration and to no other.

use crate::format::elf_edit::Editor;
use crate::format::entry::EntryTable;
use crate::format::offload;
use crate::sys::blob::Blob;
use crate::sys::rope::{self, Rope};
use anyhow::Result;
use object::elf;
use std::path::Path;

pub fn finish(path: &Path) -> Result<()> {
    let file = Blob::open(path)?;
    let suffix = &blake3::hash(&file).to_hex()[..16];
    let own_name = |name: &[u8]| {
        EntryTable::for_section(name).map(|table| format!("{}_{suffix}", table.section()))
    };
    let mut editor = Editor::parse(&file)?;
    for section in &mut editor.sections {
        if section.kind == offload::SECTION_TYPE && !section.flags.contains(elf::SHF_ALLOC) {
            section.discard();
        } else if let Some(name) = own_name(&section.name) {
            section.name = name.into_bytes().into();
            // A final link by lld with --gc-sections would otherwise drop the entries.
            section.flags |= elf::SHF_GNU_RETAIN;
        } else if let Some(name) = section.name.strip_prefix(b".rela").and_then(own_name) {
            section.name = format!(".rela{name}").into_bytes().into();
        }
    }
    editor.rename_symbols(|name| {
        let renamed = |bound: &str| {
            Some(format!("{bound}{}", own_name(name.strip_prefix(bound.as_bytes())?)?))
        };
        renamed("__start_").or_else(|| renamed("__stop_"))
    });
    Rope::from_pieces(editor.finish(), |bytes| file.share(bytes)).publish(path, rope::PLAIN)
}
