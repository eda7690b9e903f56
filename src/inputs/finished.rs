//! Sets aside the device code whose link another tool has done.
//!
//! Such a tool leaves the images in the objects, or at least in archive members, and adds an
//! object that defines what their host code expects. A second link would register them twice.

use super::{DeviceImage, Inputs, ObjectId, forgotten};
use crate::sys::scheduler::Scheduler;
use foldhash::{HashMap, HashSet};

/// An image that needs no link, because the object `definer` satisfies its convention.
pub struct FinishedImage {
    pub object: ObjectId,
    pub image: DeviceImage,
    pub definer: ObjectId,
}

/// Moves each finished image from its object to [`Inputs::finished`].
pub fn set_aside(inputs: &mut Inputs, scheduler: &Scheduler) {
    let images = inputs.objects.iter().flat_map(|object| object.images());
    let expected: HashSet<&[u8]> = images.filter_map(main_symbol).collect();
    if expected.is_empty() {
        return;
    }

    let mut definers = find_definers(inputs, &expected, scheduler);
    let is_undefined = |name: &[u8]| expected.contains(name) && !definers.contains_key(name);
    inputs.aliases = forgotten::aliases(inputs, is_undefined, scheduler);
    for alias in &inputs.aliases {
        definers.insert(alias.name.to_vec(), alias.definer);
    }

    for (id, object) in inputs.objects.iter_mut().enumerate() {
        let Some(device) = &mut object.device else { continue };
        for image in std::mem::take(&mut device.images) {
            match main_symbol(&image).and_then(|symbol| definers.get(symbol)) {
                Some(&definer) => {
                    inputs.finished.push(FinishedImage { object: id, image, definer })
                }
                None => device.images.push(image),
            }
        }

        object.device.take_if(|device| device.is_empty());
    }
}

fn main_symbol(image: &DeviceImage) -> Option<&[u8]> {
    image.convention.expected_symbols().first().copied()
}

/// The first object that defines each of the `expected` symbols. An archive member counts, since
/// the reference will extract it. A shared library has its own device code.
fn find_definers(
    inputs: &Inputs,
    expected: &HashSet<&[u8]>,
    scheduler: &Scheduler,
) -> HashMap<Vec<u8>, ObjectId> {
    let candidates = inputs.static_objects();
    let definitions = scheduler.map(&candidates, |&id| {
        let mut symbols = inputs.objects[id].symbols().unwrap_or_default();
        symbols.retain(|symbol| symbol.binding.defines() && expected.contains(symbol.name));
        symbols
    });

    let mut definers = HashMap::default();
    for (id, symbols) in candidates.into_iter().zip(definitions) {
        for symbol in symbols {
            definers.entry(symbol.name.to_vec()).or_insert(id);
        }
    }
    definers
}
