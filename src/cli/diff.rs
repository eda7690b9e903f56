//! `offlink diff`: names the GPUs and kernels in which two builds differ.

use super::{Printer, print_json, size, with_files};
use crate::files::Source;
use crate::survey::diff::{self, Figures, KernelDifference, Status, TargetDifference, TargetTotal};
use crate::survey::{self, Depth, Names};
use crate::sys::environment::Environment;
use crate::sys::report::Reported;
use anyhow::{Result, bail, ensure};
use serde::Serialize;
use std::path::PathBuf;

/// Name the GPUs and kernels that came, went or changed between two builds
///
/// The exit status is 0 if there are none, and otherwise 1.
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with an element per target that differs
    #[arg(long)]
    json: bool,
    /// A file, a directory or a Python wheel
    old: PathBuf,
    /// The same, or another of these
    new: PathBuf,
}

#[derive(Serialize)]
struct JsonDiff<'a> {
    targets: Vec<JsonTarget<'a>>,
}

#[derive(Serialize)]
struct JsonTarget<'a> {
    #[serde(flatten)]
    class: &'a survey::ImageClass,
    status: Status,
    old: Option<TargetTotal>,
    new: Option<TargetTotal>,
    kernels: &'a [KernelDifference<'a>],
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let is_same = with_files(environment, |transaction, workers| {
            let sources = Source::open_all(&[self.old, self.new], transaction)?;
            let builds = survey::of_sources(&sources, Depth::Kernels, workers)?;
            let files: Vec<_> = builds.iter().flatten().collect();
            for survey in &files {
                if let Some(why) = &survey.unread {
                    bail!("{}: {why}", survey.file.name(None));
                }
            }

            let names = Names::stable(&files, workers);
            let targets = diff::compare(&builds[0], &builds[1], &names);
            transaction.check_inputs()?;
            workers.hide_progress();

            if self.json {
                print_json(&JsonDiff { targets: targets.iter().map(json_target).collect() })?;
            } else {
                print_text(&targets)?;
            }
            Ok(targets.iter().all(|target| target.status == Status::Resized))
        })?;

        ensure!(is_same, Reported { status: 1 });
        Ok(())
    }
}

fn json_target<'a>(target: &'a TargetDifference) -> JsonTarget<'a> {
    let TargetDifference { class, status, old, new, ref kernels } = *target;
    JsonTarget { class, status, old, new, kernels }
}

fn print_text(targets: &[TargetDifference]) -> Result<()> {
    let mut out = Printer::default();
    for target in targets {
        out.line(target_line(target))?;
        for kernel in &target.kernels {
            out.line(format!("    {}", kernel_line(kernel)))?;
        }
    }
    out.finish()
}

fn target_line(target: &TargetDifference) -> String {
    let class = target.class;
    let describe = |total: TargetTotal| format!("{}, {} kernels", size(total.size), total.kernels);
    match (target.old, target.new) {
        (Some(old), Some(new)) => {
            let growth = i128::from(new.size) - i128::from(old.size);
            format!("~ {class}: {} -> {} ({growth:+} bytes)", size(old.size), size(new.size))
        }
        (Some(old), None) => format!("- {class}: removed, {}", describe(old)),
        (None, Some(new)) => format!("+ {class}: added, {}", describe(new)),
        (None, None) => unreachable!("one of the builds has the target"),
    }
}

fn kernel_line(kernel: &KernelDifference) -> String {
    let name = kernel.name;
    match (&kernel.old, &kernel.new) {
        (Some(old), Some(new)) => format!("~ {name}: {}", changes(old, new)),
        (Some(_), None) => format!("- {name}"),
        (None, _) => format!("+ {name}"),
    }
}

/// Such as `size 64 -> 320, vgprs 2 -> 6`.
fn changes(old: &Figures, new: &Figures) -> String {
    let mut changes = Vec::new();
    for (name, new_value) in new {
        let old_value = old.get(name).unwrap_or(&0);
        if old_value != new_value {
            changes.push(format!("{name} {old_value} -> {new_value}"));
        }
    }
    changes.join(", ")
}
