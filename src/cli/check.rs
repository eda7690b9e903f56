//! `offlink check`: fails unless the given GPUs can launch every kernel.

use super::{print, print_json, with_files};
use crate::fatbin::{Coverage, Gap, check_tree, parse_gpu};
use crate::files::{Contents, InputFile, Source};
use crate::format::symbols::demangle;
use crate::sys::environment::Environment;
use crate::sys::escape::one_line;
use crate::sys::report::{Reported, list, list_all};
use crate::sys::workers::Workers;
use crate::target::Arch;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

/// Libraries such as rocBLAS ship a file like this for each GPU, and open the right one by name.
const SINGLE_GPU_EXTENSIONS: [&str; 4] = ["co", "hsaco", "cubin", "ptx"];
/// Compilers such as Triton ship these, to be linked or compiled for whatever GPU there is.
const COMPILER_INPUT_EXTENSIONS: [&str; 2] = ["bc", "spv"];
const MAX_KERNELS_SHOWN: usize = 10;

/// Fail unless the given GPUs can launch every kernel
///
/// The exit status is 0 only if each GPU finds code in every fat binary.
#[derive(clap::Args)]
pub struct Args {
    /// The GPUs, such as gfx90a, gfx90a:xnack+ or sm_90; spirv64 stands for Intel's
    #[arg(long, required = true, value_name = "GPU", value_delimiter = ',', value_parser = parse_gpu)]
    require: Vec<Arch>,
    /// Print JSON, with an element per GPU
    #[arg(long)]
    json: bool,
    /// Files, directories and Python wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    gpus: Vec<GpuReport>,
    unread: Vec<UnreadFile>,
}

#[derive(Default, Serialize)]
struct GpuReport {
    gpu: String,
    ok: bool,
    /// Counts of fat binaries.
    native: usize,
    compiled: usize,
    /// The files with a fat binary that is compiled at load time.
    compiled_files: Vec<String>,
    missing: Vec<MissingCode>,
}

#[derive(Serialize)]
struct MissingCode {
    file: String,
    member: Option<String>,
    targets: Vec<String>,
    kernels: Vec<String>,
    #[serde(skip)]
    place: String,
}

#[derive(Serialize)]
struct UnreadFile {
    file: String,
    reason: String,
}

struct CheckedFile<'a> {
    file: &'a InputFile,
    /// One for each GPU, or none if the file was not read.
    coverage: Vec<Coverage>,
    unread: Option<String>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let report = with_files(environment, |transaction, workers| {
            self.report(&Source::open_all(&self.files, transaction)?, workers)
        })?;

        if self.json {
            print_json(&report)?;
        } else {
            print(report.text()?)?;
        }
        ensure!(report.ok, Reported { status: 1 });
        Ok(())
    }

    fn report(&self, sources: &[Source], workers: &Workers) -> Result<Report> {
        let checked = workers.try_map(sources.iter().collect(), |source| {
            workers.try_map(source.files(), |file| self.check_file(file, workers))
        })?;

        let mut unread = Vec::new();
        for CheckedFile { file, unread: reason, .. } in checked.iter().flatten() {
            if let Some(reason) = reason.clone() {
                unread.push(UnreadFile { file: file.name(None), reason });
            }
        }

        let mut gpus = Vec::new();
        for (index, gpu) in self.require.iter().enumerate() {
            let mut report = GpuReport { gpu: gpu.to_string(), ..GpuReport::default() };
            for files in &checked {
                report.add_source(files, index);
            }
            let has_code = report.native + report.compiled > 0;
            report.ok = has_code && report.missing.is_empty() && unread.is_empty();
            gpus.push(report);
        }
        Ok(Report { ok: gpus.iter().all(|gpu| gpu.ok), gpus, unread })
    }

    fn check_file<'a>(&self, file: &'a InputFile, workers: &Workers) -> Result<CheckedFile<'a>> {
        let mut checked = CheckedFile { file, coverage: Vec::new(), unread: None };
        match file.read(&workers.spool)? {
            Contents::Tree(tree) => {
                let coverage = check_tree(&tree, &self.require, &workers.spool);
                checked.coverage = coverage.with_context(|| file.name(None))?;
            }
            Contents::Unread(why) => checked.unread = Some(why),
            Contents::Foreign => {}
        }
        Ok(checked)
    }
}

/// Whether `file` was found in a directory or a wheel, and has one of `extensions`.
fn is_found_with(extensions: &[&str], file: &InputFile) -> bool {
    let extension = file.path.extension().unwrap_or_default();
    !file.is_named() && extensions.iter().any(|known| extension == *known)
}

impl GpuReport {
    /// Adds the `files` of one source. `index` is that of this GPU in their coverage.
    fn add_source(&mut self, files: &[CheckedFile], index: usize) {
        let mut coverages = Vec::new();
        for checked in files {
            coverages.extend(checked.coverage.get(index).map(|coverage| (checked.file, coverage)));
        }

        // Of the files that are for one GPU each, it is enough that some are for this one.
        let is_for_single_gpu = |file| is_found_with(&SINGLE_GPU_EXTENSIONS, file);
        let has_own_files = coverages
            .iter()
            .any(|(file, coverage)| is_for_single_gpu(file) && coverage.is_complete());
        for (file, coverage) in coverages {
            let is_optional = is_found_with(&COMPILER_INPUT_EXTENSIONS, file)
                || (has_own_files && is_for_single_gpu(file));
            if coverage.is_complete() || !is_optional {
                self.add_file(file, coverage);
            }
        }
    }

    fn add_file(&mut self, file: &InputFile, coverage: &Coverage) {
        self.native += coverage.native;
        self.compiled += coverage.compiled;
        if coverage.compiled > 0 {
            self.compiled_files.push(file.name(None));
        }

        for Gap { member, targets, kernels } in coverage.gaps.iter().cloned() {
            let place = file.name(member.as_deref());
            self.missing.push(MissingCode {
                file: file.name(None),
                member,
                targets,
                kernels,
                place,
            });
        }
    }

    fn headline(&self) -> String {
        let Self { gpu, native, compiled, .. } = self;
        let total = native + compiled + self.missing.len();
        let verdict = if self.ok { "ok" } else { "fails" };

        let how = if !self.missing.is_empty() {
            format!("no code in {} of {total} fat binaries", self.missing.len())
        } else if total == 0 {
            "found no device code to check".into()
        } else if *compiled == 0 {
            format!("native code in {native} of {total} fat binaries")
        } else {
            format!("{compiled} of {total} fat binaries are compiled at load time")
        };
        format!("{gpu}: {verdict}: {how}")
    }

    /// A library's fat binaries mostly have the same targets, and then share a line.
    fn gap_lines(&self) -> Vec<String> {
        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        for missing in &self.missing {
            kernels.entry((&missing.place, &missing.targets)).or_default().extend(&missing.kernels);
        }

        let mut lines = Vec::new();
        for ((place, targets), kernels) in kernels {
            if targets.is_empty() {
                lines.push(format!("{place}: a fat binary is empty"));
                continue;
            }

            let mut line = format!("{place}: code only for {}", list_all(targets));
            if !kernels.is_empty() {
                let names = kernels.iter().map(|kernel| demangle(kernel.as_bytes()));
                line += &format!("; cannot launch {}", list(names, MAX_KERNELS_SHOWN));
            }
            lines.push(line);
        }
        lines
    }
}

impl Report {
    fn text(&self) -> Result<String> {
        let mut text = String::new();
        for UnreadFile { file, reason } in &self.unread {
            writeln!(text, "{}", one_line(&format!("cannot check {file}: {reason}")))?;
        }

        for gpu in &self.gpus {
            writeln!(text, "{}", one_line(&gpu.headline()))?;
            for line in gpu.gap_lines() {
                writeln!(text, "  {}", one_line(&line))?;
            }
            for file in &gpu.compiled_files {
                writeln!(text, "  {}: compiled at load time", one_line(file))?;
            }
        }
        Ok(text)
    }
}
