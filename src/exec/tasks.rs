//! Describes a plan's actions to the scheduler, so that the longest chain starts first.

use crate::format::Magic;
use crate::graph::{Action, ActionId, Arg, Plan};
use crate::sys::scheduler::Task;

/// Generating code for a byte of bitcode takes about this many times as long as linking a byte.
const CODE_GENERATION_FACTOR: u64 = 1000;
/// Bitcode has about this many bytes for each instruction.
const BYTES_PER_INSTRUCTION: u64 = 10;
/// The memory that a piece's tool takes: this much to start, and this much for each instruction.
const PIECE_MEMORY: u64 = 100 << 20;
const MEMORY_PER_INSTRUCTION: u64 = 4 << 10;

/// A task for each action. One that can use several threads asks for `threads`.
pub fn for_plan(plan: &Plan, threads: usize, has_launcher: bool) -> Vec<Task> {
    let mut tasks = Vec::new();
    for (id, action) in plan.actions().iter().enumerate() {
        let runs_elsewhere = has_launcher && !is_local(action);
        let is_threaded = action.tool_run().is_some_and(|run| run.args.contains(&Arg::Threads));
        tasks.push(Task {
            dependencies: plan.dependencies(action),
            priority: 0,
            threads: if is_threaded { threads } else { 1 },
            memory: if runs_elsewhere { 0 } else { estimate_memory(plan, id) },
            is_local: is_local(action),
        });
    }

    // A task's priority is the cost of the longest chain of actions that starts with it.
    for index in (0..tasks.len()).rev() {
        let chain_cost = tasks[index].priority + estimate_cost(plan, index);
        tasks[index].priority = chain_cost;
        for dependency in tasks[index].dependencies.clone() {
            tasks[dependency].priority = tasks[dependency].priority.max(chain_cost);
        }
    }
    tasks
}

/// The goals that run for long enough to need a share of the threads.
pub fn count_long_goals(plan: &Plan) -> usize {
    let actions = plan.actions();
    plan.goals().filter(|(_, goal)| !actions[goal.actions.clone()].iter().all(is_local)).count()
}

fn is_local(action: &Action) -> bool {
    action.tool_run().is_none_or(|run| run.is_local)
}

/// Only pieces are many and large enough to need a guess.
fn estimate_memory(plan: &Plan, action: ActionId) -> u64 {
    match plan.piece_of(action) {
        Some(piece) if !is_local(&plan.actions()[action]) => {
            PIECE_MEMORY + piece.instruction_count * MEMORY_PER_INSTRUCTION
        }
        _ => 0,
    }
}

/// A guess at how long `action` takes, good enough to order actions by.
fn estimate_cost(plan: &Plan, action: ActionId) -> u64 {
    // The last action bears a piece's cost, so a piece that has begun keeps its place in the queue.
    if let Some(piece) = plan.piece_of(action)
        && action + 1 == piece.actions.end
    {
        return piece.instruction_count * BYTES_PER_INSTRUCTION * CODE_GENERATION_FACTOR;
    }
    if !plan.pieces_of(plan.goal_of(action)).is_empty() {
        return 0;
    }

    let mut cost = 0;
    for origin in plan.origins(plan.actions()[action].output) {
        let is_ir = matches!(Magic::of(origin.bytes), Magic::Bitcode | Magic::Spirv);
        let factor = if is_ir { CODE_GENERATION_FACTOR } else { 1 };
        cost += origin.bytes.len() as u64 * factor;
    }
    cost
}
