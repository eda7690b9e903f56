//! Where the parts of a section go when they are packed closer together.

use std::ops::Range;

/// The old and the new place of one part, as offsets in its section. `new` is empty if the part
/// is dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub old: Range<u64>,
    pub new: Range<u64>,
}

/// Where a symbol or a pointer at `offset` belongs after `moves`, which are in order.
pub fn moved(moves: &[Move], offset: u64) -> u64 {
    let before = moves.partition_point(|part| part.old.start <= offset);
    let Some(part) = moves[..before].last() else { return offset };

    if offset >= part.old.end {
        return part.new.end;
    }
    part.new.end.min(part.new.start + (offset - part.old.start))
}

/// The new place of a symbol that covers `range`.
pub fn moved_range(moves: &[Move], range: Range<u64>) -> Range<u64> {
    let start = moved(moves, range.start);
    if range.is_empty() {
        return start..start;
    }

    // The symbol's end may also be the start of the next part, which moves by another distance.
    let last = moves[..moves.partition_point(|part| part.old.start < range.end)].last();
    let end = match last {
        Some(part) if range.end >= part.old.end => part.new.end,
        _ => moved(moves, range.end),
    };
    start..end.max(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOVES: [Move; 3] = [
        Move { old: 0..100, new: 0..10 },
        Move { old: 100..150, new: 16..16 },
        Move { old: 160..200, new: 16..56 },
    ];

    #[test]
    fn an_offset_follows_its_part() {
        assert_eq!(moved(&MOVES, 160), 16);
        assert_eq!(moved(&MOVES, 170), 26);
        assert_eq!(moved(&MOVES, 50), 10);
        assert_eq!(moved(&MOVES, 200), 56);
    }

    #[test]
    fn a_symbol_shrinks_with_its_part() {
        assert_eq!(moved_range(&MOVES, 0..100), 0..10);
        assert_eq!(moved_range(&MOVES, 100..150), 16..16);
        assert_eq!(moved_range(&MOVES, 0..200), 0..56);
    }
}
