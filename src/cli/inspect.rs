use super::files::File;
use super::{print, size};
use crate::fatbin::{Image, Kernel, Resources};
use anyhow::{Context, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

/// List the device code in objects, libraries, programs and fat binaries
#[derive(clap::Args)]
pub struct Args {
    /// List each target's kernels too, with registers, LDS and scratch for AMD GPUs
    #[arg(long)]
    kernels: bool,
    /// Print JSON, with an element per image
    #[arg(long)]
    json: bool,
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Listing {
    images: Vec<ImageEntry>,
}

#[derive(Serialize)]
struct ImageEntry {
    file: String,
    member: Option<String>,
    kind: String,
    triple: String,
    arch: String,
    format: &'static str,
    size: u64,
    kernels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_details: Option<Vec<serde_json::Value>>,
}

/// A row of the table.
#[derive(Default)]
struct Total {
    images: usize,
    size: u64,
    stored: u64,
    kernels: Vec<Kernel>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut listing = Listing { images: Vec::new() };
        for path in &self.files {
            let file = File::open(path)?;
            if !self.json {
                print(self.table(&file)?)?;
                continue;
            }
            // By value, so that an expanded bundle is freed after its last image.
            for image in file.images()? {
                listing
                    .images
                    .push(self.entry(&file, &image).with_context(|| file.place_of(&image))?);
            }
        }
        if self.json { print(serde_json::to_string_pretty(&listing)? + "\n") } else { Ok(()) }
    }

    fn entry(&self, file: &File, image: &Image) -> Result<ImageEntry> {
        let kernels = image.kernels()?;
        let details = |kernel: &Kernel| match (&kernel.name, kernel.demangled(), kernel.resources) {
            (name, demangled, Some(Resources { sgprs, vgprs, agprs, lds, scratch })) => {
                serde_json::json!({
                    "name": name, "demangled": demangled,
                    "sgprs": sgprs, "vgprs": vgprs, "agprs": agprs, "lds": lds, "scratch": scratch,
                })
            }
            (name, demangled, None) => serde_json::json!({ "name": name, "demangled": demangled }),
        };
        Ok(ImageEntry {
            file: file.name(None),
            member: image.member().map(String::from),
            kind: image.kind().into(),
            triple: image.triple().into(),
            arch: image.arch().into(),
            format: image.format()?.name(),
            size: image.size(),
            kernel_details: self.kernels.then(|| kernels.iter().map(details).collect()),
            kernels: kernels.into_iter().map(|kernel| kernel.name).collect(),
        })
    }

    fn table(&self, file: &File) -> Result<String> {
        let mut totals = BTreeMap::<[String; 3], Total>::new();
        for image in file.images()? {
            let total = totals
                .entry([image.kind(), image.triple(), image.arch()].map(String::from))
                .or_default();
            (total.images, total.size, total.stored) =
                (total.images + 1, total.size + image.size(), total.stored + image.stored_size());
            if self.kernels {
                total.kernels.extend(image.kernels().with_context(|| file.place_of(&image))?);
            }
        }
        let mut text = format!("{}: {}", file.name(None), size(file.size()));
        if totals.is_empty() {
            return Ok(text + ", no device code\n");
        }
        let headings = ["kind", "triple", "arch"].map(String::from);
        let widths = [0, 1, 2].map(|column| {
            totals.keys().chain([&headings]).map(|key| key[column].len()).max().unwrap_or(0) + 2
        });
        let start = |key: &[String; 3]| {
            key.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>()
        };
        writeln!(text, "\n  {}images {:>11} {:>7}", start(&headings), "size", "share")?;
        for (key, total) in &totals {
            let share = 100.0 * total.stored as f64 / file.size() as f64;
            writeln!(
                text,
                "  {}{:6} {:>11} {share:6.1}%",
                start(key),
                total.images,
                size(total.size)
            )?;
            for kernel in &total.kernels {
                let resources = kernel.resources.map_or(String::new(), |Resources { sgprs, vgprs, agprs, lds, scratch }| {
                    format!("  [sgprs {sgprs}, vgprs {vgprs}, agprs {agprs}, lds {lds}, scratch {scratch}]")
                });
                writeln!(text, "      {}{resources}", kernel.demangled())?;
            }
        }
        Ok(text)
    }
}
