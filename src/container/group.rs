//! The sets of images among which a GPU chooses.

use super::node::{FoundImage, Node, NodeKind, Position};
use crate::format::elf::ElfHeader;
use crate::format::nvidia::{EntryKind, cubin, ptx};
use crate::target::Arch;
use crate::target::loading::{self, Choice, Code};
use bstr::BString;
use std::collections::BTreeMap;

/// An image without code has only headers and a few notes.
const MAX_STUB_SIZE: u64 = 16 << 10;

/// Images of the same kernels for different targets: a fat binary, or what an object has in place
/// of one until it is linked.
pub struct ImageGroup<'a> {
    /// There is at least one.
    pub images: Vec<FoundImage<'a>>,
    chooser: Chooser,
}

#[derive(Clone, Copy)]
enum Chooser {
    Runtime,
    DeviceLink,
}

impl ImageGroup<'_> {
    /// The images that `gpu` would load, by their index in [`images`](Self::images).
    pub fn choose(&self, gpu: &Arch) -> Choice {
        let codes = self.codes();
        match self.chooser {
            Chooser::Runtime => loading::choose(&codes, gpu),
            Chooser::DeviceLink => loading::choose_for_link(&codes, gpu),
        }
    }

    /// Whether this fatbinary has no function and no variable, so that no GPU misses it. nvcc adds
    /// one to each file that it links, for its default GPU unless the link names others.
    pub fn is_stub(&self) -> bool {
        self.images.iter().all(|image| {
            let is_empty = match image.label.nvidia_kind {
                _ if image.data.size() > MAX_STUB_SIZE => return false,
                Some(EntryKind::Cubin) => cubin::is_empty,
                Some(EntryKind::Ptx) => ptx::is_empty,
                _ => return false,
            };
            image.data.bytes().is_ok_and(is_empty)
        })
    }

    /// Whether a runtime loads these images as they are.
    pub fn is_linked(&self) -> bool {
        matches!(self.chooser, Chooser::Runtime)
    }

    pub fn codes(&self) -> Vec<Code> {
        self.images.iter().map(|image| image.label.code()).collect()
    }
}

impl<'a> Node<'a> {
    /// Every image at or below this node, each in its group.
    pub fn groups(&self) -> Vec<ImageGroup<'a>> {
        let mut groups = Vec::new();
        self.collect_groups(None, &mut groups);
        groups
    }

    /// The archive member, if any, of each fat binary that has no image and so makes no group.
    pub fn empty_fat_binaries(&self) -> Vec<Option<String>> {
        let is_fat_binary = matches!(
            self.kind,
            NodeKind::Bundle | NodeKind::CompressedBundle(_) | NodeKind::NvidiaFatbinary
        );
        let mut members = Vec::new();
        if is_fat_binary && self.images().is_empty() {
            members.push(None);
        }
        members.extend(self.children.iter().flat_map(Self::empty_fat_binaries));

        if let Position::Member { name } = &self.position {
            for member in &mut members {
                member.get_or_insert_with(|| name.to_string());
            }
        }
        members
    }

    /// Whether this is a program or a shared library.
    pub fn is_linked_file(&self) -> bool {
        let header = self.data.bytes().ok().and_then(|bytes| ElfHeader::parse(bytes).ok());
        header.is_some_and(|header| !header.is_relocatable())
    }

    fn collect_groups(&self, outer_member: Option<&BString>, groups: &mut Vec<ImageGroup<'a>>) {
        let member = match &self.position {
            Position::Member { name } => Some(name),
            _ => outer_member,
        };

        let chooser = match self.kind {
            // An older cubin may be all that one of the registrations has, as in a device link.
            NodeKind::FatBinaries if self.is_joined => Chooser::DeviceLink,
            NodeKind::Archive
            | NodeKind::FatBinaries
            | NodeKind::DpcppImages
            | NodeKind::Bitcode => Chooser::Runtime,
            NodeKind::Object => Chooser::DeviceLink,
            NodeKind::Embedded => return add_embedded_groups(&self.children, member, groups),
            NodeKind::OffloadBinaries => {
                return add_groups(&[self], member, Chooser::DeviceLink, groups);
            }
            _ => return add_groups(&[self], member, Chooser::Runtime, groups),
        };

        // OpenMP registers an offload binary for each target, and HIP's old driver gives each
        // target a section. Such siblings belong together.
        let mut siblings = Vec::new();
        for child in &self.children {
            let is_single =
                matches!(child.kind, NodeKind::OffloadBinary { .. } | NodeKind::Image(_));
            if is_single && !matches!(self.kind, NodeKind::Archive) {
                siblings.push(child);
            } else {
                child.collect_groups(member, groups);
            }
        }
        for run in split_at_repeats(&siblings) {
            add_groups(run, member, chooser, groups);
        }
    }
}

/// A library that loads its own code often has a fat binary for each GPU, and chooses among those.
fn add_embedded_groups<'a>(
    fat_binaries: &[Node<'a>],
    member: Option<&BString>,
    groups: &mut Vec<ImageGroup<'a>>,
) {
    let mut for_one_gpu = Vec::new();
    for fat_binary in fat_binaries {
        let images = fat_binary.images();
        if images.iter().all(|image| image.label.arch == images[0].label.arch) {
            for_one_gpu.push(fat_binary);
        } else {
            add_groups(&[fat_binary], member, Chooser::Runtime, groups);
        }
    }
    add_groups(&for_one_gpu, member, Chooser::Runtime, groups);
}

/// A program has a registration for each `-r` output in it. The next one has begun at the latest
/// when a target comes for the second time.
fn split_at_repeats<'n, 'a>(nodes: &'n [&'n Node<'a>]) -> Vec<&'n [&'n Node<'a>]> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut seen = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let target = node.images().first().map(|image| image.label.target());
        if seen.contains(&target) {
            runs.push(&nodes[start..index]);
            start = index;
            seen.clear();
        }
        seen.push(target);
    }
    runs.push(&nodes[start..]);
    runs
}

/// Adds the images of `nodes`, in a group for each language, since each has its own runtime.
fn add_groups<'a>(
    nodes: &[&Node<'a>],
    member: Option<&BString>,
    chooser: Chooser,
    groups: &mut Vec<ImageGroup<'a>>,
) {
    let mut images = Vec::new();
    for node in nodes {
        node.collect_images(member, &mut images);
    }

    let mut by_language = BTreeMap::<_, Vec<_>>::new();
    for image in images {
        by_language.entry(image.label.language.clone()).or_default().push(image);
    }
    groups.extend(by_language.into_values().map(|images| ImageGroup { images, chooser }));
}
