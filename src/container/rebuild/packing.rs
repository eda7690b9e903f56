//! Lays out the fat binaries of a section, each as near to its start as it may go.

use super::{Rebuilder, offset_in, refusal};
use crate::container::Result;
use crate::container::node::{Node, NodeKind};
use crate::format::moves::Move;
use crate::format::{bundle, nvidia, offload};
use crate::sys::rope::Rope;
use std::collections::BTreeSet;

pub(super) const DOES_NOT_FIT: &str = "a bundle has grown, and does not fit in its old place";

/// The new contents of each fat binary, and where they go.
pub(super) struct Packed {
    pub parts: Vec<Rope>,
    pub moves: Vec<Move>,
}

impl Rebuilder<'_> {
    /// Only a fat binary whose offset `can_move` leaves it. They stay in order.
    pub(super) fn packed(
        &self,
        section: &Node,
        can_move: &dyn Fn(u64) -> bool,
    ) -> Result<Option<Packed>> {
        match self.children(section, |fat_binary| self.fat_binary(fat_binary))? {
            Some(parts) => Packed::new(section, parts, can_move).map(Some),
            None => Ok(None),
        }
    }
}

impl Packed {
    pub fn new(section: &Node, parts: Vec<Rope>, can_move: &dyn Fn(u64) -> bool) -> Result<Self> {
        Self::after(0, section, parts, can_move)
    }

    /// Leaves the first `room` bytes of the section free, if the fat binaries still fit then.
    pub fn after(
        room: u64,
        section: &Node,
        parts: Vec<Rope>,
        can_move: &dyn Fn(u64) -> bool,
    ) -> Result<Self> {
        let fits = |moves: &[Move]| moves.iter().all(|part| part.new.end <= section.data.size());
        let moves = match place(room, section, &parts, can_move) {
            Ok(moves) if fits(&moves) => moves,
            _ => place(0, section, &parts, can_move)?,
        };
        Ok(Self { parts, moves })
    }

    pub fn size(&self) -> u64 {
        self.moves.last().map_or(0, |last| last.new.end)
    }

    pub fn into_rope(self) -> Rope {
        let mut rope = Rope::default();
        for (part, place) in self.parts.iter().zip(&self.moves) {
            rope.pad_to(place.new.start);
            rope.append(part);
        }
        rope
    }
}

fn place(
    start: u64,
    section: &Node,
    parts: &[Rope],
    can_move: &dyn Fn(u64) -> bool,
) -> Result<Vec<Move>> {
    let mut moves = Vec::new();
    let mut end = start;
    for (fat_binary, part) in section.children.iter().zip(parts) {
        let old = offset_in(section, fat_binary)?;
        let mut new = old;
        if can_move(old) {
            // A fat binary that was less aligned than is usual needs no more now.
            let alignment = alignment(fat_binary).min(1 << old.trailing_zeros().min(63));
            new = end.next_multiple_of(alignment);
        }
        if new < end {
            return Err(refusal(DOES_NOT_FIT));
        }

        end = new + part.len();
        moves.push(Move { old: old..old + fat_binary.data.size(), new: new..end });
    }
    Ok(moves)
}

/// The offset of each fat binary in `section`.
pub(super) fn starts(section: &Node) -> Result<BTreeSet<u64>> {
    section.children.iter().map(|fat_binary| offset_in(section, fat_binary)).collect()
}

fn alignment(fat_binary: &Node) -> u64 {
    match fat_binary.kind {
        NodeKind::Bundle | NodeKind::CompressedBundle(_) => bundle::ALIGNMENT,
        NodeKind::NvidiaFatbinary => nvidia::ALIGNMENT,
        _ => offload::ALIGNMENT,
    }
}
