use super::files::File;
use crate::fatbin::{Format, Image};
use crate::sys::rope::{self, Rope};
use crate::sys::scratch::{sanitize, sanitized_file_name};
use crate::sys::signals;
use crate::target::{Arch, Triple};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// Write device images to a directory, and print their paths
#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The directory
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// Only images that can run on one of these targets
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<String>,
    /// Only images for this triple
    #[arg(long)]
    triple: Option<String>,
    /// Only images of this language: openmp, cuda, hip or sycl
    #[arg(long)]
    kind: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        signals::watch()?;
        let mut count = 0;
        for path in &self.files {
            let file = File::open(path)?;
            for image in file.images()?.into_iter().filter(|image| self.wants(image)) {
                let (bytes, format) = image
                    .bytes()
                    .and_then(|b| Ok((b, image.format()?)))
                    .with_context(|| file.place_of(&image))?;
                let output = self.output.join(name(path, &image, format, count));
                count += 1;
                std::fs::create_dir_all(&self.output)
                    .with_context(|| format!("cannot make {}", self.output.display()))?;
                // A link of that name must not lead us out of the directory.
                let _ = output.is_symlink().then(|| std::fs::remove_file(&output));
                signals::check()?;
                Rope::from(file.share(bytes)).publish(&output, rope::PLAIN)?;
                super::print(format!("{}\n", output.display()))?;
            }
        }
        ensure!(count > 0, "no image matches; `offlink inspect` lists those that there are");
        Ok(())
    }

    fn wants(&self, image: &Image) -> bool {
        let target = image.target();
        let runs_on = |device: Arch| {
            target.arch.is_generic() == device.is_generic() && target.arch.may_run_on(&device)
        };
        (self.arch.is_empty() || self.arch.iter().any(|arch| runs_on(Arch::new(arch.trim()))))
            && self.triple.as_ref().is_none_or(|triple| Triple::new(triple) == target.triple)
            && self.kind.as_ref().is_none_or(|kind| kind == image.kind())
    }
}

/// `FILE[.MEMBER].N.TRIPLE.ARCH.EXTENSION`. Each part comes from a file, so none keeps a slash.
fn name(file: &Path, image: &Image, format: Format, number: usize) -> String {
    let extension = match format {
        Format::Elf => "o",
        Format::Bitcode => "bc",
        Format::Spirv => "spv",
        Format::Unknown => "bin",
        other => other.name(),
    };
    let source = [sanitized_file_name(file)]
        .into_iter()
        .chain(image.member().map(|member| sanitized_file_name(member.as_ref())));
    let target =
        [image.triple(), image.arch()].into_iter().filter(|part| !part.is_empty()).map(sanitize);
    let parts: Vec<_> =
        source.chain([number.to_string()]).chain(target).chain([extension.into()]).collect();
    parts.join(".")
}
