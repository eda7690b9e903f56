//! Builds a HIP fat binary.

use super::{Error, OrMalformed, Result, check_spirv};
use crate::container::hip::{self, Compression};
use crate::format::{Magic, amdgpu, bundle, elf, identify};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::target::{Arch, Target};

/// A HIP fat binary: one image per target. Adding an image for a target that has one replaces it.
///
/// The result has an empty host entry and then the images, each at a multiple of 4096 bytes.
/// Keep it at an address that is such a multiple when you register it with the HIP runtime.
#[derive(Clone, Default)]
pub struct Bundle {
    images: Vec<(Target, Blob)>,
    compression: Option<Compression>,
    /// Images that lie within this are not copied.
    source: Blob,
}

impl Bundle {
    /// An empty, uncompressed bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a linked AMD code object. `arch` is a target ID such as `gfx90a:xnack+`, which must
    /// agree with the code object's own; if it is empty, that one is used.
    pub fn add_code_object(&mut self, code: &[u8], arch: &str) -> Result<&mut Self> {
        if Magic::of(code) != Magic::Elf {
            return Err(Error::Unsupported("this is not an ELF code object".into()));
        }
        let header = elf::ElfHeader::parse(code).or_malformed()?;
        if header.machine != object::elf::EM_AMDGPU {
            return Err(Error::Unsupported("this is not a code object for an AMD GPU".into()));
        }
        if header.is_relocatable() {
            return Err(Error::Unsupported(
                "this object must be linked before a runtime can load it".into(),
            ));
        }
        let arch = agree(&Arch::new(arch), &identify::target(code).or_malformed()?.arch)?;
        Ok(self.add(Target { arch, ..Target::new(amdgpu::TRIPLE, "") }, code))
    }

    /// Adds a SPIR-V module, under the architecture `amdgcnspirv`.
    pub fn add_spirv(&mut self, module: &[u8]) -> Result<&mut Self> {
        check_spirv(module)?;
        Ok(self.add(Target::new(amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH), module))
    }

    /// Adds every device image of another bundle, compressed or not. After an error nothing
    /// has been added.
    pub fn merge(&mut self, other: &[u8]) -> Result<&mut Self> {
        if !matches!(Magic::of(other), Magic::Bundle | Magic::CompressedBundle) {
            return Err(Error::Malformed("this is not a HIP bundle".into()));
        }
        let mut merged = self.clone();
        for image in super::read(other)? {
            merged.add(image.target(), image.bytes()?);
        }
        *self = merged;
        Ok(self)
    }

    /// Removes the images for `arch`, and returns how many there were. `gfx90a` also stands
    /// for `gfx90a:xnack+` and the like.
    pub fn remove(&mut self, arch: &str) -> usize {
        let before = self.images.len();
        self.images.retain(|(target, _)| !names(&Arch::new(arch), &target.arch));
        before - self.images.len()
    }

    /// Compresses the result with zstd at `level`; 3 is usual. The format has version 2, which
    /// every ROCm that knows compression reads, unless the size needs version 3.
    pub fn compress(&mut self, level: i32) -> &mut Self {
        self.compress_as(Compression { level: Some(level), version: None })
    }

    /// The fat binary.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.to_rope()?.to_vec())
    }

    pub(crate) fn borrow_from(&mut self, source: &Blob) {
        self.source = source.clone();
    }

    pub(crate) fn compress_as(&mut self, compression: Compression) -> &mut Self {
        self.compression = Some(compression);
        self
    }

    pub(crate) fn to_rope(&self) -> Result<Rope> {
        let plain = hip::bundle_for(self.images.iter().map(|(target, image)| (target, image)));
        match self.compression {
            Some(compression) => compression
                .in_memory(&plain)
                .map_err(|error| Error::Unsupported(format!("{error:#}"))),
            None => Ok(plain),
        }
    }

    fn add(&mut self, target: Target, image: &[u8]) -> &mut Self {
        let image = self.source.share(image);
        match self.images.iter_mut().find(|(own, _)| bundle::id(own) == bundle::id(&target)) {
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

/// Whether someone who says `given` means `own` too.
pub(crate) fn names(given: &Arch, own: &Arch) -> bool {
    !given.is_generic() && given.is_compatible_with(own)
}

/// The target ID for code that is said to be for `stated` and says of itself `found`.
pub(super) fn agree(stated: &Arch, found: &Arch) -> Result<Arch> {
    match stated.merge(found) {
        Some(arch) if arch.is_generic() => {
            Err(Error::Unsupported("the code does not say which GPU it is for; name one".into()))
        }
        Some(arch) => Ok(arch),
        None => Err(Error::ArchMismatch { expected: stated.to_string(), found: found.to_string() }),
    }
}
