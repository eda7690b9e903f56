//! Assembles HIP bundles, compressed or not, without copying their images.

use crate::format::bundle::{self, BundleEntry, HOST_ID, Table};
use crate::format::compressed::{DEFAULT_LEVEL, Encoder};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::target::Target;
use anyhow::Result;
use std::io::Write;

/// An image, and the ID under which a bundle lists it.
pub struct BundledImage {
    pub id: String,
    pub bytes: Rope,
}

/// A bundle as the HIP runtime takes it: an empty entry for the host, then one per target.
pub fn bundle_for<'a>(images: impl Iterator<Item = (&'a Target, &'a Blob)>) -> Rope {
    let mut entries = vec![BundledImage { id: HOST_ID.into(), bytes: Rope::default() }];
    for (target, bytes) in images {
        entries.push(BundledImage { id: bundle::id(target), bytes: bytes.clone().into() });
    }
    bundle(&entries)
}

/// A bundle of exactly these images, in this order.
pub fn bundle(images: &[BundledImage]) -> Rope {
    let mut table = Table::default();
    for image in images {
        table.entries.push(BundleEntry { id: &image.id, offset: 0, size: image.bytes.len() });
    }
    table.assign_offsets();

    let mut bundle = Rope::from(table.encode());
    for (entry, image) in table.entries.iter().zip(images) {
        bundle.pad_to(entry.offset);
        bundle.append(&image.bytes);
    }
    bundle
}

/// How to compress a bundle. `None` stands for the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compression {
    pub level: Option<i32>,
    pub version: Option<u16>,
}

impl Compression {
    /// Compresses into `spool`.
    pub fn compress(self, bundle: &Rope, spool: &Spool) -> Result<Rope> {
        self.apply(bundle, spool.writer(), |writer| Ok(spool.finish(writer)?))
    }

    /// Compresses into `sink`, whose contents `read_back` then gives. The header comes last,
    /// because it states the size of the stream.
    pub fn apply<W: Write>(
        self,
        bundle: &Rope,
        mut sink: W,
        read_back: impl FnOnce(W) -> Result<Blob>,
    ) -> Result<Rope> {
        let mut encoder =
            Encoder::new(&mut sink, bundle.len(), self.level.unwrap_or(DEFAULT_LEVEL))?;
        bundle.write_to(&mut encoder)?;
        let summary = encoder.finish()?;

        let stream = read_back(sink)?;
        let mut compressed = Rope::from(summary.header(stream.len() as u64, self.version)?);
        compressed.push(stream);
        Ok(compressed)
    }
}
