//! All that a back end is told about one target's link.

use super::CompilerFlags;
use super::flags::reads_of_llvm_options;
use crate::format::Magic;
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads};
use crate::sys::blob::Blob;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::joined;
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::target::{LlvmVersion, Target};
use foldhash::HashSet;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct DeviceLink {
    pub target: Target,
    /// The names of this link's artifacts start with this: `amdgcn.gfx90a`, as upstream's do.
    pub name: String,
    pub inputs: Vec<DeviceInput>,
    /// The indices of those that are built for `amdgcnspirv`, in a link for an AMD GPU.
    pub portable_inputs: BTreeSet<usize>,
    pub flags: CompilerFlags,
    pub linker_args: LinkerArgs,
    pub settings: LinkSettings,
    /// The kernels and variables that CUDA's runtime will look up in the image.
    pub registered: HashSet<Box<[u8]>>,
    /// NVIDIA's device runtime, where only nvlink can tell whether the inputs use it.
    pub optional_device_runtime: Option<DeviceInput>,
    /// The program should get this target's code as PTX too, if the link can make any.
    pub wants_ptx: bool,
    /// An earlier plan divided this link among several tools, and one of them failed.
    pub has_failed_in_parts: bool,
}

/// One image to link.
#[derive(Clone)]
pub struct DeviceInput {
    /// What the user calls it: `libk.a(k.o)`.
    pub origin: String,
    pub bytes: Blob,
}

/// Arguments for a linker, and what they make it read.
#[derive(Clone)]
pub struct LinkerArgs {
    pub args: Vec<Arg>,
    pub reads: Reads,
    /// The files that they name or find may hold bitcode, which only some linkers read.
    pub may_have_bitcode: bool,
    /// The shared libraries among those files.
    pub shared_libraries: Vec<PathBuf>,
}

/// What is the same for every target of a link.
#[derive(Clone)]
pub struct LinkSettings {
    pub llvm_version: LlvmVersion,
    /// Bitcode stays bitcode, for OpenMP's JIT.
    pub embed_bitcode: bool,
    /// There is a cache that can hold lld's ThinLTO cache.
    pub has_cache: bool,
    /// The user will look at the temporary files.
    pub save_temps: bool,
    /// The image may refer to symbols that another image defines when it is loaded.
    pub allow_undefined: bool,
    /// The program being linked. Reports such as `-fsave-optimization-record`'s go beside it.
    pub host_output: PathBuf,
}

impl DeviceLink {
    /// A link with no flags or arguments.
    pub fn new(target: Target, inputs: Vec<DeviceInput>, settings: LinkSettings) -> Self {
        let name = sanitize(&format!("{}.{}", target.triple.cpu(), target.arch));
        let flags = CompilerFlags::default();
        Self {
            target,
            name,
            inputs,
            portable_inputs: BTreeSet::new(),
            flags,
            linker_args: LinkerArgs::none(),
            settings,
            registered: HashSet::default(),
            optional_device_runtime: None,
            wants_ptx: false,
            has_failed_in_parts: false,
        }
    }

    /// A link with the same flags, for a `part` of this one whose artifacts have names of their own.
    pub(super) fn without_inputs(&self, part: &str) -> Self {
        Self {
            name: self.artifact_name(part),
            flags: self.flags.clone(),
            linker_args: self.linker_args.clone(),
            ..Self::new(self.target.clone(), Vec::new(), self.settings.clone())
        }
    }

    /// The name for one of this link's artifacts.
    pub fn artifact_name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    pub fn image_name(&self) -> String {
        self.artifact_name("img")
    }

    pub fn has_input(&self, format: Magic) -> bool {
        self.inputs.iter().any(|input| input.format() == format)
    }

    /// Whether the result is to stay bitcode.
    pub fn embeds_bitcode(&self) -> bool {
        self.settings.embed_bitcode && self.has_input(Magic::Bitcode)
    }

    /// Adds the input at `index` to the plan, as a file whose name ends in `extension`.
    pub fn add_input(&self, plan: &mut Plan, index: usize, extension: &str) -> ArtifactId {
        let input = &self.inputs[index];
        plan.add_bytes(self.input_name(index, extension), input.bytes.clone(), input.origin.clone())
    }

    pub fn input_name(&self, index: usize, extension: &str) -> String {
        let input = &self.inputs[index];
        let mut name = self.artifact_name(&index.to_string());
        if self.settings.save_temps {
            // People want to know whose file they are looking at.
            let origin = sanitized_file_name(Path::new(&input.origin));
            name = format!("{name}-{}", origin.trim_end_matches('_').trim_end_matches(".o"));
        }
        format!("{name}.{extension}")
    }

    pub fn add_inputs(&self, plan: &mut Plan, extension: &str) -> Vec<ArtifactId> {
        (0..self.inputs.len()).map(|index| self.add_input(plan, index, extension)).collect()
    }

    /// The arguments that give an ELF linker all of `objects`. One archive costs far less to write
    /// and to open than a file for each.
    pub fn pass_objects(&self, plan: &mut Plan, objects: Vec<ArtifactId>) -> Vec<Arg> {
        if self.settings.save_temps {
            return objects.into_iter().map(Arg::input).collect();
        }
        let name = self.artifact_name("a");
        let archive = plan.add(Artifact::Archive { name, members: objects, has_index: false });
        vec![Arg::text("--whole-archive"), Arg::input(archive), Arg::text("--no-whole-archive")]
    }

    /// The user's linker arguments and LLVM options, for a linker that does LTO.
    pub fn lto_linker_args(&self) -> LinkerArgs {
        let mut all = self.linker_args.clone();
        for option in &self.flags.llvm_options {
            all.args.push(Arg::Text(joined("-plugin-opt=", option)));
        }
        all.reads = all.reads.and(reads_of_llvm_options(&self.flags.llvm_options));
        all
    }

    /// A warning for each of the user's `flags`, which no tool of this link can be given.
    pub fn unapplied(&self, flags: &[impl AsRef<OsStr>]) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for flag in flags {
            let flag = flag.as_ref().display();
            let message = format!("{flag} is not applied to the device link for {}", self.target);
            warnings.push(Diagnostic::warning(message));
        }
        warnings
    }
}

impl DeviceInput {
    pub fn format(&self) -> Magic {
        Magic::of(&self.bytes)
    }
}

impl LinkerArgs {
    pub fn none() -> Self {
        Self {
            args: Vec::new(),
            reads: Reads::only_arguments(),
            may_have_bitcode: false,
            shared_libraries: Vec::new(),
        }
    }

    /// The arguments that are neither a file nor a search directory.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.args.iter().filter_map(|arg| match arg {
            Arg::Text(text) => Some(text.as_bytes()),
            _ => None,
        })
    }
}

impl LinkSettings {
    /// The settings of a link for which the user has asked nothing special.
    pub fn new(llvm_version: LlvmVersion) -> Self {
        Self {
            llvm_version,
            embed_bitcode: false,
            has_cache: false,
            save_temps: false,
            allow_undefined: false,
            host_output: "a.out".into(),
        }
    }
}
