//! The whole link, stage by stage. Each stage borrows what earlier ones made and returns a new
//! value, its diagnostics included. Only this file prints them.

use crate::args::{ExplainFormat, Invocation, Options};
use crate::cache::Cache;
use crate::exec::{self, Execution, Executor};
use crate::explain::Explanation;
use crate::host::{self, HostLink};
use crate::inputs::Inputs;
use crate::package::{self, FormatVersions, LinkedImage, Package};
use crate::plan::{self, DevicePlan, HostProgram};
use crate::register;
use crate::select::{self, Selection};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::progress::Progress;
use crate::sys::report::{self, Reported};
use crate::sys::runner::{self, Runner};
use crate::sys::scheduler::Scheduler;
use crate::sys::scratch::Scratch;
use crate::sys::trace::Trace;
use crate::sys::{rope, signals};
use crate::target::Triple;
use crate::toolchain::{Clang, Cuda, Linker, Llvm, Toolchain};
use anyhow::{Result, bail};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

pub fn link(
    invocation: &Invocation,
    environment: &Environment,
    scheduler: &Scheduler,
    trace: &Trace,
) -> Result<()> {
    let Invocation { options, line, .. } = invocation;

    // Find the host linker. With --emit-fatbin-only there is no host link.
    let mut host = None;
    if !options.emit_fatbin_only {
        host = Some(HostLink::new(invocation, environment)?);
    }
    if let Some(host) = &host
        && (line.is_query || host.names_a_registration())
    {
        return link_host_only(invocation, host, environment, trace);
    }

    // Find the files that the host linker will read, and the device code in them. They are never
    // dropped, because the end of the process unmaps thousands of files faster than we could.
    let linker = host.as_ref().map(|host| &host.linker);
    let inputs = trace.stage("find inputs", || Inputs::find(line, linker, scheduler))?;
    let inputs = ManuallyDrop::new(inputs);

    let has_device_work =
        inputs.concern_devices() || !options.overrides.is_empty() || options.explain.is_some();
    if let Some(host) = &host
        && (!has_device_work || host.has_a_registration(&inputs))
    {
        return link_host_only(invocation, host, environment, trace);
    }

    let result = link_offload(invocation, &inputs, host.as_ref(), environment, scheduler, trace);
    if result.is_err() {
        // An input that changed under us explains any other failure.
        inputs.check_unchanged()?;
    }
    result
}

/// The link of a program that has device code.
fn link_offload(
    invocation: &Invocation,
    inputs: &Inputs,
    host: Option<&HostLink>,
    environment: &Environment,
    scheduler: &Scheduler,
    trace: &Trace,
) -> Result<()> {
    let Invocation { options, line, .. } = invocation;
    let linker = host.map(|host| &host.linker);

    // Predict which archive members the host linker will extract, and group the images by target.
    let selection =
        trace.stage("select", || select(invocation, inputs, linker, environment, scheduler))?;
    let scratch = make_scratch(invocation, environment)?;
    check_preconditions(inputs, linker, options)?;
    report::diagnostics(&selection_warnings(&selection, inputs, options), options.strict)?;

    // Have a back end plan the actions for each target. Nothing runs yet.
    let toolchain = find_toolchain(options, &selection, environment);
    let triple = host_triple(invocation, inputs);
    let program = HostProgram { triple: &triple, line, inputs, linker };
    let plan =
        trace.stage("plan", || plan::plan(&selection, options, &program, &toolchain, scheduler))?;
    report::diagnostics(&plan.warnings, options.strict)?;

    // Run the actions in parallel, through the cache.
    let executor = make_executor(options, environment, &scratch, scheduler);
    let execution = trace.stage("device link", || execute(&plan, &executor, options));
    execution.add_to_trace(trace);
    if let Some(format) = options.explain {
        let explanation = Explanation::new(inputs, &selection, &plan, &executor, &execution);
        print_explanation(&explanation, format);
    }

    // A missing library often shows as an undefined device symbol. Let the host linker name it.
    inputs.check_unchanged()?;
    if execution.failure_status().is_some()
        && inputs.first_problem().is_some()
        && let Some(host) = host
    {
        host.diagnose(executor.runner)?;
    }
    let images = collect_images(&plan, &execution)?;

    // Warn of any kernel that is in no image, and wrap the images as their runtimes expect them.
    let mut warnings = package::launch_warnings(&images, &selection.live_objects, inputs);
    warnings.extend(package::compression_warnings(&images, options));
    report::diagnostics(&warnings, options.strict)?;
    let cuda_fatbinary = plan.cuda_fatbinary.and_then(|goal| execution.result(goal));
    let versions = FormatVersions::of(&selection);
    let packages = trace.stage("package", || {
        package::package(&images, cuda_fatbinary, versions, options, &scratch)
    })?;

    let Some(host) = host else {
        emit_fat_binary(&packages, line.output(), options)?;
        return inputs.check_unchanged();
    };

    // Write the objects that hand each package to its runtime when the program starts.
    let program = register::Host {
        triple: &triple,
        header: inputs.machine,
        llvm_version: selection.llvm_version,
        is_relocatable: line.relocatable,
        has_large_sections: host.takes_large_sections(&packages),
    };
    let registrations = trace
        .stage("register", || register(&packages, &program, options, &toolchain, &executor))?;

    // Link the host code with those objects.
    let warnings = trace
        .stage("host link", || host.run(&registrations, &packages, inputs, executor.runner))?;
    Ok(report::diagnostics(&warnings, options.strict)?)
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
    let selection = select(invocation, inputs, linker, environment, scheduler)?;
    report::diagnostics(&selection_warnings(&selection, inputs, options), false)?;

    let toolchain = find_toolchain(options, &selection, environment);
    let program = HostProgram { triple: &host_triple(invocation, inputs), line, inputs, linker };
    let plan = plan::plan(&selection, options, &program, &toolchain, scheduler)?;

    let scratch = make_scratch(invocation, environment)?;
    let executor = make_executor(options, environment, &scratch, scheduler);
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

    // A response file of ours must be removed afterwards, and a trace written.
    if command.is_long() || options.time_trace.is_some() {
        let scratch = make_scratch(invocation, environment)?;
        let runner = make_runner(options, environment, &scratch);
        return trace.stage("host link", || runner.run(&command));
    }

    if options.verbose || options.dry_run {
        report::raw(&command.line());
    }
    if options.dry_run {
        return Ok(());
    }
    Err(runner::exec(&command, environment))
}

fn select<'a>(
    invocation: &Invocation,
    inputs: &'a Inputs,
    linker: Option<&Linker>,
    environment: &Environment,
    scheduler: &Scheduler,
) -> Result<Selection<'a>> {
    let Invocation { options, line, .. } = invocation;
    let flavor = linker.and_then(Linker::flavor_by_name);
    let live_objects =
        select::predict_live_objects(inputs, &line.symbols, flavor, options.archives, scheduler);

    // Images that the user brings replace all others.
    let mut groups = Vec::new();
    if options.overrides.is_empty() {
        groups = select::group_by_target(inputs, &live_objects, &options.requested, scheduler)?;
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
    match linker {
        Some(_) if options.dry_run => Ok(()),
        Some(linker) => linker.check_exists(),
        None => match inputs.first_problem() {
            Some(problem) => bail!(problem),
            None => Ok(()),
        },
    }
}

fn execute<'p>(plan: &'p DevicePlan, executor: &Executor, options: &Options) -> Execution<'p> {
    // The progress lines would be torn by the commands that these options print.
    if options.verbose || options.dry_run {
        return executor.run(&plan.graph, &Progress::hidden());
    }
    let labels = plan.graph.goals().map(|(_, goal)| goal.label.clone()).collect();
    Progress::during(labels, |progress| executor.run(&plan.graph, progress))
}

/// Shows what the tools printed, and returns the images if all were made.
fn collect_images<'a>(plan: &'a DevicePlan, execution: &Execution) -> Result<Vec<LinkedImage<'a>>> {
    // After a signal, the tools' failures are not news.
    signals::check()?;
    report::standard_output(&execution.standard_output());
    for diagnostic in exec::diagnostics(execution) {
        report::diagnostic(&diagnostic);
    }
    if let Some(status) = execution.failure_status() {
        bail!(Reported { status });
    }

    let mut images = Vec::new();
    for planned in &plan.images {
        let bytes = execution.result(planned.goal).unwrap_or_default();
        images.push(LinkedImage { planned, bytes });
    }
    Ok(images)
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
fn emit_fat_binary(packages: &[Package], output: &Path, options: &Options) -> Result<()> {
    match packages {
        [] => {
            let output = output.display();
            let message = format!("the inputs hold no device code, so {output} is not written");
            Ok(report::diagnostics(&[Diagnostic::strict_warning(message)], options.strict)?)
        }
        [_] if options.dry_run => Ok(()),
        [package] => package.contents.publish(output, rope::PLAIN),
        [one, other, ..] => bail!(
            "--emit-fatbin-only writes one fat binary, but the inputs have {} and {} code",
            one.kind,
            other.kind
        ),
    }
}

fn print_explanation(explanation: &Explanation, format: ExplainFormat) {
    let text = explanation.render(format);
    match format {
        ExplainFormat::Text => report::raw(text.as_bytes()),
        // No warning can get into the JSON on standard output.
        ExplainFormat::Json => report::standard_output(text.as_bytes()),
    }
}

fn host_triple(invocation: &Invocation, inputs: &Inputs) -> Triple {
    match &invocation.options.host_triple {
        Some(triple) => triple.clone(),
        None => host::triple_of_inputs(invocation.line.syntax, inputs),
    }
}

fn find_toolchain<'a>(
    options: &Options,
    selection: &Selection,
    environment: &'a Environment,
) -> Toolchain<'a> {
    let caller = Clang::caller(environment);
    Toolchain {
        llvm: Llvm::new(environment, options.llvm_bin.clone(), caller, selection.producer),
        cuda: Cuda::new(environment, options.cuda_path.clone()),
    }
}

/// From here on there is something to clean up, so a signal must end the link in order.
fn make_scratch(invocation: &Invocation, environment: &Environment) -> Result<Scratch> {
    let Invocation { options, line, .. } = invocation;
    signals::watch()?;
    if !options.launcher.is_empty() {
        signals::allow_for_scheduler();
    }

    if options.save_temps {
        return Ok(Scratch::kept(line.output()));
    }
    let parent = options.scratch_dir.as_deref().unwrap_or(environment.temporary_directory());
    Scratch::new(parent, line.output())
}

fn make_runner<'a>(
    options: &Options,
    environment: &'a Environment,
    scratch: &'a Scratch,
) -> Runner<'a> {
    Runner { environment, scratch, dry_run: options.dry_run, verbose: options.verbose }
}

fn make_executor<'a>(
    options: &'a Options,
    environment: &'a Environment,
    scratch: &'a Scratch,
    scheduler: &'a Scheduler,
) -> Executor<'a> {
    // A user who asks for the temporary files wants the tools to run.
    let mut cache = None;
    if !options.save_temps
        && let Some(directory) = &options.cache_dir
    {
        cache = Some(Cache::new(directory, options.cache_size));
    }

    let runner = make_runner(options, environment, scratch);
    Executor { runner, scheduler, cache, launcher: &options.launcher, memory: <_>::default() }
}
