//! Corrects the prediction of the archive members by what the host linker really did.

use super::{LiveObjects, Reason};
use crate::format::symbols::{self, Binding};
use crate::inputs::{Inputs, Object, ObjectId};
use crate::sys::scheduler::Scheduler;
use foldhash::HashSet;
use std::collections::BTreeMap;

/// Whether the linker uses each object. An object is absent if the linker did not tell.
pub type LinkerAnswer = BTreeMap<ObjectId, bool>;

/// The live objects by the linker's `answer`, and by the names that the output's entry table
/// has `registered`. Where neither can tell, because there is no table to read, a member is kept.
pub fn correct(
    predicted: &LiveObjects,
    inputs: &Inputs,
    answer: &LinkerAnswer,
    registered: Option<&[Box<[u8]>]>,
) -> LiveObjects {
    let members = inputs.lazy_device_objects();

    let mut live_objects = predicted.clone();
    for &id in &members {
        match answer.get(&id) {
            Some(true) => {
                live_objects.entry(id).or_insert(Reason::Extracted);
            }
            Some(false) if predicted.get(&id) != Some(&Reason::AllMembers) => {
                live_objects.remove(&id);
            }
            None if registered.is_none() => {
                let why = "neither the linker nor its output tells whether it is extracted";
                live_objects.entry(id).or_insert(Reason::Fallback(why.into()));
            }
            Some(false) | None => {}
        }
    }

    // The table has the last word: whatever is registered needs its device code.
    let mut unexplained: HashSet<&[u8]> =
        registered.into_iter().flatten().map(Box::as_ref).collect();
    for &id in live_objects.keys() {
        for entry in inputs.objects[id].entries() {
            unexplained.remove(&entry.name[..]);
        }
    }
    for id in members {
        if inputs.objects[id].entries().iter().any(|entry| unexplained.contains(&entry.name[..])) {
            live_objects.insert(id, predicted.get(&id).cloned().unwrap_or(Reason::Extracted));
        }
    }
    live_objects
}

/// The members that are not live, and that expect of a registration a symbol which `matches`.
pub fn left_out_members_expecting(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    matches: impl Fn(&[u8]) -> bool,
) -> Vec<ObjectId> {
    let mut members = Vec::new();
    for id in inputs.lazy_device_objects() {
        let expected = inputs.objects[id].expected_symbols();
        if !live_objects.contains_key(&id) && expected.into_iter().any(&matches) {
            members.push(id);
        }
    }
    members
}

/// Whether a wrong prediction could change the device code and leave no trace in the output.
pub fn has_untraceable_member(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    scheduler: &Scheduler,
) -> bool {
    has_member_satisfied_by_chance(inputs, live_objects)
        || has_overriding_member(inputs, live_objects, scheduler)
}

/// Whether a member that is left out expects just the symbols that a live object does. All HIP
/// objects of clang 17 and older expect the same.
fn has_member_satisfied_by_chance(inputs: &Inputs, live_objects: &LiveObjects) -> bool {
    let expected_by = |id: &ObjectId| inputs.objects[*id].expected_symbols();
    let defined: HashSet<&[u8]> = live_objects.keys().flat_map(expected_by).collect();
    !left_out_members_expecting(inputs, live_objects, |name| defined.contains(name)).is_empty()
}

/// Whether a member without entries overrides a weak symbol in other device code. Any other such
/// member is linked just when device code needs it, whatever the host does.
fn has_overriding_member(
    inputs: &Inputs,
    live_objects: &LiveObjects,
    scheduler: &Scheduler,
) -> bool {
    let mut members: Vec<&Object> = Vec::new();
    for id in inputs.lazy_device_objects() {
        if inputs.objects[id].entries().is_empty() {
            members.push(&inputs.objects[id]);
        }
    }
    let strong = device_symbols(&members, &[Binding::Defined], scheduler);
    if strong.is_empty() {
        return false;
    }

    let live: Vec<&Object> = live_objects.keys().map(|&id| &inputs.objects[id]).collect();
    let weak = device_symbols(&live, &[Binding::Weak, Binding::WeakUndefined], scheduler);
    !strong.is_disjoint(&weak)
}

/// The names in the images of `objects` that have one of these `bindings`.
fn device_symbols<'a>(
    objects: &[&'a Object],
    bindings: &[Binding],
    scheduler: &Scheduler,
) -> HashSet<&'a [u8]> {
    let names = scheduler.map(objects, |object| {
        let mut names = Vec::new();
        for image in object.images() {
            // Damage is reported when the image is linked.
            let Ok(Some(symbols)) = symbols::read(&image.bytes) else { continue };
            let wanted = symbols.iter().filter(|symbol| bindings.contains(&symbol.binding));
            names.extend(wanted.map(|symbol| symbol.name));
        }
        names
    });
    names.into_iter().flatten().collect()
}
