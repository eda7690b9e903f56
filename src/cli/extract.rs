//! `offlink extract`: writes device images to files of their own.

use super::files::InputFile;
use crate::fatbin::{Format, Image};
use crate::rewrite::prune;
use crate::sys::environment::Environment;
use crate::sys::rope::{self, Rope};
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::sys::signals;
use crate::sys::spool::Spool;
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
        signals::watch()?;
        let spool = Spool::with_files_in(environment.temporary_directory());

        let mut count = 0;
        for path in &self.files {
            let file = InputFile::open(path)?;
            for image in file.images()?.into_iter().filter(|image| self.wants(image)) {
                let bytes = image.load(&spool).with_context(|| file.describe(&image))?;
                let output = self.output.join(file_name(path, &image, image.format()?, count));
                self.write(&bytes.into(), &output)?;
                super::print_path(&output)?;
                count += 1;
            }
        }
        ensure!(count > 0, "no image matches; `offlink inspect` lists those that there are");
        Ok(())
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

    fn write(&self, image: &Rope, path: &Path) -> Result<()> {
        std::fs::create_dir_all(&self.output)
            .with_context(|| format!("cannot make {}", self.output.display()))?;

        // A symbolic link of that name must not lead us out of the directory.
        if path.is_symlink() {
            std::fs::remove_file(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        signals::check()?;
        image.publish(path, rope::PLAIN)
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
