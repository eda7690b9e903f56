//! The executor, with coreutils in place of the device tools.

use super::*;
use crate::graph::{Arg, Artifact};
use crate::sys::diagnostic::Severity;
use crate::sys::environment::Environment;
use crate::sys::scratch::Scratch;
use std::path::Path;
use tempfile::TempDir;

/// A cache that lasts for several links, each with a scratch directory of its own.
struct Build {
    directory: TempDir,
}

impl Build {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap() }
    }

    fn with_executor<T>(&self, work: impl FnOnce(&Executor) -> T) -> T {
        let environment = &Environment::default();
        let scratch = &Scratch::new(self.directory.path(), Path::new("app")).unwrap();
        work(&Executor {
            memory: Memory::default(),
            runner: Runner { environment, scratch, dry_run: false, verbose: false },
            scheduler: &Scheduler::fixed(2),
            cache: Some(Cache::new(&self.directory.path().join("cache"), None)),
            launcher: &[],
        })
    }

    fn run<'p>(&self, plan: &'p Plan) -> Execution<'p> {
        self.with_executor(|executor| executor.run(plan, &Progress::hidden()))
    }
}

const GOAL: GoalId = GoalId(0);

fn add_text(plan: &mut Plan, name: &str, text: &str) -> ArtifactId {
    plan.add_bytes(format!("{name}.in"), text.as_bytes().to_vec().into(), format!("{name}.o"))
}

fn add_sort(plan: &mut Plan, inputs: &[ArtifactId], reads: Reads, name: &str) -> ArtifactId {
    let mut sort = ToolRun::new("/usr/bin/sort");
    sort.inputs(inputs.iter().copied());
    sort.dash_o();
    plan.add_run(sort, reads, format!("{name}.out"))
}

/// Sorts each text in an action of its own, and merges the results in a last one.
fn sort_and_merge(texts: &[&str]) -> Plan {
    let mut plan = Plan::default();
    let mut sorted = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let input = add_text(&mut plan, &index.to_string(), text);
        sorted.push(add_sort(&mut plan, &[input], Reads::only_arguments(), &index.to_string()));
    }
    let merged = add_sort(&mut plan, &sorted, Reads::only_arguments(), "merged");
    plan.add_goal("gpu".into(), merged);
    plan
}

fn cache_uses(execution: &Execution) -> Vec<CacheUse> {
    let actions = 0..execution.plan.actions().len();
    actions.map(|id| execution.outcome(id).unwrap().cache_use.clone().unwrap()).collect()
}

#[test]
fn only_the_actions_whose_inputs_changed_run_again() {
    let build = Build::new();
    build.run(&sort_and_merge(&["c\na\n", "b\n"]));

    // The unchanged input has another position, and so another file name.
    let edited = sort_and_merge(&["d\n", "c\na\n"]);
    let execution = build.run(&edited);

    assert_eq!(cache_uses(&execution), [CacheUse::Miss, CacheUse::Hit, CacheUse::Miss]);
    assert_eq!(execution.cache_use(GOAL), CacheUse::Miss);
    assert_eq!(&*execution.result(GOAL).unwrap(), b"a\nc\nd\n");
}

#[test]
fn a_lookup_says_what_a_run_would_find_and_stores_nothing() {
    let build = Build::new();
    let plan = sort_and_merge(&["b\na\n"]);

    for _ in 0..2 {
        let execution = build.with_executor(|executor| executor.look_up(&plan));
        assert_eq!(execution.cache_use(GOAL), CacheUse::Miss);
    }
    build.run(&plan);
    let execution = build.with_executor(|executor| executor.look_up(&plan));
    assert_eq!(execution.cache_use(GOAL), CacheUse::Hit);
}

#[test]
fn an_action_with_unknown_reads_is_never_cached() {
    let build = Build::new();
    let mut plan = Plan::default();
    let input = add_text(&mut plan, "a", "a\n");
    let output = add_sort(&mut plan, &[input], Reads::Unknown("it may read more".into()), "a");
    plan.add_goal("gpu".into(), output);

    build.run(&plan);

    assert_eq!(build.run(&plan).cache_use(GOAL), CacheUse::Unusable("it may read more".into()));
}

#[test]
fn a_file_that_the_action_reads_is_in_its_key() {
    let build = Build::new();
    let library = build.directory.path().join("library");
    let mut plan = Plan::default();
    let input = add_text(&mut plan, "a", "a\n");
    let output = add_sort(&mut plan, &[input], Reads::files(vec![library.clone()]), "a");
    plan.add_goal("gpu".into(), output);

    let mut cache_uses = Vec::new();
    for contents in ["old", "new", "old"] {
        std::fs::write(&library, contents).unwrap();
        cache_uses.push(build.run(&plan).cache_use(GOAL));
    }

    assert_eq!(cache_uses, [CacheUse::Miss, CacheUse::Miss, CacheUse::Hit]);
}

#[test]
fn a_failure_names_the_users_member_once_for_all_goals_and_stops_what_follows() {
    let mut plan = Plan::default();
    for label in ["gfx90a", "gfx1100"] {
        let members = vec![add_text(&mut plan, "good", ""), add_text(&mut plan, "bad", "")];
        let name = format!("{label}.a");
        let archive = plan.add(Artifact::Archive { name, members, has_index: false });
        let mut linker = ToolRun::new("/bin/sh");
        linker.texts(["-c", r#"echo "error in $0(1.o)" >&2; exit 7"#]);
        linker.args([Arg::input(archive), Arg::Output]);
        let linked = plan.add_run(linker, Reads::only_arguments(), format!("{label}.img"));
        let result = add_sort(&mut plan, &[linked], Reads::only_arguments(), label);
        plan.add_goal(label.into(), result);
    }

    let execution = Build::new().run(&plan);

    let [diagnostic] = &diagnostics(&execution)[..] else { panic!("expected one diagnostic") };
    let expected = "the device link failed for gfx90a, gfx1100: sh exited with status 7";
    assert_eq!(diagnostic.severity, Severity::Error);
    assert_eq!(diagnostic.message, expected);
    assert_eq!(diagnostic.tool_output, b"error in bad.o\n");
    assert_eq!(execution.failure_status(), Some(7));
    assert!(matches!(execution.outcome(1).unwrap().status, Status::NotRun));
}
