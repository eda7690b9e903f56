//! Says how a target's link is divided into pieces, or why it is not.

use super::name_and_reason;
use crate::backend::pieces::Piece;
use crate::exec::Execution;
use crate::plan::ImageGoal;
use crate::sys::escape;
use crate::sys::report::list_all;
use serde::Serialize;
use std::fmt;

#[derive(Default, Serialize)]
pub struct ExplainedDivision {
    /// Why bitcode for a GPU is not linked in pieces. `pieces` then has those that it would have.
    linked_whole: Option<String>,
    pieces: Vec<ExplainedPiece>,
}

#[derive(Serialize)]
struct ExplainedPiece {
    files: Vec<String>,
    kernels: usize,
    /// Its estimated share of the work of all pieces.
    percent: u64,
    joined_because: Vec<String>,
    /// Only for the longest piece.
    largest_kernel: Option<ExplainedKernel>,
    /// `None` if the piece is not compiled.
    cache: Option<&'static str>,
}

#[derive(Serialize)]
struct ExplainedKernel {
    name: String,
    instructions: u64,
}

impl ExplainedDivision {
    pub fn new(image: &ImageGoal, execution: &Execution) -> Self {
        let Some(division) = &image.division else { return Self::default() };
        let total_cost = division.pieces.iter().map(|piece| piece.cost).sum();
        let mut pieces: Vec<_> =
            division.pieces.iter().map(|piece| ExplainedPiece::new(piece, total_cost)).collect();

        for (piece, planned) in pieces.iter_mut().zip(execution.plan.pieces_of(image.goal)) {
            let (name, _reason) = name_and_reason(execution.cache_use_in(&planned.actions));
            piece.cache = Some(name);
        }
        Self { linked_whole: division.why_whole.clone(), pieces }
    }
}

impl ExplainedPiece {
    fn new(piece: &Piece, total_cost: u64) -> Self {
        let mut joined_because = Vec::new();
        for reason in piece.joins.iter().map(ToString::to_string) {
            if !joined_because.contains(&reason) {
                joined_because.push(reason);
            }
        }

        Self {
            files: piece.origins.clone(),
            kernels: piece.kernel_count,
            percent: 100 * piece.cost / total_cost,
            joined_because,
            largest_kernel: piece.largest_kernel.as_ref().map(|kernel| ExplainedKernel {
                name: kernel.name.clone(),
                instructions: kernel.instruction_count,
            }),
            cache: None,
        }
    }
}

impl fmt::Display for ExplainedDivision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(why) = &self.linked_whole {
            writeln!(f, "  linked whole: {}", escape::one_line(why))?;
        }
        for (index, piece) in self.pieces.iter().enumerate() {
            write!(f, "  piece {}: {piece}", index + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for ExplainedPiece {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let files = escape::one_line(&list_all(&self.files));
        let kernels = if self.kernels == 1 { "kernel" } else { "kernels" };
        write!(f, "{files} ({} {kernels}, {}% of the work", self.kernels, self.percent)?;
        match self.cache {
            Some("hit") => writeln!(f, ", cached)")?,
            _ => writeln!(f, ")")?,
        }

        for reason in &self.joined_because {
            writeln!(f, "    joined: {}", escape::one_line(reason))?;
        }
        if let Some(ExplainedKernel { name, instructions }) = &self.largest_kernel {
            let name = escape::one_line(name);
            writeln!(
                f,
                "    bounds the link; its largest kernel has {instructions} instructions: {name}"
            )?;
        }
        Ok(())
    }
}
