//! Makes native code objects of `amdgcnspirv` modules, outside a link.

use crate::args;
use crate::backend::{DeviceInput, DeviceLink, LinkSettings, amdgpu};
use crate::cache::Cache;
use crate::exec::{Executor, Memory};
use crate::graph::Plan;
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::runner::Runner;
use crate::sys::scheduler::{Scheduler, cores};
use crate::sys::scratch::Scratch;
use crate::target::{Arch, LlvmVersion, Target};
use crate::toolchain::Llvm;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Modules that may call each other, and the GPU whose code object they become.
pub struct Job {
    pub modules: Vec<DeviceInput>,
    pub gpu: Arch,
}

pub struct Lowerer<'a> {
    pub environment: &'a Environment,
    /// Where LLVM is, in place of what the environment says.
    pub llvm_bin: Option<PathBuf>,
    pub allow_undefined: bool,
    /// `OFFLINK_VERBOSE` counts, as it does not in a library.
    pub may_print: bool,
}

impl<'a> Lowerer<'a> {
    /// For a subcommand.
    pub fn new(environment: &'a Environment) -> Self {
        Self { environment, llvm_bin: None, allow_undefined: false, may_print: true }
    }

    /// Runs `jobs` in parallel and through the cache, and returns a code object for each.
    pub fn lower(&self, jobs: Vec<Job>) -> Result<Vec<Blob>> {
        let environment = self.environment;
        let options = args::from_environment(environment)?;
        let llvm = Llvm::for_spirv(environment, self.llvm_bin.clone().or(options.llvm_bin.clone()));

        let mut plan = Plan::default();
        for (number, job) in jobs.into_iter().enumerate() {
            self.add(&mut plan, job, number, &llvm)?;
        }

        let parent = options.scratch_dir.as_deref().unwrap_or(environment.temporary_directory());
        let scratch = &Scratch::new(parent, Path::new("lowered"))?;
        let verbose = self.may_print && options.verbose;
        let executor = Executor {
            runner: Runner { environment, scratch, dry_run: false, verbose },
            scheduler: &options.limit_jobs(Scheduler::fixed(cores())),
            cache: options
                .cache_dir
                .as_ref()
                .map(|directory| Cache::new(directory, options.cache_size)),
            launcher: &options.launcher,
            memory: Memory::default(),
        };
        executor.make_goals(&plan)
    }

    fn add(&self, plan: &mut Plan, job: Job, number: usize, llvm: &Llvm) -> Result<()> {
        let mut settings = LinkSettings::new(LlvmVersion::DEFAULT);
        settings.allow_undefined = self.allow_undefined;
        let mut link = DeviceLink::new(Target::amd_gpu(job.gpu.clone()), job.modules, settings);
        link.name = format!("{number}.{}", link.name);
        link.portable_inputs = (0..link.inputs.len()).collect();
        link.flags.opt_level = Some(3);

        let code_object = amdgpu::link(plan, link, llvm)?.image;
        plan.add_goal(job.gpu.to_string(), code_object);
        Ok(())
    }
}
