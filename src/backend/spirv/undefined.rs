//! Finds calls to functions that no input defines, before a generator stumbles over them.

use crate::backend::DeviceLink;
use crate::format::symbols::{self, Binding, Symbol, demangle};
use crate::sys::report::list_all;
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::collections::{BTreeSet, HashSet};

/// How the names start that the GPU driver's compiler supplies.
const DRIVER_PREFIXES: [&str; 5] = ["llvm.", "llvm_", "spirv.", "__asan_", "__builtin_"];
const DEVICE_LIBRARY_PREFIXES: [&str; 4] =
    ["__ocml_", "__ockl_", "__oclc_", "__atomic_work_item_fence"];

/// Parts of the linker arguments with which a user accepts undefined symbols.
const ALLOWING_UNDEFINED: [&str; 3] =
    ["allow-partial-linkage", "unresolved-symbols=ignore", "warn-unresolved-symbols"];

/// Whether `symbol` refers to a function that some input must define, as the GPU driver will not.
pub fn is_unresolved_function(symbol: &Symbol) -> bool {
    symbol.is_function && is_unresolved(symbol)
}

/// The same for a function or a variable.
pub fn is_unresolved(symbol: &Symbol) -> bool {
    let is_left_for_the_driver = symbol.name.contains_str("__spirv_")
        || has_prefix(symbol, &DRIVER_PREFIXES)
        || is_device_library_symbol(symbol);
    symbol.binding == Binding::Undefined && !is_left_for_the_driver
}

pub fn is_device_library_symbol(symbol: &Symbol) -> bool {
    has_prefix(symbol, &DEVICE_LIBRARY_PREFIXES)
}

fn has_prefix(symbol: &Symbol, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| symbol.name.starts_with(prefix.as_bytes()))
}

pub fn is_allowed_by(linker_arg: &[u8]) -> bool {
    ALLOWING_UNDEFINED.iter().any(|part| linker_arg.contains_str(part))
}

/// Neither generator reports an undefined function: the back end crashes, and the translator
/// leaves an import that fails at launch.
pub fn check(link: &DeviceLink) -> Result<()> {
    let mut defined = HashSet::new();
    let mut references = Vec::new();
    for input in &link.inputs {
        let symbols = symbols::read(&input.bytes).with_context(|| input.origin.clone())?;
        // An input without a symbol table may define anything.
        let Some(symbols) = symbols else { return Ok(()) };
        for symbol in symbols {
            if symbol.binding.defines() {
                defined.insert(symbol.name);
            } else if is_unresolved_function(&symbol) {
                references.push((symbol.name, &input.origin));
            }
        }
    }

    let mut undefined = BTreeSet::new();
    for (name, origin) in references {
        if !defined.contains(name) {
            undefined.insert(format!("{} (used by {origin})", demangle(name)));
        }
    }
    if !undefined.is_empty() {
        bail!("undefined device function: {}", list_all(undefined));
    }
    Ok(())
}
