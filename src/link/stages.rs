//! Hands each stage from planning on what it needs.

use crate::args::{Invocation, Options};
use crate::cache::Cache;
use crate::device::{self, LinkedImage, Workshop};
use crate::explain::Explanation;
use crate::host::{self, HostLink};
use crate::inputs::Inputs;
use crate::package::{Package, Packager};
use crate::plan::{self, Plan};
use crate::register::{Host, Registrar};
use crate::select::Selection;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::sys::runner::Runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::scratch::Scratch;
use crate::sys::trace::Trace;
use crate::sys::{rope, signals};
use crate::target::Triple;
use crate::toolchain::{Clang, Cuda, Linker, Llvm, Toolchain};
use anyhow::{Result, bail};
use std::path::PathBuf;

pub struct Stages<'a> {
    invocation: &'a Invocation,
    inputs: &'a Inputs,
    selection: &'a Selection<'a>,
    host: Triple,
    toolchain: Toolchain<'a>,
    environment: &'a Environment,
    scratch: Scratch,
    scheduler: &'a Scheduler,
    trace: &'a Trace,
}

impl<'a> Stages<'a> {
    pub fn new(
        invocation: &'a Invocation,
        environment: &'a Environment,
        inputs: &'a Inputs,
        selection: &'a Selection,
        scheduler: &'a Scheduler,
        trace: &'a Trace,
    ) -> Result<Self> {
        let options = &invocation.options;
        let llvm = Llvm::new(
            environment,
            options.llvm_bin.clone(),
            Clang::caller(environment),
            selection.producer,
        );
        let toolchain = Toolchain { llvm, cuda: Cuda::new(environment, options.cuda_path.clone()) };
        let (host, scratch) = (host::triple(invocation, inputs), scratch(invocation, environment)?);
        Ok(Self {
            invocation,
            environment,
            inputs,
            selection,
            host,
            toolchain,
            scratch,
            scheduler,
            trace,
        })
    }

    pub fn check_preconditions(&self, host_link: Option<&HostLink>) -> Result<()> {
        match (host_link, self.inputs.first_problem()) {
            (Some(host_link), _) if !self.invocation.options.dry_run => {
                host_link.linker.check_exists()
            }
            // There is no linker to report it.
            (None, Some(problem)) => bail!(problem),
            _ => Ok(()),
        }
    }

    pub fn plan(&self, host_linker: Option<&Linker>) -> Result<Plan> {
        let Self { invocation, inputs, selection, host, toolchain, scratch, scheduler, .. } = self;
        plan::plan(&plan::Context {
            environment: self.environment,
            invocation,
            inputs,
            selection,
            host,
            host_linker,
            toolchain,
            scratch,
            scheduler,
        })
    }

    pub fn link_devices(
        &self,
        plan: &Plan,
        host_link: Option<&HostLink>,
    ) -> Result<Vec<LinkedImage>> {
        let outcomes = self.workshop().run(plan);
        if let Some(format) = self.invocation.options.explain {
            let cache_uses = outcomes.iter().map(|outcome| outcome.cache_use.clone()).collect();
            Explanation::new(self.inputs, self.selection, plan, cache_uses)
                .print_during_link(format);
        }
        self.inputs.check_unchanged()?;
        if outcomes.iter().any(device::Outcome::has_failed) {
            host_link
                .filter(|_| self.inputs.first_problem().is_some())
                .map_or(Ok(()), |link| link.diagnose(self.runner()))?;
        }
        let mut images = device::conclude(plan, outcomes)?;
        images.extend(device::overrides(&self.invocation.options.overrides)?);
        Ok(images)
    }

    /// The objects that register `packages` with their runtimes.
    pub fn register(&self, packages: &[Package], host_link: &HostLink) -> Result<Vec<PathBuf>> {
        let registrar = self.registrar(host_link.has_large_sections(packages));
        packages.iter().map(|package| registrar.register(package)).collect()
    }

    pub fn emit_fat_binary(
        &self,
        packages: &[Package],
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let output = self.invocation.line.output();
        match packages {
            [] => warnings.push(Diagnostic::strict_warning(format!(
                "the inputs hold no device code, so {} is not written",
                output.display()
            ))),
            [_] if self.invocation.options.dry_run => {}
            [package] => {
                package.contents.publish(output, rope::PLAIN)?;
                self.inputs.check_unchanged()?;
            }
            [one, other, ..] => bail!(
                "--emit-fatbin-only writes one fat binary, but the inputs have {} and {} code",
                one.kind,
                other.kind
            ),
        }
        Ok(())
    }

    pub fn runner(&self) -> Runner<'_> {
        runner_for(&self.invocation.options, self.environment, &self.scratch)
    }

    pub fn workshop(&self) -> Workshop<'_> {
        let options = &self.invocation.options;
        // Who asks for the temporary files wants the tools to run.
        let cache = options
            .cache_dir
            .as_ref()
            .filter(|_| !options.save_temps)
            .map(|dir| Cache::new(dir, options.cache_size));
        Workshop {
            runner: Runner { launcher: &options.launcher, ..self.runner() },
            scheduler: self.scheduler,
            cache,
            trace: self.trace,
        }
    }

    pub fn packager(&self) -> Packager<'_> {
        Packager {
            options: &self.invocation.options,
            llvm_version: self.selection.llvm_version,
            offload_binary_version: self.selection.offload_binary_version(),
            cuda: &self.toolchain.cuda,
            runner: self.runner(),
        }
    }

    fn registrar(&self, has_large_sections: bool) -> Registrar<'_> {
        let (Options { portable, print_module, .. }, line) =
            (&self.invocation.options, &self.invocation.line);
        let (header, llvm_version) = (self.inputs.machine, self.selection.llvm_version);
        let host = Host {
            triple: &self.host,
            header,
            llvm_version,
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

pub fn scratch(
    Invocation { options, line, .. }: &Invocation,
    environment: &Environment,
) -> Result<Scratch> {
    signals::watch()?;
    if !options.launcher.is_empty() {
        signals::allow_for_scheduler();
    }
    if options.save_temps {
        Ok(Scratch::kept(line.output()))
    } else {
        Scratch::new(
            options.scratch_dir.as_deref().unwrap_or(environment.temporary_directory()),
            line.output(),
        )
    }
}

pub fn runner_for<'a>(
    options: &Options,
    environment: &'a Environment,
    scratch: &'a Scratch,
) -> Runner<'a> {
    Runner {
        environment,
        scratch,
        dry_run: options.dry_run,
        verbose: options.verbose,
        launcher: &[],
    }
}
