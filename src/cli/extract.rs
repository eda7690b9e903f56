//! `offlink extract`: writes device images to files of their own.

use super::selection::Selection;
use super::{print_json, print_path, with_files};
use crate::fatbin::{Format, Image};
use crate::files::{InputFile, Source};
use crate::sys::environment::Environment;
use crate::sys::output::{Output, StagedOutput};
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::sys::signals;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// Write device images to a directory, and print their paths
#[derive(clap::Args)]
pub struct Args {
    /// Files, directories and Python wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The directory
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Print JSON, which also says where each image came from
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Extracted {
    images: Vec<ExtractedImage>,
}

#[derive(Serialize)]
struct ExtractedImage {
    #[serde(skip)]
    exact_path: PathBuf,
    path: String,
    file: String,
    member: Option<String>,
    triple: String,
    arch: String,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let extracted =
            with_files(environment, |transaction, workers| self.extract(transaction, workers))?;

        if self.json {
            return print_json(&extracted);
        }
        extracted.images.iter().try_for_each(|image| print_path(&image.exact_path))
    }

    fn extract(&self, transaction: &mut Transaction, workers: &Workers) -> Result<Extracted> {
        let sources = Source::open_all(&self.files, transaction)?;
        let images = self.selection.images(&sources, workers)?;
        ensure!(
            !images.is_empty(),
            "no image matches; `offlink inspect` lists those that there are"
        );

        signals::watch()?;
        std::fs::create_dir_all(&self.output)
            .with_context(|| format!("cannot make {}", self.output.display()))?;

        let numbered = images.into_iter().enumerate().collect();
        let staged = workers.try_map(numbered, |(number, (file, image))| {
            self.stage(file, &image, number, &workers.spool)
        })?;

        let mut images = Vec::new();
        for (output, image) in staged {
            transaction.add(output);
            images.push(image);
        }
        Ok(Extracted { images })
    }

    fn stage(
        &self,
        file: &InputFile,
        image: &Image,
        number: usize,
        spool: &Spool,
    ) -> Result<(StagedOutput, ExtractedImage)> {
        let loaded = image.loaded(spool).with_context(|| file.describe(&image.0))?;
        let path = self.output.join(file_name(&file.path, image, loaded.format()?, number));
        let output = Output::exactly_at(&path).stage(&loaded.load(spool)?.into())?;
        image.0.data.release();

        let extracted = ExtractedImage {
            path: path.display().to_string(),
            exact_path: path,
            file: file.name(None),
            member: image.member().map(String::from),
            triple: image.triple().into(),
            arch: image.arch().into(),
        };
        Ok((output, extracted))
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
