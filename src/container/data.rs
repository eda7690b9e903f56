//! Where a node's bytes are. Taking a part of them copies nothing.

use super::Result;
use crate::format::codec::Compressed;
use crate::format::compressed::CompressedHeader;
use crate::format::nvidia::ptx;
use crate::format::slice;
use crate::sys::blob::Blob;
use crate::sys::spool::Spool;
use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

#[derive(Clone)]
pub enum Data<'a> {
    /// Bytes that a caller of the library lent us.
    Borrowed(&'a [u8]),
    /// A part of a mapped file, or of a buffer of ours.
    Shared(Blob),
    /// A part of a bundle that is decompressed when the bytes are first asked for.
    Compressed { bundle: Arc<CompressedBundle<'a>>, offset: u64, size: u64 },
    /// A part of an offload binary that had to be decompressed for its entries to be read.
    /// `ratio` is that binary's compressed size over its uncompressed size.
    Decompressed { bytes: Blob, ratio: f64 },
    /// An image that is compressed by itself, and is also decompressed on demand.
    CompressedImage(Arc<CompressedImage<'a>>),
}

/// An image up to this size is decompressed into memory, which is freed with the image. A library
/// has thousands of them, and a temporary file for each would cost more than the decompression.
const MAX_IMAGE_IN_MEMORY: u64 = 16 << 20;

pub struct CompressedImage<'a> {
    compressed: Compressed,
    stored: Data<'a>,
    /// The image is PTX, whose closing zeros are not a part of it.
    is_text: bool,
    uncompressed: OnceLock<Blob>,
}

/// What the entries of one compressed bundle share.
pub struct CompressedBundle<'a> {
    pub(super) header: CompressedHeader,
    /// The header and the compressed stream.
    stored: Data<'a>,
    /// The uncompressed size of all the entries together.
    entries_size: u64,
    /// Filled when an entry is first read, and freed with the last entry.
    uncompressed: OnceLock<Blob>,
    /// Held while it is filled, so that threads that read two entries do not both decompress all.
    filling: Mutex<()>,
}

impl<'a> Data<'a> {
    /// The uncompressed size, which is known without decompressing anything.
    pub fn size(&self) -> u64 {
        match self {
            Self::Borrowed(bytes) => bytes.len() as u64,
            Self::Shared(blob) | Self::Decompressed { bytes: blob, .. } => blob.len() as u64,
            Self::Compressed { size, .. } => *size,
            Self::CompressedImage(image) => image.compressed.size,
        }
    }

    /// How much of the file these bytes account for: if compressed, a share by size.
    pub fn stored_size(&self) -> u64 {
        if let Self::CompressedImage(image) = self {
            return image.stored.size();
        }

        if let Self::Decompressed { bytes, ratio } = self {
            return (bytes.len() as f64 * ratio) as u64;
        }
        let Self::Compressed { bundle, size, .. } = self else { return self.size() };
        let stored = bundle.header.total_size as f64;
        (stored * *size as f64 / bundle.entries_size.max(1) as f64) as u64
    }

    /// If the bytes are compressed, this decompresses their bundle into memory, unless
    /// [`to_blob`](Self::to_blob) has already put it into a spool.
    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Borrowed(bytes) => Ok(bytes),
            Self::Shared(blob) | Self::Decompressed { bytes: blob, .. } => Ok(blob),
            Self::Compressed { bundle, offset, size } => {
                let uncompressed = bundle.decompress_once(&Spool::in_memory())?;
                Ok(slice(uncompressed, *offset, *size, "a bundle's entry")?)
            }
            Self::CompressedImage(image) => Ok(image.decompress_once()?),
        }
    }

    /// The bytes in a form that outlives the input. Only borrowed bytes are copied. An image that
    /// is compressed by itself is decompressed on each call, and only the caller keeps it.
    pub fn to_blob(&self, spool: &Spool) -> Result<Blob> {
        match self {
            Self::Borrowed(bytes) => Ok(bytes.to_vec().into()),
            Self::Shared(blob) | Self::Decompressed { bytes: blob, .. } => Ok(blob.clone()),
            Self::Compressed { bundle, .. } => {
                let uncompressed = bundle.decompress_once(spool)?;
                Ok(uncompressed.share(self.bytes()?))
            }
            Self::CompressedImage(image) => image.decompress(spool),
        }
    }

    /// See [`Blob::release`].
    pub fn release(&self) {
        match self {
            Self::Shared(blob) => blob.release(),
            Self::CompressedImage(image) => image.stored.release(),
            _ => {}
        }
    }

    pub(super) fn shares_bundle_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Compressed { bundle, .. }, Self::Compressed { bundle: other, .. }) => {
                Arc::ptr_eq(bundle, other)
            }
            _ => false,
        }
    }

    /// Whether both are compressed, and are stored as the same bytes.
    pub(super) fn is_compressed_like(&self, other: &Data) -> Result<bool> {
        Ok(match (self, other) {
            (
                Self::Compressed { bundle, offset, .. },
                Data::Compressed { bundle: other, offset: other_offset, .. },
            ) => offset == other_offset && bundle.stored.bytes()? == other.stored.bytes()?,
            (Self::CompressedImage(image), Data::CompressedImage(other)) => {
                image.compressed == other.compressed
                    && image.stored.bytes()? == other.stored.bytes()?
            }
            _ => false,
        })
    }

    /// The data that these bytes expand to.
    pub(super) fn expanded(self, compressed: Compressed, is_text: bool) -> Self {
        let uncompressed = OnceLock::new();
        let image = CompressedImage { compressed, stored: self, is_text, uncompressed };
        Self::CompressedImage(Arc::new(image))
    }

    /// The data for `part`, which a parser took from [`bytes`](Self::bytes).
    pub(super) fn part(&self, part: &[u8]) -> Self {
        if let Self::Shared(blob) = self {
            return Self::Shared(blob.share(part));
        }
        if let Self::Decompressed { bytes, ratio } = self {
            return Self::Decompressed { bytes: bytes.share(part), ratio: *ratio };
        }
        if let Self::Borrowed(whole) = self
            && let Some(start) = part.first().and_then(|first| whole.element_offset(first))
        {
            return Self::Borrowed(&whole[start..start + part.len()]);
        }
        Self::Shared(part.to_vec().into())
    }
}

impl CompressedImage<'_> {
    fn decompress(&self, spool: &Spool) -> Result<Blob> {
        let stored = self.stored.bytes()?;
        let image = if self.compressed.size <= MAX_IMAGE_IN_MEMORY {
            Blob::from(self.compressed.decompress(stored)?)
        } else {
            let mut writer = spool.writer();
            self.compressed.decompress_in_chunks(stored, |chunk| -> Result<()> {
                Ok(writer.write_all(chunk)?)
            })?;
            spool.finish(writer)?
        };

        if self.is_text { Ok(image.share(ptx::text(&image))) } else { Ok(image) }
    }

    fn decompress_once(&self) -> Result<&Blob> {
        if let Some(uncompressed) = self.uncompressed.get() {
            return Ok(uncompressed);
        }
        let uncompressed = self.decompress(&Spool::in_memory())?;
        Ok(self.uncompressed.get_or_init(|| uncompressed))
    }
}

impl<'a> CompressedBundle<'a> {
    pub(super) fn new(header: CompressedHeader, stored: Data<'a>, entries_size: u64) -> Self {
        Self {
            header,
            stored,
            entries_size,
            uncompressed: OnceLock::new(),
            filling: Mutex::new(()),
        }
    }

    /// Decompresses the whole bundle, and keeps nothing.
    pub(super) fn decompress(&self, spool: &Spool) -> Result<Blob> {
        let mut decoder = self.header.decoder(self.stored.bytes()?)?;
        let mut writer = spool.writer();
        while let Some(chunk) = decoder.next_chunk()? {
            writer.write_all(chunk)?;
        }
        Ok(spool.finish(writer)?)
    }

    fn decompress_once(&self, spool: &Spool) -> Result<&Blob> {
        let _filling = self.filling.lock();
        if let Some(uncompressed) = self.uncompressed.get() {
            return Ok(uncompressed);
        }
        let uncompressed = self.decompress(spool)?;
        Ok(self.uncompressed.get_or_init(|| uncompressed))
    }
}
