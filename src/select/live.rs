//! Predicts which objects with device code the host linker will use.

use super::{LiveObjects, Reason, host};
use crate::args::{ArchiveRule, CommandLine};
use crate::inputs::{InputStep, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Linker;
use std::collections::BTreeSet;
use std::ops::Range;

/// The named objects with device code, and the members with device code that `linker`
/// extracts. Where that cannot be worked out, every such member is live: to keep unused
/// device code does less harm than to lose a kernel.
pub fn predict_live_objects(
    inputs: &Inputs,
    line: &CommandLine,
    linker: Option<&Linker>,
    archive_rule: ArchiveRule,
    scheduler: &Scheduler,
) -> LiveObjects {
    let mut live_objects = LiveObjects::new();
    for step in &inputs.steps {
        match step {
            InputStep::Object(id) if inputs.objects[*id].device.is_some() => {
                live_objects.insert(*id, Reason::Named);
            }
            InputStep::WholeArchive(ids) => {
                for id in with_device_code(inputs, ids) {
                    live_objects.insert(id, Reason::WholeArchive);
                }
            }
            _ => {}
        }
    }

    // Resolving reads every input's symbol table, which most links can do without.
    let members = inputs.lazy_device_objects();
    if members.is_empty() {
        return live_objects;
    }

    if archive_rule == ArchiveRule::All {
        return with_all(live_objects, members, Reason::AllMembers);
    }
    if let Some(why) = inputs.unreadable_input() {
        return with_all(live_objects, members, Reason::Fallback(why));
    }
    let mut extracted = match host::resolve(inputs, line, linker, scheduler) {
        Ok(extracted) => extracted,
        Err(error) => {
            return with_all(live_objects, members, Reason::Fallback(format!("{error:#}")));
        }
    };

    for id in members {
        if let Some(reason) = extracted[id].take() {
            live_objects.insert(id, reason);
        }
    }
    live_objects
}

fn with_device_code(inputs: &Inputs, ids: &Range<ObjectId>) -> impl Iterator<Item = ObjectId> {
    ids.clone().filter(|&id| inputs.objects[id].device.is_some())
}

fn with_all(
    mut live_objects: LiveObjects,
    members: BTreeSet<ObjectId>,
    reason: Reason,
) -> LiveObjects {
    for id in members {
        live_objects.insert(id, reason.clone());
    }
    live_objects
}
