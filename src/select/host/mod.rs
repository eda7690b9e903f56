//! Predicts which archive members the host linker will take. Linkers differ, so each rule has
//! a file of its own.

mod gnu;
mod lld;
mod mold;

use super::Reason;
use crate::args::SymbolOptions;
use crate::format::symbols::Symbol;
use crate::inputs::{InputStep, Inputs, ObjectId};
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Flavor;
use anyhow::Result;

/// For each object, why it was extracted from its archive.
pub type Extracted = Vec<Option<Reason>>;

/// What every rule starts from.
struct Link<'a> {
    options: &'a SymbolOptions,
    inputs: &'a Inputs,
    symbols: Vec<Vec<Symbol<'a>>>,
    wraps: Vec<Wrap<'a>>,
}

/// `--wrap=name` sends references to `name` to `wrapper`, and those to `real` to `name`.
struct Wrap<'a> {
    name: &'a [u8],
    wrapper: Vec<u8>,
    real: Vec<u8>,
}

/// For a linker that we do not know, a member is taken if either main rule takes it.
pub fn resolve(
    inputs: &Inputs,
    options: &SymbolOptions,
    flavor: Option<Flavor>,
    scheduler: &Scheduler,
) -> Result<Extracted> {
    let symbols = scheduler
        .map(&inputs.objects, |object| object.symbols())
        .into_iter()
        .collect::<Result<_>>()?;
    let wrap = |name| Wrap {
        name,
        wrapper: [b"__wrap_", name].concat(),
        real: [b"__real_", name].concat(),
    };
    let link = Link {
        options,
        inputs,
        symbols,
        wraps: options.wrapped.iter().map(|name| wrap(name)).collect(),
    };
    Ok(match flavor {
        Some(flavor @ (Flavor::Bfd | Flavor::Gold)) => gnu::resolve(&link, flavor),
        Some(Flavor::Lld) => lld::resolve(&link),
        Some(Flavor::Mold) => mold::resolve(&link),
        None => {
            let both = gnu::resolve(&link, Flavor::Bfd).into_iter().zip(lld::resolve(&link));
            both.map(|(gnu, lld)| gnu.or(lld)).collect()
        }
    })
}

impl Link<'_> {
    fn entry(&self) -> Option<&[u8]> {
        let default = (!self.options.no_default_entry).then_some(&b"_start"[..]);
        self.options.entry.as_deref().or(self.inputs.entry.as_deref()).or(default)
    }

    /// The symbols that scripts and `--defsym` refer to.
    fn mentioned(&self) -> impl Iterator<Item = &[u8]> {
        self.inputs.steps.iter().filter_map(|step| match step {
            InputStep::Reference(name) => Some(&name[..]),
            _ => None,
        })
    }

    /// The symbol that a reference to `name` ends up at.
    fn redirect<'a>(&'a self, name: &'a [u8]) -> &'a [u8] {
        let redirect = |wrap: &'a Wrap| match name {
            _ if name == wrap.name => Some(&wrap.wrapper[..]),
            _ => (name == wrap.real).then_some(wrap.name),
        };
        self.wraps.iter().find_map(redirect).unwrap_or(name)
    }
}

fn because(symbol: &[u8], by: Option<ObjectId>) -> Option<Reason> {
    Some(Reason::Host { symbol: symbol.into(), by })
}
