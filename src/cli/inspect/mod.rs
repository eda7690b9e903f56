//! `offlink inspect`: lists device images and kernels, as tables, as JSON or as a web page.

mod json;
mod table;

use super::with_files;
use crate::files::Source;
use crate::survey::sizes::{self, Duplicate, Template};
use crate::survey::{self, Depth, FileSurvey, Names, treemap};
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::report;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use anyhow::Result;
use std::path::PathBuf;

/// List the device code in objects, libraries, programs and fat binaries
#[derive(clap::Args)]
pub struct Args {
    /// List each target's kernels too, with their registers, memory and size
    #[arg(long)]
    kernels: bool,
    /// List the size of each template, over all its instances
    #[arg(long)]
    templates: bool,
    /// List the kernels that several files or images have
    #[arg(long)]
    duplicates: bool,
    /// Print JSON, with an element per image
    #[arg(long)]
    json: bool,
    /// Write a web page with a treemap of the files, GPUs, templates and kernels
    #[arg(long, conflicts_with_all = ["json", "kernels", "templates", "duplicates"])]
    html: bool,
    /// Where --html writes its page, if not to standard output
    #[arg(short, long, value_name = "PAGE", requires = "html")]
    output: Option<PathBuf>,
    /// Files, directories and Python wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// What the tables and the JSON show.
struct Listing<'a> {
    sources: &'a [Source],
    /// The files of each source.
    surveys: &'a [Vec<FileSurvey<'a>>],
    /// The names of the listed kernels.
    demangled: Names<'a>,
    has_kernels: bool,
    templates: Option<Vec<Template<'a>>>,
    duplicates: Option<Vec<Duplicate<'a>>>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        with_files(environment, |transaction, workers| {
            let sources = Source::open_all(&self.files, transaction)?;
            let surveys = survey::of_sources(&sources, self.depth(), workers)?;
            transaction.check_inputs()?;
            workers.hide_progress();

            if self.html {
                self.write_page(&surveys, transaction, workers)
            } else {
                self.list(&sources, &surveys, workers)
            }
        })
    }

    fn depth(&self) -> Depth {
        if self.kernels || self.templates || self.duplicates || self.json || self.html {
            Depth::Kernels
        } else {
            Depth::Headers
        }
    }

    fn list(
        &self,
        sources: &[Source],
        surveys: &[Vec<FileSurvey>],
        workers: &Workers,
    ) -> Result<()> {
        let files: Vec<_> = surveys.iter().flatten().collect();
        let files_if = |is_wanted: bool| if is_wanted { &files[..] } else { &[] };
        let template_names = Names::templates(files_if(self.templates), workers);

        let listing = Listing {
            sources,
            surveys,
            demangled: Names::demangled(files_if(self.kernels || self.duplicates), workers),
            has_kernels: self.kernels,
            templates: self.templates.then(|| sizes::templates(&files, &template_names)),
            duplicates: self.duplicates.then(|| sizes::duplicates(&files)),
        };
        if self.json { json::print(&listing) } else { table::print(&listing) }
    }

    fn write_page(
        &self,
        surveys: &[Vec<FileSurvey>],
        transaction: &mut Transaction,
        workers: &Workers,
    ) -> Result<()> {
        let files: Vec<_> = surveys.iter().flatten().collect();
        for survey in &files {
            if let Some(why) = &survey.unread {
                report::warning(format!("{}: {why}", survey.file.name(None)));
            }
        }

        let demangled = Names::demangled(&files, workers);
        let page = treemap::page(&files, &demangled, &Names::templates(&files, workers));
        let output = Output::new(self.output.as_deref().unwrap_or("-".as_ref()))?;
        transaction.write(&output, &page.into_bytes().into())
    }
}
