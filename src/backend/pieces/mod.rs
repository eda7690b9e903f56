//! Divides one target's LTO link into pieces, which compile in parallel and are cached apart.
//!
//! A piece compiles the kernels of some files, with a private copy of every function that they
//! reach. So no call goes from one piece to another, and LLVM sees each kernel as it would in the
//! whole link. Variables have one owner, and a last link of machine code resolves them.
//!
//! ```text
//! program.rs   resolve the symbols, and decide which of them may be copied
//! units.rs     start with a unit for each file that has kernels, and find what it reaches
//! joins.rs     join the units that would go wrong, or get worse code, apart
//! cost.rs      gather small units, and judge whether the pieces pay
//! slices.rs    cut each piece's share out of the files
//! ```
//!
//! Whatever these rules do not cover is linked whole.

pub mod amdgpu;
mod cost;
mod joins;
mod obstacles;
mod program;
mod reason;
mod slices;
mod units;

pub use cost::{TOO_SMALL, is_too_small};
pub use obstacles::obstacle;
pub use reason::Join;

use super::DeviceLink;
use crate::format::bitcode::{Outline, References, Slice};
use crate::format::symbols::demangle;
use crate::graph::{self, ActionId, Artifact, ArtifactId, Plan};
use program::Program;
use std::sync::Arc;
use units::Units;

/// When to divide a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// If it is large enough to gain.
    #[default]
    Auto,
    Always,
    Never,
}

/// What has been read from one input's bitcode.
pub struct Module {
    pub outline: Arc<Outline>,
    pub references: References,
}

/// How a link is divided, or why it is not.
#[derive(Default)]
pub struct Division {
    /// A link that stays whole may have these too, if they explain why.
    pub pieces: Vec<Piece>,
    pub why_whole: Option<String>,
    /// Variables that pieces must export to each other, and that the image must not export.
    pub hidden_names: Vec<Box<[u8]>>,
}

pub struct Piece {
    /// The user's names of the files whose kernels and variables it compiles.
    pub origins: Vec<String>,
    pub joins: Vec<Join>,
    pub kernel_count: usize,
    /// A measure of the work, in IR instructions.
    pub cost: u64,
    /// Only the costliest piece has one, and only for an explanation.
    pub largest_kernel: Option<KernelSize>,
    /// Each slice, with the index of the input that it is cut from.
    slices: Vec<(usize, Slice)>,
}

pub struct KernelSize {
    pub name: String,
    /// With those of the functions that it reaches.
    pub instruction_count: u64,
}

/// `modules` has one entry for each input of `link`. The result depends on nothing else.
pub fn divide(link: &DeviceLink, modules: &[Module], policy: Policy, explains: bool) -> Division {
    let program = match Program::resolve(link, modules) {
        Ok(program) => program,
        Err(why) => return Division::whole(why),
    };

    let mut units = Units::of_files(&program);
    joins::apply_rules(&mut units, &program);
    if policy == Policy::Auto {
        cost::gather_small_units(&mut units, &program);
    }
    let units = units.finish(&program);

    let mut pieces = Vec::new();
    for unit in &units.list {
        let slices = slices::cut(unit, &units, &program);
        pieces.push(Piece {
            origins: unit.files.iter().map(|&file| link.inputs[file].origin.clone()).collect(),
            joins: unit.joins.clone(),
            kernel_count: unit.kernels(&program).count(),
            cost: cost::of_piece(unit, &slices, &program),
            largest_kernel: None,
            slices,
        });
    }

    if explains
        && let Some(longest) = (0..pieces.len()).rev().max_by_key(|&index| pieces[index].cost)
        && let Some((kernel, size)) = cost::largest_kernel(&units.list[longest], &program)
    {
        let name = demangle(program.name(kernel));
        pieces[longest].largest_kernel = Some(KernelSize { name, instruction_count: size });
    }

    let why_whole = match pieces.len() {
        0 | 1 => Some("all of its code belongs in one piece".into()),
        _ if policy == Policy::Auto => cost::why_not_worthwhile(&pieces, &units, &program, link),
        _ => None,
    };
    Division { pieces, why_whole, hidden_names: slices::hidden_names(&units, &program) }
}

impl Division {
    pub fn whole(why: impl Into<String>) -> Self {
        Self { why_whole: Some(why.into()), ..Self::default() }
    }

    pub fn is_split(&self) -> bool {
        self.why_whole.is_none()
    }

    /// Calls `compile` for each piece, with a link of its own name and its slices. That adds the
    /// piece's actions and returns their result.
    pub(super) fn add_pieces(
        &self,
        plan: &mut Plan,
        link: &DeviceLink,
        mut compile: impl FnMut(&mut Plan, &DeviceLink, Vec<ArtifactId>) -> anyhow::Result<ArtifactId>,
    ) -> anyhow::Result<Vec<ArtifactId>> {
        let mut results = Vec::new();
        for (index, piece) in self.pieces.iter().enumerate() {
            let piece_link = link.without_inputs(&format!("piece{}", index + 1));
            let first_action: ActionId = plan.actions().len();

            let mut slices = Vec::new();
            for (file, slice) in &piece.slices {
                let input = &link.inputs[*file];
                slices.push(plan.add(Artifact::Slice {
                    name: piece_link.artifact_name(&format!("{file}.o")),
                    bytes: input.bytes.clone(),
                    origin: input.origin.clone(),
                    slice: slice.clone(),
                }));
            }

            results.push(compile(plan, &piece_link, slices)?);
            plan.add_piece(graph::Piece {
                label: format!("piece {} of {}", index + 1, link.target),
                actions: first_action..plan.actions().len(),
                instruction_count: piece.cost,
            });
        }
        Ok(results)
    }
}
