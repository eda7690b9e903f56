//! Picks the role from the name that we were started under, then from the first argument.

mod bundle;
mod cache;
mod completions;
mod doctor;
mod explain;
mod extract;
mod files;
mod inspect;
mod pack;
mod prune;
mod run;
mod shim;

use crate::args::{self, Invocation, Role};
use crate::sys::command::ToolFailure;
use crate::sys::environment::Environment;
use crate::sys::report::{self, Reported};
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::sys::{escape, file_name, joined, signals};
use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

const WRAPPER: &str = "clang-linker-wrapper";
const PACKAGERS: [&str; 2] = ["llvm-offload-binary", "clang-offload-packager"];

/// Links and registers the GPU code in host objects: a replacement for clang-linker-wrapper.
#[derive(Parser)]
#[command(name = "offlink", bin_name = "offlink", version, arg_required_else_help = true)]
#[command(override_usage = "offlink <COMMAND>\n       offlink [LINK-OPTION]... LINKER-ARGUMENT...")]
enum Cli {
    Shim(shim::Args),
    Run(run::Args),
    Doctor(doctor::Args),
    Inspect(inspect::Args),
    Extract(extract::Args),
    Pack(pack::Args),
    Bundle(bundle::Args),
    Prune(prune::Args),
    Explain(explain::Args),
    Cache(cache::Args),
    Completions(completions::Args),
}

fn command() -> clap::Command {
    Cli::command().after_help(args::help())
}

/// The `offlink` command. It is public only for the executable's sake.
pub fn main() -> ExitCode {
    signals::survive_truncated_inputs();
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_default();
    let result = dispatch(&file_name(Path::new(&program)), args.collect(), &Environment::read());
    signals::die_if_received();
    result.map_or_else(|error| explain_failure(&error).into(), |()| ExitCode::SUCCESS)
}

fn dispatch(name: &str, args: Vec<OsString>, environment: &Environment) -> Result<()> {
    let is_about_us = match &args[..] {
        [only] => ["--help", "-h", "--help-hidden", "--version"].iter().any(|word| only == word),
        args => args.is_empty(),
    };
    let is_linker = name.rsplit('-').any(|part| part == "ld" || part.starts_with("ld."));
    if PACKAGERS.iter().any(|packager| name.contains(packager)) {
        subcommand([vec!["pack".into()], pack::as_llvm_reads(&args)?].concat(), environment)
    } else if name.contains(WRAPPER) && !is_about_us {
        link(Role::Wrapper, args, environment)
    } else if !is_linker && (is_about_us || looks_like_subcommand(&args[0])) {
        subcommand(
            args.into_iter()
                .map(|arg| if arg == "--help-hidden" { "--help".into() } else { arg })
                .collect(),
            environment,
        )
    } else {
        link(Role::Linker(name.into()), args, environment)
    }
}

/// A misspelt subcommand should get clap's suggestion, not a linker's "no such file".
fn looks_like_subcommand(word: &OsString) -> bool {
    let is_word =
        word.to_str().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
    is_word && (!Path::new(word).is_file() || command().find_subcommand(word).is_some())
}

fn link(role: Role, args: Vec<OsString>, environment: &Environment) -> Result<()> {
    let scheduler = Scheduler::from_environment(environment);
    let invocation = Invocation::parse(role, args, environment)?;
    let options = &invocation.options;
    // A scheduler queues jobs itself, and this machine's cores are no limit to it.
    let scheduler = match options.jobs.or((!options.launcher.is_empty()).then_some(usize::MAX)) {
        Some(limit) => scheduler.with_limit(limit),
        None => scheduler,
    };
    let trace = Trace::start();
    let result = crate::link::link(&invocation, environment, &scheduler, &trace);
    match &options.time_trace {
        Some(path) => {
            let beside_output = joined(invocation.line.output(), ".time-trace");
            let path = if path == Path::new("") { beside_output.as_ref() } else { path.as_path() };
            result.and(trace.save(path, options.time_trace_granularity))
        }
        None => result,
    }
}

fn subcommand(args: Vec<OsString>, environment: &Environment) -> Result<()> {
    let matches =
        command().try_get_matches_from([OsString::from("offlink")].into_iter().chain(args));
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() => return error.print().context(CANNOT_PRINT),
        Err(error) => {
            let text = error.render().to_string();
            match text.strip_prefix("error: ") {
                Some(message) => report::error_with_details(message.trim_end()),
                None => report::raw(text.as_bytes()),
            }
            return Err(Reported { status: 2 }.into());
        }
    };
    match cli {
        Cli::Shim(args) => args.run(environment),
        Cli::Run(args) => args.run(environment),
        Cli::Doctor(args) => args.run(environment),
        Cli::Inspect(args) => args.run(environment),
        Cli::Extract(args) => args.run(environment),
        Cli::Pack(args) => args.run(environment),
        Cli::Bundle(args) => args.run(environment),
        Cli::Prune(args) => args.run(environment),
        Cli::Explain(args) => args.run(environment),
        Cli::Cache(args) => args.run(environment),
        Cli::Completions(args) => args.run(),
    }
}

/// Tells the user, unless that has been done, and returns the exit status.
fn explain_failure(error: &anyhow::Error) -> u8 {
    if let Some(Reported { status }) = error.downcast_ref() {
        return *status;
    }
    // `offlink inspect | head` has simply seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 128 + signal_hook::consts::SIGPIPE as u8;
    }

    if let Some(failure) = error.downcast_ref::<ToolFailure>() {
        report::error_with_details(&format!("{error:#}"));
        return failure.status;
    }
    report::error(format_args!("{error:#}"));
    1
}

const CANNOT_PRINT: &str = "cannot write to standard output";

/// Prints lines of text, with their control characters escaped.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    write_to_standard_output(&escape::lines(text.as_ref()))
}

/// Prints a path on a line of its own. A script that reads it gets its very bytes.
fn print_path(path: &Path) -> Result<()> {
    if io::stdout().is_terminal() {
        return print(escape::one_line(&path.to_string_lossy()) + "\n");
    }
    write_to_standard_output(joined(path, "\n").as_encoded_bytes())
}

/// Unlike `print!`, this does not panic when nobody reads.
fn write_to_standard_output(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).context(CANNOT_PRINT)
}

fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}
