//! Makes the plan for a selection: turns the user's flags and libraries into typed arguments, and
//! calls a back end for each target.

mod cuda;
mod hip_driver;
mod host_archives;
mod host_program;
mod host_support;
mod image_contents;
mod libraries;
mod library_search;
mod pieces;
mod reads;

pub use hip_driver::{HipDriverLink, for_hip_driver};
pub use host_program::HostProgram;
pub use host_support::Borrowing;
pub use pieces::{Divider, FailedSplit};

use crate::args::Options;
use crate::backend::pieces::Division;
use crate::backend::{
    self, Backend, CompilerFlags, DeviceInput, DeviceLink, ForwardPtx, LinkSettings,
};
use crate::format::identify;
use crate::graph::{GoalId, Plan};
use crate::inputs::Inputs;
use crate::select::{Group, Selection};
use crate::sys::blob::Blob;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::environment::Environment;
use crate::target::{Family, LlvmVersion, OffloadKind, Target};
use crate::toolchain::{Clang, Toolchain};
use anyhow::{Context, Result};
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::Path;

/// A plan, and what each of its goals is for.
#[derive(Default)]
pub struct DevicePlan<'a> {
    pub graph: Plan,
    pub images: Vec<ImageGoal<'a>>,
    /// The fat binary that `fatbinary` makes of the CUDA images, if there are any.
    pub cuda_fatbinary: Option<GoalId>,
    /// The one that it makes of [`ForwardPtx::Parts`], if there are any.
    pub cuda_ptx_parts: Option<GoalId>,
    pub warnings: Vec<Diagnostic>,
}

/// One image that a runtime will be given.
pub struct ImageGoal<'a> {
    pub goal: GoalId,
    pub target: Target,
    pub kinds: BTreeSet<OffloadKind>,
    /// The images that it is linked from; `None` for one from `--override-image`.
    pub group: Option<&'a Group<'a>>,
    /// `None` unless the image is for a CPU device, and leaves symbols for the program to define.
    pub borrowing: Option<Borrowing>,
    /// `None` unless it is linked from bitcode for a GPU whose links can be divided.
    pub division: Option<Division>,
    pub ptx: ForwardPtx,
    /// A failure does not show that the inputs are at fault, until the whole link has failed too.
    pub is_tentative: bool,
}

pub fn plan<'a>(
    selection: &'a Selection,
    options: &Options,
    host: &HostProgram,
    toolchain: &Toolchain,
    divider: &Divider,
) -> Result<DevicePlan<'a>> {
    let settings = LinkSettings {
        embed_bitcode: options.embed_bitcode,
        has_cache: options.cache_dir.is_some() && !options.save_temps,
        save_temps: options.save_temps,
        host_output: host.line.output().into(),
        ..LinkSettings::new(selection.llvm_version)
    };

    let mut plan = DevicePlan::default();
    let mut used_names = HashSet::new();
    for group in &selection.groups {
        let inputs = device_inputs(group, host.inputs, options)?;
        let mut link = DeviceLink::new(group.target.clone(), inputs, settings.clone());
        link.flags = compiler_flags(&link, options);
        link.has_failed_in_parts = divider.failure_of(&group.target).is_some();
        link.portable_inputs = group.lowered_images().collect();
        if group.target.triple.family() == Some(Family::Nvptx) {
            cuda::describe_link(&mut link, group, selection, host.inputs, options);
        }
        // Two triples of one processor would otherwise share their files.
        while !used_names.insert(link.name.clone()) {
            link.name.push('_');
        }

        plan.add_link(group, link, options, host, toolchain, divider)
            .with_context(|| format!("cannot link for {}", group.target))?;
    }

    for (kind, path) in &options.overrides {
        plan.add_override(*kind, path)?;
    }
    cuda::add_fatbinaries(&mut plan, options, &toolchain.cuda)?;
    Ok(plan)
}

impl<'a> DevicePlan<'a> {
    fn add_link(
        &mut self,
        group: &'a Group,
        mut link: DeviceLink,
        options: &Options,
        host: &HostProgram,
        toolchain: &Toolchain,
        divider: &Divider,
    ) -> Result<()> {
        let scheduler = divider.scheduler;
        let graph = &mut self.graph;
        let llvm = &toolchain.llvm;
        let backend = Backend::choose(&group.target, &group.kinds);

        let mut library_dirs = backend.library_dirs(&group.target, toolchain);
        if backend == Backend::Cpu {
            library_dirs.last.extend(host.line.search_dirs.iter().cloned());
            library_dirs.sysroot = host.line.sysroot.clone();
        }
        let mut user_args = options.device_linker.for_target(&group.target);
        if matches!(backend, Backend::Nvptx | Backend::Spirv) {
            user_args = libraries::add_to_inputs(
                &mut link,
                &user_args,
                &library_dirs,
                Some(host.inputs),
                scheduler,
            )?;
        }
        link.linker_args =
            reads::linker_args(graph, &user_args, &group.target, &library_dirs, scheduler)?;
        if link.settings.has_cache && matches!(backend, Backend::Amdgpu | Backend::Cpu) {
            let named_by_images = library_search::reads_of_images(&link.inputs);
            link.linker_args.reads = link.linker_args.reads.and(named_by_images);
        }

        let mut borrowing = None;
        if backend == Backend::Spirv && group.target.triple.has("intel") {
            link.flags.llvm_options.extend(callers_spirv_options(llvm.environment()));
        }

        let division = divider.divide(graph, &mut link, backend, &user_args, &library_dirs)?;
        self.warnings
            .extend(division.as_ref().and_then(|division| divider.warning(&link, division)));
        let split = division.as_ref().filter(|division| division.is_split());

        let planned = match backend {
            Backend::Amdgpu if let Some(split) = split => {
                backend::pieces::amdgpu::link(graph, &link, split, llvm)?
            }
            Backend::Nvptx if let Some(split) = split => {
                backend::nvptx::pieces::link(graph, &link, split, toolchain)?
            }
            Backend::Amdgpu => backend::amdgpu::link(graph, link, llvm)?,
            Backend::Nvptx => backend::nvptx::link(graph, &link, toolchain)?,
            Backend::Spirv => backend::spirv::link(graph, &link, llvm)?,
            Backend::Sycl => backend::sycl::link(graph, &link, llvm)?,
            Backend::Cpu => {
                let support;
                (support, borrowing) = host.support_for(graph, &link, toolchain, scheduler)?;
                backend::cpu::link(graph, &link, support, llvm)?
            }
        };

        for warning in planned.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.images.push(ImageGoal {
            goal: graph.add_goal(group.target.to_string(), planned.image),
            target: group.target.clone(),
            kinds: group.kinds.clone(),
            group: Some(group),
            borrowing,
            division,
            ptx: planned.ptx,
            is_tentative: planned.is_tentative,
        });
        Ok(())
    }

    /// Adds an image that the user has linked already. It is a goal that takes no action.
    fn add_override(&mut self, kind: OffloadKind, path: &Path) -> Result<()> {
        let origin = path.display().to_string();
        let bytes = Blob::open(path)?;
        let target = identify::target(&bytes).with_context(|| origin.clone())?;

        let name = format!("override{}.img", self.images.len());
        let image = self.graph.add_bytes(name, bytes, origin);
        let goal = self.graph.add_goal(target.to_string(), image);
        self.images.push(ImageGoal {
            goal,
            target,
            kinds: [kind].into(),
            group: None,
            borrowing: None,
            division: None,
            ptx: ForwardPtx::None,
            is_tentative: false,
        });
        Ok(())
    }
}

/// The selected images, then the bitcode libraries that the user names for this target.
fn device_inputs(group: &Group, inputs: &Inputs, options: &Options) -> Result<Vec<DeviceInput>> {
    let mut device_inputs = Vec::with_capacity(group.images.len());
    for selected in group.images.iter().filter(|selected| !cuda::is_optional_runtime(selected)) {
        let origin = inputs.objects[selected.object].to_string();
        let bytes = cuda::linkable_bytes(selected.image).with_context(|| origin.clone())?;
        device_inputs.push(DeviceInput { origin, bytes });
    }

    let mut selectors = Vec::new();
    for triple in group.target.triple.spellings() {
        for kind in &group.kinds {
            selectors.push(format!("{kind}-{triple}-{}", group.target.arch));
        }
        selectors.push(triple);
    }
    for library in &options.bitcode_libraries {
        if selectors.contains(&library.selector) {
            let origin = library.path.display().to_string();
            device_inputs.push(DeviceInput { origin, bytes: Blob::open(&library.path)? });
        }
    }
    Ok(device_inputs)
}

fn compiler_flags(link: &DeviceLink, options: &Options) -> CompilerFlags {
    let mut given = options.legacy_flags.clone();
    given.extend(options.device_compiler.for_target(&link.target));

    let mut flags = CompilerFlags::parse(given);
    flags.ptxas_args = [options.ptxas_args.clone(), flags.ptxas_args].concat();
    flags.llvm_options.extend(options.llvm_options.iter().cloned());

    // Clang 19 and 20 pass on neither `-flto` nor `-v`. Their wrappers act as if they had.
    flags.lto |= !options.legacy_flags.is_empty();
    flags.verbose |= options.verbose && link.settings.llvm_version <= LlvmVersion(20);
    flags
}

/// Options such as `-mllvm -spirv-ext=` on the command line of the clang that called us. Clang 22
/// and 23 pass on no `-mllvm` for Intel's triple, though under LTO the link makes the SPIR-V.
fn callers_spirv_options(environment: &Environment) -> Vec<OsString> {
    if Clang::caller(environment).is_none() {
        return Vec::new();
    }

    let mut options = Vec::new();
    let mut args = environment.parent_arguments().into_iter();
    while let Some(arg) = args.next() {
        if arg == "-mllvm" {
            options.extend(args.next());
        } else if let Some(option) = arg.to_str().and_then(|arg| arg.strip_prefix("-mllvm=")) {
            options.push(option.into());
        }
    }
    options.retain(|option| backend::spirv::is_spirv_option(option));
    options
}
