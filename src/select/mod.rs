//! Decides which image goes to which target, and keeps the reason.

mod device_references;
mod host;
mod llvm_version;
mod targets;
mod warnings;

pub use warnings::{MissingKernels, warnings};

use crate::args::{ArchiveRule, Invocation};
use crate::inputs::{DeviceImage, InputStep, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use crate::target::{LlvmVersion, OffloadKind, Target};
use crate::toolchain::{Flavor, Linker};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub enum Reason {
    Named,
    WholeArchive,
    /// The host link needs this symbol, for that object or else for the command line.
    Host {
        symbol: Vec<u8>,
        by: Option<ObjectId>,
    },
    /// Only device code needs it.
    Device {
        symbol: Vec<u8>,
        by: ObjectId,
    },
    /// We cannot tell whether it is needed.
    Fallback(String),
    AllMembers,
}

/// Objects with device code, in the order of the line, and why each is taken.
type LiveObjects = BTreeMap<ObjectId, Reason>;

pub struct SelectedImage<'a> {
    pub object: ObjectId,
    pub image: &'a DeviceImage,
    pub reason: Reason,
}

/// The images that become one linked image.
pub struct Group<'a> {
    pub target: Target,
    /// The runtimes that get the result.
    pub kinds: BTreeSet<OffloadKind>,
    pub images: Vec<SelectedImage<'a>>,
}

pub struct Selection<'a> {
    /// From the greatest target down, as upstream orders them.
    pub groups: Vec<Group<'a>>,
    /// The objects with device code that the host link takes.
    pub live_objects: LiveObjects,
    pub llvm_version: LlvmVersion,
    /// The newest LLVM that made any of them.
    pub producer: Option<u32>,
}

pub fn select<'a>(
    invocation: &Invocation,
    inputs: &'a Inputs,
    linker: Option<&Linker>,
    caller_version: Option<u32>,
    scheduler: &Scheduler,
) -> Result<Selection<'a>> {
    let taken =
        taken_by_host(invocation, inputs, linker.and_then(Linker::flavor_by_name), scheduler);
    let options = &invocation.options;
    // Images that the user brings replace all others.
    let mut groups = match options.overrides.is_empty() {
        true => targets::group(inputs, &taken, &options.requested)?,
        false => Vec::new(),
    };
    for group in &mut groups {
        device_references::add_needed(group, inputs, &taken, scheduler)?;
    }
    let (llvm_version, producer) = llvm_version::agree(inputs, &taken, &groups, caller_version)?;
    Ok(Selection { groups, live_objects: taken, llvm_version, producer })
}

fn taken_by_host(
    invocation: &Invocation,
    inputs: &Inputs,
    flavor: Option<Flavor>,
    scheduler: &Scheduler,
) -> LiveObjects {
    let has_code = |id: &ObjectId| inputs.objects[*id].device.is_some();
    let (mut taken, mut lazy) = (LiveObjects::new(), BTreeSet::new());
    for step in &inputs.steps {
        match step {
            InputStep::Object(id) => {
                taken.extend([*id].into_iter().filter(has_code).map(|id| (id, Reason::Named)))
            }
            InputStep::WholeArchive(ids) => {
                taken.extend(ids.clone().filter(has_code).map(|id| (id, Reason::WholeArchive)))
            }
            InputStep::Lazy(ids) => lazy.extend(ids.clone().filter(has_code)),
            _ => {}
        }
    }
    lazy.retain(|id| !taken.contains_key(id));
    if lazy.is_empty() {
        return taken;
    }
    let resolved = match (invocation.options.archives, inputs.unreadable_input()) {
        (ArchiveRule::All, _) => Err(Reason::AllMembers),
        (_, Some(doubt)) => Err(Reason::Fallback(doubt)),
        _ => host::resolve(&invocation.line, inputs, flavor, scheduler)
            .map_err(|e| Reason::Fallback(format!("{e:#}"))),
    };
    taken.extend(lazy.into_iter().filter_map(|id| match &resolved {
        Ok(extracted) => Some((id, extracted[id].clone()?)),
        Err(reason) => Some((id, reason.clone())),
    }));
    taken
}

impl Selection<'_> {
    /// Version 1, unless the inputs had a later one.
    pub fn offload_binary_version(&self) -> u32 {
        self.groups
            .iter()
            .flat_map(|group| &group.images)
            .map(|pick| pick.image.version)
            .max()
            .unwrap_or(1)
    }
}

impl Reason {
    pub fn describe(&self, inputs: &Inputs) -> String {
        use crate::format::symbols::demangle;
        match self {
            Self::Named => "named on the line".into(),
            Self::WholeArchive => "its whole archive is linked".into(),
            Self::Host { symbol, by: None } => format!("the link asks for {}", demangle(symbol)),
            Self::Host { symbol, by: Some(by) } => {
                format!("{} needs {}", inputs.objects[*by], demangle(symbol))
            }
            Self::Device { symbol, by } => {
                format!("the device code of {} needs {}", inputs.objects[*by], demangle(symbol))
            }
            Self::Fallback(why) => format!("kept in doubt: {why}"),
            Self::AllMembers => "--wrapper-archives=all".into(),
        }
    }
}
