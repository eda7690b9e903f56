//! One device image, wherever it was found.

use super::{Kernel, OrMalformed, Result, kernels};
use crate::format::compressed::Compressed;
use crate::format::{Magic, elf, slice};
use crate::target::Target;
use bstr::ByteSlice;
use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

/// What an image's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An AMD code object, or an object or shared object for a CPU.
    Elf,
    /// LLVM bitcode.
    Bitcode,
    /// A SPIR-V module.
    Spirv,
    /// NVIDIA machine code.
    Cubin,
    /// NVIDIA's assembly language.
    Ptx,
    /// None of these.
    Unknown,
}

impl Format {
    /// Its name in lower case, as `offlink inspect --json` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elf => "elf",
            Self::Bitcode => "bitcode",
            Self::Spirv => "spirv",
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::Unknown => "unknown",
        }
    }

    fn of(bytes: &[u8]) -> Self {
        match Magic::of(bytes) {
            Magic::Elf
                if elf::ElfHeader::parse(bytes)
                    .is_ok_and(|h| h.machine == object::elf::EM_CUDA) =>
            {
                Self::Cubin
            }
            Magic::Elf => Self::Elf,
            Magic::Bitcode => Self::Bitcode,
            Magic::Spirv => Self::Spirv,
            _ if bytes[..bytes.len().min(4096)].contains_str(".target sm_") => Self::Ptx,
            _ => Self::Unknown,
        }
    }
}

/// The code for one device, as [`read`](crate::read) found it.
#[derive(Clone)]
pub struct Image<'a> {
    pub(super) member: Option<String>,
    pub(super) kind: String,
    pub(super) triple: String,
    pub(super) arch: String,
    pub(super) storage: Storage<'a>,
    /// What its container says, where the bytes are packed in a way that only NVIDIA knows.
    pub(super) stated_format: Option<Format>,
}

#[derive(Clone)]
pub(super) enum Storage<'a> {
    Plain(Cow<'a, [u8]>),
    Compressed { bundle: Arc<CompressedBundle<'a>>, offset: u64, size: u64 },
}

/// Expanded when one of its images is first read, and freed with the last of them.
pub(super) struct CompressedBundle<'a> {
    pub packed: Compressed<'a>,
    pub plain: OnceLock<Vec<u8>>,
    /// The size of all its images together.
    pub images_size: u64,
}

impl Image<'_> {
    /// The archive member that holds it, if any.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// `openmp`, `cuda`, `hip` or `sycl`; `none` if nothing says.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Such as `amdgcn-amd-amdhsa`.
    pub fn triple(&self) -> &str {
        &self.triple
    }

    /// The whole target ID, such as `gfx90a:xnack+`; empty or `generic` if there is none.
    pub fn arch(&self) -> &str {
        &self.arch
    }

    /// The length of [`bytes`](Self::bytes), known without expanding anything.
    pub fn size(&self) -> u64 {
        match &self.storage {
            Storage::Plain(bytes) => bytes.len() as u64,
            Storage::Compressed { size, .. } => *size,
        }
    }

    /// The image itself. If its bundle is compressed, that is expanded now.
    pub fn bytes(&self) -> Result<&[u8]> {
        let (bundle, offset, size) = match &self.storage {
            Storage::Plain(bytes) => return Ok(bytes),
            Storage::Compressed { bundle, offset, size } => (bundle, *offset, *size),
        };
        let plain = match bundle.plain.get() {
            Some(plain) => plain,
            None => bundle
                .packed
                .decompress()
                .map(|plain| bundle.plain.get_or_init(|| plain))
                .or_malformed()?,
        };
        slice(plain, offset, size, "a bundle's entry").or_malformed()
    }

    /// What the bytes are.
    pub fn format(&self) -> Result<Format> {
        self.stated_format.map_or_else(|| self.bytes().map(Format::of), Ok)
    }

    /// The kernels that it defines; none if NVIDIA's tools compressed it.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        let bytes = self.bytes()?;
        kernels::list(bytes, Format::of(bytes)).or_malformed()
    }

    /// How many bytes of its file it accounts for: in a compressed bundle, its share.
    pub(crate) fn stored_size(&self) -> u64 {
        let Storage::Compressed { bundle, size, .. } = &self.storage else { return self.size() };
        (bundle.packed.total_size as f64 * *size as f64 / bundle.images_size.max(1) as f64) as u64
    }

    pub(crate) fn target(&self) -> Target {
        Target::new(&self.triple, &self.arch)
    }

    /// For the members of a thin archive, which are read as files of their own.
    pub(crate) fn or_in_member(self, member: &Option<String>) -> Self {
        Self { member: self.member.or_else(|| member.clone()), ..self }
    }

    pub(super) fn into_owned(self) -> Result<Image<'static>> {
        let storage = Storage::Plain(self.bytes()?.to_vec().into());
        let Self { member, kind, triple, arch, stated_format, .. } = self;
        Ok(Image { member, kind, triple, arch, storage, stated_format })
    }
}

impl std::fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Image({} {} {}, {} bytes)", self.kind, self.triple, self.arch, self.size())
    }
}
