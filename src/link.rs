//! The whole link, stage by stage. Each stage borrows what earlier ones made and returns a new
//! value, its diagnostics included. Only this module prints them.

mod attempt;
pub mod bypass;
pub mod hip_driver;
mod setup;
mod split_failures;
mod transcript;

use crate::args::{ExplainFormat, Invocation, Options};
use crate::exec::{self, Execution, Executor};
use crate::explain::Explanation;
use crate::graph::GoalId;
use crate::graph::Plan;
use crate::host::{HostLink, TableCheck};
use crate::inputs::{Convention, Inputs};
use crate::package::{self, CudaFatbinaries, FormatVersions, LinkedImage, Package};
use crate::plan::{self, DevicePlan, Divider, HostProgram};
use crate::register;
use crate::select::{self, LibrarySources, LiveObjects, Selection};
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::progress::Progress;
use crate::sys::report::{self, Reported};
use crate::sys::rope::Rope;
use crate::sys::runner::{self, Runner};
use crate::sys::scheduler::Scheduler;
use crate::sys::trace::Trace;
use crate::sys::{output, signals};
use crate::target::OffloadKind;
use crate::toolchain::{Clang, Linker, Toolchain};
use anyhow::{Result, bail};
use attempt::{Attempt, Ending};
use bypass::Bypass;
use setup::{find_toolchain, host_triple, make_executor, make_runner, make_scratch};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use transcript::Transcript;

pub fn link(
    invocation: &Invocation,
    environment: &Environment,
    scheduler: &Scheduler,
    trace: &Trace,
) -> Result<()> {
    let Invocation { options, line, .. } = invocation;

    // Find the host linker. Two options ask for no host link.
    let mut host = None;
    if !options.emit_fatbin_only && !options.sycl_device_link {
        host = Some(HostLink::new(invocation, environment)?);
    }

    // Some links are the host linker's alone. So is one that upstream's wrapper has handed on to
    // us, which shows by its registration object. `offlink run` reports such a bypass at its end.
    if let Some(host) = &host
        && (line.is_query || host.only_merges() || host.names_a_registration())
    {
        if host.names_a_registration() {
            Bypass::Upstream.record(line.output(), environment);
        }
        return link_host_only(invocation, host, environment, trace);
    }

    // Find the files that the host linker will read, and the device code in them. They are never
    // dropped, because the end of the process unmaps thousands of files faster than we could.
    let linker = host.as_ref().map(|host| &host.linker);
    let inputs = trace.stage("find inputs", || Inputs::find(line, linker, scheduler))?;
    let inputs = ManuallyDrop::new(inputs);
    if options.dry_run && host.is_some() {
        // No linker will run that could report these, and they may be where the device code is.
        let missing = inputs.missing().into_iter().map(Diagnostic::strict_warning).collect();
        Transcript::direct(options.strict).report(missing)?;
    }
    if let Some(bypass) = Bypass::behind_host_link(&invocation.role, &inputs, environment) {
        bypass.record(line.output(), environment);
    }

    let has_work = inputs.concern_devices()
        || !options.overrides.is_empty()
        || options.explain.is_some()
        || host.as_ref().is_some_and(|host| host.needs_help(&inputs));
    if let Some(host) = &host
        && (!has_work || host.has_a_registration(&inputs))
    {
        return link_host_only(invocation, host, environment, trace);
    }

    let mut backup = None;
    if let Some(host) = host.as_ref().filter(|_| inputs.include_output() && !options.dry_run) {
        backup = Some(host.back_up_output()?);
    }

    let result = link_offload(invocation, &inputs, host.as_ref(), environment, scheduler, trace);
    if result.is_err() {
        if let Some(host) = &host {
            host.undo_output(backup)?;
        }
        // An input that changed under us explains any other failure.
        inputs.check_unchanged()?;
    }
    result
}

/// The link of a program that has device code: predict the archive members, link, check the
/// output, and if the check finds a fault, link once more.
fn link_offload(
    invocation: &Invocation,
    inputs: &Inputs,
    host: Option<&HostLink>,
    environment: &Environment,
    scheduler: &Scheduler,
    trace: &Trace,
) -> Result<()> {
    let options = &invocation.options;
    let linker = host.map(|host| &host.linker);
    let scratch = make_scratch(invocation, environment)?;
    check_preconditions(inputs, linker, options)?;
    let mut executor = make_executor(options, environment, &scratch, scheduler);
    let runner = executor.runner;

    // Predict which archive members the host linker will extract.
    let predicted = trace.stage("predict", || predict(invocation, inputs, linker, &[], scheduler));
    let mut attempt = Attempt::new(predicted, Transcript::direct(options.strict));

    // Without a host link, nothing can belie the prediction.
    let Some(host) = host.filter(|_| !options.dry_run) else {
        let ending = link_once(invocation, inputs, host, &mut attempt, &mut executor, trace);
        return ending.into_result().map(drop);
    };

    if host.may_need_second_attempt(inputs) {
        // Ask the linker now if the output could not correct us later.
        if host.writes_only_once(inputs)
            || host.may_hide_undefined_symbols(inputs)
            || select::has_untraceable_member(inputs, &attempt.live_objects, scheduler)
        {
            trace.stage("ask the linker", || attempt.ask_first(host, inputs, runner));
        }
        if !host.writes_only_once(inputs) {
            attempt.transcript = Transcript::held(options.strict);
        }
    }

    let mut ending = link_once(invocation, inputs, Some(host), &mut attempt, &mut executor, trace);

    // If the output has kernels from a file that we did not know of, that file becomes an input.
    let mut all_inputs = None;
    if let Ending::Linked(check) = &ending {
        let files = host.ask_for_unnamed_files(check, inputs, runner);
        if !files.is_empty() {
            let line = &invocation.line;
            all_inputs = Some(inputs.with_unnamed_files(&files, line, &host.linker, scheduler)?);
        }
    }
    let inputs = all_inputs.as_ref().unwrap_or(inputs);

    if let Some(second) = attempt.review(&ending, host, inputs, runner, options.strict) {
        host.remove_output();
        attempt = second;
        ending = link_once(invocation, inputs, Some(host), &mut attempt, &mut executor, trace);
    }
    attempt.transcript.release();

    // What the check still finds is reported, and fails the link if a launch would fail.
    let diagnostics = match ending.into_result()? {
        Some(check) => {
            let answer = attempt.answer.unwrap_or_default();
            host.table_diagnostics(&check, &answer, inputs, runner)
        }
        None => Vec::from_iter(host.missing_output_warning()),
    };
    attempt.transcript.report(diagnostics)?;
    host.finish(inputs, &scratch)
}

fn link_once(
    invocation: &Invocation,
    inputs: &Inputs,
    host: Option<&HostLink>,
    attempt: &mut Attempt,
    executor: &mut Executor,
    trace: &Trace,
) -> Ending {
    run_stages(invocation, inputs, host, attempt, executor, trace)
        .unwrap_or_else(Ending::DeviceFailure)
}

/// The stages of one attempt. An error is one that other device code might not have.
fn run_stages(
    invocation: &Invocation,
    inputs: &Inputs,
    host: Option<&HostLink>,
    attempt: &mut Attempt,
    executor: &mut Executor,
    trace: &Trace,
) -> Result<Ending> {
    let Invocation { options, line, .. } = invocation;
    let Executor { runner, scheduler, .. } = *executor;
    let transcript = &mut attempt.transcript;

    // Group the images of the live objects by target.
    let live_objects = attempt.live_objects.clone();
    let linker = host.map(|host| &host.linker);
    let selection = trace.stage("select", || {
        select(invocation, inputs, linker, live_objects, runner.environment, scheduler)
    })?;
    transcript.report(selection_warnings(&selection, inputs, options))?;

    // Have a back end plan the actions for each target. Nothing runs yet.
    let toolchain = find_toolchain(options, inputs, &selection, runner.environment);
    let triple = host_triple(invocation, inputs);
    let program = HostProgram { triple: &triple, line, inputs, linker };
    let make_plan = |executor: &Executor, failed| {
        let divider = Divider::new(options, executor.cache.as_ref(), scheduler, failed);
        trace.stage("plan", || plan::plan(&selection, options, &program, &toolchain, &divider))
    };
    let mut plan = &make_plan(executor, &[])?;
    transcript.report(plan.warnings.clone())?;

    // Run the actions in parallel, through the cache.
    let mut execution = execute(&plan.graph, executor, options, trace);

    // A target that fails in parts is linked whole, so that any error is the whole link's.
    let failed_splits = split_failures::find(plan, &execution)?;
    let whole_plan;
    if !failed_splits.is_empty() {
        executor.remember(&execution);
        whole_plan = make_plan(executor, &failed_splits)?;
        plan = &whole_plan;
        execution = execute(&plan.graph, executor, options, trace);
        transcript.report(split_failures::warnings(&failed_splits, &execution))?;
    }

    if let Some(format) = options.explain {
        let mut explanation = Explanation::new(inputs, &selection, plan, executor, &execution);
        explanation.second_link = attempt.why_repeated.clone();
        add_explanation(&explanation, format, transcript);
    }

    inputs.check_unchanged()?;
    if execution.failure_status().is_some() {
        // A missing library often shows as an undefined device symbol. Let the host linker name it.
        if inputs.first_problem().is_some()
            && let Some(host) = host
        {
            host.diagnose(inputs, runner)?;
        }
        // So does a file that was not built for the target.
        for warning in select::expected_losses(&selection, inputs) {
            transcript.diagnostic(warning);
        }
        if transcript.is_held() {
            executor.remember(&execution);
        }
    }
    report_execution(&execution, transcript)?;
    let images = collect_images(plan, &execution);

    // Warn of what the images lack, and wrap them as their runtimes expect them.
    let mut warnings = package::launch_warnings(&images, &selection.live_objects, inputs);
    warnings.extend(package::compression_warnings(&images, options));
    transcript.report(warnings)?;
    let result_of = |goal: Option<GoalId>| execution.result(goal?);
    let cuda = CudaFatbinaries {
        linked: result_of(plan.cuda_fatbinary).unwrap_or_default(),
        ptx_parts: result_of(plan.cuda_ptx_parts).unwrap_or_default(),
    };
    let versions = FormatVersions::of(&selection);
    let mut packages = trace
        .stage("package", || package::package(&images, &cuda, versions, options, runner.scratch))?;

    if options.emit_fatbin_only {
        emit_fat_binary(&packages, line.output(), options, transcript)?;
        inputs.check_unchanged()?;
        return Ok(Ending::Done);
    }
    if options.sycl_device_link {
        packages = vec![package::only_sycl(packages)?];
    }

    // Write the objects that hand each package to its runtime when the program starts.
    let mut conventions = selection.conventions(inputs);
    conventions.extend(package::used_device_runtime(&images));
    let program = register::Host {
        triple: &triple,
        header: inputs.machine,
        llvm_version: selection.llvm_version,
        conventions,
        is_relocatable: line.relocatable || options.sycl_device_link,
        has_large_sections: host.is_some_and(|host| host.takes_large_sections(&packages)),
        kinds_with_entries: kinds_with_entries(&selection, inputs, options),
    };
    let registrations =
        trace.stage("register", || register(&packages, &program, options, &toolchain, executor))?;

    let Some(host) = host else {
        // This is --sycl-device-link, whose one object is the output.
        if !options.dry_run {
            output::publish(&Rope::from(Blob::open(&registrations[0])?), line.output())?;
        }
        inputs.check_unchanged()?;
        return Ok(Ending::Done);
    };

    // Link the host code with those objects.
    let mut command = host.offload_command(&registrations, &packages, inputs, runner.scratch)?;
    if attempt.forbids_folding {
        command.arg(host.no_folding_option());
    }
    let linked = trace.stage("host link", || link_host(host, command, runner, transcript));
    if let Err(error) = linked.and_then(|()| inputs.check_unchanged()) {
        if transcript.is_held() {
            executor.remember(&execution);
        }
        return Ok(Ending::HostFailure(error));
    }
    if !host.has_written_output() {
        return Ok(Ending::Done);
    }
    host.check_exports(&packages)?;

    // Compare the kernels that the output registers with those that were linked.
    let check =
        trace.stage("check", || TableCheck::new(line, inputs, &selection.live_objects, &images));
    if check.doubts_members() || check.folded.is_some() {
        executor.remember(&execution);
    }
    Ok(Ending::Linked(check))
}

/// What [`link`] would do: the same stages as far as the plan, which is only looked up in the cache.
pub fn explain(
    invocation: &Invocation,
    environment: &Environment,
    scheduler: &Scheduler,
) -> Result<Explanation> {
    let Invocation { options, line, .. } = invocation;
    let linker = HostLink::new(invocation, environment).ok().map(|host| host.linker);
    let linker = linker.as_ref();

    let inputs = &Inputs::find(line, linker, scheduler)?;
    if let Some(problem) = inputs.first_problem() {
        report::warning(problem);
    }
    let live_objects = predict(invocation, inputs, linker, &[], scheduler);
    let selection = select(invocation, inputs, linker, live_objects, environment, scheduler)?;
    let mut warnings = selection_warnings(&selection, inputs, options);
    warnings.extend(select::expected_losses(&selection, inputs));
    Transcript::direct(false).report(warnings)?;

    let toolchain = find_toolchain(options, inputs, &selection, environment);
    let program = HostProgram { triple: &host_triple(invocation, inputs), line, inputs, linker };
    let scratch = make_scratch(invocation, environment)?;
    let executor = make_executor(options, environment, &scratch, scheduler);
    let mut divider = Divider::new(options, executor.cache.as_ref(), scheduler, &[]);
    divider.explains = true;
    let plan = plan::plan(&selection, options, &program, &toolchain, &divider)?;

    let lookup = executor.look_up(&plan.graph);
    Ok(Explanation::new(inputs, &selection, &plan, &executor, &lookup))
}

/// Replaces this process by the host linker, unless something is left to do after it.
fn link_host_only(
    invocation: &Invocation,
    host: &HostLink,
    environment: &Environment,
    trace: &Trace,
) -> Result<()> {
    let options = &invocation.options;
    let command = host.plain_command();

    // Arguments that have reached us on a command line fit on the linker's, however long they are.
    let has_expanded_args =
        invocation.had_response_file && invocation.untouched.as_ref() != Some(&command.args);
    let needs_response_file = has_expanded_args && command.is_long();

    // A response file of ours must be removed afterwards, and a trace written.
    if needs_response_file || options.time_trace.is_some() {
        let scratch = make_scratch(invocation, environment)?;
        let runner = make_runner(options, environment, &scratch);
        return trace.stage("host link", || runner.run(&command));
    }

    if options.verbose || options.dry_run || host.is_probed_by_cmake(environment) {
        report::raw(&command.line());
    }
    if options.dry_run {
        return Ok(());
    }
    Err(runner::exec(&command, environment))
}

/// Runs the host linker on our terminal, unless its messages must be held back.
fn link_host(
    host: &HostLink,
    mut command: Command,
    runner: Runner,
    transcript: &mut Transcript,
) -> Result<()> {
    if !transcript.is_held() {
        return runner.run(&command);
    }

    host.keep_colours(&mut command);
    if let Some(output) = runner.capture(&command, Stdio::inherit())? {
        transcript.standard_output(output.stdout);
        transcript.standard_error(output.stderr);
        command.check(output.status)?;
    }
    Ok(())
}

/// The live objects of a link that asks for the symbols in `wanted`, besides those of its line.
fn predict(
    invocation: &Invocation,
    inputs: &Inputs,
    linker: Option<&Linker>,
    wanted: &[String],
    scheduler: &Scheduler,
) -> LiveObjects {
    let Invocation { options, line, .. } = invocation;
    let mut line = line.clone();
    line.symbols.undefined.extend(wanted.iter().map(|name| name.clone().into_bytes()));
    select::predict_live_objects(inputs, &line, linker, options.archives, scheduler)
}

fn select<'a>(
    invocation: &Invocation,
    inputs: &'a Inputs,
    linker: Option<&Linker>,
    mut live_objects: LiveObjects,
    environment: &Environment,
    scheduler: &Scheduler,
) -> Result<Selection<'a>> {
    let Invocation { options, line, .. } = invocation;
    let requested = &options.requested;
    let libraries =
        LibrarySources { device_linker: &options.device_linker, host_dirs: &line.search_dirs };
    let predict_with = |wanted: &[String]| predict(invocation, inputs, linker, wanted, scheduler);

    // Images that the user brings replace all others.
    let mut groups = Vec::new();
    while options.overrides.is_empty() {
        groups = select::group_by_target(inputs, &live_objects, requested, libraries, scheduler)?;
        let more = select::members_with_host_halves(&groups, &live_objects, predict_with);
        if more.is_empty() {
            break;
        }
        live_objects.extend(more);
    }

    let caller_version = Clang::caller(environment).and_then(|clang| clang.major);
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

/// Fails now on what would otherwise fail after the device link, or not be reported at all.
fn check_preconditions(inputs: &Inputs, linker: Option<&Linker>, options: &Options) -> Result<()> {
    if options.emit_fatbin_only && options.sycl_device_link {
        bail!("--sycl-device-link cannot be used with --emit-fatbin-only");
    }
    match linker {
        Some(_) if options.dry_run => Ok(()),
        Some(linker) => linker.check_exists(),
        None => match inputs.first_problem() {
            Some(problem) => bail!(problem),
            None => Ok(()),
        },
    }
}

fn execute<'p>(
    plan: &'p Plan,
    executor: &Executor,
    options: &Options,
    trace: &Trace,
) -> Execution<'p> {
    let execution = trace.stage("device link", || {
        // The progress lines would be torn by the commands that these options print.
        if options.verbose || options.dry_run {
            return executor.run(plan, &Progress::hidden());
        }
        let labels = plan.goals().map(|(_, goal)| goal.label.clone()).collect();
        Progress::during(labels, |progress| executor.run(plan, progress))
    });
    execution.add_to_trace(trace);
    execution
}

/// Shows what the tools printed, and fails if one of them did.
fn report_execution(execution: &Execution, transcript: &mut Transcript) -> Result<()> {
    // After a signal, the tools' failures are not news.
    signals::check()?;
    transcript.standard_output(execution.standard_output());
    for diagnostic in exec::diagnostics(execution) {
        transcript.diagnostic(diagnostic);
    }
    if let Some(status) = execution.failure_status() {
        bail!(Reported { status });
    }
    Ok(())
}

fn collect_images<'a>(plan: &'a DevicePlan, execution: &Execution) -> Vec<LinkedImage<'a>> {
    let mut images = Vec::new();
    for planned in &plan.images {
        let bytes = execution.result(planned.goal).unwrap_or_default();
        images.push(LinkedImage { planned, bytes });
    }
    images
}

fn kinds_with_entries(
    selection: &Selection,
    inputs: &Inputs,
    options: &Options,
) -> BTreeSet<OffloadKind> {
    let mut kinds: BTreeSet<_> = selection.entries(inputs).filter_map(|entry| entry.kind).collect();
    kinds.extend(selection.conventions(inputs).into_iter().filter_map(Convention::runtime));

    // The user's own device objects may belong to archive members whose entries we have not read.
    for group in &selection.groups {
        if !options.device_linker.for_target(&group.target).is_empty() {
            kinds.extend(&group.kinds);
        }
    }
    kinds
}

fn register(
    packages: &[Package],
    program: &register::Host,
    options: &Options,
    toolchain: &Toolchain,
    executor: &Executor,
) -> Result<Vec<PathBuf>> {
    let mut objects = Vec::new();
    for package in packages {
        if options.print_module {
            let _ = register::write_ir(package, program, std::io::stderr().lock());
        }
        let llvm = &toolchain.llvm;
        objects.push(register::write_object(package, program, options.portable, llvm, executor)?);
    }
    Ok(objects)
}

/// `--emit-fatbin-only`: the one package is the output.
fn emit_fat_binary(
    packages: &[Package],
    output: &Path,
    options: &Options,
    transcript: &mut Transcript,
) -> Result<()> {
    match packages {
        [] => {
            let output = output.display();
            let message = format!("the inputs hold no device code, so {output} is not written");
            Ok(transcript.report(vec![Diagnostic::strict_warning(message)])?)
        }
        [_] if options.dry_run => Ok(()),
        [package] => output::publish(&package.contents, output),
        [one, other, ..] => bail!(
            "--emit-fatbin-only writes one fat binary, but the inputs have {} and {} code",
            one.kind,
            other.kind
        ),
    }
}

fn add_explanation(explanation: &Explanation, format: ExplainFormat, transcript: &mut Transcript) {
    let text = explanation.render(format).into_bytes();
    match format {
        ExplainFormat::Text => transcript.standard_error(text),
        // No warning can get into the JSON on standard output.
        ExplainFormat::Json => transcript.standard_output(text),
    }
}
