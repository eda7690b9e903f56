//! Wraps the linked images as each language's runtime expects them.

mod borrowed;
mod nvcc;
mod verify;

pub use nvcc::used_device_runtime;
pub use verify::launch_warnings;

use crate::args::Options;
use crate::container::hip;
use crate::format::intel::{self, JitOptions};
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::format::{Magic, nvidia};
use crate::plan::ImageGoal;
use crate::select::Selection;
use crate::sys::blob::Blob;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use crate::target::{LlvmVersion, OffloadKind};
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// One image, as the device link left it.
pub struct LinkedImage<'a> {
    pub planned: &'a ImageGoal<'a>,
    /// Empty in a dry run.
    pub bytes: Blob,
}

/// All that one runtime is given.
pub struct Package {
    pub kind: OffloadKind,
    pub contents: Rope,
    /// The images within, for runtimes that are told of each.
    pub parts: Vec<Part>,
    /// The fat binaries of PTX that CUDA's driver links for a GPU that `contents` lack.
    pub unlinked: Vec<Vec<u8>>,
    /// The symbols that the program must export, or the image for a CPU device cannot be loaded.
    pub borrowed_symbols: BTreeSet<Vec<u8>>,
}

#[derive(Default)]
pub struct Part {
    pub range: Range<u64>,
    /// This and the fields after it matter only to SYCL.
    pub triple: String,
    pub image_kind: u8,
    pub kernels: Vec<Vec<u8>>,
}

/// What the plan has made for CUDA. Each is empty if the plan has no such goal, and in a dry run.
#[derive(Default)]
pub struct CudaFatbinaries {
    pub linked: Blob,
    pub ptx_parts: Blob,
}

/// The versions of the formats, which must be those that the inputs' runtime reads.
#[derive(Clone, Copy)]
pub struct FormatVersions {
    pub llvm: LlvmVersion,
    pub offload_binary: u32,
}

impl FormatVersions {
    pub fn of(selection: &Selection) -> Self {
        Self { llvm: selection.llvm_version, offload_binary: selection.offload_binary_version() }
    }
}

/// A package for each runtime that gets an image. CUDA's has been made by the plan.
pub fn package(
    images: &[LinkedImage],
    cuda: &CudaFatbinaries,
    versions: FormatVersions,
    options: &Options,
    scratch: &Scratch,
) -> Result<Vec<Package>> {
    let mut packages = Vec::new();
    for kind in kinds_of(images) {
        let images = images.iter().filter(|image| image.planned.kinds.contains(&kind));
        let mut package = Package::new(kind);
        match kind {
            OffloadKind::OpenMp => {
                for image in images {
                    package.add_openmp(image, versions, options);
                    package.borrowed_symbols.extend(borrowed::symbols_of(image)?);
                }
            }
            OffloadKind::Sycl => {
                for image in images {
                    package.add_sycl(image, versions.llvm)?;
                }
            }
            OffloadKind::Cuda => package.add_cuda(cuda)?,
            OffloadKind::Hip => package.contents = hip_bundle(images, options, scratch)?,
        }
        packages.push(package);
    }
    Ok(packages)
}

/// The one package that `--sycl-device-link` registers, which is empty if there is no device code.
pub fn only_sycl(mut packages: Vec<Package>) -> Result<Package> {
    if let Some(other) = packages.iter().find(|package| package.kind != OffloadKind::Sycl) {
        bail!("--sycl-device-link links only SYCL code, but the inputs have {} code", other.kind);
    }
    Ok(packages.pop().unwrap_or_else(|| Package::new(OffloadKind::Sycl)))
}

/// A warning for each runtime whose package `--compress` does nothing to.
pub fn compression_warnings(images: &[LinkedImage], options: &Options) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for kind in kinds_of(images) {
        if options.compress && !matches!(kind, OffloadKind::Hip | OffloadKind::Cuda) {
            let message = format!(
                "--compress applies only to HIP and CUDA; the {kind} images are not compressed"
            );
            warnings.push(Diagnostic::warning(message));
        }
    }
    warnings
}

fn kinds_of(images: &[LinkedImage]) -> BTreeSet<OffloadKind> {
    images.iter().flat_map(|image| image.planned.kinds.iter().copied()).collect()
}

impl Package {
    fn new(kind: OffloadKind) -> Self {
        Self {
            kind,
            contents: Rope::default(),
            parts: Vec::new(),
            unlinked: Vec::new(),
            borrowed_symbols: BTreeSet::new(),
        }
    }

    /// The driver takes one entry of each fat binary that it links, so each part gets its own.
    fn add_cuda(&mut self, cuda: &CudaFatbinaries) -> Result<()> {
        self.contents.push(cuda.linked.clone());
        if !cuda.ptx_parts.is_empty() {
            let parts =
                nvidia::parse(&cuda.ptx_parts).context("cannot read what fatbinary wrote")?;
            self.unlinked =
                parts.entries.iter().map(|part| nvidia::with_one_entry(part.bytes)).collect();
        }
        Ok(())
    }

    fn add_openmp(&mut self, image: &LinkedImage, versions: FormatVersions, options: &Options) {
        let triple = &image.planned.target.triple;
        let arch = image.planned.target.arch.to_string();
        let format = Magic::of(&image.bytes);

        let mut payload = image.bytes.clone();
        if format == Magic::Spirv && triple.has("intel") {
            let jit_options = JitOptions {
                compile: options.spirv_compile_options.as_bytes(),
                link: options.spirv_link_options.as_bytes(),
            };
            payload = intel::wrap(&payload, triple.text(), jit_options, versions.llvm).into();
        }

        let header = OffloadHeader {
            version: versions.offload_binary,
            image_kind: if format == Magic::Bitcode {
                ImageKind::Bitcode
            } else {
                ImageKind::Object
            },
            kind_number: OffloadKind::OpenMp.number(versions.llvm),
            strings: vec![("triple", triple.text().as_bytes()), ("arch", arch.as_bytes())],
        };
        // The runtime is pointed at the image itself; the header is for tools.
        self.contents.push(header.encode(payload.len() as u64));
        self.add_part(payload, Part::default());
    }

    fn add_sycl(&mut self, image: &LinkedImage, llvm_version: LlvmVersion) -> Result<()> {
        if !llvm_version.has_sycl_descriptor() {
            self.add_part(image.bytes.clone(), Part::default());
            return Ok(());
        }

        let modules =
            offload::parse_all(&image.bytes).context("cannot read what clang-sycl-linker wrote")?;
        for module in modules {
            let names = module.header.bytes("symbols").split(|byte| b"\n\0".contains(byte));
            let part = Part {
                triple: module.header.word("triple")?.into(),
                image_kind: module.header.image_kind as u8,
                kernels: names.filter(|name| !name.is_empty()).map(Vec::from).collect(),
                ..Part::default()
            };
            self.add_part(image.bytes.share(module.image), part);
        }
        Ok(())
    }

    fn add_part(&mut self, image: Blob, part: Part) {
        let start = self.contents.len();
        self.contents.push(image);
        self.parts.push(Part { range: start..self.contents.len(), ..part });
        self.contents.align(offload::ALIGNMENT);
    }
}

fn hip_bundle<'a>(
    images: impl Iterator<Item = &'a LinkedImage<'a>>,
    options: &Options,
    scratch: &Scratch,
) -> Result<Rope> {
    let bundle = hip::bundle_for(images.map(|image| (&image.planned.target, &image.bytes)));
    if !options.compress || options.dry_run {
        return Ok(bundle);
    }

    // The compressed stream goes to a file, so that memory does not grow with the images.
    let compression =
        hip::Compression { level: options.compression_level, version: options.compressed_version };
    let path = scratch.file("hipfb.zst");
    let failure = format!("cannot write {}", path.display());
    let file = File::create(&path).context(failure.clone())?;
    compression.apply(&bundle, file, |_| Blob::open(&path)).context(failure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::ForwardPtx;
    use crate::graph::GoalId;
    use crate::target::Target;
    use std::path::Path;

    fn goal(arch: &str, kinds: &[OffloadKind]) -> ImageGoal<'static> {
        let target = Target::new("amdgcn-amd-amdhsa", arch);
        ImageGoal {
            goal: GoalId(0),
            target,
            kinds: kinds.iter().copied().collect(),
            group: None,
            borrowing: None,
            division: None,
            ptx: ForwardPtx::None,
            is_tentative: false,
        }
    }

    #[test]
    fn an_image_of_two_languages_goes_to_both_runtimes() {
        let shared = goal("gfx90a", &[OffloadKind::Hip, OffloadKind::OpenMp]);
        let only_openmp = goal("gfx1100", &[OffloadKind::OpenMp]);
        let images = [
            LinkedImage { planned: &shared, bytes: b"first".to_vec().into() },
            LinkedImage { planned: &only_openmp, bytes: b"second".to_vec().into() },
        ];
        let versions = FormatVersions { llvm: LlvmVersion(22), offload_binary: 1 };
        let scratch = Scratch::kept(Path::new("app"));

        let packages =
            package(&images, &CudaFatbinaries::default(), versions, &Options::default(), &scratch)
                .unwrap();

        let [openmp, hip] = &packages[..] else { panic!("expected two packages") };
        let contents = openmp.contents.to_vec();
        let parts =
            openmp.parts.iter().map(|part| part.range.start as usize..part.range.end as usize);
        assert_eq!(
            parts.map(|range| &contents[range]).collect::<Vec<_>>(),
            [&b"first"[..], b"second"]
        );
        assert_eq!(offload::parse_all(&contents).unwrap().len(), 2);
        assert_eq!(hip.kind, OffloadKind::Hip);
        assert!(hip.contents.to_vec().ends_with(b"first"));
    }
}
