//! Finds the archive members that HIP's old driver has linked for the device, and then forgotten.
//!
//! Clang 19 puts the code of every member that `-l` leads to into its bundle, but defines the
//! symbols of the named objects alone. Linking those members again would give their variables a
//! second copy, so their symbols become other names for those that clang has defined.

use super::{Convention, InputStep, Inputs, Object, ObjectId};
use crate::container::{self, Data};
use crate::format::bitcode::HIP_UNIT_PREFIX;
use crate::format::symbols;
use crate::sys::scheduler::Scheduler;
use bstr::BString;
use std::collections::BTreeSet;

/// A symbol that the host link must define as the same as `aliasee`, which `definer` has.
pub struct SymbolAlias {
    pub name: BString,
    pub aliasee: BString,
    pub definer: ObjectId,
}

/// The aliases for those of the `undefined` symbols whose file is in a bundle already.
pub fn aliases(
    inputs: &Inputs,
    undefined: impl Fn(&[u8]) -> bool,
    scheduler: &Scheduler,
) -> Vec<SymbolAlias> {
    let mut named = Vec::new();
    for step in &inputs.steps {
        if let InputStep::Object(id) = *step {
            named.push(id);
        }
    }
    let bundles = scheduler.map(&named, |&id| DriverBundle::of(&inputs.objects[id]));

    let mut aliases = Vec::new();
    for (definer, bundle) in named.into_iter().zip(bundles) {
        let Some(DriverBundle { defined, files }) = bundle else { continue };
        for file in files.iter().filter(|file| undefined(file.expected_symbols()[0])) {
            for (name, aliasee) in file.expected_symbols().iter().zip(defined.expected_symbols()) {
                aliases.push(SymbolAlias {
                    name: (*name).into(),
                    aliasee: aliasee.into(),
                    definer,
                });
            }
        }
    }
    aliases
}

/// The object that the old driver adds to the host link.
struct DriverBundle {
    /// A file whose symbols it defines.
    defined: Convention,
    /// Each file that has code in it.
    files: BTreeSet<Convention>,
}

impl DriverBundle {
    fn of(object: &Object) -> Option<Self> {
        // The object has nothing but the bundle, the handle and their names.
        let symbols = object.symbols().ok()?;
        let is_ours = |symbol: &symbols::Symbol| {
            symbol.binding.defines() && Convention::is_hip_symbol(symbol.name)
        };
        if symbols.is_empty() || !symbols.iter().all(is_ours) {
            return None;
        }

        let files = bundled_files(object)?;
        let is_defined = |name: &&[u8]| symbols.iter().any(|symbol| symbol.name == *name);
        let defined = files.iter().find(|file| file.expected_symbols().iter().all(is_defined))?;
        Some(Self { defined: defined.clone(), files })
    }
}

/// A code object keeps the variable that identifies each of its source files.
fn bundled_files(object: &Object) -> Option<BTreeSet<Convention>> {
    let mut files = BTreeSet::new();
    for image in container::parse(Data::Shared(object.blob().ok()?)).ok()?.images() {
        for name in symbols::definitions(image.data.bytes().ok()?).ok()? {
            files.extend(name.strip_prefix(HIP_UNIT_PREFIX).map(Convention::of_hip_unit));
        }
    }
    Some(files)
}
