//! How GNU ld, gold, lld and mold spell an option.
//!
//! A long option has one dash or two, and its value follows `=` or is the next argument. A short
//! one's value is attached or is the next argument. With one dash, a known long name wins.

use bstr::ByteSlice;

const SHORT_WITH_VALUE: &[u8] = b"aAbcefFhIlLmoOPRTuyYz";

/// Every long option of the four linkers whose value may be the next argument, in sorted order.
#[rustfmt::skip]
const LONG_WITH_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment",
    "android-memtag-mode", "architecture", "assert", "audit", "auxiliary",
    "build-id-chunk-size-for-treehash", "build-id-min-file-size-for-treehash",
    "call-graph-ordering-file", "chroot", "compress-debug-sections", "compress-sections",
    "ctf-share-types", "dT", "default-script", "defsym", "depaudit", "dependency-file", "directory",
    "dynamic-linker", "dynamic-list", "entry", "error-handling-script", "error-limit",
    "exclude-libs", "export-dynamic-symbol", "export-dynamic-symbol-list", "filler", "filter", "fini",
    "format", "gpsize", "hash-bucket-empty-fraction", "hash-size", "hash-style", "icf",
    "icf-iterations", "ignore-unresolved-symbol", "image-base", "in-implib", "incremental-base",
    "incremental-patch", "init", "irpgo-profile", "just-symbols", "keep-unique", "library",
    "library-path", "load-pass-plugin", "lto-known-safe-vtables", "max-cache-size", "mllvm",
    "mri-script", "oformat", "opt-remarks-filename", "opt-remarks-format",
    "opt-remarks-hotness-threshold", "opt-remarks-passes", "orphan-handling", "out-implib", "output",
    "pack-dyn-relocs", "plugin", "plugin-opt", "print-symbol-counts", "print-symbol-order",
    "remap-inputs", "remap-inputs-file", "reproduce", "require-defined", "retain-symbols-file",
    "rosegment-gap", "rpath", "rpath-link", "rsp-quoting", "script", "section-ordering-file",
    "section-start", "soname", "sort-section", "spare-dynamic-tags", "split-stack-adjust-size",
    "stub-group-size", "symbol-ordering-file", "sysroot", "target2", "task-link",
    "thinlto-cache-policy", "thinlto-distributor-arg", "thinlto-remote-compiler-arg",
    "thinlto-remote-compiler-prepend-arg", "thread-count", "thread-count-final",
    "thread-count-initial", "thread-count-middle", "time-trace-granularity", "trace-symbol",
    "undefined", "undefined-glob", "unresolved-symbols", "version-exports-section", "version-script",
    "warn-backrefs-exclude", "why-live", "wrap",
];

/// The switches that we act on. GNU ld also takes any unambiguous start of one.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "Bdynamic", "Bstatic", "Ur", "as-needed", "call_shared", "dn", "dy", "end-group", "end-lib",
    "fortran-common", "gc-sections", "help", "nmagic", "no-as-needed", "no-fortran-common",
    "no-gc-sections", "no-whole-archive", "non_shared", "nostdlib", "omagic", "pop-state",
    "push-state", "relocatable", "save-temps", "start-group", "start-lib", "static", "version",
    "whole-archive",
];

/// With one dash these would hide an output or a library of that name, so linkers want two.
const TWO_DASHES_ONLY: &[&str] = &["library", "oformat", "omagic", "output"];

/// A shorter start of a switch may well be another option, or a short one with its value.
const MIN_ABBREVIATION: usize = 7;

/// One argument that starts with a dash. Each name is without its dashes.
#[derive(Debug, PartialEq, Eq)]
pub enum GnuOption<'a> {
    /// An option without a value, or one that we do not know.
    Switch {
        name: &'a str,
    },
    Attached {
        name: &'a str,
        value: &'a [u8],
    },
    /// The value is the next argument.
    Separate {
        name: &'a str,
    },
}

impl<'a> GnuOption<'a> {
    /// `None` if the argument names a file.
    pub fn parse(arg: &'a [u8]) -> Option<Self> {
        let has_two_dashes = arg.starts_with(b"--");
        let body = match arg {
            [b'-', b'-', body @ ..] => body,
            [b'-', body @ ..] if !body.is_empty() => body,
            _ => return None,
        };
        let (name, value) = match body.split_once_str("=") {
            Some((name, value)) => (name, Some(value)),
            None => (body, None),
        };
        let name = name.to_str().unwrap_or_default();

        if has_two_dashes || !TWO_DASHES_ONLY.contains(&name) {
            if LONG_WITH_VALUE.binary_search(&name).is_ok() {
                return Some(Self::with_value(name, value));
            }
            if name == "build-id"
                && let Some(value) = value
            {
                // The style is optional, so it is never the next argument.
                return Some(Self::Attached { name, value });
            }
            if let Some(name) = known_switch(name) {
                return Some(Self::Switch { name });
            }
        }

        if !has_two_dashes
            && !looks_long(name)
            && let Some(option) = Self::short_with_value(body)
        {
            return Some(option);
        }
        Some(Self::Switch { name })
    }

    fn short_with_value(body: &'a [u8]) -> Option<Self> {
        let (letter, rest) = body.split_at_checked(1)?;
        if !SHORT_WITH_VALUE.contains(&letter[0]) {
            return None;
        }
        let value = if rest.is_empty() { None } else { Some(rest) };
        Some(Self::with_value(letter.to_str().ok()?, value))
    }

    fn with_value(name: &'a str, value: Option<&'a [u8]>) -> Self {
        match value {
            Some(value) => Self::Attached { name, value },
            None => Self::Separate { name },
        }
    }
}

/// The switch that `name` spells out or abbreviates.
fn known_switch(name: &str) -> Option<&'static str> {
    let mut matches = SWITCHES.iter().filter(|switch| switch.starts_with(name));
    let first = *matches.next()?;
    let is_abbreviation = name.len() >= MIN_ABBREVIATION && matches.next().is_none();
    if first == name || is_abbreviation { Some(first) } else { None }
}

/// `-lto-O2` is not `-l to-O2`, and `-export-dynamic` is not `-e xport-dynamic`.
fn looks_long(name: &str) -> bool {
    name.starts_with("lto-") || (name.starts_with('e') && name.contains('-'))
}

/// Whether the argument after `arg` is its value.
pub fn takes_separate_value(arg: &[u8]) -> bool {
    matches!(GnuOption::parse(arg), Some(GnuOption::Separate { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_sorted_for_binary_search() {
        assert!(LONG_WITH_VALUE.is_sorted());
    }
}
