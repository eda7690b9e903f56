//! Works out which files the user's `--device-linker` arguments make a job read. If in any
//! doubt the job is not cached, since a stale image is worse than a slow link.

use super::Reads;
use super::draft::Draft;
use crate::args::{CommandLine, Syntax, takes_separate_value};
use crate::inputs::Inputs;
use crate::sys::path_from;
use anyhow::Result;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Starts of options that write nothing but the image, and read only what `Inputs` finds.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "L", "library", "z", "O", "Bsymbolic", "Bstatic", "Bdynamic", "allow-", "as-needed", "build-id",
    "create-library", "defsym", "discard-", "end-group", "error-", "export-dynamic-symbol=",
    "fatal-warnings", "gc-sections", "icf", "lto-CGO", "lto-O", "lto-partitions", "no-", "pop-state",
    "push-state", "rpath", "start-group", "strip-", "threads", "undefined", "unresolved-symbols",
    "warn-", "whole-archive", "wrap", "(", ")",
];
/// Options whose value is one file to read.
const NAMING_A_FILE: [&str; 4] =
    ["version-script", "dynamic-list", "symbol-ordering-file", "lto-sample-profile"];
/// LLVM has too many options to list. These words mark those that use files or report.
#[rustfmt::skip]
const SUSPECT_IN_LLVM_OPTION: &[&str] = &[
    "/", "@", "dir", "dump", "dwo", "emit", "file", "list", "load", "output", "path", "print", "prof",
    "save", "stats", "time", "view",
];

impl Draft<'_> {
    /// Records what a linker reads when given `args`, and returns the inputs among them.
    pub fn note_linker_reads(&mut self, args: &[OsString]) -> Result<Inputs> {
        let found = Inputs::find(
            &CommandLine::parse(args.to_vec(), Syntax::Gnu),
            None,
            self.context.scheduler,
        )?;
        match found.first_problem().map_or_else(|| files_named_by_options(args), Err) {
            Ok(named) => self.note_reads(found.paths().map(Path::to_owned).chain(named)),
            Err(why) => self.job.reads = Reads::Unknown(why),
        }
        Ok(found)
    }

    pub fn note_reads(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        if let Reads::Known { files, .. } = &mut self.job.reads {
            files.extend(paths);
        }
    }

    /// Records a program that one of the commands starts in turn.
    pub fn note_tool(&mut self, tool: PathBuf) {
        if let Reads::Known { tools, .. } = &mut self.job.reads {
            tools.push(tool);
        }
    }
}

fn files_named_by_options(args: &[OsString]) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    let mut words = args.iter().map(|arg| arg.as_bytes());
    while let Some(word) = words.next() {
        let Some(option) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else { continue };
        let (name, value) = match takes_separate_value(word) {
            true => (option, words.next().unwrap_or_default()),
            false => option.split_once_str("=").unwrap_or((option, b"")),
        };
        let is_known = match name {
            b"mllvm" | b"plugin-opt" => is_harmless_to_llvm(value),
            _ if NAMING_A_FILE.iter().any(|known| known.as_bytes() == name) => {
                files.push(path_from(value).into());
                true
            }
            b"s" | b"S" | b"u" | b"e" | b"m" => true,
            [b'l', ..]
                if !word.starts_with(b"--")
                    && !name.starts_with(b"lto-")
                    && !name.starts_with(b"load-") =>
            {
                true
            }
            _ => HARMLESS.iter().any(|start| option.starts_with(start.as_bytes())),
        };
        if !is_known {
            return Err(format!("{} may read or write other files", word.as_bstr()));
        }
    }
    Ok(files)
}

fn is_harmless_to_llvm(option: &[u8]) -> bool {
    let names_a_file =
        option.rsplit_once_str("=").is_some_and(|(_, value)| path_from(value).exists());
    !names_a_file && !SUSPECT_IN_LLVM_OPTION.iter().any(|word| option.contains_str(word))
}
