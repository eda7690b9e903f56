//! Takes our options out of a command line, and notes what the rest says about the link.
//! Every other argument stays as it came.

mod coff;
mod gnu;
mod gnu_option;
mod gnu_option_names;
mod hip_driver;
mod line;
mod options;
mod own_options;
mod response_files;
mod table;
#[cfg(test)]
mod tests;

pub use gnu_option::takes_separate_value;
pub use hip_driver::{BundlerArgs, LldArgs};
pub use line::{CommandLine, InputArg, InputFlags, Syntax};
pub use options::{ArchiveRule, DeviceArgs, ExplainFormat, Options};
pub use own_options::{from_environment, help};
pub use response_files::expand_response_files;

use crate::sys::environment::Environment;
use crate::sys::{file_name, path_from};
use crate::toolchain::interception;
use anyhow::Result;
use response_files::Expansion;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// How we were started, as far as it matters to a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Wrapper,
    /// In place of the linker of this name.
    Linker(String),
    /// The same, but in a build under `offlink run`, which has not asked for offlink.
    InterceptedLinker(String),
}

pub struct Invocation {
    pub role: Role,
    pub options: Options,
    pub line: CommandLine,
    /// The arguments as given, with their response files, if the host linker can be given the same.
    pub untouched: Option<Vec<OsString>>,
    /// Whether some arguments were in a response file, and so may not fit on a command line.
    pub had_response_file: bool,
}

impl Invocation {
    pub fn parse(role: Role, args: Vec<OsString>, environment: &Environment) -> Result<Self> {
        let Expansion { args: expanded, drained_a_pipe, .. } = Expansion::of(&args)?;
        let expanded_count = expanded.len();
        let had_response_file = expanded != args;

        // Only the wrapper has this option, so it decides the role under any name.
        let names_linker = expanded.iter().any(|arg| arg.as_bytes().starts_with(b"--linker-path="));
        let mut role = if names_linker { Role::Wrapper } else { role };

        let mut options = own_options::from_environment(environment)?;
        let mut forwarded = take_own_options(expanded, &role, &mut options)?;
        if let Role::InterceptedLinker(name) = &mut role
            && name == interception::GCC_LINKER
        {
            *name = take_gcc_linker_name(&mut forwarded);
        }
        if role == Role::Wrapper && options.verbose {
            drop_bundler_verbose(&mut forwarded);
        }
        let is_untouched = forwarded.len() == expanded_count && !drained_a_pipe;
        let untouched = if is_untouched { Some(args) } else { None };

        let mut line = CommandLine::parse(forwarded, host_syntax(&options));
        if line.syntax == Syntax::Coff {
            line.search_dirs.extend(coff_library_directories(environment));
        }

        // The wrapper's `-mllvm` is meant for the device links too.
        if role == Role::Wrapper {
            options.llvm_options.extend_from_slice(&line.llvm_options);
        }
        Ok(Self { role, options, line, untouched, had_response_file })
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

/// Applies our options, and returns the other arguments, which are the host linker's.
fn take_own_options(
    args: Vec<OsString>,
    role: &Role,
    options: &mut Options,
) -> Result<Vec<OsString>> {
    let mut forwarded = Vec::with_capacity(args.len());
    let mut args = args.into_iter();

    while let Some(arg) = args.next() {
        let is_ours = own_options::apply(&arg, options)?;
        // lld has an option of this name too, and a plain linker's command line may mean that one.
        let is_also_for_linker = arg == "--save-temps" && *role != Role::Wrapper;
        if is_ours && !is_also_for_linker {
            continue;
        }

        // The value of a linker's option is never one of our options, whatever it looks like.
        let value_follows = takes_separate_value(arg.as_bytes());
        forwarded.push(arg);
        if value_follows && let Some(value) = args.next() {
            forwarded.push(value);
        }
    }
    Ok(forwarded)
}

/// Takes out each `-fuse-ld=`, as GCC does for a real linker, and returns the name that the last gives.
fn take_gcc_linker_name(args: &mut Vec<OsString>) -> String {
    let mut name = String::from("ld");
    args.retain(|arg| {
        let Some(flavor) = arg.as_bytes().strip_prefix(b"-fuse-ld=") else { return true };
        name = format!("ld.{}", String::from_utf8_lossy(flavor));
        false
    });
    name
}

/// With `-v`, clang ends the wrapper's arguments with the bundler's option for verbosity
/// (`addOffloadCompressArgs`). GNU ld would take that as its own and list each library file that it
/// fails to open, and autoconf would take those for the compiler's libraries.
fn drop_bundler_verbose(args: &mut Vec<OsString>) {
    args.pop_if(|last| last == "--verbose" || last == "-verbose");
}

fn host_syntax(options: &Options) -> Syntax {
    let linker = options.linker_path.as_deref().map(file_name).unwrap_or_default();
    let is_coff_linker = linker.starts_with("lld-link") || linker == "link" || linker == "link.exe";

    let is_coff = match &options.host_triple {
        Some(host) => host.has("msvc") || (is_coff_linker && host.is_windows()),
        None => is_coff_linker,
    };
    if is_coff { Syntax::Coff } else { Syntax::Gnu }
}

/// `link.exe` searches the directories in `LIB` after those of `/libpath`.
fn coff_library_directories(environment: &Environment) -> Vec<PathBuf> {
    let list = environment.variable("LIB").unwrap_or_default();
    let entries = list.as_bytes().split(|&byte| byte == b';');
    entries.filter(|entry| !entry.is_empty()).map(|entry| path_from(entry).into()).collect()
}
