//! Assembles HIP bundles, plain and compressed, without copying their images.

use crate::format::bundle::{HOST_ID, Table, id};
use crate::format::compressed::{DEFAULT_LEVEL, Encoder};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::target::Target;
use anyhow::Result;
use std::io::Write;

/// A bundle as the HIP runtime takes it: an empty entry for the host, then one per target.
pub fn bundle_for<'a>(images: impl Iterator<Item = (&'a Target, &'a Blob)>) -> Rope {
    let devices = images.map(|(target, image)| (id(target), image.clone()));
    bundle(&[(HOST_ID.into(), Blob::default())].into_iter().chain(devices).collect::<Vec<_>>())
}

/// A bundle of images with the given IDs, in that order.
pub fn bundle(entries: &[(String, Blob)]) -> Rope {
    let sizes: Vec<_> =
        entries.iter().map(|(id, image)| (id.as_str(), image.len() as u64)).collect();
    let table = Table::lay_out(&sizes);
    let mut bundle = Rope::from(table.encode());
    for (entry, (_, image)) in table.entries.iter().zip(entries) {
        bundle.pad_to(entry.offset);
        bundle.push(image.clone());
    }
    bundle
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Compression {
    pub level: Option<i32>,
    pub version: Option<u16>,
}

impl Compression {
    /// Compresses into `sink`, whose contents `read_back` then gives.
    pub fn apply<W: Write>(
        self,
        plain: &Rope,
        sink: W,
        read_back: impl FnOnce(W) -> Result<Blob>,
    ) -> Result<Rope> {
        let mut encoder = Encoder::new(sink, plain.len(), self.level.unwrap_or(DEFAULT_LEVEL))?;
        plain.write_to(&mut encoder)?;
        let (sink, summary) = encoder.finish()?;
        let stream = read_back(sink)?;
        let mut compressed = Rope::from(summary.header(stream.len() as u64, self.version)?);
        compressed.push(stream);
        Ok(compressed)
    }

    pub fn in_memory(self, plain: &Rope) -> Result<Rope> {
        self.apply(plain, Vec::new(), |stream| Ok(stream.into()))
    }
}
