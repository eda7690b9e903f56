//! Assembles offload binaries without copying their images.

use super::Result;
use crate::format::compressed::Encoder;
use crate::format::offload::{self, ALIGNMENT, COMPRESSIBLE_VERSION, OffloadHeader};
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;

/// An image, and what an offload binary is to say about it.
pub struct NewImage<'a> {
    pub header: OffloadHeader<'a>,
    pub bytes: Rope,
}

/// A binary for each image, one after another, which every version of the format allows.
pub fn concatenated(images: &[NewImage]) -> Rope {
    let mut binaries = Rope::default();
    for image in images {
        binaries.push(image.header.encode(image.bytes.len()));
        binaries.append(&image.bytes);
        binaries.align(ALIGNMENT);
    }
    binaries
}

/// One compressed binary for all the images, since code for several GPUs is much alike.
pub fn compressed(images: &[NewImage], level: i32, spool: &Spool) -> Result<Rope> {
    if images.is_empty() {
        return Ok(Rope::default());
    }
    let sizes: Vec<_> = images.iter().map(|image| (&image.header, image.bytes.len())).collect();
    let start = offload::encode_start(COMPRESSIBLE_VERSION, &sizes);

    let header_size = offload::header_size(COMPRESSIBLE_VERSION) as usize;
    let mut body = Rope::from(start[header_size..].to_vec());
    for image in images {
        body.append(&image.bytes);
    }
    body.align(ALIGNMENT);

    let mut writer = spool.writer();
    let mut encoder = Encoder::new(&mut writer, body.len(), level)?;
    body.write_to(&mut encoder)?;
    encoder.finish()?;
    let stream = spool.finish(writer)?;

    let mut binary = Rope::from(offload::compressed_header(&start, stream.len() as u64)?);
    binary.push(stream);
    binary.align(ALIGNMENT);
    Ok(binary)
}
