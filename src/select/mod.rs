//! Decides which image goes to which target, and keeps the reason. There are two steps:
//!
//! 1. [`predict_live_objects`] says which objects with device code the host linker will use.
//! 2. [`group_by_target`] groups the images of a set of live objects, wherever that set is from.
//!
//! If the host link belies the prediction, [`correct`] gives the set for a second attempt.

mod correction;
mod device_libraries;
mod device_references;
mod host;
mod libcalls;
mod live;
mod llvm_version;
mod missing_entries;
mod nvcc;
mod nvidia;
mod portable;
mod targets;
#[cfg(test)]
mod tests;
mod warnings;

pub use correction::{LinkerAnswer, correct, has_untraceable_member, left_out_members_expecting};
pub use device_libraries::LibrarySources;
pub use live::predict_live_objects;
pub use missing_entries::MissingEntries;
pub use nvcc::members_with_host_halves;
pub use targets::can_join;
pub use warnings::{expected_losses, warnings};

use crate::format::entry::OffloadEntry;
use crate::format::symbols::demangle;
use crate::inputs::{Convention, DeviceImage, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use crate::target::{Arch, LlvmVersion, OffloadKind, Target};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Why an object is live, or why its image is selected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The command line or a linker script names the object.
    Named,
    WholeArchive,
    /// The host link needs `symbol`: for the object `by`, or else for the command line.
    Host {
        symbol: Vec<u8>,
        by: Option<ObjectId>,
    },
    /// We did not predict it, but the host linker extracted the member.
    Extracted,
    /// The host link leaves the object out, but the device code of `by` needs `symbol`.
    Device {
        symbol: Vec<u8>,
        by: ObjectId,
    },
    /// The same, where an argument of the device linker needs it: the object `by`, or an option.
    DeviceLinker {
        symbol: Vec<u8>,
        by: Option<String>,
    },
    /// We cannot tell whether the object is needed, for this reason, so we keep its device code.
    Fallback(String),
    /// The user passed `--wrapper-archives=all`.
    AllMembers,
}

/// The objects with device code that the host link uses, in command-line order: those that are
/// named, and the archive members that are extracted.
pub type LiveObjects = BTreeMap<ObjectId, Reason>;

pub struct SelectedImage<'a> {
    pub object: ObjectId,
    pub image: &'a DeviceImage,
    pub reason: Reason,
}

/// The images that become one linked image.
pub struct Group<'a> {
    pub target: Target,
    /// The runtimes that get the linked image.
    pub kinds: BTreeSet<OffloadKind>,
    pub images: Vec<SelectedImage<'a>>,
}

/// The results of both steps, and the LLVM version that follows from them.
pub struct Selection<'a> {
    pub live_objects: LiveObjects,
    /// From the greatest target down, as upstream orders them.
    pub groups: Vec<Group<'a>>,
    /// The version whose layouts the registration must follow.
    pub llvm_version: LlvmVersion,
    /// The newest LLVM that compiled a selected image.
    pub producer: Option<u32>,
}

/// Decides which targets are linked, and gives each the images of `live_objects` that are
/// compatible with it, and those of other archive members that its device code needs.
/// `requested` holds the architectures that the link asks for by name.
pub fn group_by_target<'a>(
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
    requested: &[Arch],
    library_sources: LibrarySources,
    scheduler: &Scheduler,
) -> Result<Vec<Group<'a>>> {
    nvcc::check_damage(inputs, live_objects)?;
    let mut groups = targets::group(inputs, live_objects, requested)?;
    for group in &mut groups {
        device_references::add_needed(group, inputs, live_objects, library_sources, scheduler)?;
    }
    nvidia::settle_targets(&mut groups, inputs, live_objects);
    Ok(groups)
}

impl Group<'_> {
    /// The indices of the images that must be lowered from `amdgcnspirv` for this target.
    pub fn lowered_images(&self) -> impl Iterator<Item = usize> {
        let is_lowered =
            |&index: &usize| self.images[index].image.target.triple != self.target.triple;
        (0..self.images.len()).filter(is_lowered)
    }
}

impl<'a> Selection<'a> {
    /// Fails if the live objects are from LLVM versions that cannot be mixed. `caller_version`
    /// is that of the clang that started us, which counts where the inputs show none.
    pub fn new(
        inputs: &Inputs,
        live_objects: LiveObjects,
        groups: Vec<Group<'a>>,
        caller_version: Option<u32>,
    ) -> Result<Self> {
        let producer = llvm_version::newest_producer(inputs, &groups);
        let llvm_version =
            llvm_version::for_registration(inputs, &live_objects, &groups, caller_version)?;
        Ok(Self { live_objects, groups, llvm_version, producer })
    }

    /// The entries that the live objects register.
    pub fn entries<'i>(&self, inputs: &'i Inputs) -> impl Iterator<Item = &'i OffloadEntry> {
        self.live_objects.keys().flat_map(|&id| inputs.objects[id].entries())
    }

    /// The conventions that the registrations must satisfy.
    pub fn conventions<'i>(&self, inputs: &'i Inputs) -> BTreeSet<&'i Convention> {
        self.live_objects.keys().flat_map(|&id| inputs.objects[id].conventions()).collect()
    }

    /// Version 1, unless the inputs had a later one.
    pub fn offload_binary_version(&self) -> u32 {
        let images = self.groups.iter().flat_map(|group| &group.images);
        images.map(|selected| selected.image.version).max().unwrap_or(1)
    }
}

impl Reason {
    /// We cannot know which libcalls LTO will make, so we keep a member that could serve one.
    fn libcall(symbol: &[u8]) -> Self {
        Self::Fallback(format!("LTO may add a call to {}", demangle(symbol)))
    }

    pub fn describe(&self, inputs: &Inputs) -> String {
        match self {
            Self::Named => "named on the line".into(),
            Self::WholeArchive => "its whole archive is linked".into(),
            Self::Host { symbol, by: None } => format!("the link asks for {}", demangle(symbol)),
            Self::Host { symbol, by: Some(by) } => {
                format!("{} needs {}", inputs.objects[*by], demangle(symbol))
            }
            Self::Extracted => "the host linker extracted it".into(),
            Self::Device { symbol, by } => {
                format!("the device code of {} needs {}", inputs.objects[*by], demangle(symbol))
            }
            Self::DeviceLinker { symbol, by: None } => {
                format!("the device link asks for {}", demangle(symbol))
            }
            Self::DeviceLinker { symbol, by: Some(by) } => {
                format!("{by} needs {} in the device link", demangle(symbol))
            }
            Self::Fallback(why) => format!("kept in doubt: {why}"),
            Self::AllMembers => "--wrapper-archives=all".into(),
        }
    }
}
