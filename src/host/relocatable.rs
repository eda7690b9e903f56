//! Finishes the output of `-r`, so that any later link can take it as an ordinary object.
//!
//! The object loses the images that have now been linked, and its entries move to a section of their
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
    // A hash of the object keeps its section apart from that of any other `-r` output.
    let suffix = &blake3::hash(&file).to_hex()[..16];

    let mut editor = Editor::parse(&file)?;
    for section in &mut editor.sections {
        if section.kind == offload::SECTION_TYPE && !section.flags.contains(elf::SHF_ALLOC) {
            section.discard();
        } else if let Some(name) = with_suffix(&section.name, "", suffix) {
            section.name = name.into_bytes().into();
            // A final link by lld with --gc-sections would otherwise drop the entries.
            section.flags |= elf::SHF_GNU_RETAIN;
        } else if let Some(name) = with_suffix(&section.name, ".rela", suffix) {
            section.name = name.into_bytes().into();
        }
    }
    editor.rename_symbols(|name| {
        with_suffix(name, "__start_", suffix).or_else(|| with_suffix(name, "__stop_", suffix))
    });

    let edited = Rope::from_pieces(editor.finish(), |bytes| file.share(bytes));
    edited.publish(path, rope::PLAIN)
}

/// If `name` is `prefix` and then the name of an entry table, the same with `suffix` added.
fn with_suffix(name: &[u8], prefix: &str, suffix: &str) -> Option<String> {
    let table = EntryTable::for_section(name.strip_prefix(prefix.as_bytes())?)?;
    Some(format!("{prefix}{}_{suffix}", table.section()))
}
