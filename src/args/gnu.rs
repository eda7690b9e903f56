//! What the command line of GNU ld, gold, lld or mold says about the link.

use super::gnu_option::GnuOption;
use super::line::{CommandLine, InputArg, InputFlags};
use crate::format::script;
use crate::sys::path_from;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
struct GnuParser {
    line: CommandLine,
    flags: InputFlags,
    /// The stack of `--push-state`.
    saved_flags: Vec<InputFlags>,
    /// After `-b binary`, files are data to embed, and not inputs of ours.
    is_binary_format: bool,
}

pub fn parse(args: &[OsString]) -> CommandLine {
    let mut parser = GnuParser::default();
    let mut next = 0;

    while let Some(arg) = args.get(next) {
        let first = next;
        next += 1;

        let name = match GnuOption::parse(arg.as_bytes()) {
            None => {
                parser.add_file(arg);
                None
            }
            Some(GnuOption::Switch { name }) => {
                parser.apply_switch(name);
                Some(name)
            }
            Some(GnuOption::Attached { name, value }) => {
                parser.apply_option(name, value);
                Some(name)
            }
            Some(GnuOption::Separate { name }) => {
                // A missing value is the linker's to report.
                let Some(value) = args.get(next) else { break };
                next += 1;
                parser.apply_option(name, value.as_bytes());
                Some(name)
            }
        };
        parser.note_position(name, first..next);
    }
    parser.line
}

impl GnuParser {
    fn add_file(&mut self, path: &OsString) {
        if !self.is_binary_format {
            self.line.input_args.push(InputArg::File(path.into(), self.flags));
        }
    }

    fn apply_switch(&mut self, name: &str) {
        let line = &mut self.line;
        match name {
            "Bstatic" | "dn" | "non_shared" | "static" => self.flags.static_only = true,
            // Without page alignment there can be no shared libraries.
            "n" | "nmagic" | "N" | "omagic" => self.flags.static_only = true,
            "Bdynamic" | "dy" | "call_shared" => self.flags.static_only = false,
            "whole-archive" => self.flags.whole_archive = true,
            "no-whole-archive" => self.flags.whole_archive = false,
            "as-needed" => self.flags.as_needed = true,
            "no-as-needed" => self.flags.as_needed = false,
            "push-state" => self.saved_flags.push(self.flags),
            "pop-state" => self.flags = self.saved_flags.pop().unwrap_or(self.flags),

            "(" | "start-group" => line.input_args.push(InputArg::StartGroup),
            ")" | "end-group" => line.input_args.push(InputArg::EndGroup),
            "start-lib" => line.input_args.push(InputArg::StartLib),
            "end-lib" => line.input_args.push(InputArg::EndLib),

            "r" | "i" | "Ur" | "relocatable" => line.relocatable = true,
            "shared" | "Bshareable" => line.shared = true,
            "build-id" => line.build_id = true,
            "gc-sections" => line.gc_sections = true,
            "no-gc-sections" => line.gc_sections = false,
            "fortran-common" => line.symbols.fortran_common = true,
            "no-fortran-common" => line.symbols.fortran_common = false,
            "nostdlib" => line.no_default_dirs = true,
            "version" | "help" => line.is_query = true,
            _ => {}
        }
    }

    fn apply_option(&mut self, name: &str, value: &[u8]) {
        let line = &mut self.line;
        let path = path_from(value);
        match name {
            "l" | "library" if !self.is_binary_format => {
                line.input_args.push(InputArg::Library(path.into(), self.flags));
            }
            "T" | "script" | "dT" | "default-script" => {
                line.input_args.push(InputArg::Script(path.into(), self.flags));
            }
            "defsym" => line.input_args.push(InputArg::Defsym(script::parse_defsym(value))),
            "a" => self.flags.static_only = value == b"archive",
            "b" | "format" => self.is_binary_format = value == b"binary",

            "L" | "library-path" => line.search_dirs.push(path.into()),
            "sysroot" => line.sysroot = Some(path.into()),
            "rpath" => line.rpaths.push(path.into()),
            // With a file, `-R` means `--just-symbols`.
            "R" if !path.is_file() => line.rpaths.push(path.into()),
            "m" => line.emulation = Some(value.to_str_lossy().into()),

            "u" | "undefined" | "require-defined" => line.symbols.undefined.push(value.into()),
            "undefined-glob" => line.symbols.undefined_patterns.push(value.into()),
            "wrap" => line.symbols.wrapped.push(value.into()),
            "e" | "entry" => line.symbols.entry = Some(value.into()),

            "o" | "output" => line.output = Some(path.into()),
            "build-id" => line.build_id = value != b"none",
            "dependency-file" => line.dependency_file = Some(path.into()),
            "Map" => line.map_file = Some(path.into()),
            "mllvm" => line.llvm_options.push(path.into()),
            "z" if value == b"start-stop-gc" => line.start_stop_gc = true,
            "z" if value == b"nostart-stop-gc" => line.start_stop_gc = false,
            _ => {}
        }
    }

    /// Records what follows from the place of the option or file that was just parsed, which
    /// takes up the arguments at `indices`.
    fn note_position(&mut self, option: Option<&str>, indices: Range<usize>) {
        let line = &mut self.line;
        if let Some("mllvm" | "save-temps") = option {
            line.lld_only.extend(indices);
            return;
        }
        if line.insertion.is_some() {
            return;
        }

        // After `-b binary`, the linker would embed a registration object as data.
        if let Some("o" | "output") = option {
            line.insertion = Some(indices.end);
        } else if self.is_binary_format || !line.input_args.is_empty() {
            line.insertion = Some(indices.start);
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
