//! `offlink inspect --json`. The manual lists the fields, and released ones never change.

use super::Listing;
use crate::cli::print_json;
use crate::fatbin::Kernel;
use crate::survey::sizes::{Duplicate, Template};
use crate::survey::{FileSurvey, ImageClass, ImageSurvey};
use anyhow::Result;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

#[derive(Default, Serialize)]
struct JsonListing<'a> {
    images: Vec<JsonImage<'a>>,
    unread: Vec<JsonUnread<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    templates: Option<&'a [Template<'a>]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicates: Option<Vec<JsonDuplicate<'a>>>,
}

#[derive(Serialize)]
struct JsonImage<'a> {
    file: String,
    member: Option<&'a str>,
    kind: &'a str,
    triple: &'a str,
    arch: &'a str,
    format: &'static str,
    unlinked: bool,
    embedded: bool,
    size: u64,
    debug_size: u64,
    kernels: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_details: Option<Vec<JsonKernel<'a>>>,
}

struct JsonKernel<'a> {
    kernel: &'a Kernel,
    demangled: &'a str,
}

#[derive(Serialize)]
struct JsonUnread<'a> {
    file: String,
    reason: &'a str,
}

#[derive(Serialize)]
struct JsonDuplicate<'a> {
    #[serde(flatten)]
    class: &'a ImageClass,
    #[serde(flatten)]
    kernel: JsonKernel<'a>,
    wasted: u64,
    places: &'a [String],
}

pub(super) fn print(listing: &Listing) -> Result<()> {
    let mut json = JsonListing { templates: listing.templates.as_deref(), ..Default::default() };
    for survey in listing.surveys.iter().flatten() {
        json.images.extend(survey.images.iter().map(|image| json_image(listing, survey, image)));
        if let Some(reason) = &survey.unread {
            json.unread.push(JsonUnread { file: survey.file.name(None), reason });
        }
    }

    if let Some(duplicates) = &listing.duplicates {
        let duplicates = duplicates.iter().map(|duplicate| json_duplicate(listing, duplicate));
        json.duplicates = Some(duplicates.collect());
    }
    print_json(&json)
}

fn json_image<'a>(
    listing: &'a Listing,
    survey: &FileSurvey,
    image: &'a ImageSurvey,
) -> JsonImage<'a> {
    let details = || image.kernels.iter().map(|kernel| json_kernel(listing, kernel)).collect();
    JsonImage {
        file: survey.file.name(None),
        member: image.member.as_deref(),
        kind: &image.class.language,
        triple: &image.class.triple,
        arch: &image.class.arch,
        format: image.format.name(),
        unlinked: image.is_unlinked,
        embedded: image.is_embedded,
        size: image.size,
        debug_size: image.debug_size,
        kernels: image.kernels.iter().map(|kernel| kernel.name.as_str()).collect(),
        kernel_details: listing.has_kernels.then(details),
    }
}

fn json_kernel<'a>(listing: &'a Listing, kernel: &'a Kernel) -> JsonKernel<'a> {
    JsonKernel { kernel, demangled: listing.demangled.of(&kernel.name) }
}

fn json_duplicate<'a>(listing: &'a Listing, duplicate: &'a Duplicate) -> JsonDuplicate<'a> {
    JsonDuplicate {
        class: duplicate.class,
        kernel: json_kernel(listing, duplicate.kernel),
        wasted: duplicate.wasted(),
        places: &duplicate.places,
    }
}

/// Which resources a kernel has depends on its vendor.
impl Serialize for JsonKernel<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.kernel.name)?;
        map.serialize_entry("demangled", self.demangled)?;
        map.serialize_entry("size", &self.kernel.size)?;
        for (name, value) in self.kernel.named_resources() {
            map.serialize_entry(name, &value)?;
        }
        map.end()
    }
}
