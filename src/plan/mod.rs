//! The commands for each target, as plain data. A dry run, an explanation, a cache key and the
//! real run all read the same plan.

mod amdgpu;
mod cpu;
mod draft;
mod flags;
mod nvptx;
mod reads;
mod spirv;
mod sycl;

pub use spirv::{Route as SpirvRoute, is_left_for_the_driver};

use crate::args::Invocation;
use crate::inputs::{Inputs, ObjectId};
use crate::select::{Group, Selection};
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::scheduler::Scheduler;
use crate::sys::scratch::Scratch;
use crate::target::{Family, OffloadKind, Target};
use crate::toolchain::{Linker, Toolchain};
use anyhow::{Context as _, Result};
use draft::Draft;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

pub struct Plan {
    pub jobs: Vec<Job>,
    /// What the user should know about the choices made.
    pub notices: BTreeSet<String>,
}

/// The device link of one target.
pub struct Job {
    pub target: Target,
    pub kinds: BTreeSet<OffloadKind>,
    /// The objects whose images it links.
    pub objects: Vec<ObjectId>,
    /// The name of each of the job's files starts with this.
    pub stem: PathBuf,
    /// To be written before the commands run.
    pub files: Vec<Staged>,
    /// With none, the only input is the result.
    pub commands: Vec<Command>,
    pub output: PathBuf,
    pub reads: Reads,
    /// The last command is lld, which can be told how many threads it may use.
    pub ends_in_lld: bool,
    /// Where the commands keep lld's ThinLTO cache.
    pub thin_cache: Option<PathBuf>,
    /// LLVM's `opt`, if any member needs converting.
    pub converter: Option<PathBuf>,
}

pub struct Staged {
    pub path: PathBuf,
    pub form: Form,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The one member's bytes.
    Plain,
    /// Linked whole, so it needs no index.
    Archive,
    /// Searched, as a host library is.
    IndexedArchive,
}

#[derive(Clone)]
pub struct Member {
    /// What the user calls it: `libk.a(k.o)`.
    pub origin: String,
    pub bytes: Blob,
    /// It is ordinary bitcode that must become ThinLTO bitcode first.
    pub needs_summary: bool,
}

/// What the commands use besides their programs and the staged files.
pub enum Reads {
    Known {
        files: Vec<PathBuf>,
        tools: Vec<PathBuf>,
    },
    /// The job cannot be cached, for this reason.
    Unknown(String),
}

/// What every back end may consult.
pub struct Context<'a> {
    pub invocation: &'a Invocation,
    pub inputs: &'a Inputs,
    pub selection: &'a Selection<'a>,
    pub host: &'a crate::target::Triple,
    pub host_linker: Option<&'a Linker>,
    pub toolchain: &'a Toolchain<'a>,
    pub environment: &'a Environment,
    pub scratch: &'a Scratch,
    pub scheduler: &'a Scheduler,
}

pub fn plan(context: &Context) -> Result<Plan> {
    let mut plan = Plan { jobs: Vec::new(), notices: BTreeSet::new() };
    let mut stems = HashSet::new();
    for group in &context.selection.groups {
        let mut draft = Draft::new(context, group, stem(context.scratch, group, &mut stems))?;
        match group.target.triple.family() {
            _ if group.kinds.contains(&OffloadKind::Sycl) => sycl::plan(&mut draft),
            Some(Family::Amdgpu) => amdgpu::plan(&mut draft),
            Some(Family::Nvptx) => nvptx::plan(&mut draft),
            Some(Family::Spirv) => spirv::plan(&mut draft),
            Some(Family::Cpu) | None => cpu::plan(&mut draft),
        }
        .with_context(|| format!("cannot link for {}", group.target))?;
        plan.notices.extend(draft.notices);
        plan.jobs.push(draft.job);
    }
    Ok(plan)
}

/// `OUTPUT.amdgcn.gfx90a`, as upstream names it, made unique.
fn stem(scratch: &Scratch, group: &Group, used: &mut HashSet<String>) -> PathBuf {
    let Target { triple, arch } = &group.target;
    let mut name = crate::sys::scratch::sanitize(&format!("{}.{arch}", triple.cpu()));
    while !used.insert(name.clone()) {
        name.push('_');
    }
    scratch.file(&name)
}

impl Job {
    /// A guess at how long it takes, good enough to order jobs by.
    pub fn weight(&self) -> u64 {
        let weight = |member: &Member| {
            let needs_code_generation = member.bytes.starts_with(crate::format::bitcode::MAGIC);
            member.bytes.len() as u64 * if needs_code_generation { 1000 } else { 1 }
        };
        self.files.iter().flat_map(|file| &file.members).map(weight).sum()
    }
}

impl Staged {
    /// Members are named by number, so that no name of the build can reach the image.
    pub fn member_name(index: usize) -> String {
        format!("{index}.o")
    }
}
