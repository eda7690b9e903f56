//! Has the program export the symbols that a CPU device's image borrows from it.

use crate::args::CommandLine;
use crate::format::symbols::demangle;
use crate::format::{elf, sanitizer};
use crate::package::Package;
use crate::sys::blob::Blob;
use crate::sys::report::list;
use crate::sys::{joined, path_from};
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::ffi::OsString;

const MAX_SYMBOLS_NAMED: usize = 10;

/// The arguments for the host linker.
pub fn arguments(packages: &[Package], line: &CommandLine) -> Vec<OsString> {
    let mut args = Vec::new();
    if line.makes_executable() {
        for name in borrowed_symbols(packages) {
            args.push(joined("--undefined=", path_from(name)));
            args.push(joined("--export-dynamic-symbol=", path_from(name)));
        }
    }
    args
}

/// Fails if the image could not be loaded. Its own link did not look for undefined symbols.
pub fn check(packages: &[Package], line: &CommandLine) -> Result<()> {
    let mut missing = borrowed_symbols(packages);
    if missing.is_empty() || !line.output().is_file() {
        return Ok(());
    }

    let output = Blob::open(line.output())?;
    if line.makes_executable() {
        for name in elf::exported_names(&output)? {
            missing.remove(name);
        }
    } else {
        // These come from the executable that the output ends up in.
        missing.retain(|name| !sanitizer::is_runtime_symbol(name));
    }

    ensure!(
        missing.is_empty(),
        "the code for the CPU device needs {}, which {} does not define or does not export",
        list(missing.iter().map(|name| demangle(name)), MAX_SYMBOLS_NAMED),
        line.output().display()
    );
    Ok(())
}

fn borrowed_symbols(packages: &[Package]) -> BTreeSet<&[u8]> {
    packages.iter().flat_map(|package| &package.borrowed_symbols).map(Vec::as_slice).collect()
}
