//! The plan of a device link as plain data: actions, and the artifacts that they read and write.
//!
//! Back ends add to a [`Plan`], and start nothing. `exec` then renders each action, in one way,
//! for the real run, the launcher, the dry run, the explanation and the cache key.
//!
//! An action can name only artifacts that exist when it is added. So the graph has no cycle, and
//! the order of the actions is one in which they can run.

mod action;

pub use action::{Action, Arg, Builtin, Reads, Symptom, ToolRun, Work};

use crate::format::bitcode::Slice;
use crate::sys::blob::Blob;
use std::ops::{Index, Range};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArtifactId(usize);

/// An index into [`Plan::actions`].
pub type ActionId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoalId(pub usize);

/// Something that a tool can be given as a file. A `name` is the end of that file's name in the
/// scratch directory, where it is written only if a tool has to read it.
pub enum Artifact {
    /// Bytes that we hold, such as an input's image. Diagnostics call them `origin`.
    Bytes { name: String, bytes: Blob, origin: String },
    /// A part of the bitcode `bytes`. A link may have thousands, so each is made when it is needed.
    Slice { name: String, bytes: Blob, origin: String, slice: Slice },
    /// One of the user's files, read where it is.
    File(PathBuf),
    /// An archive of other artifacts. One that is linked whole needs no symbol index.
    Archive { name: String, members: Vec<ArtifactId>, has_index: bool },
    /// What an action writes.
    Output { name: String, action: ActionId },
}

/// One result of a plan, such as a target's image. Users hear of progress, the cache and failures
/// by goal, however many actions it takes.
pub struct Goal {
    pub label: String,
    pub result: ArtifactId,
    pub actions: Range<ActionId>,
}

/// The actions that compile one piece of a goal. Each reads the output of the one before.
pub struct Piece {
    pub label: String,
    pub actions: Range<ActionId>,
    /// A measure of its time and memory.
    pub instruction_count: u64,
}

/// One of the user's inputs that went into an artifact.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub name: &'a str,
    pub bytes: &'a Blob,
}

#[derive(Default)]
pub struct Plan {
    artifacts: Vec<Artifact>,
    actions: Vec<Action>,
    goals: Vec<Goal>,
    pieces: Vec<Piece>,
}

impl Plan {
    pub fn add_bytes(&mut self, name: String, bytes: Blob, origin: String) -> ArtifactId {
        self.add(Artifact::Bytes { name, bytes, origin })
    }

    pub fn add_file(&mut self, path: impl Into<PathBuf>) -> ArtifactId {
        self.add(Artifact::File(path.into()))
    }

    pub fn add(&mut self, artifact: Artifact) -> ArtifactId {
        self.artifacts.push(artifact);
        ArtifactId(self.artifacts.len() - 1)
    }

    /// Adds an action that runs a tool, and returns its output.
    pub fn add_run(&mut self, run: ToolRun, reads: Reads, output_name: String) -> ArtifactId {
        self.add_action(Work::Run { run, reads }, output_name)
    }

    /// Adds an action that edits `input` in this process, and returns its output.
    pub fn add_builtin(&mut self, edit: Builtin, input: ArtifactId, name: String) -> ArtifactId {
        self.add_action(Work::Builtin { edit, input }, name)
    }

    fn add_action(&mut self, work: Work, name: String) -> ArtifactId {
        let output = self.add(Artifact::Output { name, action: self.actions.len() });
        self.actions.push(Action { work, output });
        output
    }

    /// Makes `result` a goal. The actions added since the last goal belong to it.
    pub fn add_goal(&mut self, label: String, result: ArtifactId) -> GoalId {
        let first_action = self.goals.last().map_or(0, |goal| goal.actions.end);
        self.goals.push(Goal { label, result, actions: first_action..self.actions.len() });
        GoalId(self.goals.len() - 1)
    }

    /// The piece belongs to the next goal that is added.
    pub fn add_piece(&mut self, piece: Piece) {
        self.pieces.push(piece);
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn pieces_of(&self, goal: GoalId) -> &[Piece] {
        let count_before =
            |action| self.pieces.partition_point(|piece| piece.actions.start < action);
        let actions = &self[goal].actions;
        &self.pieces[count_before(actions.start)..count_before(actions.end)]
    }

    pub fn piece_of(&self, action: ActionId) -> Option<&Piece> {
        let index = self.pieces.partition_point(|piece| piece.actions.end <= action);
        self.pieces.get(index).filter(|piece| piece.actions.contains(&action))
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub fn goals(&self) -> impl Iterator<Item = (GoalId, &Goal)> {
        self.goals.iter().enumerate().map(|(index, goal)| (GoalId(index), goal))
    }

    pub fn goal_of(&self, action: ActionId) -> GoalId {
        GoalId(self.goals.partition_point(|goal| goal.actions.end <= action))
    }

    /// The actions whose outputs `action` reads, also as members of an archive.
    pub fn dependencies(&self, action: &Action) -> Vec<ActionId> {
        let mut dependencies = Vec::new();
        let mut pending = action.inputs();
        while let Some(input) = pending.pop() {
            match &self[input] {
                Artifact::Output { action, .. } => dependencies.push(*action),
                Artifact::Archive { members, .. } => pending.extend(members),
                Artifact::Bytes { .. } | Artifact::Slice { .. } | Artifact::File(_) => {}
            }
        }

        dependencies.sort_unstable();
        dependencies.dedup();
        dependencies
    }

    /// The inputs that `artifact` is made from, in order. Libraries are left out, since a linker
    /// may take nothing from them.
    pub fn origins(&self, artifact: ArtifactId) -> Vec<Origin<'_>> {
        let parts = match &self[artifact] {
            Artifact::Bytes { bytes, origin, .. } | Artifact::Slice { bytes, origin, .. } => {
                return vec![Origin { name: origin, bytes }];
            }
            Artifact::File(_) | Artifact::Archive { has_index: true, .. } => return Vec::new(),
            Artifact::Archive { members, .. } => members.clone(),
            Artifact::Output { action, .. } => self.actions[*action].inputs(),
        };
        parts.into_iter().flat_map(|part| self.origins(part)).collect()
    }
}

impl Index<ArtifactId> for Plan {
    type Output = Artifact;

    fn index(&self, id: ArtifactId) -> &Artifact {
        &self.artifacts[id.0]
    }
}

impl Index<GoalId> for Plan {
    type Output = Goal;

    fn index(&self, id: GoalId) -> &Goal {
        &self.goals[id.0]
    }
}

impl Artifact {
    /// The end of its file's name in the scratch directory, unless it is the user's own file.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Bytes { name, .. }
            | Self::Slice { name, .. }
            | Self::Archive { name, .. }
            | Self::Output { name, .. } => Some(name),
            Self::File(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_tool(plan: &mut Plan, input: ArtifactId) -> ArtifactId {
        let mut run = ToolRun::new("tool");
        run.input(input);
        plan.add_run(run, Reads::only_arguments(), "out".into())
    }

    #[test]
    fn an_archive_passes_on_the_dependencies_and_origins_of_its_members() {
        let mut plan = Plan::default();
        let first = plan.add_bytes("0.o".into(), Blob::default(), "a.o".into());
        let second = plan.add_bytes("1.o".into(), Blob::default(), "b.o".into());
        let converted = add_tool(&mut plan, second);
        let members = vec![first, converted];
        let archive = plan.add(Artifact::Archive { name: "a".into(), members, has_index: false });
        let image = add_tool(&mut plan, archive);

        let origins: Vec<_> = plan.origins(image).iter().map(|origin| origin.name).collect();
        assert_eq!(origins, ["a.o", "b.o"]);
        assert_eq!(plan.dependencies(&plan.actions()[1]), [0]);
    }

    #[test]
    fn an_action_belongs_to_the_next_goal_that_is_added() {
        let mut plan = Plan::default();
        let input = plan.add_file("input");
        let output = add_tool(&mut plan, input);
        let first = plan.add_goal("first".into(), output);
        plan.add_goal("without actions".into(), input);
        let output = add_tool(&mut plan, input);
        let last = plan.add_goal("last".into(), output);

        assert_eq!(plan.goal_of(0), first);
        assert_eq!(plan.goal_of(1), last);
    }
}
