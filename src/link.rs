//! The whole link, stage by stage.

mod stages;

use crate::args::{Invocation, Options};
use crate::device;
use crate::explain::Explanation;
use crate::host::HostLink;
use crate::inputs::Inputs;
use crate::select::{self, Selection};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::report;

use crate::sys::runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::toolchain::{Clang, Linker};
use anyhow::Result;
use stages::Stages;
use std::mem::ManuallyDrop;

pub fn link(
    invocation: &Invocation,
    environment: &Environment,
    scheduler: &Scheduler,
    trace: &Trace,
) -> Result<()> {
    let Invocation { options, line, .. } = invocation;
    let host =
        (!options.emit_fatbin_only).then(|| HostLink::new(invocation, environment)).transpose()?;
    let host = host.as_ref();
    let linker = host.map(|host| &host.linker);

    if let Some(host) = host.filter(|host| host.is_all_there_is_to_do(None)) {
        return step_aside(invocation, environment, host, trace);
    }
    // The process is about to end, which unmaps thousands of files faster than we could.
    let inputs =
        &ManuallyDrop::new(trace.stage("find inputs", || Inputs::find(line, linker, scheduler))?);
    if let Some(host) = host.filter(|host| host.is_all_there_is_to_do(Some(inputs))) {
        return step_aside(invocation, environment, host, trace);
    }
    inputs.blame_changes(|| {
        let selection = &trace.stage("select", || {
            select(invocation, inputs, linker, caller_version(environment), scheduler)
        })?;
        let stages = Stages::new(invocation, environment, inputs, selection, scheduler, trace)?;
        stages.check_preconditions(host)?;
        report::diagnostics(&selection_warnings(selection, inputs, options), options.strict)?;

        let plan = &trace.stage("plan", || stages.plan(linker))?;
        let notices: Vec<_> = plan.notices.iter().map(Diagnostic::warning).collect();
        report::diagnostics(&notices, options.strict)?;
        let images = &trace.stage("device link", || stages.link_devices(plan, host))?;
        report::diagnostics(&device::warnings(plan, images, selection, inputs), options.strict)?;

        let packages = &trace.stage("package", || stages.packager().package(images))?;
        let mut warnings = Vec::new();
        if let Some(host) = host {
            let objects = &trace.stage("register", || stages.register(packages, host))?;
            trace.stage("host link", || {
                host.run(objects, packages, inputs, stages.runner(), &mut warnings)
            })?;
        } else {
            stages.emit_fat_binary(packages, &mut warnings)?;
        }
        Ok(report::diagnostics(&warnings, options.strict)?)
    })
}

/// What [`link`] would do.
pub fn explain(
    invocation: &Invocation,
    environment: &Environment,
    scheduler: &Scheduler,
) -> Result<Explanation> {
    let (trace, linker) =
        (Trace::start(), HostLink::new(invocation, environment).ok().map(|host| host.linker));
    let inputs = &Inputs::find(&invocation.line, linker.as_ref(), scheduler)?;
    inputs.first_problem().iter().for_each(report::warning);
    let selection =
        &select(invocation, inputs, linker.as_ref(), caller_version(environment), scheduler)?;
    report::diagnostics(&selection_warnings(selection, inputs, &invocation.options), false)?;
    let stages = Stages::new(invocation, environment, inputs, selection, scheduler, &trace)?;
    let plan = &stages.plan(linker.as_ref())?;
    let cache_uses = plan.jobs.iter().map(|job| stages.workshop().foresee(job)).collect();
    Ok(Explanation::new(inputs, selection, plan, cache_uses))
}

fn select<'a>(
    invocation: &Invocation,
    inputs: &'a Inputs,
    linker: Option<&Linker>,
    caller_version: Option<u32>,
    scheduler: &Scheduler,
) -> Result<Selection<'a>> {
    let Invocation { options, line, .. } = invocation;
    let flavor = linker.and_then(Linker::flavor_by_name);
    let live_objects =
        select::predict_live_objects(inputs, &line.symbols, flavor, options.archives, scheduler);

    // Images that the user brings replace all others.
    let groups = if options.overrides.is_empty() {
        select::group_by_target(inputs, &live_objects, &options.requested, scheduler)?
    } else {
        Vec::new()
    };
    Selection::new(inputs, live_objects, groups, caller_version)
}

fn selection_warnings(
    selection: &Selection,
    inputs: &Inputs,
    options: &Options,
) -> Vec<Diagnostic> {
    if !options.overrides.is_empty() {
        return Vec::new();
    }
    select::warnings(selection, inputs, &options.requested)
}

fn caller_version(environment: &Environment) -> Option<u32> {
    Clang::caller(environment)?.major
}

/// Replaces this process by the host linker, unless there is something to do after it.
fn step_aside(
    invocation: &Invocation,
    environment: &Environment,
    host: &HostLink,
    trace: &Trace,
) -> Result<()> {
    let (options, command) = (&invocation.options, &host.plain_command());
    if command.is_long() || options.time_trace.is_some() {
        let scratch = stages::scratch(invocation, environment)?;
        return trace.stage("host link", || {
            stages::runner_for(options, environment, &scratch).run(command)
        });
    }
    if options.verbose || options.dry_run {
        report::raw(&command.line());
    }
    if options.dry_run { Ok(()) } else { Err(runner::exec(command, environment)) }
}
