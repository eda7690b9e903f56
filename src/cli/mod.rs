//! Picks the role from the name that we were started under, then from the first argument.

mod bundle;
mod cache;
mod check;
mod completions;
mod diff;
mod disassemble;
mod doctor;
mod explain;
mod extract;
mod inspect;
mod links;
mod old_clang;
mod pack;
mod printer;
mod prune;
mod run;
mod selection;
mod shim;

use crate::args::{self, Invocation, Role};
use crate::link::hip_driver;
use crate::sys::command::ToolFailure;
use crate::sys::environment::Environment;
use crate::sys::report::{self, Reported};
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use crate::sys::{escape, file_name, joined, signals};
use crate::toolchain::interception;
use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use printer::{Printer, print_json};
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

const WRAPPER: &str = "clang-linker-wrapper";
const PACKAGERS: [&str; 2] = ["llvm-offload-binary", "clang-offload-packager"];
/// The names under which compilers look for a linker: `ld`, and one for each `-fuse-ld=`.
const LINKERS: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];

const USAGE_ERROR: u8 = 2;
const CANNOT_PRINT: &str = "cannot write to standard output";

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
    Check(check::Args),
    Diff(diff::Args),
    Disassemble(disassemble::Args),
    Pack(pack::Args),
    Bundle(bundle::Args),
    Prune(prune::Args),
    Split(prune::split::Args),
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
    let result = dispatch(Path::new(&program), args.collect(), &Environment::read());
    signals::die_if_received();

    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error).into(),
    }
}

/// `program` is the path that we were started by.
fn dispatch(program: &Path, args: Vec<OsString>, environment: &Environment) -> Result<()> {
    let name = file_name(program);

    // LLVM's tools may have a triple before their name, and a version after it.
    if PACKAGERS.iter().any(|packager| name.contains(packager)) {
        old_clang::hand_back(&name, &args, environment)?;
        let mut pack_args = vec![OsString::from("pack")];
        pack_args.extend(pack::as_llvm_reads(&args)?);
        return subcommand(pack_args, environment);
    }
    if name.contains(WRAPPER) && !asks_about_offlink(&args) {
        old_clang::hand_back(&name, &args, environment)?;
        return link(Role::Wrapper, args, environment);
    }

    if name == interception::BUNDLER {
        return hip_driver::stand_in_for_bundler(&args, environment);
    }
    if name == interception::LLD && interception::is_link_of_run(program) {
        return hip_driver::stand_in_for_lld(&args, environment);
    }

    // Under a linker's name, even --version and --help are for the real linker.
    if !is_linker_name(&name) && (asks_about_offlink(&args) || looks_like_subcommand(&args[0])) {
        return subcommand(with_plain_help(args), environment);
    }
    if interception::is_link_of_run(program) {
        return link(Role::InterceptedLinker(name.into()), args, environment);
    }
    link(Role::Linker(name.into()), args, environment)
}

/// `ld`, `ld.gold` or `aarch64-linux-gnu-ld`.
fn is_linker_name(name: &str) -> bool {
    name.split('-').any(|part| part == "ld" || part.starts_with("ld."))
}

/// Whether the answer to `args` is our help or our version.
fn asks_about_offlink(args: &[OsString]) -> bool {
    match args {
        [] => true,
        [only] => matches!(only.to_str(), Some("--help" | "-h" | "--help-hidden" | "--version")),
        _ => false,
    }
}

/// A misspelt subcommand should get clap's suggestion, not a linker's "no such file".
fn looks_like_subcommand(arg: &OsStr) -> bool {
    let is_alphabetic = arg.as_encoded_bytes().iter().all(u8::is_ascii_alphabetic);
    is_alphabetic && (!Path::new(arg).is_file() || command().find_subcommand(arg).is_some())
}

/// LLVM's tools have `--help-hidden`. Our help hides nothing.
fn with_plain_help(mut args: Vec<OsString>) -> Vec<OsString> {
    for arg in &mut args {
        if arg == "--help-hidden" {
            *arg = "--help".into();
        }
    }
    args
}

fn link(role: Role, args: Vec<OsString>, environment: &Environment) -> Result<()> {
    // The jobserver is opened before any file, which could take the number of its closed pipe.
    let scheduler = Scheduler::from_environment(environment);
    let invocation = Invocation::parse(role, args, environment)?;
    let scheduler = invocation.options.limit_jobs(scheduler);

    let trace = Trace::start();
    let result = crate::link::link(&invocation, environment, &scheduler, &trace);

    // A failed link gets its trace too, but its own error comes first.
    let saved = save_trace(trace, &invocation);
    result.and(saved)
}

fn save_trace(trace: Trace, invocation: &Invocation) -> Result<()> {
    let options = &invocation.options;
    let Some(mut path) = options.time_trace.clone() else { return Ok(()) };
    if path.as_os_str().is_empty() {
        path = joined(invocation.line.output(), ".time-trace").into();
    }
    trace.save(&path, options.time_trace_granularity)
}

fn subcommand(mut args: Vec<OsString>, environment: &Environment) -> Result<()> {
    args.insert(0, "offlink".into());
    let cli = match parse_subcommand(args) {
        Ok(cli) => cli,
        Err(error) => return show_clap_message(&error),
    };

    match cli {
        Cli::Shim(args) => args.run(environment),
        Cli::Run(args) => args.run(environment),
        Cli::Doctor(args) => args.run(environment),
        Cli::Inspect(args) => args.run(environment),
        Cli::Extract(args) => args.run(environment),
        Cli::Check(args) => args.run(environment),
        Cli::Diff(args) => args.run(environment),
        Cli::Disassemble(args) => args.run(environment),
        Cli::Pack(args) => args.run(environment),
        Cli::Bundle(args) => args.run(environment),
        Cli::Prune(args) => args.run(environment),
        Cli::Split(args) => args.run(environment),
        Cli::Explain(args) => args.run(environment),
        Cli::Cache(args) => args.run(environment),
        Cli::Completions(args) => args.run(),
    }
}

fn parse_subcommand(args: Vec<OsString>) -> Result<Cli, clap::Error> {
    let matches = command().try_get_matches_from(args)?;
    Cli::from_arg_matches(&matches)
}

/// Clap returns its help and the version as errors too. Only a real error fails.
fn show_clap_message(error: &clap::Error) -> Result<()> {
    if !error.use_stderr() {
        return error.print().context(CANNOT_PRINT);
    }

    let text = error.render().to_string();
    match text.strip_prefix("error: ") {
        Some(message) => report::error_with_details(message.trim_end()),
        None => report::raw(text.as_bytes()),
    }
    Err(Reported { status: USAGE_ERROR }.into())
}

/// Tells the user, unless that has been done, and returns the exit status.
fn report_failure(error: &anyhow::Error) -> u8 {
    if let Some(Reported { status }) = error.downcast_ref() {
        return *status;
    }

    // In `offlink inspect | head`, the reader has simply seen enough.
    if let Some(error) = error.downcast_ref::<io::Error>()
        && error.kind() == io::ErrorKind::BrokenPipe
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

/// Does a subcommand's `work` on the user's files. Its outputs appear only if it succeeds.
fn with_files<T>(
    environment: &Environment,
    work: impl FnOnce(&mut Transaction, &Workers) -> Result<T>,
) -> Result<T> {
    let workers = Workers::new(environment);
    Transaction::run(&workers.spool, |transaction| work(transaction, &workers))
}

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
    out.write_all(bytes).context(CANNOT_PRINT)?;
    out.flush().context(CANNOT_PRINT)
}

fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}
