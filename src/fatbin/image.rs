//! One device image, wherever it was found.

use super::{Error, Format, Kernel, OrMalformed, Result, kernels};
use crate::container::{Data, FoundImage};
use crate::format::nvidia::EntryKind;
use crate::sys::blob::Blob;
use crate::sys::spool::Spool;
use crate::target::Target;

/// The code for one device, as [`read`](crate::read) found it.
#[derive(Clone)]
pub struct Image<'a>(pub(crate) FoundImage<'a>);

impl Image<'_> {
    /// The archive member that holds it, if any.
    pub fn member(&self) -> Option<&str> {
        self.0.member.as_deref()
    }

    /// `openmp`, `cuda`, `hip` or `sycl`; `none` if nothing says.
    pub fn kind(&self) -> &str {
        &self.0.label.language
    }

    /// Such as `amdgcn-amd-amdhsa`.
    pub fn triple(&self) -> &str {
        &self.0.label.triple
    }

    /// The whole target ID, such as `gfx90a:xnack+`; empty or `generic` if there is none.
    pub fn arch(&self) -> &str {
        &self.0.label.arch
    }

    /// The length of [`bytes`](Self::bytes), known without decompressing anything. For
    /// compressed PTX it also counts the few zeros after the text.
    pub fn size(&self) -> u64 {
        self.0.data.size()
    }

    /// The image itself. If it is compressed, it is decompressed now, and stays in memory until
    /// it is dropped. The images of a compressed bundle share that memory.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.0.data.bytes().map_err(Error::from_container)
    }

    /// Whether its container marks it as waiting for a device link.
    pub fn is_unlinked(&self) -> bool {
        self.0.label.is_unlinked
    }

    /// What the bytes are.
    pub fn format(&self) -> Result<Format> {
        match self.0.label.nvidia_kind {
            Some(EntryKind::Cubin) => Ok(Format::Cubin),
            Some(EntryKind::Ptx) => Ok(Format::Ptx),
            Some(EntryKind::LtoIr) => Ok(Format::LtoIr),
            Some(EntryKind::Unknown) => Ok(Format::Unknown),
            None => Ok(Format::of(self.bytes()?)),
        }
    }

    /// The kernels that it defines; none for LTO IR, which is scrambled.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        let bytes = self.bytes()?;
        kernels::list(bytes, Format::of(bytes)).or_malformed()
    }

    /// Like [`bytes`](Self::bytes), but a large image is decompressed into `spool`.
    pub(crate) fn load(&self, spool: &Spool) -> Result<Blob> {
        self.0.data.to_blob(spool).map_err(Error::from_container)
    }

    /// The same image, decompressed by [`load`](Self::load). The result alone keeps the bytes.
    pub(crate) fn loaded(&self, spool: &Spool) -> Result<Image<'static>> {
        let FoundImage { member, label, .. } = self.0.clone();
        Ok(Image(FoundImage {
            id: self.0.id,
            member,
            label,
            data: Data::Shared(self.load(spool)?),
        }))
    }

    /// How many bytes of its file it accounts for: in a compressed bundle, its share.
    pub(crate) fn stored_size(&self) -> u64 {
        self.0.data.stored_size()
    }

    pub(crate) fn target(&self) -> Target {
        self.0.label.target()
    }
}

impl std::fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Image({} {} {}, {} bytes)", self.kind(), self.triple(), self.arch(), self.size())
    }
}
