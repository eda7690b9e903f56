//! Reads every image of some files once, and keeps what the reports need: no bytes, only facts.
//!
//! `inspect` and `diff` work from a survey, so their memory grows with the number of kernels and
//! not with the size of the files.

pub mod diff;
mod names;
pub mod sizes;
pub mod treemap;

pub use names::Names;

use crate::container::ImageLabel;
use crate::fatbin::{Format, Image, Kernel};
use crate::files::{Contents, InputFile, Source};
use crate::format::elf;
use crate::format::nvidia::EntryKind;
use crate::sys::workers::Workers;
use crate::target::{Arch, Sm};
use anyhow::{Context, Result};
use serde::Serialize;
use std::fmt;

/// How far a survey looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only at the containers, which is quick. No image then has a format or kernels.
    Headers,
    Kernels,
}

pub struct FileSurvey<'a> {
    pub file: &'a InputFile,
    pub images: Vec<ImageSurvey>,
    /// Why the file's device code cannot be read, if it cannot.
    pub unread: Option<String>,
}

pub struct ImageSurvey {
    pub member: Option<String>,
    pub class: ImageClass,
    pub format: Format,
    pub is_unlinked: bool,
    pub is_embedded: bool,
    /// When decompressed.
    pub size: u64,
    /// How many bytes of its file it accounts for.
    pub stored_size: u64,
    /// The part of `size` that is debug information.
    pub debug_size: u64,
    pub kernels: Vec<Kernel>,
}

/// What the images have in common that a report adds up.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ImageClass {
    #[serde(rename = "kind")]
    pub language: String,
    pub triple: String,
    /// This sorts `sm_90` before `sm_100`.
    #[serde(skip)]
    sm_number: Option<u32>,
    pub arch: String,
    /// What sets the code apart from other code for that target, such as `PTX` or `unlinked`.
    #[serde(rename = "code")]
    pub form: String,
}

/// Surveys the files of each source. Of those that were found and not named, it keeps only the
/// ones with device code.
pub fn of_sources<'a>(
    sources: &'a [Source],
    depth: Depth,
    workers: &Workers,
) -> Result<Vec<Vec<FileSurvey<'a>>>> {
    workers.try_map(sources.iter().collect(), |source| {
        let mut files = workers.try_map(source.files(), |file| of_file(file, depth, workers))?;
        files.retain(|survey| survey.file.is_named() || survey.has_device_code());
        Ok(files)
    })
}

fn of_file<'a>(file: &'a InputFile, depth: Depth, workers: &Workers) -> Result<FileSurvey<'a>> {
    let mut survey = FileSurvey { file, images: Vec::new(), unread: None };

    // The tree is dropped here, so that a decompressed bundle is freed with its last image.
    let images: Vec<_> = match file.read(&workers.spool)? {
        Contents::Tree(tree) => tree.images().into_iter().map(Image).collect(),
        Contents::Unread(why) => return Ok(FileSurvey { unread: Some(why), ..survey }),
        Contents::Foreign => return Ok(survey),
    };

    survey.images = match depth {
        Depth::Headers => images.iter().map(ImageSurvey::of_header).collect(),
        Depth::Kernels => workers.try_map(images, |image| {
            ImageSurvey::of_contents(&image, workers).with_context(|| file.describe(&image.0))
        })?,
    };
    Ok(survey)
}

impl FileSurvey<'_> {
    fn has_device_code(&self) -> bool {
        !self.images.is_empty() || self.unread.is_some()
    }
}

impl ImageSurvey {
    fn of_header(image: &Image) -> Self {
        Self {
            member: image.member().map(String::from),
            class: ImageClass::of(&image.0.label),
            format: Format::Unknown,
            is_unlinked: image.is_unlinked(),
            is_embedded: image.0.label.is_embedded,
            size: image.size(),
            stored_size: image.stored_size(),
            debug_size: 0,
            kernels: Vec::new(),
        }
    }

    fn of_contents(image: &Image, workers: &Workers) -> Result<Self> {
        let loaded = image.loaded(&workers.spool)?;
        let survey = Self {
            format: loaded.format()?,
            size: loaded.size(),
            debug_size: elf::debug_size(loaded.bytes()?),
            kernels: loaded.kernels()?,
            ..Self::of_header(image)
        };

        image.0.data.release();
        loaded.0.data.release();
        Ok(survey)
    }
}

impl ImageClass {
    pub fn of(label: &ImageLabel) -> Self {
        let kind = label.nvidia_kind.map(|kind| match kind {
            EntryKind::Cubin => "cubin",
            EntryKind::Ptx => "PTX",
            EntryKind::LtoIr => "LTO IR",
            EntryKind::Unknown => "unknown",
        });

        let mut form = Vec::new();
        if label.is_embedded {
            form.push("embedded");
        }
        if label.is_unlinked && label.nvidia_kind != Some(EntryKind::LtoIr) {
            form.push("unlinked");
        }
        form.extend(kind);

        Self {
            language: label.language.to_string(),
            triple: label.triple.clone(),
            sm_number: Arch::new(&label.arch).sm().map(|Sm { number, .. }| number),
            arch: label.arch.clone(),
            form: form.join(" "),
        }
    }
}

/// Such as `gfx90a` or `sm_80 PTX`.
impl fmt::Display for ImageClass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_generic = Arch::new(&self.arch).is_generic();
        f.write_str(if is_generic { &self.triple } else { &self.arch })?;
        if self.form.is_empty() { Ok(()) } else { write!(f, " {}", self.form) }
    }
}
