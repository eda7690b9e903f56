//! Predicts which archive members the host linker will extract. Linkers differ, so each one's
//! rule has a file of its own, which names the functions that it follows.
//!
//! `tests/selection/` compares the predictions with the installed linkers.

mod gnu;
mod input;
mod lld;
mod mold;
#[cfg(test)]
mod tests;

use super::Reason;
use crate::args::{CommandLine, Syntax};
use crate::inputs::Inputs;
use crate::sys::scheduler::Scheduler;
use crate::toolchain::{Flavor, Linker};
use anyhow::Result;
use input::ResolverInput;

/// For each object, why it is extracted from its archive; `None` if it is not.
pub type Extracted = Vec<Option<Reason>>;

/// A way to choose archive members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Bfd,
    Gold,
    Lld,
    Mold1,
    Mold2,
}

impl Rule {
    /// `None` for a linker that we do not know. To find out may take a process.
    fn of(linker: &Linker, syntax: Syntax) -> Option<Self> {
        // Windows linkers, like lld, search every library for every reference.
        if syntax == Syntax::Coff {
            return Some(Self::Lld);
        }
        Some(match linker.flavor()? {
            Flavor::Bfd => Self::Bfd,
            Flavor::Gold => Self::Gold,
            Flavor::Lld => Self::Lld,
            Flavor::Mold if linker.mold_version() == Some(1) => Self::Mold1,
            Flavor::Mold => Self::Mold2,
        })
    }
}

/// Fails if an input's symbol table cannot be read.
pub fn resolve(
    inputs: &Inputs,
    line: &CommandLine,
    linker: Option<&Linker>,
    scheduler: &Scheduler,
) -> Result<Extracted> {
    let input = ResolverInput::read(inputs, line, scheduler)?;
    let rule = linker.and_then(|linker| Rule::of(linker, line.syntax));
    Ok(resolve_as(&input, rule))
}

fn resolve_as(input: &ResolverInput, rule: Option<Rule>) -> Extracted {
    match rule {
        Some(rule @ (Rule::Bfd | Rule::Gold)) => gnu::resolve(input, rule),
        Some(Rule::Lld) => lld::resolve(input),
        Some(rule @ (Rule::Mold1 | Rule::Mold2)) => mold::resolve(input, rule),
        // For a linker that we do not know, a member counts if either main rule extracts it.
        None => {
            let by_gnu = gnu::resolve(input, Rule::Bfd);
            let by_lld = lld::resolve(input);
            by_gnu.into_iter().zip(by_lld).map(|(gnu, lld)| gnu.or(lld)).collect()
        }
    }
}
