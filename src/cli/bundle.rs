use crate::container::hip::Compression;
use crate::fatbin::{Bundle, size_prefixed};
use crate::format::{Magic, spirv};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::rope::{self, Rope};
use crate::sys::{path_from, signals};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Create a HIP bundle, merge into one, or remove from one
///
/// Of two images for one target the later stays. To change a bundle, name it both as the
/// first input and as the output.
#[derive(clap::Args)]
pub struct Args {
    /// Code objects, SPIR-V modules and other bundles; ID=FILE states a code object's target
    #[arg(required = true, value_name = "[ID=]FILE")]
    inputs: Vec<PathBuf>,
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Leave out the images for these targets
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    remove: Vec<String>,
    /// Compress the bundle with zstd
    #[arg(long)]
    compress: bool,
    /// The zstd level
    #[arg(long, value_name = "N", requires = "compress")]
    compression_level: Option<i32>,
    /// Write no bundle, but one SPIR-V module behind its size, for HIPRTC
    #[arg(long, conflicts_with_all = ["remove", "compress"])]
    size_prefixed: bool,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        signals::watch()?;
        let contents = match &self.inputs[..] {
            _ if !self.size_prefixed => self.bundle(environment)?,
            [module] => Rope::from(
                size_prefixed(&Blob::open(module)?)
                    .with_context(|| module.display().to_string())?,
            ),
            _ => bail!("--size-prefixed takes one SPIR-V module"),
        };
        contents.publish(&self.output, rope::PLAIN)
    }

    fn bundle(&self, environment: &Environment) -> Result<Rope> {
        let mut bundle = Bundle::new();
        for input in &self.inputs {
            let (arch, path) = match input.as_os_str().as_bytes().split_once_str("=") {
                Some((arch, path)) if !input.exists() => (arch.to_str_lossy(), path_from(path)),
                _ => ("".into(), input.as_path()),
            };
            add(&mut bundle, path, &arch).with_context(|| path.display().to_string())?;
        }
        for arch in &self.remove {
            ensure!(bundle.remove(arch.trim()) > 0, "the bundle has no image for {arch}");
        }
        if self.compress {
            let version = crate::args::from_environment(environment)?.compressed_version;
            bundle.compress_as(Compression { level: self.compression_level, version });
        }
        Ok(bundle.to_rope()?)
    }
}

fn add(bundle: &mut Bundle, path: &Path, arch: &str) -> Result<()> {
    let bytes = Blob::open(path)?;
    bundle.borrow_from(&bytes);
    match Magic::of(&bytes) {
        Magic::Bundle | Magic::CompressedBundle => bundle.merge(&bytes)?,
        Magic::Spirv => bundle.add_spirv(&bytes)?,
        Magic::SizePrefixedSpirv => bundle.add_spirv(spirv::strip_size_prefix(&bytes)?)?,
        _ => bundle.add_code_object(&bytes, arch)?,
    };
    Ok(())
}
