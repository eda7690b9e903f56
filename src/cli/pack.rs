use super::files::File;
use crate::fatbin::Image;
use crate::format::Magic;
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::rope::{self, Rope};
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

/// The pairs of one `--image`. A repeated key has its values joined by commas.
struct Description<'a>(Vec<(&'a str, Vec<u8>)>);

/// LLVM's tools also take response files, and long options with one dash.
pub fn as_llvm_reads(args: &[OsString]) -> Result<Vec<OsString>> {
    let words = crate::args::expand_response_files(args)?.into_iter();
    Ok(words
        .map(|word| if word.as_bytes().starts_with(b"-image") { joined("-", word) } else { word })
        .collect())
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        signals::watch()?;
        let major = self.llvm_version.or_else(|| Clang::caller(environment)?.major);
        let mut packed = Rope::default();
        for text in &self.image {
            let done =
                Description::parse(text.as_bytes()).and_then(|description| match &self.input {
                    Some(input) => description.unpack(input),
                    None => description
                        .pack(major.map_or(LlvmVersion::DEFAULT, LlvmVersion), &mut packed),
                });
            done.with_context(|| format!("--image={}", text.display()))?;
        }
        self.output.map_or(Ok(()), |output| packed.publish(&output, rope::PLAIN))
    }
}

impl<'a> Description<'a> {
    fn parse(text: &'a [u8]) -> Result<Self> {
        let mut pairs: Vec<(&str, Vec<u8>)> = Vec::new();
        for pair in text.split_str(",").filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once_str("=").unwrap_or((pair, b""));
            let key = key
                .to_str()
                .ok()
                .filter(|key| key.bytes().all(|b| b.is_ascii_graphic()))
                .context("a key is not a plain word")?;
            match pairs.iter_mut().find(|(known, _)| *known == key) {
                Some((_, values)) => values.extend([b",", value].concat()),
                None => pairs.push((key, value.into())),
            }
        }
        Ok(Self(pairs))
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| *known == key).map(|(_, value)| &value[..])
    }

    fn file(&self) -> Result<&Path> {
        self.get("file").map(path_from).context("file= is required")
    }

    fn pack(&self, llvm_version: LlvmVersion, out: &mut Rope) -> Result<()> {
        self.get("triple").context("triple= is required")?;
        let image = Blob::open(self.file()?)?;
        let kind_number = match self.get("kind").map(ByteSlice::to_str_lossy).as_deref() {
            None | Some("none") => 0,
            Some(name) => OffloadKind::from_name(name)
                .context("kind= must be openmp, cuda, hip or sycl")?
                .number(llvm_version),
        };
        let version = llvm_version.offload_binary_version();
        let image_kind = match self.file()?.extension().unwrap_or_default().as_bytes() {
            _ if Magic::of(&image) == Magic::Bitcode => ImageKind::Bitcode,
            b"o" => ImageKind::Object,
            b"bc" => ImageKind::Bitcode,
            b"cubin" => ImageKind::Cubin,
            b"fatbin" => ImageKind::Fatbinary,
            b"s" => ImageKind::Ptx,
            b"spv" if version > 1 => ImageKind::Spirv,
            _ => ImageKind::None,
        };
        let strings = self.0.iter().filter(|(key, _)| !["file", "kind"].contains(key));
        let strings = strings.map(|(key, value)| (*key, &value[..])).collect();
        out.push(
            OffloadHeader { version, image_kind, kind_number, strings }.encode(image.len() as u64),
        );
        out.push(image);
        out.align(offload::ALIGNMENT);
        Ok(())
    }

    fn unpack(&self, input: &Path) -> Result<()> {
        let file = File::open(input)?;
        let fits = |image: &Image| {
            let own = [("triple", image.triple()), ("arch", image.arch()), ("kind", image.kind())];
            own.iter()
                .all(|(key, value)| self.get(key).is_none_or(|wanted| wanted == value.as_bytes()))
        };
        match &file.images()?.into_iter().filter(fits).collect::<Vec<_>>()[..] {
            [image] => Rope::from(image.bytes()?.to_vec()).publish(self.file()?, rope::PLAIN),
            images => bail!(
                "{} images of {} match, not one; see `offlink extract`",
                images.len(),
                input.display()
            ),
        }
    }
}
