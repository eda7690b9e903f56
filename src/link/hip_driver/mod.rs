//! A link by HIP's old driver, which runs no linker wrapper. Under `offlink run` it starts offlink
//! in place of two other tools:
//!
//! ```text
//! clang-offload-bundler -unbundle   twice for each object    done here, without starting LLVM
//! lld                               for each GPU in turn     postponed
//! clang-offload-bundler             once                     runs the postponed links at once
//! ```
//!
//! The links keep the driver's options and inputs, so the device code is the same. They are actions
//! of a plan, and so get the cache, the launcher and our messages. What is not understood goes to
//! the real tool.

mod check;
mod listing;
mod postponed;
mod unbundle;

use super::setup::{make_executor, make_scratch};
use super::transcript::Transcript;
use super::{execute, report_execution};
use crate::args::{BundlerArgs, ExplainFormat, Invocation, LldArgs, Role};
use crate::explain;
use crate::format::Magic;
use crate::plan::{self, HipDriverLink};
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::rope::Rope;
use crate::sys::runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::toolchain::interception::{BUNDLER, LLD};
use crate::toolchain::{ListingView, tool_of_clang};
use anyhow::Result;
use listing::DriverListing;
use std::ffi::OsString;
use std::path::PathBuf;

pub fn stand_in_for_lld(args: &[OsString], environment: &Environment) -> Result<()> {
    if let Some(lld) = LldArgs::parse(args)
        && !is_compile(&lld, environment)
        && DriverListing::ask(environment, ListingView::AsItRuns).is_served()
    {
        return postponed::write(args, &lld.output);
    }
    run_real_tool(LLD, args, environment)
}

pub fn stand_in_for_bundler(args: &[OsString], environment: &Environment) -> Result<()> {
    let bundler = BundlerArgs::parse(args);
    if bundler.unbundles {
        if let Some(parts) = unbundle::split_object(&bundler) {
            return unbundle::write(&parts, &bundler.outputs);
        }
    } else if bundler.inputs.iter().any(|input| postponed::read(input).is_some()) {
        link_postponed(&bundler, environment)?;
    }
    run_real_tool(BUNDLER, args, environment)
}

/// Whether the driver that starts this host link has run the real lld for its GPUs.
pub(super) fn has_linked_by_itself(environment: &Environment) -> bool {
    if !environment.parent_arguments().iter().any(|arg| arg == "-fgpu-rdc") {
        return false;
    }
    let listing = DriverListing::ask(environment, ListingView::AsItRuns);
    listing.runs_lld && !listing.is_served()
}

/// Without `-fgpu-rdc`, a compile runs lld too, only to make a code object of machine code.
fn is_compile(lld: &LldArgs, environment: &Environment) -> bool {
    let is_machine_code =
        |input: &PathBuf| Blob::open(input).is_ok_and(|bytes| Magic::of(&bytes) == Magic::Elf);
    environment.parent_arguments().iter().any(|arg| arg == "-c")
        || lld.inputs.iter().all(is_machine_code)
}

fn run_real_tool(name: &str, args: &[OsString], environment: &Environment) -> Result<()> {
    let mut command = Command::new(tool_of_clang(environment, name)?);
    command.args(args);
    Err(runner::exec(&command, environment))
}

/// Replaces each input of the bundler that is a postponed link by its code object.
fn link_postponed(bundler: &BundlerArgs, environment: &Environment) -> Result<()> {
    // The jobserver is opened before any file that stays open.
    let scheduler = Scheduler::from_environment(environment);

    // The host link is still to come, but its arguments have our options and the user's files.
    let listing = DriverListing::ask(environment, ListingView::WithoutOfflink);
    let invocation =
        Invocation::parse(Role::Linker("ld".into()), listing.host_args(), environment)?;
    let options = &invocation.options;
    let scheduler = options.limit_jobs(scheduler);

    let links = postponed::links(bundler, &listing);
    let plan = plan::for_hip_driver(&links, &tool_of_clang(environment, LLD)?, &scheduler)?;

    let scratch = make_scratch(&invocation, environment)?;
    let executor = make_executor(options, environment, &scratch, &scheduler);
    let execution = execute(&plan, &executor, options, &Trace::start());

    let mut transcript = Transcript::direct(options.strict);
    if options.explain == Some(ExplainFormat::Text) {
        transcript.standard_error(explain::of_goals(&executor, &execution).into_bytes());
    }
    report_execution(&execution, &mut transcript)?;

    let mut linked = Vec::new();
    for (link, (goal, _)) in links.iter().zip(plan.goals()) {
        linked.push(CodeObject { link, bytes: execution.result(goal).unwrap_or_default() });
    }
    let linker = listing.host_linker();
    transcript.report(check::launch_warnings(&linked, &invocation, linker.as_ref(), &scheduler))?;

    for CodeObject { link, bytes } in linked {
        Rope::from(bytes).save(&link.lld.output)?;
    }
    Ok(())
}

struct CodeObject<'a> {
    link: &'a HipDriverLink,
    bytes: Blob,
}
