//! Describes a plan's actions to the scheduler, so that the longest chain starts first.

use crate::format::Magic;
use crate::graph::{Action, Arg, Plan};
use crate::sys::scheduler::Task;

/// Generating code for a byte of bitcode takes about this many times as long as linking a byte.
const CODE_GENERATION_FACTOR: u64 = 1000;

/// A task for each action. One that can use several threads asks for `threads`.
pub fn for_plan(plan: &Plan, threads: usize) -> Vec<Task> {
    let mut tasks = Vec::new();
    for action in plan.actions() {
        let is_threaded = action.tool_run().is_some_and(|run| run.args.contains(&Arg::Threads));
        tasks.push(Task {
            dependencies: plan.dependencies(action),
            priority: 0,
            threads: if is_threaded { threads } else { 1 },
            is_local: is_local(action),
        });
    }

    // A task's priority is the cost of the longest chain of actions that starts with it.
    for (index, action) in plan.actions().iter().enumerate().rev() {
        let chain_cost = tasks[index].priority + estimate_cost(plan, action);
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

/// A guess at how long `action` takes, good enough to order actions by.
fn estimate_cost(plan: &Plan, action: &Action) -> u64 {
    let mut cost = 0;
    for origin in plan.origins(action.output) {
        let is_bitcode = Magic::of(origin.bytes) == Magic::Bitcode;
        let factor = if is_bitcode { CODE_GENERATION_FACTOR } else { 1 };
        cost += origin.bytes.len() as u64 * factor;
    }
    cost
}
