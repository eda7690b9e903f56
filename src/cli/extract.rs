//! `offlink extract`: writes device images to files of their own.

use super::files::InputFile;
use crate::fatbin::{Format, Image};
use crate::rewrite::prune;
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::target::{Arch, Triple};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// Write device images to a directory, and print their paths
#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The directory
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// Only images that can run on one of these targets
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<String>,
    /// Only images for this triple
    #[arg(long)]
    triple: Option<String>,
    /// Only images of this language: openmp, cuda, hip or sycl
    #[arg(long)]
    kind: Option<String>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let spool = Spool::with_files_in(environment.temporary_directory());
        let paths = Transaction::run(&spool, |transaction| self.extract(transaction, &spool))?;
        ensure!(
            !paths.is_empty(),
            "no image matches; `offlink inspect` lists those that there are"
        );

        for path in paths {
            super::print_path(&path)?;
        }
        Ok(())
    }

    /// Returns the paths of the images.
    fn extract(&self, transaction: &mut Transaction, spool: &Spool) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.files {
            files.push(InputFile::open(path, transaction)?);
        }

        let mut paths = Vec::new();
        for file in &files {
            for image in file.images()?.into_iter().filter(|image| self.wants(image)) {
                let bytes = image.load(spool).with_context(|| file.describe(&image))?;
                let name = file_name(&file.path, &image, image.format()?, paths.len());
                let path = self.output.join(name);

                std::fs::create_dir_all(&self.output)
                    .with_context(|| format!("cannot make {}", self.output.display()))?;
                transaction.write(&Output::exactly_at(&path), &bytes.into())?;
                paths.push(path);
            }
        }
        Ok(paths)
    }

    fn wants(&self, image: &Image) -> bool {
        let target = image.target();
        let arch_matches = self.arch.is_empty()
            || self.arch.iter().any(|id| prune::is_built_for(&target.arch, &Arch::new(id.trim())));
        let triple_matches =
            self.triple.as_ref().is_none_or(|triple| Triple::new(triple) == target.triple);
        let kind_matches = self.kind.as_ref().is_none_or(|kind| kind == image.kind());
        arch_matches && triple_matches && kind_matches
    }
}

/// `FILE[.MEMBER].N.TRIPLE.ARCH.EXTENSION`. Each part comes from a file, so none keeps a slash.
fn file_name(file: &Path, image: &Image, format: Format, number: usize) -> String {
    let mut parts = vec![sanitized_file_name(file)];
    if let Some(member) = image.member() {
        parts.push(sanitized_file_name(member.as_ref()));
    }
    parts.push(number.to_string());
    for part in [image.triple(), image.arch()] {
        if !part.is_empty() {
            parts.push(sanitize(part));
        }
    }

    let extension = match format {
        Format::Elf => "o",
        Format::Bitcode => "bc",
        Format::Spirv => "spv",
        Format::Unknown => "bin",
        other => other.name(),
    };
    parts.push(extension.into());
    parts.join(".")
}
