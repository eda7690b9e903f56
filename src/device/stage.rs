//! Writes the files that a job's commands read.

use super::Workshop;
use crate::cache::KeyBuilder;
use crate::format::archive::NewMember;
use crate::format::{bitcode, symbols};
use crate::plan::{Form, Job, Member, Staged};
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::joined;
use crate::sys::rope::Rope;
use crate::sys::runner::Runner;
use crate::sys::scheduler::Scheduler;
use anyhow::{Context, Result};
use bstr::ByteSlice;
use std::path::{Path, PathBuf};

pub fn write_files(job: &Job, workshop: &Workshop, threads: usize) -> Result<()> {
    let converter = job.converter.as_deref().filter(|_| !workshop.runner.dry_run);
    let converter = converter.map(|opt| Converter::new(opt, job, workshop)).transpose()?;
    for file in &job.files {
        let contents = match &converter {
            Some(converter) => converter.convert_all(&file.members, threads)?,
            None => file.members.iter().map(|member| member.bytes.clone()).collect(),
        };
        match file.form {
            Form::Plain => Rope::from(contents[0].clone()),
            Form::Archive | Form::IndexedArchive => archive(file, &contents)?,
        }
        .save(&file.path)?;
    }
    Ok(())
}

fn archive(file: &Staged, contents: &[Blob]) -> Result<Rope> {
    let names: Vec<_> = (0..contents.len()).map(Staged::member_name).collect();
    let mut members = Vec::new();
    for ((name, bytes), member) in names.iter().zip(contents).zip(&file.members) {
        let symbols = match file.form {
            Form::IndexedArchive => {
                symbols::definitions(bytes).with_context(|| member.origin.clone())?
            }
            _ => Vec::new(),
        };
        members.push(NewMember { name: name.as_bytes(), size: bytes.len() as u64, symbols });
    }
    Ok(Rope::archive(&members, contents.iter().cloned().map(Rope::from))?)
}

/// Gives ordinary bitcode the summary that ThinLTO needs, once per content.
struct Converter<'a> {
    opt: &'a Path,
    key: KeyBuilder,
    job: &'a Job,
    workshop: &'a Workshop<'a>,
}

impl<'a> Converter<'a> {
    fn new(opt: &'a Path, job: &'a Job, workshop: &'a Workshop) -> Result<Self> {
        Ok(Self {
            opt,
            key: KeyBuilder::new("ThinLTO summary").tool(opt, workshop.runner.environment)?.clone(),
            job,
            workshop,
        })
    }

    fn convert_all(&self, members: &[Member], threads: usize) -> Result<Vec<Blob>> {
        let order: Vec<_> = (0..members.len()).collect();
        let convert = |index: usize, _| {
            self.convert(&members[index], index).with_context(|| members[index].origin.clone())
        };
        Scheduler::fixed(threads).run(&order, convert).into_iter().collect()
    }

    fn convert(&self, member: &Member, index: usize) -> Result<Blob> {
        if !member.needs_summary {
            return Ok(member.bytes.clone());
        }
        let (cache, key) =
            (self.workshop.cache.as_ref(), self.key.clone().bytes(&member.bytes).finish());
        if let Some(entry) = cache.and_then(|cache| cache.get(key)) {
            return Ok(entry.data);
        }
        let input = PathBuf::from(joined(&self.job.stem, format!(".{index}.full.bc")));
        Rope::from(bitcode::without_lto_flags(&member.bytes)?).save(&input)?;
        let command = Command::new(self.opt).arg("--thinlto-bc").arg(input).args(["-f", "-o", "-"]);
        // Too small a task to be worth a scheduler's queue.
        let output = Runner { launcher: &[], ..self.workshop.runner }.capture(&command)?;
        command
            .check(output.status)
            .with_context(|| output.stderr.trim_ascii().as_bstr().to_string())?;
        anyhow::ensure!(!output.stdout.is_empty(), "opt reported success but wrote no output");
        let converted = Blob::from(output.stdout);
        if let Some(cache) = cache {
            let _ = cache.put(key, &[], &converted.clone().into());
        }
        Ok(converted)
    }
}
