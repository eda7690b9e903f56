//! Kernels and device variables that the program will register but that some target's image
//! lacks. Each gets one warning, however many objects register it and however many targets lack it.

use super::{Group, LiveObjects};
use crate::format::symbols::demangle;
use crate::inputs::{Inputs, ObjectId, Registered};
use crate::sys::diagnostic::Diagnostic;
use crate::sys::report::list_all;
use crate::target::OffloadKind;
use foldhash::HashSet;
use std::collections::{BTreeMap, BTreeSet};

const MAX_WARNINGS: usize = 100;

pub struct MissingEntries<'a> {
    inputs: &'a Inputs,
    live_objects: &'a LiveObjects,
    /// The targets that lack each entry.
    targets: BTreeMap<MissingEntry<'a>, Vec<String>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MissingEntry<'a> {
    /// The first object that registers it.
    object: ObjectId,
    name: &'a [u8],
    is_kernel: bool,
    /// The object has code for the target, but not this.
    was_built: bool,
}

impl<'a> MissingEntries<'a> {
    pub fn new(inputs: &'a Inputs, live_objects: &'a LiveObjects) -> Self {
        Self { inputs, live_objects, targets: BTreeMap::new() }
    }

    /// Adds the entries of `group`'s runtimes that are not among the names which its image defines.
    pub fn add_undefined(&mut self, group: &Group, defined: &HashSet<&[u8]>) {
        let built = group.images.iter().map(|selected| selected.object).collect();
        self.add(&group.target.to_string(), &built, |kind, name| {
            group.kinds.contains(&kind) && !defined.contains(name)
        });
    }

    /// The same where there is no image to look into. Each object that was built for the target
    /// is taken to define what it registers.
    pub fn add_not_built(&mut self, group: &Group) {
        let objects = group.images.iter().map(|selected| &self.inputs.objects[selected.object]);
        let entries = objects.flat_map(|object| object.registered());
        self.add_undefined(group, &entries.map(|entry| entry.name).collect());
    }

    /// Adds the entries whose runtime gets no image from any of `groups`.
    pub fn add_without_any_image(&mut self, groups: &[Group]) {
        let linked_kinds: BTreeSet<_> = groups.iter().flat_map(|group| &group.kinds).collect();
        let target = "any device (it has no image, or one of offload kind 0)";
        self.add(target, &HashSet::default(), |kind, _| !linked_kinds.contains(&kind));
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for (entry, targets) in self.targets.iter().take(MAX_WARNINGS) {
            warnings.push(Diagnostic::strict_warning(entry.describe(targets, self.inputs)));
        }

        if self.targets.len() > MAX_WARNINGS {
            let more = self.targets.len() - MAX_WARNINGS;
            warnings.push(Diagnostic::strict_warning(format!(
                "{more} more kernels or device variables are missing for some target"
            )));
        }
        warnings
    }

    /// `built` holds the objects that have code for `target`.
    fn add(
        &mut self,
        target: &str,
        built: &HashSet<ObjectId>,
        is_missing: impl Fn(OffloadKind, &[u8]) -> bool,
    ) {
        // Several objects may instantiate one template.
        let mut seen = HashSet::default();
        for &object in self.live_objects.keys() {
            for entry in self.inputs.objects[object].registered() {
                if is_missing(entry.kind, entry.name) && seen.insert(entry.name) {
                    let missing = MissingEntry::new(entry, object, built.contains(&object));
                    self.targets.entry(missing).or_default().push(target.into());
                }
            }
        }
    }
}

impl<'a> MissingEntry<'a> {
    fn new(entry: Registered<'a>, object: ObjectId, was_built: bool) -> Self {
        Self { object, name: entry.name, is_kernel: entry.is_kernel, was_built }
    }

    fn describe(&self, targets: &[String], inputs: &Inputs) -> String {
        let object = &inputs.objects[self.object];
        let name = demangle(self.name);
        let targets = list_all(targets);
        let cause =
            if self.was_built { "left no such code in the image for" } else { "was not built for" };

        if self.is_kernel {
            format!("{object} {cause} {targets}, so its kernel {name} cannot be launched there")
        } else {
            format!(
                "{object} {cause} {targets}, so its device variable {name} does not exist there"
            )
        }
    }
}
