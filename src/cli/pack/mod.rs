//! `offlink pack`: writes and reads offload binaries, with the syntax of `llvm-offload-binary`.

mod description;
mod unpack;

use crate::container::Node;
use crate::container::offload_binary::{self, NewImage};
use crate::files::Source;
use crate::format::Magic;
use crate::format::compressed::DEFAULT_LEVEL;
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::output::Output;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::sys::workers::Workers;
use crate::sys::{joined, path_from};
use crate::target::LlvmVersion;
use crate::toolchain::Clang;
use anyhow::{Context, Result};
use bstr::ByteSlice;
use description::ImageDescription;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use unpack::Unpacker;

/// Pack device images into offload binaries, as llvm-offload-binary does for clang
#[derive(clap::Args)]
#[command(version)]
pub struct Args {
    /// An image: file=PATH,triple=TRIPLE[,arch=ARCH][,kind=openmp|cuda|hip|sycl][,KEY=VALUE]...
    #[arg(long, value_name = "KEY=VALUE,...")]
    image: Vec<OsString>,
    #[arg(short, long, alias = "o", value_name = "OUT", required_unless_present = "input")]
    output: Option<PathBuf>,
    /// The LLVM whose format to write; by default that of the calling clang, else 22
    #[arg(long, value_name = "MAJOR")]
    llvm_version: Option<u32>,
    /// Write one binary that is compressed with zstd. LLVM 23 and older cannot read it
    #[arg(long)]
    compress: bool,
    /// The zstd level
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LEVEL, allow_negative_numbers = true)]
    compression_level: i32,
    /// Unpack instead: write the images of this file that each --image describes
    #[arg(conflicts_with = "output")]
    input: Option<PathBuf>,
    /// Unpack the images of each --image into a static library, its file=
    #[arg(long)]
    archive: bool,
    /// Write an empty file= for an --image that describes no image, and do not warn
    #[arg(long)]
    allow_missing_packages: bool,
}

/// Respells a command line of LLVM's tool for clap.
pub fn as_llvm_reads(args: &[OsString]) -> Result<Vec<OsString>> {
    let args = crate::args::expand_response_files(args)?;
    if args.is_empty() {
        return Ok(vec!["--help".into()]);
    }

    let mut respelled = Vec::new();
    let mut is_value = false;
    for arg in args {
        if is_value {
            respelled.push(arg.clone());
        } else {
            respelled.extend(respell(&arg));
        }
        is_value = !is_value && ["-o", "--o", "-image", "--image"].iter().any(|name| arg == *name);
    }
    Ok(respelled)
}

/// LLVM's `cl::opt` takes any option with one dash or two, and a switch with a truth value.
fn respell(arg: &OsString) -> Option<OsString> {
    let Some(option) = arg.as_bytes().strip_prefix(b"-") else { return Some(arg.clone()) };
    let option = option.strip_prefix(b"-").unwrap_or(option);
    let (name, value) = option.split_once_str("=").unwrap_or((option, b"true"));

    match name {
        b"help" | b"help-hidden" | b"help-list" | b"help-list-hidden" => Some("--help".into()),
        b"archive" | b"compress" | b"allow-missing-packages" | b"version" => match value {
            b"true" | b"True" | b"TRUE" | b"1" => Some(joined("--", path_from(name))),
            b"false" | b"False" | b"FALSE" | b"0" => None,
            _ => Some(arg.clone()),
        },
        b"image" | b"compression-level" => Some(joined("--", path_from(option))),
        _ => Some(arg.clone()),
    }
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let mut descriptions = Vec::new();
        for text in &self.image {
            descriptions.push(ImageDescription::parse(text)?);
        }

        super::with_files(environment, |transaction, workers| match &self.input {
            Some(input) => self.unpack(input, &descriptions, transaction, workers),
            None => self.pack(&descriptions, environment, transaction, &workers.spool),
        })
    }

    fn unpack(
        &self,
        input: &Path,
        descriptions: &[ImageDescription],
        transaction: &mut Transaction,
        workers: &Workers,
    ) -> Result<()> {
        let trees = read_trees(input, transaction, workers)?;
        let mut unpacker = Unpacker {
            input,
            archive: self.archive,
            allow_missing: self.allow_missing_packages,
            transaction,
            spool: &workers.spool,
        };
        unpacker.run(&trees, descriptions)
    }

    fn pack(
        &self,
        descriptions: &[ImageDescription],
        environment: &Environment,
        transaction: &mut Transaction,
        spool: &Spool,
    ) -> Result<()> {
        let major = self.llvm_version.or_else(|| Clang::caller(environment)?.major);
        let llvm_version = major.map_or(LlvmVersion::DEFAULT, LlvmVersion);
        let mut version = llvm_version.offload_binary_version();
        if self.compress {
            version = offload::COMPRESSIBLE_VERSION;
        }

        let mut images = Vec::new();
        for description in descriptions {
            let described = read_images(description, version, llvm_version, transaction);
            images.extend(described.with_context(|| description.to_string())?);
        }

        let packed = if self.compress {
            offload_binary::compressed(&images, self.compression_level, spool)?
        } else {
            offload_binary::concatenated(&images)
        };
        let output = self.output.as_ref().context("-o is required")?;
        transaction.write(&Output::new(output)?, &packed)
    }
}

/// An image for each `file=` of `description`. They share its other keys.
fn read_images<'a>(
    description: &'a ImageDescription,
    version: u32,
    llvm_version: LlvmVersion,
    transaction: &mut Transaction,
) -> Result<Vec<NewImage<'a>>> {
    let files = description.get("file").context("file= is required")?;
    let kind_number = description.kind()?.map_or(0, |kind| kind.number(llvm_version));

    let mut images = Vec::new();
    for path in files.split_str(",").map(path_from) {
        let bytes = read_file(path, transaction)?;
        let image_kind = image_kind(path, &bytes, version);
        let strings = description.strings().collect();
        images.push(NewImage {
            header: OffloadHeader { version, image_kind, kind_number, strings },
            bytes: bytes.into(),
        });
    }
    Ok(images)
}

/// What the header of an offload binary of `version` calls the `image` that was read from `path`.
fn image_kind(path: &Path, image: &[u8], version: u32) -> ImageKind {
    // Clang gives bitcode for LTO the extension of an object.
    if Magic::of(image) == Magic::Bitcode {
        return ImageKind::Bitcode;
    }
    match ImageKind::from_extension(path.extension().unwrap_or_default().as_bytes()) {
        ImageKind::Spirv if version == 1 => ImageKind::None,
        kind => kind,
    }
}

fn read_trees(
    input: &Path,
    transaction: &mut Transaction,
    workers: &Workers,
) -> Result<Vec<Node<'static>>> {
    let source = if input.is_dir() {
        Source::open(input, transaction)?
    } else {
        Source::of_bytes(input, read_file(input, transaction)?, transaction)?
    };

    let mut trees = Vec::new();
    for file in source.files() {
        // A driver may pass each input of a link, and a linker script simply has no images.
        if !file.is_named() || Magic::of(&file.bytes(&workers.spool)?) != Magic::Unknown {
            trees.extend(file.tree(workers)?);
        }
    }
    Ok(trees)
}

/// Reads a file, or for `-` the standard input.
fn read_file(path: &Path, transaction: &mut Transaction) -> Result<Blob> {
    if path != "-" {
        return transaction.open(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).context("cannot read the standard input")?;
    Ok(bytes.into())
}
