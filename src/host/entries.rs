//! Checks that the host linker kept each entry table in one piece.

use crate::format::entry::EntryTable;
use crate::sys::blob::Blob;
use crate::sys::diagnostic::Diagnostic;
use object::{Object, ObjectKind, ObjectSection};
use std::path::Path;

/// Entries are read-only without `-fPIC` and writable with it. mold 1 makes a section of each
/// kind, and gives the bounds of only one.
pub fn split_table_warnings(output: &Path) -> Vec<Diagnostic> {
    let bytes = Blob::open(output).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else { return Vec::new() };
    if file.kind() == ObjectKind::Relocatable {
        return Vec::new();
    }

    let mut warnings = Vec::new();
    for table in EntryTable::ALL {
        let name = table.section();
        let count = file.sections().filter(|section| section.name() == Ok(name)).count();
        if count > 1 {
            warnings.push(Diagnostic::strict_warning(format!(
                "{} has {count} sections named {name}, and the kernels of only one will be \
                 registered; compile all offload objects with -fPIC, or use another linker",
                output.display()
            )));
        }
    }
    warnings
}
