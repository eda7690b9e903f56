//! `offlink split`: one pruned copy for each GPU, or for each group of GPUs.

use super::job::Job;
use super::outcome::Outcome;
use super::{Options, parse_keep};
use crate::cli::printer::print_json;
use crate::cli::{print, with_files};
use crate::files::Source;
use crate::rewrite::prune::Keep;
use crate::sys::environment::Environment;
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use crate::target::{Arch, Target};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

/// Write a pruned copy for each GPU, as DIR/GPU/FILE
///
/// Each copy is what `offlink prune --keep GPU` would write, and has the name of the original, so
/// that a library or a wheel can be installed as it is.
#[derive(clap::Args)]
pub struct Args {
    /// A file, a directory or a wheel
    file: PathBuf,
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Write a copy for these GPUs together, and none for a GPU that no group names
    #[arg(long, value_name = "[NAME=]ID,...", value_parser = Group::parse)]
    group: Vec<Group>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Group {
    /// That of its directory.
    name: String,
    keep: Vec<Keep>,
}

#[derive(serde::Serialize)]
struct Copies {
    copies: Vec<Outcome>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let copies = with_files(environment, |transaction, workers| {
            self.split(transaction, workers, environment)
        })?;

        for copy in &copies {
            copy.warn();
        }
        if self.options.json {
            return print_json(&Copies { copies });
        }
        for copy in &copies {
            print(format!("{}: {}\n", copy.output, copy.summary()))?;
        }
        Ok(())
    }

    fn split(
        &self,
        transaction: &mut Transaction,
        workers: &Workers,
        environment: &Environment,
    ) -> Result<Vec<Outcome>> {
        let source = Source::open(&self.file, transaction)?;
        let job = Job::read(&source, workers)?;
        let groups =
            if self.group.is_empty() { each_gpu(&job.targets()) } else { self.group.clone() };
        ensure!(!groups.is_empty(), "the code of {} names no GPU", self.file.display());

        let lowerer = self.options.lowerer(environment);
        let mut names = HashSet::new();
        let mut copies = Vec::new();
        for Group { name, keep } in groups {
            ensure!(names.insert(name.clone()), "two groups have the name {name}");
            let directory = self.output.join(name);
            std::fs::create_dir_all(&directory)
                .with_context(|| format!("cannot make {}", directory.display()))?;

            let pruner = self.options.pruner(keep, environment)?;
            copies.push(job.write(
                &pruner,
                lowerer.as_ref(),
                &directory.join(self.file_name()?),
                transaction,
            )?);
        }
        Ok(copies)
    }

    /// A symbolic link such as `libk.so.1` keeps its own name, and `.` gets that of the directory.
    fn file_name(&self) -> Result<PathBuf> {
        let mut path = self.file.clone();
        if path.file_name().is_none() {
            path = path.canonicalize()?;
        }
        Ok(path.file_name().context("the root directory cannot be split")?.into())
    }
}

impl Group {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, gpus) = match text.split_once('=') {
            Some((name, gpus)) => (name.to_owned(), gpus),
            None => (sanitize(&text.replace(',', "+")), text),
        };
        if matches!(name.as_str(), "" | "." | "..") || name.contains('/') {
            return Err("the name must be that of one directory");
        }
        Ok(Self { name, keep: gpus.split(',').map(parse_keep).collect::<Result<_, _>>()? })
    }
}

/// `gfx90a:xnack+` and `gfx90a:xnack-` are for one GPU, and so are `sm_90` and `sm_90a`.
fn each_gpu(targets: &BTreeSet<Target>) -> Vec<Group> {
    let mut names = BTreeSet::new();
    for arch in targets.iter().map(|target| &target.arch).filter(|arch| !arch.is_generic()) {
        names.insert(arch.sm().map_or(arch.processor().into(), |sm| format!("sm_{}", sm.number)));
    }

    // The file chose these names, so they must not lead out of the directory.
    let group = |name: String| Group {
        keep: vec![Keep::Gpu(Arch::new(&name))],
        name: sanitized_file_name(name.as_ref()),
    };
    names.into_iter().map(group).collect()
}
