//! Makes the services that the stages of a link use, as the options ask for them.

use crate::args::{Invocation, Options};
use crate::cache::Cache;
use crate::exec::{Executor, Memory};
use crate::host;
use crate::inputs::Inputs;
use crate::select::Selection;
use crate::sys::environment::Environment;
use crate::sys::runner::Runner;
use crate::sys::scheduler::Scheduler;
use crate::sys::scratch::Scratch;
use crate::sys::{file_name, signals};
use crate::target::Triple;
use crate::toolchain::{Clang, Cuda, IfMissing, Llvm, Toolchain};
use anyhow::Result;

pub fn host_triple(invocation: &Invocation, inputs: &Inputs) -> Triple {
    match &invocation.options.host_triple {
        Some(triple) => triple.clone(),
        None => host::triple_of_inputs(invocation.line.syntax, inputs),
    }
}

pub fn find_toolchain<'a>(
    options: &Options,
    inputs: &Inputs,
    selection: &Selection,
    environment: &'a Environment,
) -> Toolchain<'a> {
    let caller = Clang::caller(environment);
    let llvm = Llvm::new(environment, options.llvm_bin.clone(), caller, selection.producer);
    let mut cuda = Cuda::new(environment, options.cuda_path.clone());
    let mut libraries = inputs.libraries.iter().map(|library| &library.path);
    cuda.runtime_library = libraries.find(|path| file_name(path).starts_with("libcudart")).cloned();

    let if_missing = if options.dry_run { IfMissing::Assume } else { IfMissing::Fail };
    Toolchain { llvm: llvm.if_missing(if_missing), cuda: cuda.if_missing(if_missing) }
}

/// From here on there is something to clean up, so a signal must end the link in order.
pub fn make_scratch(invocation: &Invocation, environment: &Environment) -> Result<Scratch> {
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

pub fn make_runner<'a>(
    options: &Options,
    environment: &'a Environment,
    scratch: &'a Scratch,
) -> Runner<'a> {
    Runner { environment, scratch, dry_run: options.dry_run, verbose: options.verbose }
}

pub fn make_executor<'a>(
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
    Executor { runner, scheduler, cache, launcher: &options.launcher, memory: Memory::default() }
}
