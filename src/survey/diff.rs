//! Compares two builds by target and kernel. Files, addresses and order do not count, since a
//! library's name has its version in it, and code moves whenever its neighbours change.

use super::{FileSurvey, ImageClass, Names};
use crate::fatbin::Kernel;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A kernel's figures, such as `size` and `vgprs`. It has `copies` too: the size is that of all
/// of them, and each other figure is the greatest.
pub type Figures = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Removed,
    Changed,
    /// Only for a target: its kernels are as before, but not its data or its metadata.
    Resized,
}

pub struct TargetDifference<'a> {
    pub class: &'a ImageClass,
    pub status: Status,
    pub old: Option<TargetTotal>,
    pub new: Option<TargetTotal>,
    /// Empty if the whole target came or went.
    pub kernels: Vec<KernelDifference<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub struct TargetTotal {
    /// Of its images, when decompressed.
    pub size: u64,
    pub kernels: usize,
}

#[derive(Serialize)]
pub struct KernelDifference<'a> {
    pub name: &'a str,
    pub status: Status,
    pub old: Option<Figures>,
    pub new: Option<Figures>,
}

/// All that one build has for one target.
#[derive(Default)]
struct TargetCode<'a> {
    size: u64,
    kernels: BTreeMap<&'a str, Vec<&'a Kernel>>,
}

/// The targets that differ. `names` has the stable names of both builds' kernels.
pub fn compare<'a>(
    old: &'a [FileSurvey],
    new: &'a [FileSurvey],
    names: &'a Names,
) -> Vec<TargetDifference<'a>> {
    let old = by_target(old, names);
    let new = by_target(new, names);

    let mut differences = Vec::new();
    for class in keys_of_either(&old, &new) {
        let (old, new) = (old.get(class), new.get(class));
        let mut kernels = Vec::new();
        if let (Some(old), Some(new)) = (old, new) {
            kernels = compare_kernels(old, new);
        }

        let (old, new) = (old.map(TargetCode::total), new.map(TargetCode::total));
        let status = match Status::of(&old, &new) {
            _ if !kernels.is_empty() => Status::Changed,
            Some(Status::Changed) => Status::Resized,
            Some(status) => status,
            None => continue,
        };
        differences.push(TargetDifference { class, status, old, new, kernels });
    }
    differences
}

fn by_target<'a>(
    files: &'a [FileSurvey],
    names: &'a Names,
) -> BTreeMap<&'a ImageClass, TargetCode<'a>> {
    let mut targets = BTreeMap::<_, TargetCode>::new();
    for image in files.iter().flat_map(|file| &file.images) {
        let code = targets.entry(&image.class).or_default();
        code.size += image.size;
        for kernel in &image.kernels {
            code.kernels.entry(names.of(&kernel.name)).or_default().push(kernel);
        }
    }
    targets
}

fn compare_kernels<'a>(old: &TargetCode<'a>, new: &TargetCode<'a>) -> Vec<KernelDifference<'a>> {
    let mut differences = Vec::new();
    for name in keys_of_either(&old.kernels, &new.kernels) {
        let old = old.kernels.get(name).map(|copies| figures(copies));
        let new = new.kernels.get(name).map(|copies| figures(copies));
        if let Some(status) = Status::of(&old, &new) {
            differences.push(KernelDifference { name, status, old, new });
        }
    }
    differences
}

fn figures(copies: &[&Kernel]) -> Figures {
    let mut figures = Figures::from([("copies", copies.len() as u64)]);
    for kernel in copies {
        if let Some(size) = kernel.size {
            let total = figures.entry("size").or_default();
            *total = total.saturating_add(size);
        }
        for (name, value) in kernel.named_resources() {
            let greatest = figures.entry(name).or_default();
            *greatest = value.max(*greatest);
        }
    }
    figures
}

fn keys_of_either<K: Copy + Ord, V>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> BTreeSet<K> {
    old.keys().chain(new.keys()).copied().collect()
}

impl TargetCode<'_> {
    fn total(&self) -> TargetTotal {
        TargetTotal { size: self.size, kernels: self.kernels.len() }
    }
}

impl Status {
    /// `None` if the two are equal.
    fn of<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> Option<Self> {
        match (old, new) {
            _ if old == new => None,
            (None, _) => Some(Self::Added),
            (_, None) => Some(Self::Removed),
            _ => Some(Self::Changed),
        }
    }
}
