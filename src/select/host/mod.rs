//! Predicts which archive members the host linker will extract. Linkers differ, so each one's
//! rule has a file of its own, which names the functions that it follows.
//!
//! `tests/selection.rs` compares the predictions with the installed linkers.

mod gnu;
mod input;
mod lld;
mod mold;
#[cfg(test)]
mod tests;

use super::Reason;
use crate::args::CommandLine;
use crate::inputs::Inputs;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::Flavor;
use anyhow::Result;
use input::ResolverInput;

/// For each object, why it is extracted from its archive; `None` if it is not.
pub type Extracted = Vec<Option<Reason>>;

/// Fails if an input's symbol table cannot be read.
pub fn resolve(
    inputs: &Inputs,
    line: &CommandLine,
    flavor: Option<Flavor>,
    scheduler: &Scheduler,
) -> Result<Extracted> {
    let input = ResolverInput::read(inputs, line, scheduler)?;
    Ok(resolve_as(&input, flavor))
}

fn resolve_as(input: &ResolverInput, flavor: Option<Flavor>) -> Extracted {
    match flavor {
        Some(flavor @ (Flavor::Bfd | Flavor::Gold)) => gnu::resolve(input, flavor),
        Some(Flavor::Lld) => lld::resolve(input),
        Some(Flavor::Mold) => mold::resolve(input),
        // For a linker that we do not know, a member counts if either main rule extracts it.
        None => {
            let by_gnu = gnu::resolve(input, Flavor::Bfd);
            let by_lld = lld::resolve(input);
            by_gnu.into_iter().zip(by_lld).map(|(gnu, lld)| gnu.or(lld)).collect()
        }
    }
}
