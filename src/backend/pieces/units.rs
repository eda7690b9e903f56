//! Units are pieces in the making: some files' roots, and all that those reach.

use super::program::{Program, Sharing, SymbolId};
use super::reason::Join;
use foldhash::HashSet;

#[derive(Default)]
pub struct Unit {
    /// The files whose roots it has, in the order of the link.
    pub files: Vec<usize>,
    /// The symbols that it defines or has a copy of, in the order of their IDs.
    pub contents: Vec<SymbolId>,
    /// The symbols that it refers to, and that another unit owns.
    pub imports: Vec<SymbolId>,
    pub joins: Vec<Join>,
}

/// The units while they are being joined.
pub struct Units {
    pub list: Vec<Unit>,
    /// For each unit, an earlier one that it has been joined to, or else itself.
    joined_to: Vec<usize>,
    /// For each root, and for each owned symbol that is reached, a file of the unit that defines it.
    owners: Vec<Option<usize>>,
}

/// The units that become pieces.
pub struct FinalUnits {
    pub list: Vec<Unit>,
    owners: Vec<Option<usize>>,
    /// The owned symbols that a unit other than the owner reaches.
    pub shared: HashSet<SymbolId>,
}

impl Units {
    /// A unit for each file that has kernels, and one for the roots of all other files.
    pub fn of_files(program: &Program) -> Self {
        let mut roots_by_file = vec![Vec::new(); program.modules.len()];
        let mut owners = vec![None; program.symbols.len()];
        for (id, symbol) in program.symbols.iter().enumerate() {
            if symbol.is_root {
                roots_by_file[symbol.place.file].push(id);
                owners[id] = Some(symbol.place.file);
            }
        }

        let mut files_by_unit = Vec::new();
        let mut other_files = Vec::new();
        for (file, roots) in roots_by_file.iter().enumerate() {
            if roots.iter().any(|&root| program.definition(root).is_kernel) {
                files_by_unit.push(vec![file]);
            } else if !roots.is_empty() {
                other_files.push(file);
            }
        }
        if !other_files.is_empty() {
            files_by_unit.push(other_files);
        }

        let mut units = Self { list: Vec::new(), joined_to: Vec::new(), owners };
        for files in files_by_unit {
            let roots = files.iter().flat_map(|&file| &roots_by_file[file]).copied().collect();
            units.add(files, roots, program);
        }
        units
    }

    /// Puts the units `one` and `other` into one piece. Returns false if they are in one already.
    pub fn join(&mut self, one: usize, other: usize) -> bool {
        let (one, other) = (self.first_of_group(one), self.first_of_group(other));
        self.joined_to[one.max(other)] = one.min(other);
        one != other
    }

    /// Makes one unit of each group that has been joined.
    pub fn merge(&mut self) {
        let mut merged: Vec<Unit> = Vec::new();
        let mut new_indices = Vec::new();
        for (index, unit) in std::mem::take(&mut self.list).into_iter().enumerate() {
            let first = self.first_of_group(index);
            if first == index {
                new_indices.push(merged.len());
                merged.push(unit);
            } else {
                new_indices.push(new_indices[first]);
                merged[new_indices[first]].absorb(unit);
            }
        }

        for unit in &mut merged {
            unit.tidy();
        }
        self.joined_to = (0..merged.len()).collect();
        self.list = merged;
    }

    pub fn finish(mut self, program: &Program) -> FinalUnits {
        self.merge();
        let mut units =
            FinalUnits { list: self.list, owners: self.owners, shared: HashSet::default() };

        let mut shared = HashSet::default();
        for unit in &units.list {
            shared.extend(&unit.imports);
            shared.extend(unit.contents.iter().filter(|&&id| {
                program.symbols[id].sharing == Sharing::OwnedAndVisible && !units.owns(unit, id)
            }));
        }
        units.shared = shared;
        units
    }

    /// A variable that is no root belongs to the first unit that reaches it.
    fn add(&mut self, files: Vec<usize>, roots: Vec<SymbolId>, program: &Program) {
        let mut unit = Unit { files, ..Unit::default() };
        let mut seen: HashSet<SymbolId> = roots.iter().copied().collect();
        let mut pending = roots;
        while let Some(id) = pending.pop() {
            let sharing = program.symbols[id].sharing;
            if matches!(sharing, Sharing::Owned | Sharing::OwnedAndVisible) {
                let owner = *self.owners[id].get_or_insert(unit.files[0]);
                if sharing == Sharing::Owned && !unit.has_file(owner) {
                    unit.imports.push(id);
                    continue;
                }
            }
            unit.contents.push(id);
            pending.extend(program.targets(id).filter(|&target| seen.insert(target)));
        }

        unit.tidy();
        self.joined_to.push(self.list.len());
        self.list.push(unit);
    }

    fn first_of_group(&mut self, mut index: usize) -> usize {
        while self.joined_to[index] != index {
            self.joined_to[index] = self.joined_to[self.joined_to[index]];
            index = self.joined_to[index];
        }
        index
    }
}

impl FinalUnits {
    pub fn owns(&self, unit: &Unit, id: SymbolId) -> bool {
        self.owners[id].is_some_and(|file| unit.has_file(file))
    }
}

impl Unit {
    pub fn has_file(&self, file: usize) -> bool {
        self.files.binary_search(&file).is_ok()
    }

    pub fn kernels(&self, program: &Program) -> impl Iterator<Item = SymbolId> {
        self.contents.iter().copied().filter(|&id| program.definition(id).is_kernel)
    }

    fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.contents.extend(other.contents);
        self.imports.extend(other.imports);
        self.joins.extend(other.joins);
    }

    fn tidy(&mut self) {
        for list in [&mut self.files, &mut self.contents, &mut self.imports] {
            list.sort_unstable();
            list.dedup();
        }
        self.imports.retain(|id| self.contents.binary_search(id).is_err());
    }
}
