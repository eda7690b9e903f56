//! Adds the archive members that the host link leaves out but device code needs.

use super::targets::serving;
use super::{Group, LiveObjects, Reason, SelectedImage};
use crate::format::symbols::{self, Binding, Symbol};
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

/// `None` where the image's format has no symbol table that we can read.
type Symbols<'a> = Option<Vec<Symbol<'a>>>;

pub fn add_needed<'a>(
    group: &mut Group<'a>,
    inputs: &'a Inputs,
    taken: &LiveObjects,
    scheduler: &Scheduler,
) -> Result<()> {
    let left = inputs
        .objects
        .iter()
        .enumerate()
        .filter(|(id, object)| object.device.is_some() && !taken.contains_key(id));
    let mut images: Vec<(ObjectId, &DeviceImage)> =
        group.images.iter().map(|pick| (pick.object, pick.image)).collect();
    let linked = images.len();
    images.extend(left.flat_map(|(id, object)| {
        serving(object.images(), &group.target).into_iter().map(move |image| (id, image))
    }));
    if images.len() == linked {
        return Ok(());
    }
    let read = |&(id, image): &(ObjectId, &'a DeviceImage)| {
        symbols::read(&image.bytes)
            .with_context(|| format!("{}: the image for {}", inputs.objects[id], image.target))
    };
    let symbols: Vec<Symbols> = scheduler.map(&images, read).into_iter().collect::<Result<_>>()?;

    let mut reasons: Vec<Option<Reason>> = vec![None; images.len()];
    match symbols.iter().position(Option::is_none) {
        Some(opaque) => {
            let object = &inputs.objects[images[opaque].0];
            reasons.fill(Some(Reason::Fallback(format!("the image in {object} lists no symbols"))));
        }
        None => resolve(&symbols, linked, |index, symbol, by| {
            reasons[index] = Some(Reason::Device { symbol: symbol.into(), by: images[by].0 });
        }),
    }
    let needed = images.iter().zip(reasons).skip(linked);
    group.images.extend(needed.filter_map(|(&(object, image), reason)| {
        Some(SelectedImage { object, image, reason: reason? })
    }));
    Ok(())
}

/// Calls `take(index, symbol, by)` for each image past the first `linked` that those need.
fn resolve(images: &[Symbols], linked: usize, mut take: impl FnMut(usize, &[u8], usize)) {
    let symbols = |index: usize| images[index].iter().flatten();
    let definitions =
        |index| symbols(index).filter(|symbol| symbol.binding.defines()).map(|symbol| symbol.name);
    let mut defined: HashSet<&[u8]> = (0..linked).flat_map(definitions).collect();
    // In reverse, so that the first to define a name keeps it.
    let offers = (linked..images.len())
        .rev()
        .flat_map(|index| definitions(index).map(move |name| (name, index)));
    let offers: HashMap<&[u8], usize> = offers.collect();
    let mut queue: std::collections::VecDeque<usize> = (0..linked).collect();
    while let Some(by) = queue.pop_front() {
        for symbol in symbols(by).filter(|symbol| symbol.binding == Binding::Undefined) {
            if let Some(&index) = offers.get(symbol.name).filter(|_| !defined.contains(symbol.name))
            {
                take(index, symbol.name, by);
                defined.extend(definitions(index));
                queue.push_back(index);
            }
        }
    }
}
