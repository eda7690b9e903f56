//! Wraps the linked images as each language's runtime expects them.

use crate::args::Options;
use crate::container::hip;
use crate::device::LinkedImage;
use crate::format::Magic;
use crate::format::intel::{self, JitOptions};
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::sys::blob::Blob;
use crate::sys::command::{Command, ResponseStyle};
use crate::sys::rope::Rope;
use crate::sys::runner::Runner;
use crate::sys::{joined, report};
use crate::target::{LlvmVersion, OffloadKind};
use crate::toolchain::Cuda;
use anyhow::{Context, Result, ensure};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// All that one runtime is given.
pub struct Package {
    pub kind: OffloadKind,
    pub contents: Rope,
    /// The images within, for runtimes that are told of each.
    pub parts: Vec<Part>,
}

#[derive(Default)]
pub struct Part {
    pub range: Range<u64>,
    /// The rest only matters to SYCL.
    pub triple: String,
    pub image_kind: u8,
    pub kernels: Vec<Vec<u8>>,
}

pub struct Packager<'a> {
    pub options: &'a Options,
    pub llvm_version: LlvmVersion,
    pub offload_binary_version: u32,
    pub cuda: &'a Cuda<'a>,
    pub runner: Runner<'a>,
}

impl Packager<'_> {
    pub fn package(&self, images: &[LinkedImage]) -> Result<Vec<Package>> {
        let mut packages = Vec::new();
        for kind in OffloadKind::ALL {
            let images: Vec<_> =
                images.iter().filter(|image| image.kinds.contains(&kind)).collect();
            if images.is_empty() {
                continue;
            }
            if self.options.compress && kind != OffloadKind::Hip {
                report::warning(format_args!(
                    "--compress applies only to HIP; the {kind} images are not compressed"
                ));
            }
            let mut package = Package { kind, contents: Rope::default(), parts: Vec::new() };
            match kind {
                OffloadKind::OpenMp => {
                    images.iter().for_each(|image| self.add_openmp(image, &mut package))
                }
                OffloadKind::Cuda => package.contents = self.cuda_fatbinary(&images)?,
                OffloadKind::Hip => package.contents = self.hip_bundle(&images)?,
                OffloadKind::Sycl => {
                    images.iter().try_for_each(|image| self.add_sycl(image, &mut package))?
                }
            }
            packages.push(package);
        }
        Ok(packages)
    }

    fn add_openmp(&self, image: &LinkedImage, package: &mut Package) {
        let (triple, arch) = (&image.target.triple, image.target.arch.to_string());
        let (image_kind, payload) = match Magic::of(&image.bytes) {
            Magic::Bitcode => (ImageKind::Bitcode, image.bytes.clone()),
            Magic::Spirv if triple.has("intel") => {
                let Options { spirv_compile_options: compile, spirv_link_options: link, .. } =
                    self.options;
                let options = JitOptions { compile: compile.as_bytes(), link: link.as_bytes() };
                (
                    ImageKind::Object,
                    intel::wrap(&image.bytes, triple.text(), options, self.llvm_version).into(),
                )
            }
            _ => (ImageKind::Object, image.bytes.clone()),
        };
        let header = OffloadHeader {
            version: self.offload_binary_version,
            image_kind,
            kind_number: OffloadKind::OpenMp.number(self.llvm_version),
            strings: vec![("triple", triple.text().as_bytes()), ("arch", arch.as_bytes())],
        };
        package.contents.push(header.encode(payload.len() as u64));
        // The runtime is pointed at the image; the header is for tools.
        package.add(payload, Part::default());
    }

    fn add_sycl(&self, image: &LinkedImage, package: &mut Package) -> Result<()> {
        if !self.llvm_version.has_sycl_descriptor() {
            package.add(image.bytes.clone(), Part::default());
            return Ok(());
        }
        for member in
            offload::parse_all(&image.bytes).context("cannot read what clang-sycl-linker wrote")?
        {
            let names = member.header.bytes("symbols").split(|byte| b"\n\0".contains(byte));
            let kernels = names.filter(|name| !name.is_empty()).map(Vec::from).collect();
            let (triple, image_kind) =
                (member.header.word("triple")?.into(), member.header.image_kind as u8);
            package.add(
                image.bytes.share(member.image),
                Part { triple, image_kind, kernels, ..Part::default() },
            );
        }
        Ok(())
    }

    fn hip_bundle(&self, images: &[&LinkedImage]) -> Result<Rope> {
        let plain = hip::bundle_for(images.iter().map(|image| (&image.target, &image.bytes)));
        if !self.options.compress || self.runner.dry_run {
            return Ok(plain);
        }
        let compression = hip::Compression {
            level: self.options.compression_level,
            version: self.options.compressed_version,
        };
        let path = self.runner.scratch.file("hipfb.zst");
        let compress =
            || compression.apply(&plain, std::fs::File::create(&path)?, |_| Blob::open(&path));
        compress().with_context(|| format!("cannot write {}", path.display()))
    }

    fn cuda_fatbinary(&self, images: &[&LinkedImage]) -> Result<Rope> {
        let output = self.runner.scratch.file("fatbin");
        let mut command =
            Command::new(self.cuda.tool("fatbinary")?).response_style(ResponseStyle::Nvidia);
        let is_64 = images[0].target.triple.pointer_size() == 8;
        command = command.args([if is_64 { "-64" } else { "-32" }, "--create"]).arg(&output);
        for image in images {
            // One from the cache is not a file yet.
            if !self.runner.dry_run && !image.path.exists() {
                Rope::from(image.bytes.clone()).save(&image.path)?;
            }
            let number = image.target.arch.processor().trim_start_matches("sm_");
            command =
                command.arg(joined(format!("--image3=kind=elf,sm={number},file="), &image.path));
        }
        self.runner.run(&command)?;
        let fatbinary = Blob::open(&output).unwrap_or_default();
        ensure!(
            self.runner.dry_run || !fatbinary.is_empty(),
            "fatbinary reported success but wrote no output"
        );
        Ok(fatbinary.into())
    }
}

impl Package {
    fn add(&mut self, image: Blob, part: Part) {
        let start = self.contents.len();
        self.contents.push(image);
        self.parts.push(Part { range: start..self.contents.len(), ..part });
        self.contents.align(offload::ALIGNMENT);
    }
}
