//! The command line of GNU ld, gold, lld and mold.
//!
//! A long option has one dash or two, and its value follows `=` or is the next word. A short
//! one's value is attached or is the next word. With one dash, a known long name wins.

use super::line::{CommandLine, InputArg, InputFlags};
use crate::sys::path_from;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

const SHORT_WITH_VALUE: &[u8] = b"aAbcefFhIlLmoOPRTuyYz";

/// Every long option of the four linkers whose value may be the next word, in sorted order.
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

/// An option by its name without dashes, and its value if that is attached.
struct Flag<'a> {
    name: &'a str,
    attached: Option<&'a [u8]>,
    takes_value: bool,
}

fn classify(word: &[u8]) -> Option<Flag<'_>> {
    let body = word.strip_prefix(b"-").filter(|body| !body.is_empty())?;
    let (has_two_dashes, body) = body.strip_prefix(b"-").map_or((false, body), |body| (true, body));
    let (name, attached) =
        body.split_once_str("=").map_or((body, None), |(n, value)| (n, Some(value)));
    let name = name.to_str().unwrap_or_default();
    let switch = |name| Some(Flag { name, attached: None, takes_value: false });
    if has_two_dashes || !TWO_DASHES_ONLY.contains(&name) {
        if LONG_WITH_VALUE.binary_search(&name).is_ok() {
            return Some(Flag { name, attached, takes_value: true });
        }
        let mut starting = SWITCHES.iter().filter(|known| known.starts_with(name));
        match (starting.next(), starting.next()) {
            (Some(known), next) if *known == name || name.len() > 6 && next.is_none() => {
                return switch(known);
            }
            _ => {}
        }
    }
    // Long options that we do not know, such as -export-dynamic or -lto-O2.
    let is_long =
        has_two_dashes || name.starts_with("lto-") || name.starts_with('e') && name.contains('-');
    match body {
        [letter, value @ ..] if !is_long && SHORT_WITH_VALUE.contains(letter) => {
            let attached = (!value.is_empty()).then_some(value);
            Some(Flag { name: body[..1].to_str().ok()?, attached, takes_value: true })
        }
        _ => switch(name),
    }
}

pub fn takes_separate_value(word: &[u8]) -> bool {
    classify(word).is_some_and(|flag| flag.takes_value && flag.attached.is_none())
}

#[derive(Default)]
struct Parser {
    line: CommandLine,
    mode: InputFlags,
    saved_modes: Vec<InputFlags>,
    /// After `-b binary`, files are data to embed.
    is_raw: bool,
}

pub fn parse(words: &[OsString]) -> CommandLine {
    let mut parser = Parser::default();
    let mut rest = words.iter().map(|word| word.as_bytes()).enumerate();
    while let Some((at, word)) = rest.next() {
        let mut last = at;
        let flag = classify(word);
        match &flag {
            None if parser.is_raw => {}
            None => {
                parser.line.input_args.push(InputArg::File(path_from(word).into(), parser.mode))
            }
            Some(Flag { name, takes_value: false, .. }) => parser.switch(name),
            Some(Flag { name, attached, .. }) => {
                let Some((index, value)) =
                    attached.map(|value| (at, value)).or_else(|| rest.next())
                else {
                    break;
                };
                last = index;
                parser.option(name, value);
            }
        }
        let line = &mut parser.line;
        match flag.map_or("", |flag| flag.name) {
            "mllvm" | "save-temps" => line.lld_only.extend(at..=last),
            "o" | "output" => drop(line.insertion.get_or_insert(last + 1)),
            _ if parser.is_raw || !line.input_args.is_empty() => {
                line.insertion.get_or_insert(at);
            }
            _ => {}
        }
    }
    parser.line
}

impl Parser {
    fn switch(&mut self, name: &str) {
        let (line, mode) = (&mut self.line, &mut self.mode);
        match name {
            "Bstatic" | "dn" | "non_shared" | "static" | "n" | "nmagic" | "N" | "omagic" => {
                mode.static_only = true
            }
            "Bdynamic" | "dy" | "call_shared" => mode.static_only = false,
            "whole-archive" | "no-whole-archive" => mode.whole_archive = name == "whole-archive",
            "as-needed" | "no-as-needed" => mode.as_needed = name == "as-needed",
            "push-state" => self.saved_modes.push(*mode),
            "pop-state" => *mode = self.saved_modes.pop().unwrap_or(*mode),
            "(" | "start-group" => line.input_args.push(InputArg::StartGroup),
            ")" | "end-group" => line.input_args.push(InputArg::EndGroup),
            "start-lib" => line.input_args.push(InputArg::StartLib),
            "end-lib" => line.input_args.push(InputArg::EndLib),
            "r" | "i" | "Ur" | "relocatable" => {
                line.relocatable = true;
                line.symbols.no_default_entry = true;
            }
            "gc-sections" | "no-gc-sections" => line.gc_sections = name == "gc-sections",
            "fortran-common" | "no-fortran-common" => {
                line.symbols.fortran_common = name == "fortran-common"
            }
            "nostdlib" => line.no_default_dirs = true,
            "version" | "help" => line.is_query = true,
            _ => {}
        }
    }

    fn option(&mut self, name: &str, value: &[u8]) {
        let (line, path) = (&mut self.line, || path_from(value).to_owned());
        match name {
            "l" | "library" if !self.is_raw => {
                line.input_args.push(InputArg::Library(path().into(), self.mode))
            }
            "T" | "script" | "dT" | "default-script" => {
                line.input_args.push(InputArg::Script(path(), self.mode))
            }
            "L" | "library-path" => line.search_dirs.push(path()),
            "sysroot" => line.sysroot = Some(path()),
            "rpath" => line.rpaths.push(path().into()),
            "R" if !path().is_file() => line.rpaths.push(path().into()),
            "a" => self.mode.static_only = value == b"archive",
            "b" | "format" => self.is_raw = value == b"binary",
            "m" => line.emulation = Some(value.to_str_lossy().into()),
            "u" | "undefined" | "require-defined" => line.symbols.undefined.push(value.into()),
            "undefined-glob" => line.symbols.undefined_patterns.push(value.into()),
            "defsym" => {
                let (name, expression) = value.split_once_str("=").unwrap_or_default();
                line.input_args.push(InputArg::Assignment {
                    name: name.trim_ascii().into(),
                    expression: expression.into(),
                });
            }
            "wrap" => line.symbols.wrapped.push(value.into()),
            "e" | "entry" => line.symbols.entry = Some(value.into()),
            "o" | "output" => line.output = Some(path()),
            "dependency-file" => line.dependency_file = Some(path()),
            "Map" => line.map_file = Some(path()),
            "mllvm" => line.llvm_options.push(path().into()),
            "z" if value.ends_with(b"start-stop-gc") => {
                line.start_stop_gc = value == b"start-stop-gc"
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        parse(&text.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_options_are_sorted_for_binary_search() {
        assert!(LONG_WITH_VALUE.is_sorted());
    }

    #[test]
    fn values_are_neither_inputs_nor_flags() {
        let line = line("-Map v.o -soname -r -plugin x.so -z defs --wrap=f -h -lx a.o");
        assert_eq!(line.input_args, [InputArg::File("a.o".into(), InputFlags::default())]);
        assert!(!line.relocatable);
    }

    #[test]
    fn long_options_with_one_dash_are_not_short_ones() {
        let line = line("-o app -orphan-handling=place -export-dynamic -lto-O2 -eh-frame-hdr");
        assert_eq!(
            (line.output, line.symbols.entry, line.input_args),
            (Some("app".into()), None, vec![])
        );
    }

    #[test]
    fn registration_goes_before_the_first_input() {
        assert_eq!(line("-pie -o app a.o -lc").insertion, Some(3));
        assert_eq!(line("-pie --start-lib a.o --end-lib -o app").insertion, Some(1));
        assert_eq!(line("-b binary blob -b elf64-x86-64 a.o").insertion, Some(0));
    }
}
