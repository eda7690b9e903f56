//! What keeps a link whole: all that the rules for pieces are not known to cover.

use super::Module;
use super::program::{Place, Program};
use crate::backend::DeviceLink;
use crate::backend::amdgpu::has_buffered_printf;
use crate::format::Magic;
use crate::format::bitcode::{GlobalKind, Linkage};
use crate::format::symbols::demangle;
use crate::graph::{Arg, Reads};
use bstr::ByteSlice;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

/// How the linker options start that do not change which symbols LTO keeps or resolves.
#[rustfmt::skip]
const HARMLESS_OPTIONS: &[&str] = &[
    "allow-shlib-undefined", "build-id", "discard-", "error-limit", "fatal-warnings", "gc-sections",
    "lto-CGO", "lto-O", "lto-partitions", "mllvm", "no-gc-sections", "no-undefined", "plugin-opt",
    "strip-", "threads", "unresolved-symbols", "warn-", "z",
];
/// These take the next argument for their value.
const OPTIONS_WITH_VALUE: [&str; 4] = ["L", "mllvm", "plugin-opt", "z"];
/// Words in LLVM's options that change what LTO takes the whole program to be.
const WHOLE_PROGRAM_WORDS: [&str; 2] = ["internalize", "thinlto"];
/// AddressSanitizer's pass describes all variables of a module to its runtime.
const SANITIZER_PREFIX: &[u8] = b"__asan_";

/// Why `link` must stay whole, if that can be told without reading its bitcode.
pub fn obstacle(link: &DeviceLink) -> Option<String> {
    if link.embeds_bitcode() {
        return Some("the image stays bitcode".into());
    }
    if let Some(flag) = link.flags.unknown.first() {
        return Some(format!("clang runs the link, because of {}", flag.display()));
    }
    if let Some(&index) = link.portable_inputs.first() {
        return Some(format!("{} is lowered from amdgcnspirv", link.inputs[index].origin));
    }
    if let Some(input) = link.inputs.iter().find(|input| input.format() != Magic::Bitcode) {
        return Some(format!("{} is machine code", input.origin));
    }
    // AMD's runtime loses kernels if more than one of an image's notes has printf formats.
    if let Some(input) = link.inputs.iter().find(|input| has_buffered_printf(input)) {
        return Some(format!("{} uses buffered printf", input.origin));
    }

    let user = link.lto_linker_args();
    if let Reads::Unknown(why) = user.reads {
        return Some(why);
    }
    first_doubtful_arg(&user.args).map(|arg| format!("the device linker is given {arg}"))
}

fn first_doubtful_arg(args: &[Arg]) -> Option<String> {
    let mut is_value = false;
    for arg in args {
        let text = match arg {
            Arg::Text(text) => text.as_bytes().to_str_lossy(),
            Arg::SearchDir { .. } => {
                is_value = false;
                continue;
            }
            _ => return Some("a file".into()),
        };

        let option = text.trim_start_matches('-');
        let takes_value = !is_value && OPTIONS_WITH_VALUE.contains(&option);
        let is_harmless = text.starts_with('-')
            && HARMLESS_OPTIONS.iter().any(|prefix| option.starts_with(prefix));
        if !(is_value || takes_value || is_harmless)
            || WHOLE_PROGRAM_WORDS.iter().any(|word| text.contains(word))
        {
            return Some(text.into_owned());
        }
        is_value = takes_value;
    }
    None
}

pub(super) fn check_modules(link: &DeviceLink, modules: &[Module]) -> Result<(), String> {
    let mut strict_flags = BTreeMap::new();
    for (input, Module { outline, references }) in link.inputs.iter().zip(modules) {
        let origin = &input.origin;
        if outline.is_thin {
            return Err(format!("{origin} is compiled for ThinLTO"));
        }
        if outline.has_assembly {
            return Err(format!("{origin} has assembly outside its functions"));
        }
        if outline.globals.iter().any(|global| global.name.starts_with(SANITIZER_PREFIX)) {
            return Err(format!("{origin} is compiled with a sanitizer"));
        }

        // The whole link reports such a conflict. No piece might see both files.
        for (name, value) in &references.strict_flags {
            if *strict_flags.entry(name).or_insert(value) != value {
                return Err(format!("the files disagree on the module flag {name}"));
            }
        }
    }
    Ok(())
}

pub(super) fn check_program(link: &DeviceLink, program: &Program) -> Result<(), String> {
    if program.runtime.is_some() && link.flags.opt_level == Some(0) {
        return Err("at -O0, every piece would compile all of OpenMP's runtime".into());
    }

    for id in 0..program.symbols.len() {
        let global = program.global(id);
        let name = || demangle(&global.name);

        // These lists are LLVM's own, and never get into the image as they are.
        if global.linkage == Linkage::Appending {
            continue;
        }

        // Code may walk such a section, and so reach variables that it does not name.
        if global.is_variable_in_a_section() {
            return Err(format!("{} is in a section of its own", name()));
        }
        if program.targets(id).any(|target| program.definition(target).is_kernel) {
            return Err(format!("{} launches a kernel, or takes its address", name()));
        }
        if global.kind == GlobalKind::Alias && has_replaced_target(program, id) {
            return Err(format!("{} is an alias of a function that another file replaces", name()));
        }
    }
    Ok(())
}

fn has_replaced_target(program: &Program, alias: usize) -> bool {
    let file = program.file(alias);
    program.definition(alias).references.iter().any(|reference| {
        let place = Place { file, index: reference.target() };
        program.symbol_at(place).is_none_or(|target| program.symbols[target].place != place)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubt(line: &str) -> Option<String> {
        first_doubtful_arg(&line.split(' ').map(Arg::text).collect::<Vec<_>>())
    }

    #[test]
    fn an_option_that_changes_the_symbols_is_doubtful() {
        assert_eq!(doubt("-z defs -mllvm -inline-threshold=9 --lto-partitions=8"), None);
        assert_eq!(doubt("-z defs --wrap=f").as_deref(), Some("--wrap=f"));
        assert_eq!(doubt("-lm").as_deref(), Some("-lm"));
        assert!(doubt("-mllvm -amdgpu-internalize-symbols").is_some());
    }
}
