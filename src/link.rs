//! The whole link, stage by stage.

use crate::args::{Invocation, Options};
use crate::cache::Cache;
use crate::device::{self, LinkedImage, Workshop};
use crate::explain::Explanation;
use crate::host::{self, HostLink};
use crate::inputs::Inputs;
use crate::package::{Package, Packager};
use crate::plan::{self, Plan};
use crate::register::{Host, Registrar};
use crate::select::{self, Selection};
use crate::sys::command::Command;
use crate::sys::jobs::Jobs;
use crate::sys::report::{self, Hazards};
use crate::sys::runner::{self, Runner};
use crate::sys::scratch::Scratch;
use crate::sys::trace::Trace;
use crate::sys::{joined, rope, signals};
use crate::target::Triple;
use crate::toolchain::{Clang, Cuda, Llvm, Toolchain};
use anyhow::{Result, bail};
use std::path::Path;

pub fn link(invocation: &Invocation, jobs: &Jobs) -> Result<()> {
    let Invocation { options, line, .. } = invocation;
    let (trace, hazards) = (Trace::start(), Hazards::new(options.strict));
    let host_link = (!options.emit_fatbin_only).then(|| HostLink::new(invocation)).transpose()?;
    let linker = host_link.as_ref().map(|host_link| &host_link.linker);

    // With no device work to do, get out of the way.
    if let Some(host_link) =
        host_link.as_ref().filter(|link| line.is_query || link.has_registration(None))
    {
        return become_linker(&host_link.plain_command(), invocation, trace);
    }
    let inputs = trace.stage("find inputs", || Inputs::find(line, linker, jobs))?;
    let is_idle =
        !inputs.concern_devices() && options.overrides.is_empty() && options.explain.is_none();
    if let Some(host_link) =
        host_link.as_ref().filter(|link| is_idle || link.has_registration(Some(&inputs)))
    {
        return become_linker(&host_link.plain_command(), invocation, trace);
    }

    let flavor = linker.and_then(|linker| linker.flavor_by_name());
    let selection = trace.stage("select", || select::select(invocation, &inputs, flavor, jobs))?;
    let link = Link::new(invocation, &inputs, &selection, jobs, &trace)?;
    let result = link.run(host_link.as_ref(), &hazards);
    drop(link);
    save_trace(trace, invocation)?;
    // An input that changed explains any other failure.
    inputs.check_unchanged().and(result)
}

/// What [`link`] would do.
pub fn explain(invocation: &Invocation, jobs: &Jobs) -> Result<Explanation> {
    let (trace, linker) =
        (Trace::start(), HostLink::new(invocation).ok().map(|host_link| host_link.linker));
    let inputs = Inputs::find(&invocation.line, linker.as_ref(), jobs)?;
    inputs.first_problem().iter().for_each(report::warning);
    let selection = select::select(
        invocation,
        &inputs,
        linker.and_then(|linker| linker.flavor_by_name()),
        jobs,
    )?;
    select::report_hazards(&selection, &inputs, &invocation.options, &Hazards::new(false));
    let link = Link::new(invocation, &inputs, &selection, jobs, &trace)?;
    let plan = link.plan()?;
    let cache_uses = plan.jobs.iter().map(|job| link.workshop().foresee(job)).collect();
    Ok(Explanation::new(&inputs, &selection, &plan, cache_uses))
}

/// What the stages from planning on have in common.
struct Link<'a> {
    invocation: &'a Invocation,
    inputs: &'a Inputs,
    selection: &'a Selection<'a>,
    host: Triple,
    toolchain: Toolchain,
    scratch: Scratch,
    jobs: &'a Jobs,
    trace: &'a Trace,
}

impl<'a> Link<'a> {
    fn run(&self, host_link: Option<&HostLink>, hazards: &Hazards) -> Result<()> {
        let (Self { inputs, selection, trace, .. }, options) = (self, &self.invocation.options);
        self.check_preconditions(host_link)?;
        select::report_hazards(selection, inputs, options, hazards);
        hazards.check()?;

        let plan = trace.stage("plan", || self.plan())?;
        plan.notices.iter().for_each(report::warning);
        let images = trace.stage("device link", || self.link_devices(&plan, host_link))?;
        inputs.check_unchanged()?;
        device::report_hazards(&plan, &images, selection, inputs, hazards);
        hazards.check()?;

        let packages = trace.stage("package", || self.packager().package(&images))?;
        let Some(host_link) = host_link else { return self.emit_fat_binary(&packages, hazards) };
        let registrar = self.registrar(host_link.has_large_sections(&packages));
        let objects: Result<Vec<_>> =
            trace.stage("register", || packages.iter().map(|p| registrar.register(p)).collect());
        trace.stage("host link", || {
            host_link.run(&objects?, &packages, inputs, self.runner(), hazards)
        })?;
        Ok(hazards.check()?)
    }

    fn new(
        invocation: &'a Invocation,
        inputs: &'a Inputs,
        selection: &'a Selection,
        jobs: &'a Jobs,
        trace: &'a Trace,
    ) -> Result<Self> {
        let options = &invocation.options;
        let llvm = Llvm::new(options.llvm_bin.clone(), Clang::caller(), selection.producer);
        let toolchain = Toolchain { llvm, cuda: Cuda::new(options.cuda_path.clone()) };
        let (host, scratch) = (host::triple(invocation, inputs), scratch(invocation)?);
        Ok(Self { invocation, inputs, selection, host, toolchain, scratch, jobs, trace })
    }

    fn check_preconditions(&self, host_link: Option<&HostLink>) -> Result<()> {
        match (host_link, self.inputs.first_problem()) {
            (Some(host_link), _) if !self.invocation.options.dry_run => {
                host_link.linker.check_exists()
            }
            // There is no linker to report it.
            (None, Some(problem)) => bail!(problem),
            _ => Ok(()),
        }
    }

    fn plan(&self) -> Result<Plan> {
        let Self { invocation, inputs, selection, host, toolchain, scratch, jobs, .. } = self;
        plan::plan(&plan::Context { invocation, inputs, selection, host, toolchain, scratch, jobs })
    }

    fn link_devices(&self, plan: &Plan, host_link: Option<&HostLink>) -> Result<Vec<LinkedImage>> {
        let outcomes = self.workshop().run(plan);
        if let Some(format) = self.invocation.options.explain {
            let cache_uses = outcomes.iter().map(|outcome| outcome.cache_use.clone()).collect();
            Explanation::new(self.inputs, self.selection, plan, cache_uses)
                .print_during_link(format);
        }
        if outcomes.iter().any(device::Outcome::has_failed) {
            self.inputs.check_unchanged()?;
            host_link
                .filter(|_| self.inputs.first_problem().is_some())
                .map_or(Ok(()), |link| link.diagnose(self.runner()))?;
        }
        let mut images = device::conclude(plan, outcomes)?;
        images.extend(device::overrides(&self.invocation.options.overrides)?);
        Ok(images)
    }

    fn emit_fat_binary(&self, packages: &[Package], hazards: &Hazards) -> Result<()> {
        let output = self.invocation.line.output();
        match packages {
            [] => hazards.report(format_args!(
                "the inputs hold no device code, so {} is not written",
                output.display()
            )),
            [_] if self.invocation.options.dry_run => {}
            [package] => package.contents.publish(output, rope::PLAIN)?,
            [one, other, ..] => bail!(
                "--emit-fatbin-only writes one fat binary, but the inputs have {} and {} code",
                one.kind,
                other.kind
            ),
        }
        Ok(hazards.check()?)
    }

    fn runner(&self) -> Runner<'_> {
        runner_for(&self.invocation.options, &self.scratch)
    }

    fn workshop(&self) -> Workshop<'_> {
        let options = &self.invocation.options;
        // Who asks for the temporary files wants the tools to run.
        let cache = options
            .cache_dir
            .as_ref()
            .filter(|_| !options.save_temps)
            .map(|dir| Cache::new(dir, options.cache_size));
        Workshop {
            runner: Runner { launcher: &options.launcher, ..self.runner() },
            jobs: self.jobs,
            cache,
            trace: self.trace,
        }
    }

    fn packager(&self) -> Packager<'_> {
        Packager {
            options: &self.invocation.options,
            generation: self.selection.generation,
            offload_binary_version: self.selection.offload_binary_version(),
            cuda: &self.toolchain.cuda,
            runner: self.runner(),
        }
    }

    fn registrar(&self, has_large_sections: bool) -> Registrar<'_> {
        let (Options { portable, print_module, .. }, line) =
            (&self.invocation.options, &self.invocation.line);
        let (header, generation) = (self.inputs.machine, self.selection.generation);
        let host = Host {
            triple: &self.host,
            header,
            generation,
            is_relocatable: line.relocatable,
            has_large_sections,
        };
        Registrar {
            host,
            llvm: &self.toolchain.llvm,
            runner: self.runner(),
            portable: *portable,
            print_module: *print_module,
        }
    }
}

/// Replaces this process by the linker, unless a response file must be cleaned up after it.
fn become_linker(command: &Command, invocation: &Invocation, trace: Trace) -> Result<()> {
    let options = &invocation.options;
    if command.is_long() || options.time_trace.is_some() {
        let scratch = scratch(invocation)?;
        trace.stage("host link", || runner_for(options, &scratch).run(command))?;
        return save_trace(trace, invocation);
    }
    if options.verbose || options.dry_run {
        report::raw(&command.line());
    }
    if options.dry_run { Ok(()) } else { Err(runner::exec(command)) }
}

fn scratch(Invocation { options, line, .. }: &Invocation) -> Result<Scratch> {
    signals::watch()?;
    if options.save_temps {
        Ok(Scratch::kept(line.output()))
    } else {
        Scratch::new(options.scratch_dir.as_deref(), line.output())
    }
}

fn runner_for<'a>(options: &Options, scratch: &'a Scratch) -> Runner<'a> {
    Runner { scratch, dry_run: options.dry_run, verbose: options.verbose, launcher: &[] }
}

fn save_trace(trace: Trace, Invocation { options, line, .. }: &Invocation) -> Result<()> {
    match &options.time_trace {
        None => Ok(()),
        Some(path) if path != Path::new("") => trace.save(path, options.time_trace_granularity),
        Some(_) => trace
            .save(joined(line.output(), ".time-trace").as_ref(), options.time_trace_granularity),
    }
}
