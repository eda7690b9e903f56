//! Finishes the output of `-r`, so that any later link can take it as an ordinary object.
//!
//! The object loses the images that have now been linked, and its entries move to a section of their
//! own, since they belong to its registration and to no other. For the same reason, the symbols
//! that the registration has defined get names that no other object refers to.

use crate::format::elf_edit::Editor;
use crate::format::entry::EntryTable;
use crate::format::{bundle, offload, symbols};
use crate::inputs::{Inputs, Object};
use crate::sys::blob::Blob;
use crate::sys::output;
use crate::sys::rope::Rope;
use anyhow::Result;
use bstr::ByteSlice;
use foldhash::HashSet;
use object::elf;
use std::path::Path;

pub fn finish(path: &Path, inputs: &Inputs) -> Result<()> {
    let file = Blob::open(path)?;
    // A hash of the object keeps its section apart from that of any other `-r` output.
    let suffix = &blake3::hash(&file).to_hex()[..16];

    // Device functions of HIP's old driver wait for a later link, if no kernel has caused one.
    let satisfied = satisfied_symbols(&file, inputs)?;
    let has_linked_old_hip = !satisfied.is_empty();

    let mut editor = Editor::parse(&file)?;
    for section in &mut editor.sections {
        let is_unlinked =
            section.kind == offload::SECTION_TYPE && !section.flags.contains(elf::SHF_ALLOC);
        if is_unlinked || (has_linked_old_hip && section.name.starts_with(bundle::MAGIC)) {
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
        if satisfied.contains(name) {
            return Some(format!("{}.{suffix}", name.as_bstr()));
        }
        with_suffix(name, "__start_", suffix).or_else(|| with_suffix(name, "__stop_", suffix))
    });

    let edited = Rope::from_pieces(editor.finish(), |bytes| file.share(bytes));
    output::publish(&edited, path)
}

/// The symbols that the inputs' conventions expect, and that `output` defines.
fn satisfied_symbols<'a>(output: &'a [u8], inputs: &Inputs) -> Result<HashSet<&'a [u8]>> {
    let expected: HashSet<&[u8]> =
        inputs.objects.iter().flat_map(Object::expected_symbols).collect();
    let definitions = symbols::definitions(output)?;
    Ok(definitions.into_iter().filter(|name| expected.contains(name)).collect())
}

/// If `name` is `prefix` and then the name of an entry table, the same with `suffix` added.
fn with_suffix(name: &[u8], prefix: &str, suffix: &str) -> Option<String> {
    let table = EntryTable::for_section(name.strip_prefix(prefix.as_bytes())?)?;
    Some(format!("{prefix}{}_{suffix}", table.section()))
}
