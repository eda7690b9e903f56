//! `offlink inspect` for people: a table for each file, then those that add up its kernels.

use super::Listing;
use crate::cli::{Printer, size};
use crate::fatbin::Kernel;
use crate::files::Source;
use crate::survey::sizes::{Duplicate, Template};
use crate::survey::{FileSurvey, ImageClass, ImageSurvey, Names};
use crate::sys::escape;
use crate::sys::report::{list, list_all};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

const MAX_PLACES_SHOWN: usize = 5;

/// The images of each row of a table.
type Rows<'a> = BTreeMap<&'a ImageClass, Vec<&'a ImageSurvey>>;

pub(super) fn print(listing: &Listing) -> Result<()> {
    let mut out = Printer::default();
    let kernel_names = listing.has_kernels.then_some(&listing.demangled);
    for (source, files) in listing.sources.iter().zip(listing.surveys) {
        for survey in files {
            print_file(&mut out, survey, kernel_names)?;
        }
        print_total(&mut out, source, files)?;
    }

    if let Some(templates) = &listing.templates {
        print_templates(&mut out, templates)?;
    }
    if let Some(duplicates) = &listing.duplicates {
        print_duplicates(&mut out, duplicates, &listing.demangled)?;
    }
    out.finish()
}

fn print_file(out: &mut Printer, survey: &FileSurvey, kernel_names: Option<&Names>) -> Result<()> {
    let heading = format!("{}: {}", survey.file.name(None), size(survey.file.size));
    if let Some(why) = &survey.unread {
        return out.line(format!("{heading}, {why}"));
    }
    if survey.images.is_empty() {
        return out.line(format!("{heading}, no device code"));
    }

    out.line(heading)?;
    print_table(out, &rows(&survey.images), survey.file.size, kernel_names)
}

/// Sums up a directory or a wheel, unless one file has said it all.
fn print_total(out: &mut Printer, source: &Source, files: &[FileSurvey]) -> Result<()> {
    let name = source.path().display();
    match files.len() {
        0 => out.line(format!("{name}: no device code")),
        1 => Ok(()),
        count => {
            let total = files.iter().map(|survey| survey.file.size).sum();
            out.line(format!("{name}: {} in {count} files with device code", size(total)))?;
            print_table(out, &rows(files.iter().flat_map(|survey| &survey.images)), total, None)
        }
    }
}

fn rows<'a>(images: impl IntoIterator<Item = &'a ImageSurvey>) -> Rows<'a> {
    let mut rows = Rows::new();
    for image in images {
        rows.entry(&image.class).or_default().push(image);
    }
    rows
}

fn print_table(
    out: &mut Printer,
    rows: &Rows,
    file_size: u64,
    kernel_names: Option<&Names>,
) -> Result<()> {
    const HEADINGS: [&str; 3] = ["kind", "triple", "arch"];

    let mut widths = HEADINGS.map(str::len);
    for class in rows.keys() {
        for (width, cell) in widths.iter_mut().zip(target_cells(class)) {
            *width = cell.len().max(*width);
        }
    }

    let has_forms = rows.keys().any(|class| !class.form.is_empty());
    let headings = format!("{}  images {:>11} {:>7}", pad(HEADINGS, widths), "size", "share");
    out.line(if has_forms { headings + "  code" } else { headings })?;

    for (class, images) in rows {
        let target = pad(target_cells(class), widths);
        let size = size(images.iter().map(|image| image.size).sum());
        let stored_size: u64 = images.iter().map(|image| image.stored_size).sum();
        let share = 100.0 * stored_size as f64 / file_size as f64;
        let row = format!("{target}  {:6} {size:>11} {share:6.1}%  {}", images.len(), class.form);
        out.line(row.trim_end())?;

        let Some(names) = kernel_names else { continue };
        for kernel in images.iter().flat_map(|image| &image.kernels) {
            out.line(kernel_line(kernel, names))?;
        }
    }
    Ok(())
}

fn target_cells(class: &ImageClass) -> [String; 3] {
    [&class.language, &class.triple, &class.arch].map(|cell| escape::one_line(cell))
}

/// A width in a format string may not pass 65,535, and a damaged file's names may.
fn pad(cells: [impl AsRef<str>; 3], widths: [usize; 3]) -> String {
    let mut text = String::new();
    for (cell, width) in cells.iter().zip(widths) {
        let cell = cell.as_ref();
        text += &format!("  {cell}{}", " ".repeat(width - cell.len()));
    }
    text
}

fn kernel_line(kernel: &Kernel, names: &Names) -> String {
    let mut line = format!("      {}", names.of(&kernel.name));

    let resources = kernel.named_resources();
    if !resources.is_empty() {
        let resources = resources.iter().map(|(name, value)| format!("{name} {value}"));
        line += &format!("  [{}]", list_all(resources));
    }
    if let Some(size) = kernel.size {
        line += &format!("  {size} bytes");
    }
    line
}

fn print_templates(out: &mut Printer, templates: &[Template]) -> Result<()> {
    for templates in templates.chunk_by(|one, next| one.class == next.class) {
        out.line("")?;
        out.line(format!("templates for {}", templates[0].class))?;
        out.line(format!("  {:>11}  instances  name", "size"))?;
        for template in templates {
            let Template { instances, name, .. } = template;
            out.line(format!("  {:>11}  {instances:9}  {name}", size(template.size)))?;
        }
    }
    Ok(())
}

fn print_duplicates(out: &mut Printer, duplicates: &[Duplicate], names: &Names) -> Result<()> {
    if duplicates.is_empty() {
        out.line("")?;
        return out.line("no kernel is duplicated");
    }

    for duplicates in duplicates.chunk_by(|one, next| one.class == next.class) {
        let wasted = duplicates.iter().map(Duplicate::wasted).fold(0, u64::saturating_add);
        out.line("")?;
        out.line(format!("duplicates for {}: {} wasted", duplicates[0].class, size(wasted)))?;
        out.line(format!("  {:>11}  copies  name", "wasted"))?;

        for duplicate in duplicates {
            let wasted = size(duplicate.wasted());
            let name = names.of(&duplicate.kernel.name);
            let places = list(BTreeSet::from_iter(&duplicate.places), MAX_PLACES_SHOWN);
            out.line(format!("  {wasted:>11}  {:6}  {name}  in {places}", duplicate.places.len()))?;
        }
    }
    Ok(())
}
