//! `offlink inspect`: lists device images, as a table or as JSON.

use super::files::InputFile;
use super::{print, size};
use crate::fatbin::{Image, Kernel, Resources};
use crate::sys::environment::Environment;
use crate::sys::escape;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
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
struct JsonListing {
    images: Vec<JsonImage>,
}

#[derive(Serialize)]
struct JsonImage {
    file: String,
    member: Option<String>,
    kind: String,
    triple: String,
    arch: String,
    format: &'static str,
    unlinked: bool,
    size: u64,
    kernels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_details: Option<Vec<serde_json::Value>>,
}

/// What the images in one row of the table have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    kind: String,
    triple: String,
    arch: String,
}

#[derive(Default)]
struct RowTotal {
    images: usize,
    size: u64,
    stored_size: u64,
    kernels: Vec<Kernel>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let spool = Spool::with_files_in(environment.temporary_directory());
        if self.json {
            let listing =
                Transaction::run(&spool, |transaction| self.listing(transaction, &spool))?;
            return print(serde_json::to_string_pretty(&listing)? + "\n");
        }

        for path in &self.files {
            let text = Transaction::run(&spool, |transaction| {
                let file = InputFile::open(path, transaction)?;
                table(&file, &self.rows(&file, &spool)?)
            })?;
            print(text)?;
        }
        Ok(())
    }

    fn listing(&self, transaction: &mut Transaction, spool: &Spool) -> Result<JsonListing> {
        let mut images = Vec::new();
        for path in &self.files {
            let file = InputFile::open(path, transaction)?;
            // The loop consumes the images, so a decompressed bundle is freed after its last one.
            for image in file.images()? {
                let listed = self.json_image(&file, &image, spool);
                images.push(listed.with_context(|| file.describe(&image))?);
            }
        }
        Ok(JsonListing { images })
    }

    fn json_image(&self, file: &InputFile, image: &Image, spool: &Spool) -> Result<JsonImage> {
        let image = image.loaded(spool)?;
        let kernels = image.kernels()?;
        let kernel_details =
            if self.kernels { Some(kernels.iter().map(json_kernel).collect()) } else { None };

        Ok(JsonImage {
            file: file.name(None),
            member: image.member().map(String::from),
            kind: image.kind().into(),
            triple: image.triple().into(),
            arch: image.arch().into(),
            format: image.format()?.name(),
            unlinked: image.is_unlinked(),
            size: image.size(),
            kernels: kernels.into_iter().map(|kernel| kernel.name).collect(),
            kernel_details,
        })
    }

    fn rows(&self, file: &InputFile, spool: &Spool) -> Result<BTreeMap<RowKey, RowTotal>> {
        let mut rows = BTreeMap::<RowKey, RowTotal>::new();
        for image in file.images()? {
            let key = RowKey {
                kind: escape::one_line(image.kind()),
                triple: escape::one_line(image.triple()),
                arch: escape::one_line(image.arch()),
            };
            let total = rows.entry(key).or_default();
            total.images += 1;
            total.size += image.size();
            total.stored_size += image.stored_size();
            if self.kernels {
                total
                    .kernels
                    .extend(kernels(&image, spool).with_context(|| file.describe(&image))?);
            }
        }
        Ok(rows)
    }
}

fn kernels(image: &Image, spool: &Spool) -> Result<Vec<Kernel>> {
    Ok(image.loaded(spool)?.kernels()?)
}

fn json_kernel(kernel: &Kernel) -> serde_json::Value {
    let Some(Resources { sgprs, vgprs, agprs, lds, scratch }) = kernel.resources else {
        return serde_json::json!({ "name": kernel.name, "demangled": kernel.demangled() });
    };
    serde_json::json!({
        "name": kernel.name, "demangled": kernel.demangled(),
        "sgprs": sgprs, "vgprs": vgprs, "agprs": agprs, "lds": lds, "scratch": scratch,
    })
}

fn table(file: &InputFile, rows: &BTreeMap<RowKey, RowTotal>) -> Result<String> {
    let mut text = format!("{}: {}", escape::one_line(&file.name(None)), size(file.size()));
    if rows.is_empty() {
        return Ok(text + ", no device code\n");
    }

    let headings = RowKey { kind: "kind".into(), triple: "triple".into(), arch: "arch".into() };
    let mut widths = ColumnWidths::default();
    for key in rows.keys().chain([&headings]) {
        widths.fit(key);
    }

    writeln!(text, "\n  {}  images {:>11} {:>7}", widths.pad(&headings), "size", "share")?;
    for (key, total) in rows {
        let share = 100.0 * total.stored_size as f64 / file.size() as f64;
        let size = size(total.size);
        writeln!(text, "  {}  {:6} {size:>11} {share:6.1}%", widths.pad(key), total.images)?;
        for kernel in &total.kernels {
            writeln!(text, "      {}", escape::one_line(&kernel_line(kernel)))?;
        }
    }
    Ok(text)
}

fn kernel_line(kernel: &Kernel) -> String {
    let name = kernel.demangled();
    let Some(Resources { sgprs, vgprs, agprs, lds, scratch }) = kernel.resources else {
        return name;
    };
    format!("{name}  [sgprs {sgprs}, vgprs {vgprs}, agprs {agprs}, lds {lds}, scratch {scratch}]")
}

#[derive(Default)]
struct ColumnWidths {
    kind: usize,
    triple: usize,
    arch: usize,
}

impl ColumnWidths {
    fn fit(&mut self, key: &RowKey) {
        self.kind = self.kind.max(key.kind.len());
        self.triple = self.triple.max(key.triple.len());
        self.arch = self.arch.max(key.arch.len());
    }

    fn pad(&self, key: &RowKey) -> String {
        let Self { kind, triple, arch } = *self;
        format!("{:kind$}  {:triple$}  {:arch$}", key.kind, key.triple, key.arch)
    }
}
