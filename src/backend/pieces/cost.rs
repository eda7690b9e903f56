//! Estimates what pieces cost and gain. The unit is an IR instruction of the inputs, which takes
//! LLVM some 0.1 ms to optimise and compile.

use super::Piece;
use super::amdgpu::is_partitioned;
use super::program::{Program, SymbolId};
use super::units::{FinalUnits, Unit, Units};
use crate::backend::DeviceLink;
use crate::format::bitcode::Slice;
use foldhash::HashSet;

/// A smaller link takes a few seconds, and has little to gain.
const MIN_LINK: u64 = 32_000;
/// Less bitcode than this hardly holds such a link, so it is not even read.
const MIN_LINK_BYTES: usize = 256 << 10;
/// Starting the tools of one piece.
const START: u64 = 500;
/// A smaller piece would spend too much of its time on starting.
const MIN_PIECE: u64 = 2500;
/// Those are gathered into pieces of one to two times this size.
const GATHERED_PIECE: u64 = 8000;
/// What the code generator spends on any kernel, however short.
const KERNEL: u64 = 80;
/// LLVM loads this many bytes of types, constants and debug information in the time of one unit.
const LOADED_BYTES_PER_UNIT: u64 = 1000;
/// The same for a kernel into which OpenMP's runtime is inlined.
const OPENMP_KERNEL: u64 = 600;

/// The most that all pieces together may cost, as a percentage of the whole link.
const MAX_TOTAL_PERCENT: u64 = 140;
/// The most that one piece may cost. A whole link that generates code in several partitions is
/// partly parallel itself.
const MAX_LONGEST_PERCENT: u64 = 75;
const MAX_LONGEST_PERCENT_OF_PARTITIONED: u64 = 45;

pub const TOO_SMALL: &str = "it is too small to gain from pieces";

/// Whether the bitcode of `link` is not even worth reading.
pub fn is_too_small(link: &DeviceLink) -> bool {
    link.inputs.iter().map(|input| input.bytes.len()).sum::<usize>() < MIN_LINK_BYTES
}

pub fn of_piece(unit: &Unit, slices: &[(usize, Slice)], program: &Program) -> u64 {
    let loaded: usize = slices.iter().map(|(_, slice)| slice.outline.shared_size).sum();
    START + loaded as u64 / LOADED_BYTES_PER_UNIT + of_compiling(&unit.contents, program)
}

/// Deals the small units into a few larger ones, by their positions in the link. The number of
/// those is a power of two, so that few edits move a file to another piece.
pub fn gather_small_units(units: &mut Units, program: &Program) {
    let mut small_units = Vec::new();
    let mut total = 0;
    for (index, unit) in units.list.iter().enumerate() {
        let cost = of_compiling(&unit.contents, program);
        if cost < MIN_PIECE {
            small_units.push(index);
            total += cost;
        }
    }

    let mut firsts = vec![None; 1 << (total / GATHERED_PIECE).max(1).ilog2()];
    for index in small_units {
        let position = units.list[index].files[0] % firsts.len();
        units.join(*firsts[position].get_or_insert(index), index);
    }
}

pub fn why_not_worthwhile(
    pieces: &[Piece],
    units: &FinalUnits,
    program: &Program,
    link: &DeviceLink,
) -> Option<String> {
    let everything: HashSet<SymbolId> =
        units.list.iter().flat_map(|unit| &unit.contents).copied().collect();
    let loaded: usize = program.modules.iter().map(|module| module.outline.shared_size).sum();
    let compiled = of_compiling(&Vec::from_iter(everything), program);
    if compiled < MIN_LINK {
        return Some(TOO_SMALL.into());
    }

    let whole = START + loaded as u64 / LOADED_BYTES_PER_UNIT + compiled;
    let total_percent = 100 * pieces.iter().map(|piece| piece.cost).sum::<u64>() / whole;
    let longest_percent = 100 * pieces.iter().map(|piece| piece.cost).max()? / whole;
    let max_longest_percent =
        if is_partitioned(link) { MAX_LONGEST_PERCENT_OF_PARTITIONED } else { MAX_LONGEST_PERCENT };

    if longest_percent > max_longest_percent {
        Some(format!("one piece would have {longest_percent}% of the work"))
    } else if total_percent > MAX_TOTAL_PERCENT {
        Some(format!("the pieces would repeat shared code, and cost {total_percent}% of the work"))
    } else {
        None
    }
}

/// The kernel of `unit` that reaches the most instructions, and how many those are. OpenMP's
/// runtime does not count.
pub fn largest_kernel(unit: &Unit, program: &Program) -> Option<(SymbolId, u64)> {
    let sizes = unit.kernels(program).map(|kernel| (kernel, size_with_callees(kernel, program)));
    sizes.max_by_key(|&(_, size)| size)
}

fn size_with_callees(kernel: SymbolId, program: &Program) -> u64 {
    let mut seen = HashSet::from_iter([kernel]);
    let mut pending = vec![kernel];
    while let Some(id) = pending.pop() {
        let targets = program.targets(id).filter(|&target| !program.is_in_runtime(target));
        pending.extend(targets.filter(|&target| seen.insert(target)));
    }
    seen.iter().map(|&id| program.definition(id).instruction_count).sum()
}

fn of_compiling(symbols: &[SymbolId], program: &Program) -> u64 {
    let mut cost = 0;
    for &id in symbols.iter().filter(|&&id| !program.is_in_runtime(id)) {
        let definition = program.definition(id);
        cost += definition.instruction_count;
        if definition.is_kernel {
            let is_openmp = program.targets(id).any(|callee| program.is_in_runtime(callee));
            cost += if is_openmp { OPENMP_KERNEL } else { KERNEL };
        }
    }
    cost
}
