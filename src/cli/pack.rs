//! `offlink pack`: writes and reads offload binaries, with the syntax of `llvm-offload-binary`.

use super::files::InputFile;
use crate::fatbin::Image;
use crate::format::Magic;
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::rope::{self, Rope};
use crate::sys::spool::Spool;
use crate::sys::{joined, path_from, signals};
use crate::target::{LlvmVersion, OffloadKind};
use crate::toolchain::Clang;
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Pack device images into offload binaries, as llvm-offload-binary does for clang
#[derive(clap::Args)]
#[command(version)]
pub struct Args {
    /// An image: file=PATH,triple=TRIPLE[,arch=ARCH][,kind=openmp|cuda|hip|sycl][,KEY=VALUE]...
    #[arg(long, required = true, value_name = "KEY=VALUE,...")]
    image: Vec<OsString>,
    #[arg(short, long, value_name = "OUT", required_unless_present = "input")]
    output: Option<PathBuf>,
    /// The LLVM whose format to write; by default that of the calling clang, else 22
    #[arg(long, value_name = "MAJOR")]
    llvm_version: Option<u32>,
    /// Unpack instead: write the image of this file that each --image describes to its file=
    #[arg(conflicts_with = "output")]
    input: Option<PathBuf>,
}

/// LLVM's tools also take response files, and long options with one dash.
pub fn as_llvm_reads(args: &[OsString]) -> Result<Vec<OsString>> {
    let mut args = crate::args::expand_response_files(args)?;
    for arg in &mut args {
        if arg.as_bytes().starts_with(b"-image") {
            *arg = joined("-", &arg);
        }
    }
    Ok(args)
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        signals::watch()?;
        if let Some(input) = &self.input {
            let spool = Spool::with_files_in(environment.temporary_directory());
            return self.for_each_image(|description| description.unpack(input, &spool));
        }

        let major = self.llvm_version.or_else(|| Clang::caller(environment)?.major);
        let llvm_version = major.map_or(LlvmVersion::DEFAULT, LlvmVersion);
        let mut packed = Rope::default();
        self.for_each_image(|description| description.pack(llvm_version, &mut packed))?;

        let output = self.output.context("-o is required")?;
        packed.publish(&output, rope::PLAIN)
    }

    /// Gives `work` each `--image` in turn. An error names the one that it is about.
    fn for_each_image(&self, mut work: impl FnMut(ImageDescription) -> Result<()>) -> Result<()> {
        for text in &self.image {
            let result = ImageDescription::parse(text.as_bytes()).and_then(&mut work);
            result.with_context(|| format!("--image={}", text.display()))?;
        }
        Ok(())
    }
}

/// The keys and values of one `--image`. A repeated key has its values joined by commas.
struct ImageDescription<'a> {
    pairs: Vec<(&'a str, Vec<u8>)>,
}

impl<'a> ImageDescription<'a> {
    fn parse(text: &'a [u8]) -> Result<Self> {
        let mut pairs: Vec<(&str, Vec<u8>)> = Vec::new();
        for pair in text.split_str(",").filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once_str("=").unwrap_or((pair, b""));
            if !key.iter().all(u8::is_ascii_graphic) {
                bail!("a key is not a plain word");
            }

            let key = key.to_str()?;
            match pairs.iter_mut().find(|(known, _)| *known == key) {
                Some((_, values)) => values.extend([b",", value].concat()),
                None => pairs.push((key, value.into())),
            }
        }
        Ok(Self { pairs })
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.pairs.iter().find(|(known, _)| *known == key)?;
        Some(value)
    }

    fn file(&self) -> Result<&Path> {
        self.get("file").map(path_from).context("file= is required")
    }

    /// Appends an offload binary with this image to `out`.
    fn pack(&self, llvm_version: LlvmVersion, out: &mut Rope) -> Result<()> {
        if self.get("triple").is_none() {
            bail!("triple= is required");
        }
        let path = self.file()?;
        let image = Blob::open(path)?;

        let version = llvm_version.offload_binary_version();
        let mut header = OffloadHeader {
            version,
            image_kind: image_kind(path, &image, version),
            kind_number: self.kind_number(llvm_version)?,
            strings: Vec::new(),
        };
        for (key, value) in &self.pairs {
            if !["file", "kind"].contains(key) {
                header.strings.push((key, value));
            }
        }

        out.push(header.encode(image.len() as u64));
        out.push(image);
        out.align(offload::ALIGNMENT);
        Ok(())
    }

    fn kind_number(&self, llvm_version: LlvmVersion) -> Result<u16> {
        let name = match self.get("kind") {
            None | Some(b"none") => return Ok(0),
            Some(name) => name.to_str_lossy(),
        };
        let kind =
            OffloadKind::from_name(&name).context("kind= must be openmp, cuda, hip or sycl")?;
        Ok(kind.number(llvm_version))
    }

    /// Writes the one image of `input` that this describes.
    fn unpack(&self, input: &Path, spool: &Spool) -> Result<()> {
        let mut images = InputFile::open(input)?.images()?;
        images.retain(|image| self.describes(image));

        let [image] = &images[..] else {
            let count = images.len();
            bail!("{count} images of {} match, not one; see `offlink extract`", input.display());
        };
        Rope::from(image.load(spool)?).publish(self.file()?, rope::PLAIN)
    }

    fn describes(&self, image: &Image) -> bool {
        self.allows("triple", image.triple())
            && self.allows("arch", image.arch())
            && self.allows("kind", image.kind())
    }

    fn allows(&self, key: &str, value: &str) -> bool {
        self.get(key).is_none_or(|wanted| wanted == value.as_bytes())
    }
}

/// What the header of an offload binary of `version` calls the `image` that was read from `path`.
fn image_kind(path: &Path, image: &[u8], version: u32) -> ImageKind {
    if Magic::of(image) == Magic::Bitcode {
        return ImageKind::Bitcode;
    }
    match path.extension().unwrap_or_default().as_bytes() {
        b"o" => ImageKind::Object,
        b"bc" => ImageKind::Bitcode,
        b"cubin" => ImageKind::Cubin,
        b"fatbin" => ImageKind::Fatbinary,
        b"s" => ImageKind::Ptx,
        b"spv" if version > 1 => ImageKind::Spirv,
        _ => ImageKind::None,
    }
}
