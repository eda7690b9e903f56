//! Says which image went to which target and why, what was left out, and what is run.

use crate::args::ExplainFormat;
use crate::device::CacheUse;
use crate::inputs::{DeviceImage, Inputs, ObjectId};
use crate::plan::Plan;
use crate::select::Selection;
use crate::sys::report::{self, list_all};
use bstr::ByteSlice;
use serde::Serialize;
use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write as _;

#[derive(Serialize)]
pub struct Explanation {
    llvm_generation: u32,
    targets: Vec<TargetEntry>,
    left_out: Vec<ImageEntry>,
}

#[derive(Serialize)]
struct TargetEntry {
    triple: String,
    arch: String,
    kinds: Vec<&'static str>,
    images: Vec<ImageEntry>,
    /// Each as its words, the program first.
    commands: Vec<Vec<String>>,
    /// "off", "hit", "miss" or "unusable".
    cache: &'static str,
    cache_reason: Option<String>,
    #[serde(skip)]
    lines: Vec<u8>,
}

#[derive(Serialize)]
struct ImageEntry {
    file: String,
    member: Option<String>,
    triple: String,
    arch: String,
    reason: String,
}

impl Explanation {
    pub fn new(
        inputs: &Inputs,
        selection: &Selection,
        plan: &Plan,
        cache_uses: Vec<CacheUse>,
    ) -> Self {
        let entry = |id: ObjectId, image: &DeviceImage, reason| ImageEntry {
            file: inputs.objects[id].file.display().to_string(),
            member: inputs.objects[id].member.as_ref().map(ToString::to_string),
            triple: image.target.triple.text().into(),
            arch: image.target.arch.to_string(),
            reason,
        };
        let mut targets = Vec::new();
        for ((group, job), cache_use) in selection.groups.iter().zip(&plan.jobs).zip(cache_uses) {
            let words = |command: &crate::sys::command::Command| {
                let words = std::iter::once(command.program.as_os_str())
                    .chain(command.args.iter().map(|arg| &**arg));
                words.map(|word| word.to_string_lossy().into()).collect()
            };
            let (cache, cache_reason) = match cache_use {
                CacheUse::Off => ("off", None),
                CacheUse::Hit => ("hit", None),
                CacheUse::Miss => ("miss", None),
                CacheUse::Unusable(why) => ("unusable", Some(why)),
            };
            targets.push(TargetEntry {
                triple: group.target.triple.text().into(),
                arch: group.target.arch.to_string(),
                kinds: group.kinds.iter().map(|kind| kind.name()).collect(),
                images: group
                    .images
                    .iter()
                    .map(|pick| entry(pick.object, pick.image, pick.reason.describe(inputs)))
                    .collect(),
                commands: job.commands.iter().map(words).collect(),
                lines: job
                    .commands
                    .iter()
                    .flat_map(|command| [b" ".to_vec(), command.line()])
                    .flatten()
                    .collect(),
                cache,
                cache_reason,
            });
        }
        let picks = selection.groups.iter().flat_map(|group| &group.images);
        let picked: HashSet<_> = picks.map(|pick| std::ptr::from_ref(pick.image)).collect();
        let images = inputs
            .objects
            .iter()
            .enumerate()
            .flat_map(|(id, object)| object.images().iter().map(move |image| (id, image)));
        let left_out = images.filter(|(_, image)| !picked.contains(&std::ptr::from_ref(*image)));
        let left_out = left_out
            .map(|(id, image)| entry(id, image, why_left_out(id, image, selection).into()))
            .collect();
        Self { llvm_generation: selection.llvm_version.0, targets, left_out }
    }

    pub fn render(&self, format: ExplainFormat) -> String {
        if format == ExplainFormat::Json {
            return serde_json::to_string_pretty(self).unwrap_or_default() + "\n";
        }
        let mut text = String::new();
        if self.targets.is_empty() {
            text += "no device code is linked\n";
        }
        for target in &self.targets {
            _ = writeln!(
                text,
                "{} ({})",
                [&target.triple[..], &target.arch].join(" ").trim_end(),
                list_all(&target.kinds)
            );
            target.images.iter().for_each(|image| _ = writeln!(text, "  {image}"));
            text += &target.lines.to_str_lossy();
            let reason =
                target.cache_reason.as_ref().map_or(String::new(), |why| format!(" ({why})"));
            _ = writeln!(text, "  cache: {}{reason}", target.cache);
        }
        if !self.left_out.is_empty() {
            text += "left out\n";
            self.left_out.iter().for_each(|image| _ = writeln!(text, "  {image}"));
        }
        text
    }

    /// JSON goes to standard output, where no warning can get into it.
    pub fn print_during_link(&self, format: ExplainFormat) {
        match format {
            ExplainFormat::Text => report::raw(self.render(format).as_bytes()),
            ExplainFormat::Json => _ = std::io::stdout().write_all(self.render(format).as_bytes()),
        }
    }
}

fn why_left_out(id: ObjectId, image: &DeviceImage, selection: &Selection) -> &'static str {
    let serves_a_target =
        selection.groups.iter().any(|group| image.target.is_compatible_with(&group.target));
    match (selection.live_objects.contains_key(&id), serves_a_target) {
        (false, _) => "not needed: neither the host link nor device code refers to this member",
        (true, false) => {
            "no named object is built for this target, and the link does not ask for it"
        }
        (true, true) => "the object has a more specific build of the same code",
    }
}

impl std::fmt::Display for ImageEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let member = self.member.as_ref().map_or(String::new(), |member| format!("({member})"));
        let target = if self.arch.is_empty() { &self.triple } else { &self.arch };
        write!(f, "{}{member} [{target}]: {}", self.file, self.reason)
    }
}
