//! Finds the symbols that a CPU device's image expects the program to export.

use super::LinkedImage;
use crate::format::symbols::{self, Binding};
use crate::sys::blob::Blob;
use anyhow::{Context, Result};
use std::collections::BTreeSet;

/// The image's undefined symbols, less those that its own shared libraries define.
pub fn symbols_of(image: &LinkedImage) -> Result<BTreeSet<Vec<u8>>> {
    let mut names = BTreeSet::new();
    let Some(borrowing) = &image.planned.borrowing else { return Ok(names) };

    let symbols = symbols::read(&image.bytes)
        .with_context(|| format!("cannot read the image for {}", image.planned.target))?;
    for symbol in symbols.unwrap_or_default() {
        if symbol.binding == Binding::Undefined {
            names.insert(symbol.name.to_vec());
        }
    }

    for path in &borrowing.shared_libraries {
        let library = Blob::open(path)?;
        for name in symbols::definitions(&library).with_context(|| path.display().to_string())? {
            names.remove(name);
        }
    }
    Ok(names)
}
