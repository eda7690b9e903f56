//! Adds up kernels, to show where the bytes go.

use super::{FileSurvey, ImageClass, Names};
use crate::fatbin::Kernel;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// One template's instances for one target.
#[derive(Serialize)]
pub struct Template<'a> {
    #[serde(flatten)]
    pub class: &'a ImageClass,
    pub name: &'a str,
    pub instances: usize,
    pub size: u64,
}

/// A kernel that several images have, for one target and with one size.
pub struct Duplicate<'a> {
    pub class: &'a ImageClass,
    pub kernel: &'a Kernel,
    /// The file or archive member of each copy.
    pub places: Vec<String>,
}

/// By target, and then the largest first.
pub fn templates<'a>(files: &[&'a FileSurvey], names: &'a Names) -> Vec<Template<'a>> {
    let mut totals = BTreeMap::new();
    for image in files.iter().flat_map(|file| &file.images) {
        for kernel in &image.kernels {
            let class = &image.class;
            let name = names.of(&kernel.name);
            let empty = Template { class, name, instances: 0, size: 0 };

            let total = totals.entry((class, name)).or_insert(empty);
            total.instances += 1;
            total.size = total.size.saturating_add(kernel.size.unwrap_or(0));
        }
    }

    let mut templates: Vec<_> = totals.into_values().collect();
    templates.sort_by_key(|template| (template.class, Reverse(template.size)));
    templates
}

/// By target, and then the most wasteful first.
pub fn duplicates<'a>(files: &[&'a FileSurvey]) -> Vec<Duplicate<'a>> {
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for survey in files {
        for image in &survey.images {
            for kernel in &image.kernels {
                let key = (&image.class, &kernel.name, kernel.size);
                copies.entry(key).or_default().push((survey.file, image, kernel));
            }
        }
    }

    let mut duplicates = Vec::new();
    for copies in copies.into_values().filter(|copies| copies.len() > 1) {
        let (_, first_image, kernel) = copies[0];
        let places = copies.iter().map(|(file, image, _)| file.name(image.member.as_deref()));
        duplicates.push(Duplicate { class: &first_image.class, kernel, places: places.collect() });
    }
    duplicates.sort_by_key(|duplicate| (duplicate.class, Reverse(duplicate.wasted())));
    duplicates
}

impl Duplicate<'_> {
    /// The bytes of all copies but one.
    pub fn wasted(&self) -> u64 {
        self.kernel.size.unwrap_or(0).saturating_mul(self.places.len() as u64 - 1)
    }
}
