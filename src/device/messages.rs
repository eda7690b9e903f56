//! Turns what device tools print into something that a person can read: the user's file names
//! instead of ours, and each message once however many targets it came from.

use super::Outcome;
use crate::format::symbols::{self, demangle};
use crate::plan::{Form, Job, Member};
use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::report::{self, list, list_all};
use bstr::ByteSlice;
use std::cell::LazyCell;
use std::collections::HashMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Output;

/// Stands for the job's stem in a transcript, which may be replayed in another directory.
const STEM: &[u8] = b"\0stem\0";
const MAX_ORIGINS: usize = 3;

/// What a job's commands wrote.
#[derive(Default)]
pub struct Transcript {
    out: Vec<u8>,
    errors: Vec<u8>,
}

impl Transcript {
    pub fn add(&mut self, job: &Job, output: &Output) {
        self.out.extend(&output.stdout);
        self.errors.extend(output.stderr.replace(job.stem.as_os_str().as_bytes(), STEM));
    }

    pub fn encode(&self) -> Vec<u8> {
        [&(self.out.len() as u64).to_le_bytes(), &self.out[..], &self.errors].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (out, errors) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        Some(Self { out: out.into(), errors: errors.into() })
    }
}

/// One diagnostic, with its continuation lines, and the jobs that gave it.
struct Message {
    text: Vec<u8>,
    failure: Option<String>,
    jobs: Vec<usize>,
}

pub fn show(jobs: &[Job], outcomes: &[Outcome]) {
    let mut messages: Vec<Message> = Vec::new();
    let mut known = HashMap::new();
    for (index, (job, outcome)) in jobs.iter().zip(outcomes).enumerate() {
        let _ = std::io::stdout().write_all(&outcome.transcript.out);
        let failure = outcome.image.as_ref().err().map(|error| format!("{error:#}"));
        let mut blocks = blocks(job, &outcome.transcript.errors);
        if blocks.is_empty() && failure.is_some() {
            blocks.push(Vec::new());
        }
        for text in blocks {
            // lld's lists of references differ from GPU to GPU, though the error is the same.
            let gist = text.split_str("\n>>>").next().unwrap_or_default().to_vec();
            let position = *known.entry((gist, failure.clone())).or_insert(messages.len());
            match messages.get_mut(position) {
                Some(message) if message.jobs.last() == Some(&index) => {}
                Some(message) => message.jobs.push(index),
                None => {
                    messages.push(Message { text, failure: failure.clone(), jobs: vec![index] })
                }
            }
        }
    }
    messages.sort_by(|a, b| a.jobs.cmp(&b.jobs));
    for run in messages.chunk_by(|a, b| a.jobs == b.jobs) {
        let targets = list_all(run[0].jobs.iter().map(|&index| &jobs[index].target));
        let mut diagnostic = match &run[0].failure {
            Some(failure) => Diagnostic::new(
                Severity::Error,
                format!("the device link failed for {targets}: {failure}"),
            ),
            None => Diagnostic::new(Severity::Note, format!("the device link for {targets} says:")),
        };
        diagnostic.tool_output = run.iter().flat_map(|message| message.text.clone()).collect();
        let _ = report::diagnostics(&[diagnostic], false);
    }
}

/// Splits the text into diagnostics, and puts the user's names in.
fn blocks(job: &Job, text: &[u8]) -> Vec<Vec<u8>> {
    let users = LazyCell::new(|| users_by_symbol(job));
    let mut blocks: Vec<Vec<u8>> = Vec::new();
    let mut suspects = None;
    for line in text.lines().filter(|line| !line.trim_ascii().is_empty()) {
        if !line.starts_with(b">>>") && !line[0].is_ascii_whitespace() || blocks.is_empty() {
            blocks.push(Vec::new());
            let symbol = line
                .split_once_str("symbol: ")
                .filter(|(start, _)| start.contains_str("undefined"));
            suspects =
                symbol.and_then(|(_, name)| users.get(&without_spaces(&name.to_str_lossy())));
        }
        let reordered = with_archive_first(line);
        let mut parts = reordered.as_deref().unwrap_or(line).split_str(STEM);
        let mut renamed = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let (name, rest) = rename(job, part, suspects);
            renamed.extend(name.bytes().chain(rest.iter().copied()));
        }
        blocks.last_mut().into_iter().for_each(|block| block.extend(renamed.iter().chain(b"\n")));
    }
    blocks
}

/// Turns lld's "3.o:(.text) in archive FILE" into the usual "FILE(3.o):(.text)".
fn with_archive_first(line: &[u8]) -> Option<Vec<u8>> {
    let (place, archive) =
        line.rsplit_once_str(" in archive ").filter(|(_, archive)| archive.starts_with(STEM))?;
    let (before, within) = place.split_once_str(".o:(")?;
    let (start, number) = before.split_at(before.rfind_byte(b' ')? + 1);
    Some([start, archive, b"(", number, b".o):(", within].concat())
}

/// The user's name for the file whose name, less the stem, `text` starts with, and the rest.
fn rename<'a>(job: &Job, text: &'a [u8], suspects: Option<&Vec<&Member>>) -> (String, &'a [u8]) {
    let length = text
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(byte))
        .count();
    let (suffix, rest) = text.split_at(length);
    let is_named = |path: &std::path::Path| {
        path.as_os_str().as_bytes().strip_prefix(job.stem.as_os_str().as_bytes()) == Some(suffix)
    };
    let file = job.files.iter().find(|file| is_named(&file.path));
    let member = file.and_then(|file| {
        if file.form == Form::Plain {
            return Some((&file.members[0], rest));
        }
        // "(3.o)", or from LTO "(3.o at 1234)".
        let (inside, rest) = rest.strip_prefix(b"(")?.split_once_str(")")?;
        Some((
            file.members
                .get(inside.split_once_str(".")?.0.to_str().ok()?.parse::<usize>().ok()?)?,
            rest,
        ))
    });
    match (member, suspects) {
        (Some((member, rest)), _) => (member.origin.clone(), rest),
        // After LTO the linker knows only its own object.
        (None, Some(suspects)) => (origins(suspects.iter().copied()), rest),
        (None, None) => (
            format!(
                "<device code of {}>",
                origins(job.files.iter().take(MAX_ORIGINS + 1).flat_map(|file| &file.members))
            ),
            rest,
        ),
    }
}

fn origins<'a>(members: impl Iterator<Item = &'a Member>) -> String {
    list(members.map(|member| &member.origin), MAX_ORIGINS)
}

/// The images that refer to each symbol, by its mangled and its demangled name.
fn users_by_symbol(job: &Job) -> HashMap<String, Vec<&Member>> {
    let mut users = HashMap::<_, Vec<_>>::new();
    for member in job
        .files
        .iter()
        .filter(|file| file.form != Form::IndexedArchive)
        .flat_map(|file| &file.members)
    {
        let symbols = symbols::read(&member.bytes).ok().flatten().unwrap_or_default();
        for symbol in symbols.iter().filter(|symbol| !symbol.binding.defines()) {
            let mut names = vec![
                symbol.name.to_str_lossy().into_owned(),
                without_spaces(&demangle(symbol.name)),
            ];
            names.dedup();
            names.into_iter().for_each(|name| users.entry(name).or_default().push(member));
        }
    }
    users
}

/// Demanglers disagree about spaces.
fn without_spaces(name: &str) -> String {
    name.replace(' ', "")
}
