//! `offlink prune` and `offlink split`: write a file again with code for fewer GPUs.

mod job;
mod outcome;
pub mod split;

use super::printer::print_json;
use super::with_files;
use crate::container::hip::Compression;
use crate::files::Source;
use crate::rewrite::lower::Lowerer;
use crate::rewrite::prune::{Keep, Pruner};
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use anyhow::{Result, ensure};
use job::Job;
use std::path::PathBuf;

/// Remove the device code that the given GPUs would not load
///
/// Programs, libraries, objects, archives and fat binaries shrink, alone or in a directory or a
/// Python wheel. The result is read back and compared before it is written.
#[derive(clap::Args)]
pub struct Args {
    /// The GPUs to keep code for, such as gfx90a, gfx90a:xnack+ or sm_90; compute_90 keeps PTX
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_keep)]
    #[arg(required_unless_present_any = ["strip_debug", "compress"])]
    keep: Vec<Keep>,
    /// A file, a directory or a wheel
    file: PathBuf,
    /// The result, which may be FILE itself
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// Replace the SPIR-V that an AMD GPU would have to compile by code for that GPU
    #[arg(long)]
    lower: bool,
    /// Remove the debug information of AMD code objects and of OpenMP's images for a CPU
    #[arg(long)]
    strip_debug: bool,
    /// Compress HIP bundles and NVIDIA's images with zstd, which old runtimes cannot read
    #[arg(long)]
    compress: bool,
    /// The zstd level
    #[arg(long, value_name = "N", requires = "compress")]
    compression_level: Option<i32>,
    /// Say what was done as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let pruner = self.options.pruner(self.keep, environment)?;
        let lowerer = self.options.lowerer(environment);
        let is_standard_output = Output::new(&self.output)?.is_standard_output();
        ensure!(
            !(is_standard_output && self.options.json),
            "--json would be mixed with the result on standard output"
        );

        let outcome = with_files(environment, |transaction, workers| {
            let source = Source::open(&self.file, transaction)?;
            Job::read(&source, workers)?.write(&pruner, lowerer.as_ref(), &self.output, transaction)
        })?;

        outcome.warn();
        if self.options.json {
            return print_json(&outcome);
        }
        if is_standard_output {
            return Ok(());
        }
        super::print(outcome.summary() + "\n")
    }
}

impl Options {
    fn lowerer<'a>(&self, environment: &'a Environment) -> Option<Lowerer<'a>> {
        self.lower.then(|| Lowerer::new(environment))
    }

    fn pruner(&self, keep: Vec<Keep>, environment: &Environment) -> Result<Pruner> {
        let mut compression = None;
        if self.compress {
            let version = crate::args::from_environment(environment)?.compressed_version;
            compression = Some(Compression { level: self.compression_level, version });
        }
        Ok(Pruner { keep, strip_debug: self.strip_debug, compression })
    }
}

fn parse_keep(name: &str) -> Result<Keep, &'static str> {
    Keep::parse(name).ok_or("name a GPU, such as gfx90a or sm_90")
}
