//! `offlink bundle`: builds and edits HIP bundles.

use crate::container::Data;
use crate::container::hip::Compression;
use crate::fatbin::{Bundle, PortableModules, size_prefixed_rope};
use crate::files::Source;
use crate::format::elf::ElfHeader;
use crate::format::{Magic, amdgpu, spirv};
use crate::rewrite::lower::Lowerer;
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::sys::{path_from, report};
use crate::target::Arch;
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_NAMED_KERNELS: usize = 5;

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
    /// Lower the inputs' SPIR-V, as one program, to a code object for each of these GPUs
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<String>,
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
    #[arg(long, conflicts_with_all = ["arch", "remove", "compress"])]
    size_prefixed: bool,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let spool = Spool::with_files_in(environment.temporary_directory());
        Transaction::run(&spool, |transaction| {
            let contents = if self.size_prefixed {
                self.prefixed_module(transaction)?
            } else {
                self.bundle(transaction, &spool, environment)?
            };
            transaction.write(&Output::new(&self.output)?, &contents)
        })
    }

    fn prefixed_module(&self, transaction: &mut Transaction) -> Result<Rope> {
        let [module] = &self.inputs[..] else { bail!("--size-prefixed takes one SPIR-V module") };
        size_prefixed_rope(transaction.open(module)?).with_context(|| module.display().to_string())
    }

    fn bundle(
        &self,
        transaction: &mut Transaction,
        spool: &Spool,
        environment: &Environment,
    ) -> Result<Rope> {
        let mut bundle = Bundle::new();
        let mut portable = PortableModules::default();
        for argument in &self.inputs {
            let input = BundleInput::parse(argument);
            for file in Source::open(input.path, transaction)?.files() {
                let bytes = file.bytes(spool)?;
                if !file.is_named() && !can_be_bundled(&bytes) {
                    continue;
                }

                let name = file.name(None);
                let earlier = bundle.clone();
                input.add_to(&mut bundle, bytes.clone(), spool).with_context(|| name.clone())?;
                self.warn_of_losses(&name, &earlier, &bundle);
                if !self.arch.is_empty() {
                    portable.add_from(bytes, &name, spool).context(name)?;
                }
            }
        }

        for arch in &self.remove {
            let removed = bundle.remove(arch.trim());
            ensure!(removed > 0, "the bundle has no image for {arch}");
        }
        if !self.arch.is_empty() {
            self.lower(&portable, &mut bundle, environment)?;
        }
        if self.compress {
            let version = crate::args::from_environment(environment)?.compressed_version;
            bundle.compress_as(Compression { level: self.compression_level, version });
        }
        Ok(bundle.to_rope(spool)?)
    }

    /// With `--arch`, a module that a later one replaces is still lowered.
    fn warn_of_losses(&self, cause: &str, earlier: &Bundle, bundle: &Bundle) {
        for (target, kernels) in bundle.kernels_lost_since(earlier) {
            if self.arch.is_empty() || !target.is_amd_spirv() {
                let kernels = report::list(kernels, MAX_NAMED_KERNELS);
                report::warning(format!(
                    "{cause} replaces the image for {target}, and so drops {kernels}"
                ));
            }
        }
    }

    fn lower(
        &self,
        portable: &PortableModules,
        bundle: &mut Bundle,
        environment: &Environment,
    ) -> Result<()> {
        let gpus: Vec<_> = self.arch.iter().map(|id| Arch::new(id.trim())).collect();
        let mut earlier = bundle.clone();
        if portable.add_to(bundle, &gpus, &Lowerer::new(environment))? {
            earlier.remove(amdgpu::SPIRV_ARCH);
            report::warning(
                "the SPIR-V is left out, since a bundle has room for only one module; \
                 --remove amdgcnspirv asks for that",
            );
        }
        self.warn_of_losses("--arch", &earlier, bundle);
        Ok(())
    }
}

/// Which files of a directory or a wheel to take.
fn can_be_bundled(file: &[u8]) -> bool {
    match Magic::of(file) {
        Magic::Bundle | Magic::CompressedBundle | Magic::Spirv | Magic::SizePrefixedSpirv => true,
        _ => ElfHeader::parse(file).is_ok_and(|header| header.machine == object::elf::EM_AMDGPU),
    }
}

/// An argument of the form `[ID=]FILE`.
struct BundleInput<'a> {
    /// Empty if the argument states none.
    arch: String,
    path: &'a Path,
}

impl<'a> BundleInput<'a> {
    fn parse(argument: &'a Path) -> Self {
        // A file's name may have an equals sign of its own.
        if !argument.exists()
            && let Some((arch, path)) = argument.as_os_str().as_bytes().split_once_str("=")
        {
            return Self { arch: arch.to_str_lossy().into(), path: path_from(path) };
        }
        Self { arch: String::new(), path: argument }
    }

    fn add_to(&self, bundle: &mut Bundle, file: Blob, spool: &Spool) -> Result<()> {
        match Magic::of(&file) {
            Magic::Bundle | Magic::CompressedBundle => {
                bundle.merge_data(Data::Shared(file), spool)?
            }
            Magic::Spirv => bundle.add_shared_spirv(file)?,
            Magic::SizePrefixedSpirv => {
                bundle.add_shared_spirv(file.share(spirv::strip_size_prefix(&file)?))?
            }
            _ => bundle.add_shared_code_object(file, &self.arch)?,
        };
        Ok(())
    }
}
