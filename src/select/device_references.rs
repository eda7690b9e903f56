//! Adds the images of archive members that the host link leaves out but device code needs.

use super::targets::compatible_images;
use super::{Group, LiveObjects, Reason, SelectedImage};
use crate::format::symbols::{self, Binding, Symbol};
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;

/// An image that is in the group, or could join it.
#[derive(Clone, Copy)]
struct CandidateImage<'a> {
    object: ObjectId,
    image: &'a DeviceImage,
}

pub fn add_needed<'a>(
    group: &mut Group<'a>,
    inputs: &'a Inputs,
    live_objects: &LiveObjects,
    scheduler: &Scheduler,
) -> Result<()> {
    // The group's own images come first, and those of the other members follow.
    let selected_count = group.images.len();
    let mut candidates = Vec::new();
    for selected in &group.images {
        candidates.push(CandidateImage { object: selected.object, image: selected.image });
    }
    for (id, object) in inputs.objects.iter().enumerate() {
        if object.device.is_some() && !live_objects.contains_key(&id) {
            for image in compatible_images(object.images(), &group.target) {
                candidates.push(CandidateImage { object: id, image });
            }
        }
    }
    if candidates.len() == selected_count {
        return Ok(());
    }

    let tables = scheduler.map(&candidates, |candidate| read_symbols(*candidate, inputs));
    let tables: Vec<_> = tables.into_iter().collect::<Result<_>>()?;

    // An image without a symbol table, such as PTX, might need or define anything.
    let reasons = if let Some(index) = tables.iter().position(Option::is_none) {
        let object = &inputs.objects[candidates[index].object];
        let reason = Reason::Fallback(format!("the image in {object} lists no symbols"));
        vec![Some(reason); candidates.len()]
    } else {
        let tables: Vec<_> = tables.into_iter().flatten().collect();
        resolve(&candidates, &tables, selected_count)
    };

    for (candidate, reason) in candidates.into_iter().zip(reasons).skip(selected_count) {
        if let Some(reason) = reason {
            let CandidateImage { object, image } = candidate;
            group.images.push(SelectedImage { object, image, reason });
        }
    }
    Ok(())
}

/// `None` if the image's format has no symbol table that we can read.
fn read_symbols<'a>(
    candidate: CandidateImage<'a>,
    inputs: &Inputs,
) -> Result<Option<Vec<Symbol<'a>>>> {
    let CandidateImage { object, image } = candidate;
    symbols::read(&image.bytes)
        .with_context(|| format!("{}: the image for {}", inputs.objects[object], image.target))
}

/// Treats the candidates past the first `selected_count` as one archive, and says for each why
/// it is extracted. `tables` has the symbols of each candidate.
fn resolve(
    candidates: &[CandidateImage],
    tables: &[Vec<Symbol>],
    selected_count: usize,
) -> Vec<Option<Reason>> {
    let mut defined = HashSet::default();
    let mut lazy = HashMap::default();
    for (index, table) in tables.iter().enumerate() {
        for name in defined_names(table) {
            if index < selected_count {
                defined.insert(name);
            } else {
                lazy.entry(name).or_insert(index);
            }
        }
    }

    let mut reasons = vec![None; candidates.len()];
    let mut queue: VecDeque<usize> = (0..selected_count).collect();
    while let Some(referrer) = queue.pop_front() {
        for symbol in &tables[referrer] {
            if symbol.binding == Binding::Undefined
                && let Some(&definer) = lazy.get(symbol.name)
                && !defined.contains(symbol.name)
            {
                let by = candidates[referrer].object;
                reasons[definer] = Some(Reason::Device { symbol: symbol.name.into(), by });
                defined.extend(defined_names(&tables[definer]));
                queue.push_back(definer);
            }
        }
    }
    reasons
}

fn defined_names<'a>(table: &[Symbol<'a>]) -> impl Iterator<Item = &'a [u8]> {
    table.iter().filter(|symbol| symbol.binding.defines()).map(|symbol| symbol.name)
}
