//! Replaces each `@file` on a command line with the arguments in that file.

use crate::format::response;
use crate::sys::path_from;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

const MAX_DEPTH: usize = 64;
/// Files that each name the next twice would otherwise take for ever.
const MAX_FILES: usize = 100_000;
const MAX_BYTES: usize = 128 << 20;

/// A response file that cannot be opened stays as an argument, for the linker to report.
pub fn expand_response_files(args: &[OsString]) -> Result<Vec<OsString>> {
    Ok(Expansion::of(args)?.args)
}

#[derive(Default)]
pub(super) struct Expansion {
    pub args: Vec<OsString>,
    /// A response file was a pipe, so nobody can read it after us.
    pub drained_a_pipe: bool,
    /// How many response files have been read, and their total size.
    files: usize,
    bytes: usize,
}

impl Expansion {
    pub fn of(args: &[OsString]) -> Result<Self> {
        let mut expansion = Self { args: Vec::with_capacity(args.len()), ..Self::default() };
        for arg in args {
            expansion.add(arg.clone(), 0)?;
        }
        Ok(expansion)
    }

    /// `depth` is the number of response files around `arg`.
    fn add(&mut self, arg: OsString, depth: usize) -> Result<()> {
        if let Some(path) = arg.as_bytes().strip_prefix(b"@").map(path_from)
            && let Ok(file) = File::open(path)
        {
            return self.add_file(file, path, depth + 1);
        }
        self.args.push(arg);
        Ok(())
    }

    fn add_file(&mut self, file: File, path: &Path, depth: usize) -> Result<()> {
        if !file.metadata().is_ok_and(|file| file.is_file()) {
            self.drained_a_pipe = true;
        }

        let name = path.display();
        let mut text = Vec::new();
        file.take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut text)
            .with_context(|| format!("cannot read the response file {name}"))?;

        self.files += 1;
        self.bytes += text.len();
        if depth > MAX_DEPTH {
            bail!("{name}: response files include themselves, or nest more than {MAX_DEPTH} deep");
        }
        if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            let mebibytes = MAX_BYTES >> 20;
            bail!("{name}: response files pass the limit of {MAX_FILES} files or {mebibytes} MiB");
        }

        for arg in response::parse(&text) {
            self.add(OsString::from_vec(arg), depth)?;
        }
        Ok(())
    }
}
