//! Builds a HIP fat binary.

use super::{Error, Format, Image, OrMalformed, Result, check_spirv, kernels};
use crate::container::hip::{self, Compression};
use crate::container::{self, Data};
use crate::format::{Magic, amdgpu, bundle, elf, identify};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::target::{Arch, Target};
use std::collections::HashSet;

/// A HIP fat binary: one image per target. Adding an image for a target that has one replaces it.
///
/// The result has an empty host entry and then the images, each at a multiple of 4096 bytes.
/// Keep it at an address that is such a multiple when you register it with the HIP runtime.
#[derive(Clone, Default)]
pub struct Bundle {
    images: Vec<(Target, Blob)>,
    compression: Option<Compression>,
}

impl Bundle {
    /// An empty, uncompressed bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a linked AMD code object. `arch` is a target ID such as `gfx90a:xnack+`, which must
    /// agree with the code object's own; if it is empty, that one is used.
    pub fn add_code_object(&mut self, code: &[u8], arch: &str) -> Result<&mut Self> {
        self.add_shared_code_object(code.to_vec().into(), arch)
    }

    /// Adds a SPIR-V module, under the architecture `amdgcnspirv`.
    pub fn add_spirv(&mut self, module: &[u8]) -> Result<&mut Self> {
        self.add_shared_spirv(module.to_vec().into())
    }

    /// Adds every device image of another bundle, compressed or not. After an error nothing
    /// has been added.
    ///
    /// A library's `.hip_fatbin` section has a bundle for each source file. Those cannot become
    /// one, so several images for one target are [`Error::Unsupported`].
    pub fn merge(&mut self, other: &[u8]) -> Result<&mut Self> {
        self.merge_data(Data::Borrowed(other), &Spool::in_memory())
    }

    /// Removes the images for `arch`, and returns how many there were. `gfx90a` also stands
    /// for `gfx90a:xnack+` and the like.
    pub fn remove(&mut self, arch: &str) -> usize {
        let arch = Arch::new(arch);
        let before = self.images.len();
        self.images.retain(|(target, _)| !names(&arch, &target.arch));
        before - self.images.len()
    }

    /// Compresses the result with zstd at `level`; 3 is usual. The format has version 2, which
    /// every ROCm that knows compression reads, unless the size needs version 3.
    pub fn compress(&mut self, level: i32) -> &mut Self {
        self.compress_as(Compression { level: Some(level), version: None })
    }

    /// The fat binary.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.to_rope(&Spool::in_memory())?.to_vec())
    }
}

/// The forms that `offlink bundle` uses, which leave the images in their files.
impl Bundle {
    pub(crate) fn add_shared_code_object(&mut self, code: Blob, arch: &str) -> Result<&mut Self> {
        if Magic::of(&code) != Magic::Elf {
            return Err(Error::Unsupported("this is not an ELF code object".into()));
        }
        let header = elf::ElfHeader::parse(&code).or_malformed()?;
        if header.machine != object::elf::EM_AMDGPU {
            return Err(Error::Unsupported("this is not a code object for an AMD GPU".into()));
        }
        if header.is_relocatable() {
            let why = "this object must be linked before a runtime can load it";
            return Err(Error::Unsupported(why.into()));
        }

        let own_target = identify::target(&code).or_malformed()?;
        let arch = agree(&Arch::new(arch), &own_target.arch)?;
        Ok(self.add(Target { arch, ..Target::new(amdgpu::TRIPLE, "") }, code))
    }

    pub(crate) fn add_shared_spirv(&mut self, module: Blob) -> Result<&mut Self> {
        check_spirv(&module)?;
        Ok(self.add(Target::new(amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH), module))
    }

    /// If `other` is compressed, it is decompressed into `spool`.
    pub(crate) fn merge_data(&mut self, other: Data, spool: &Spool) -> Result<&mut Self> {
        let magic = Magic::of(other.bytes().map_err(Error::from_container)?);
        if !matches!(magic, Magic::Bundle | Magic::CompressedBundle) {
            return Err(Error::Malformed("this is not a HIP bundle".into()));
        }

        let root = container::parse(other).map_err(Error::from_container)?;
        let mut merged = self.clone();
        let mut ids = HashSet::new();
        for image in root.images().into_iter().map(Image) {
            if !ids.insert(bundle::id(&image.target())) {
                return Err(Error::Unsupported(format!(
                    "it has several images for {}, and a bundle can hold only one; \
                     `offlink prune` removes targets from such a file",
                    image.target()
                )));
            }
            merged.add(image.target(), image.load(spool)?);
        }
        *self = merged;
        Ok(self)
    }

    /// For each image of `earlier` that has been replaced, the kernels that went with it.
    pub(crate) fn kernels_lost_since(&self, earlier: &Self) -> Vec<(Target, Vec<String>)> {
        // A replaced image keeps its position.
        let mut losses = Vec::new();
        for ((target, old), (_, new)) in earlier.images.iter().zip(&self.images) {
            if old.as_ptr() == new.as_ptr() {
                continue;
            }

            let kept: HashSet<_> = kernel_names(new).into_iter().collect();
            let mut lost = kernel_names(old);
            lost.retain(|name| !kept.contains(name));
            if !lost.is_empty() {
                losses.push((target.clone(), lost));
            }
        }
        losses
    }

    pub(crate) fn compress_as(&mut self, compression: Compression) -> &mut Self {
        self.compression = Some(compression);
        self
    }

    /// A compressed result lies in `spool`.
    pub(crate) fn to_rope(&self, spool: &Spool) -> Result<Rope> {
        let bundle = hip::bundle_for(self.images.iter().map(|(target, image)| (target, image)));
        let Some(compression) = self.compression else { return Ok(bundle) };
        compression
            .compress(&bundle, spool)
            .map_err(|error| Error::Unsupported(format!("{error:#}")))
    }

    fn add(&mut self, target: Target, image: Blob) -> &mut Self {
        let id = bundle::id(&target);
        match self.images.iter_mut().find(|(own, _)| bundle::id(own) == id) {
            Some((_, old)) => *old = image,
            None => self.images.push((target, image)),
        }
        self
    }
}

impl std::fmt::Debug for Bundle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.images.iter().map(|(target, _)| bundle::id(target))).finish()
    }
}

/// A bundle takes an image without looking at its kernels, so one that cannot be read has none.
fn kernel_names(image: &[u8]) -> Vec<String> {
    let kernels = kernels::list(image, Format::of(image)).unwrap_or_default();
    kernels.into_iter().map(|kernel| kernel.name).collect()
}

/// Whether the target ID `given` stands for `own`, as `gfx90a` does for `gfx90a:xnack+`.
pub(crate) fn names(given: &Arch, own: &Arch) -> bool {
    !given.is_generic() && given.is_compatible_with(own)
}

/// Merges the target ID that a caller `stated` for some code with the one `found` in it.
pub(super) fn agree(stated: &Arch, found: &Arch) -> Result<Arch> {
    match stated.merge(found) {
        Some(arch) if arch.is_generic() => {
            Err(Error::Unsupported("the code does not say which GPU it is for; name one".into()))
        }
        Some(arch) => Ok(arch),
        None => Err(Error::ArchMismatch { expected: stated.to_string(), found: found.to_string() }),
    }
}
