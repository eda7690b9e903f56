//! Says which image went to which target and why, what was left out, and what is run.
//!
//! The field names of these structures are those of the JSON, so they stay as they are.

mod pieces;

use crate::args::ExplainFormat;
use crate::exec::{CacheUse, Execution, Executor};
use crate::format::nvidia::EntryKind;
use crate::graph::GoalId;
use crate::inputs::{Convention, DeviceImage, FinishedImage, Inputs, Object, ObjectId};
use crate::plan::DevicePlan;
use crate::select::{self, Group, Selection};
use crate::sys::command::Command;
use crate::sys::escape;
use crate::sys::report::list_all;
use crate::target::OffloadKind;
use bstr::ByteSlice;
use pieces::ExplainedDivision;
use serde::{Serialize, Serializer};
use std::collections::HashSet;
use std::fmt;

#[derive(Serialize)]
pub struct Explanation {
    llvm_generation: u32,
    targets: Vec<ExplainedTarget>,
    /// The fat binaries that a tool makes of the targets' images.
    fat_binaries: Vec<ExplainedFatBinary>,
    left_out: Vec<ExplainedImage>,
    /// Why the link was made a second time, if it was.
    pub second_link: Option<String>,
}

#[derive(Serialize)]
struct ExplainedTarget {
    triple: String,
    arch: String,
    kinds: Vec<&'static str>,
    images: Vec<ExplainedImage>,
    #[serde(flatten)]
    division: ExplainedDivision,
    #[serde(flatten)]
    work: ExplainedWork,
}

#[derive(Serialize)]
struct ExplainedFatBinary {
    kind: &'static str,
    #[serde(flatten)]
    work: ExplainedWork,
}

/// The actions of one goal.
#[derive(Serialize)]
struct ExplainedWork {
    #[serde(serialize_with = "as_argument_lists")]
    commands: Vec<Command>,
    /// "off", "hit", "miss" or "unusable".
    cache: &'static str,
    cache_reason: Option<String>,
    /// For each command, the files that are in its cache key. Only a hit or a miss has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    key_files: Vec<Vec<String>>,
}

#[derive(Serialize)]
struct ExplainedImage {
    file: String,
    member: Option<String>,
    triple: String,
    arch: String,
    convention: &'static str,
    /// One of nvcc's modules may have several images for one architecture.
    #[serde(rename = "form", skip_serializing_if = "Option::is_none")]
    nvcc_form: Option<&'static str>,
    reason: String,
}

impl Explanation {
    /// `execution` is the run of `plan`, or a lookup of it in the cache.
    pub fn new(
        inputs: &Inputs,
        selection: &Selection,
        plan: &DevicePlan,
        executor: &Executor,
        execution: &Execution,
    ) -> Self {
        let mut targets = Vec::new();
        for image in &plan.images {
            if let Some(group) = image.group {
                let work = ExplainedWork::new(image.goal, executor, execution);
                let division = ExplainedDivision::new(image, execution);
                targets.push(ExplainedTarget::new(group, inputs, division, work));
            }
        }

        let mut fat_binaries = Vec::new();
        for goal in plan.cuda_fatbinary.into_iter().chain(plan.cuda_ptx_parts) {
            let work = ExplainedWork::new(goal, executor, execution);
            fat_binaries.push(ExplainedFatBinary { kind: OffloadKind::Cuda.name(), work });
        }

        let left_out = left_out(inputs, selection);
        let llvm_generation = selection.llvm_version.0;
        Self { llvm_generation, targets, fat_binaries, left_out, second_link: None }
    }

    pub fn render(&self, format: ExplainFormat) -> String {
        match format {
            ExplainFormat::Text => self.to_string(),
            ExplainFormat::Json => serde_json::to_string_pretty(self).unwrap_or_default() + "\n",
        }
    }
}

impl ExplainedTarget {
    fn new(
        group: &Group,
        inputs: &Inputs,
        division: ExplainedDivision,
        work: ExplainedWork,
    ) -> Self {
        let mut images = Vec::new();
        for selected in &group.images {
            let object = &inputs.objects[selected.object];
            let reason = selected.reason.describe(inputs);
            images.push(ExplainedImage::new(object, selected.image, reason));
        }

        Self {
            triple: group.target.triple.text().into(),
            arch: group.target.arch.to_string(),
            kinds: group.kinds.iter().map(|kind| kind.name()).collect(),
            images,
            division,
            work,
        }
    }
}

/// The commands of each goal and their use of the cache, where another driver has chosen the inputs.
pub fn of_goals(executor: &Executor, execution: &Execution) -> String {
    let mut text = String::new();
    for (id, goal) in execution.plan.goals() {
        text += &format!("{}, for HIP's old driver\n", escape::one_line(&goal.label));
        for origin in execution.plan.origins(goal.result) {
            if !origin.bytes.is_empty() {
                text += &format!("  {}\n", escape::one_line(origin.name));
            }
        }
        text += &ExplainedWork::new(id, executor, execution).to_string();
    }
    text
}

impl ExplainedWork {
    fn new(goal: GoalId, executor: &Executor, execution: &Execution) -> Self {
        let (cache, cache_reason) = name_and_reason(execution.cache_use(goal));

        let mut key_files = Vec::new();
        if matches!(execution.cache_use(goal), CacheUse::Hit | CacheUse::Miss) {
            for paths in executor.key_files(execution.plan, goal) {
                key_files.push(paths.iter().map(|path| path.display().to_string()).collect());
            }
        }

        let commands = executor.commands(execution.plan, goal);
        Self { commands, cache, cache_reason, key_files }
    }
}

impl ExplainedImage {
    fn new(object: &Object, image: &DeviceImage, reason: String) -> Self {
        Self {
            file: object.file.display().to_string(),
            member: object.member.as_ref().map(ToString::to_string),
            triple: image.target.triple.text().into(),
            arch: image.target.arch.to_string(),
            convention: image.convention.name(),
            nvcc_form: image.nvcc.as_ref().map(|entry| form_name(entry.kind)),
            reason,
        }
    }
}

fn name_and_reason(cache_use: CacheUse) -> (&'static str, Option<String>) {
    match cache_use {
        CacheUse::Off => ("off", None),
        CacheUse::Hit => ("hit", None),
        CacheUse::Miss => ("miss", None),
        CacheUse::Unusable(why) => ("unusable", Some(why)),
    }
}

fn form_name(kind: EntryKind) -> &'static str {
    match kind {
        EntryKind::Cubin => "cubin",
        EntryKind::Ptx => "ptx",
        EntryKind::LtoIr => "lto-ir",
        EntryKind::Unknown => "none",
    }
}

fn left_out(inputs: &Inputs, selection: &Selection) -> Vec<ExplainedImage> {
    // An image has no ID of its own, so its address stands for it.
    let all_selected = selection.groups.iter().flat_map(|group| &group.images);
    let selected: HashSet<*const DeviceImage> =
        all_selected.map(|selected| std::ptr::from_ref(selected.image)).collect();

    let mut left_out = Vec::new();
    for (id, object) in inputs.objects.iter().enumerate() {
        for image in object.images() {
            if !selected.contains(&std::ptr::from_ref(image)) {
                let reason = why_left_out(id, image, selection);
                left_out.push(ExplainedImage::new(object, image, reason.into()));
            }
        }
    }

    for FinishedImage { object, image, definer } in &inputs.finished {
        let reason = format!("linked already, into {}", inputs.objects[*definer]);
        left_out.push(ExplainedImage::new(&inputs.objects[*object], image, reason));
    }
    left_out
}

fn why_left_out(id: ObjectId, image: &DeviceImage, selection: &Selection) -> &'static str {
    if !selection.live_objects.contains_key(&id) {
        return "not needed: neither the host link nor device code refers to this member";
    }
    if let Some(entry) = &image.nvcc
        && entry.kind == EntryKind::Ptx
    {
        return "the driver compiles it for a GPU that no cubin fits";
    }
    if !selection.groups.iter().any(|group| select::can_join(image, &group.target)) {
        return "no named object is built for this target, and the link does not ask for it";
    }
    "the object has a more specific build of the same code"
}

/// Each command as a list of strings, the program first.
fn as_argument_lists<S: Serializer>(commands: &[Command], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(commands.iter().map(|command| {
        let mut strings = vec![command.program.to_string_lossy()];
        strings.extend(command.args.iter().map(|arg| arg.to_string_lossy()));
        strings
    }))
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(why) = &self.second_link {
            writeln!(f, "linked a second time: {why}")?;
        }
        if self.targets.is_empty() {
            writeln!(f, "this link adds no device code")?;
        }
        for target in &self.targets {
            let name = format!("{} {}", target.triple, target.arch);
            writeln!(f, "{} ({})", escape::one_line(name.trim_end()), list_all(&target.kinds))?;
            for image in &target.images {
                writeln!(f, "  {image}")?;
            }
            write!(f, "{}{}", target.division, target.work)?;
        }

        for fat_binary in &self.fat_binaries {
            writeln!(f, "fat binary ({})", fat_binary.kind)?;
            write!(f, "{}", fat_binary.work)?;
        }

        if !self.left_out.is_empty() {
            writeln!(f, "left out")?;
        }
        for image in &self.left_out {
            writeln!(f, "  {image}")?;
        }
        Ok(())
    }
}

impl fmt::Display for ExplainedWork {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for command in &self.commands {
            write!(f, " {}", command.line().as_bstr())?;
        }
        match &self.cache_reason {
            Some(why) => writeln!(f, "  cache: {} ({})", self.cache, escape::one_line(why)),
            None => writeln!(f, "  cache: {}", self.cache),
        }
    }
}

impl fmt::Display for ExplainedImage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match &self.member {
            Some(member) => format!("{}({member})", self.file),
            None => self.file.clone(),
        };
        let mut target = if self.arch.is_empty() { &self.triple } else { &self.arch }.clone();
        if self.convention != Convention::Entries.name() {
            target += &format!(", {}", self.convention);
        }
        if let Some(form) = self.nvcc_form {
            target += &format!(" {form}");
        }
        f.write_str(&escape::one_line(&format!("{name} [{target}]: {}", self.reason)))
    }
}
