//! Takes our options out of a command line, and notes what the rest says about inputs.
//! Every other word stays as it came.

mod coff;
mod gnu;
mod gnu_option;
mod line;
mod options;
mod table;

pub use gnu_option::takes_separate_value;
pub use line::{CommandLine, InputArg, InputFlags, SymbolOptions, Syntax};
pub use options::{ArchiveRule, ExplainFormat, Options};
pub use table::{from_environment, help};

use crate::format::response;
use crate::sys::environment::Environment;
use crate::sys::{file_name, path_from};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const MAX_RESPONSE_DEPTH: usize = 64;
const MAX_RESPONSE_FILES: usize = 100_000;
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// How we were started, as far as it matters to a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Wrapper,
    /// In place of the linker of this name.
    Linker(String),
}

pub struct Invocation {
    pub role: Role,
    pub options: Options,
    pub line: CommandLine,
    /// The arguments as given, if none of them was ours.
    pub untouched: Option<Vec<OsString>>,
}

impl Invocation {
    pub fn parse(role: Role, args: Vec<OsString>, environment: &Environment) -> Result<Self> {
        let words = expand_response_files(&args)?;
        let is_for_wrapper =
            words.iter().any(|word| word.as_bytes().starts_with(b"--linker-path="));
        let role = if is_for_wrapper { Role::Wrapper } else { role };
        let mut options = table::from_environment(environment)?;
        let (count, mut forwarded) = (words.len(), Vec::with_capacity(words.len()));
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            // lld has an option of this name too, and a plain linker line may mean that one.
            let is_shared = word == "--save-temps" && role != Role::Wrapper;
            if !table::apply(&word, &mut options)? || is_shared {
                let takes_value = takes_separate_value(word.as_bytes());
                forwarded.push(word);
                forwarded.extend(takes_value.then(|| words.next()).flatten());
            }
        }
        let untouched = (forwarded.len() == count).then_some(args);
        let mut line = CommandLine::parse(forwarded, syntax(&options));
        if line.syntax == Syntax::Coff {
            // `link.exe` searches the directories in `LIB` after those of `/libpath`.
            let list = environment.variable("LIB").unwrap_or_default();
            for directory in list.as_bytes().split(|&byte| byte == b';') {
                if !directory.is_empty() {
                    line.search_dirs.push(path_from(directory).into());
                }
            }
        }
        if role == Role::Wrapper {
            options.llvm_options.extend(line.llvm_options.iter().cloned());
        }
        Ok(Self { role, options, line, untouched })
    }
}

impl CommandLine {
    /// Parses a linker's arguments. They hold no response files, and none of our options.
    pub fn parse(args: Vec<OsString>, syntax: Syntax) -> Self {
        let line = match syntax {
            Syntax::Gnu => gnu::parse(&args),
            Syntax::Coff => coff::parse(&args),
        };
        Self { args, syntax, ..line }
    }
}

fn syntax(options: &Options) -> Syntax {
    let linker = options.linker_path.as_deref().map(file_name).unwrap_or_default();
    let is_link = linker.starts_with("lld-link") || ["link", "link.exe"].contains(&&*linker);
    let is_msvc = options.host_triple.as_ref().is_some_and(|host| host.has("msvc"));
    if is_link && options.host_triple.as_ref().is_none_or(|host| host.is_windows()) || is_msvc {
        Syntax::Coff
    } else {
        Syntax::Gnu
    }
}

/// Replaces each `@file` with its words. One that cannot be read stays, for the linker to report.
pub fn expand_response_files(args: &[OsString]) -> Result<Vec<OsString>> {
    let mut words = Vec::with_capacity(args.len());
    let mut open = vec![Vec::from(args).into_iter()];
    let (mut files, mut bytes) = (0, 0);
    while let Some(innermost) = open.last_mut() {
        let Some(word) = innermost.next() else {
            open.pop();
            continue;
        };
        let path = word.as_bytes().strip_prefix(b"@").map(path_from);
        let Some((path, file)) =
            path.and_then(|path| Some((path, std::fs::File::open(path).ok()?)))
        else {
            words.push(word);
            continue;
        };
        let mut text = Vec::new();
        std::io::copy(&mut std::io::Read::take(file, MAX_RESPONSE_BYTES as u64 + 1), &mut text)
            .with_context(|| format!("cannot read the response file {}", path.display()))?;
        (files, bytes) = (files + 1, bytes + text.len());
        if open.len() > MAX_RESPONSE_DEPTH {
            bail!(
                "{}: response files include themselves, or nest more than {MAX_RESPONSE_DEPTH} deep",
                path.display()
            );
        }
        if files > MAX_RESPONSE_FILES || bytes > MAX_RESPONSE_BYTES {
            let megabytes = MAX_RESPONSE_BYTES >> 20;
            bail!(
                "{}: response files pass the limit of {MAX_RESPONSE_FILES} files or {megabytes} MiB",
                path.display()
            );
        }
        let inner: Vec<_> = response::parse(&text).into_iter().map(OsString::from_vec).collect();
        open.push(inner.into_iter());
    }
    Ok(words)
}
