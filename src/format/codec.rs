//! An image that is compressed by itself, as NVIDIA's and Intel's are.

use super::{Error, Result, malformed};
use std::io::Read;

pub const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// The most that an LZ4 block can hold, and far more than any compiler writes for one GPU.
const MAX_UNCOMPRESSED_SIZE: u64 = 2 << 30;
/// No byte of an LZ4 block stands for more bytes than this.
const MAX_LZ4_RATIO: u64 = 255;
const CHUNK_SIZE: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// One raw block, with no frame.
    Lz4,
    /// One frame.
    Zstd,
}

/// What a container states about a compressed image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compressed {
    pub codec: Codec,
    /// The uncompressed size.
    pub size: u64,
}

impl Codec {
    /// `level` matters only to zstd.
    pub fn compress(self, image: &[u8], level: i32) -> Result<Vec<u8>> {
        match self {
            Self::Lz4 => Ok(lz4_flex::block::compress(image)),
            Self::Zstd => zstd::bulk::compress(image, level)
                .map_err(|error| Error(format!("cannot compress the image: {error}"))),
        }
    }
}

impl Compressed {
    pub fn new(codec: Codec, size: u64) -> Result<Self> {
        if size > MAX_UNCOMPRESSED_SIZE {
            malformed!("an image expands to {size} bytes; the limit is {MAX_UNCOMPRESSED_SIZE}");
        }
        Ok(Self { codec, size })
    }

    pub fn decompress(self, stored: &[u8]) -> Result<Vec<u8>> {
        let image = match self.codec {
            Codec::Lz4 if self.size > stored.len() as u64 * MAX_LZ4_RATIO => {
                return Err(self.wrong_size());
            }
            Codec::Lz4 => {
                lz4_flex::block::decompress(stored, self.size as usize).map_err(damaged)?
            }
            Codec::Zstd => zstd::bulk::decompress(stored, self.size as usize).map_err(damaged)?,
        };

        if image.len() as u64 != self.size {
            return Err(self.wrong_size());
        }
        Ok(image)
    }

    /// Gives the image to `consume` piece by piece. An LZ4 block can only be expanded as a whole.
    pub fn decompress_in_chunks<E: From<Error>>(
        self,
        stored: &[u8],
        mut consume: impl FnMut(&[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        if self.codec == Codec::Lz4 {
            return consume(&self.decompress(stored)?);
        }

        let mut stream = zstd::Decoder::with_buffer(stored).map_err(damaged)?;
        let mut chunk = Vec::new();
        let mut bytes_left = self.size;
        loop {
            chunk.clear();
            (&mut stream).take(CHUNK_SIZE).read_to_end(&mut chunk).map_err(damaged)?;
            if chunk.len() as u64 != CHUNK_SIZE.min(bytes_left) {
                return Err(self.wrong_size().into());
            }
            if chunk.is_empty() {
                return Ok(());
            }
            consume(&chunk)?;
            bytes_left -= chunk.len() as u64;
        }
    }

    fn wrong_size(self) -> Error {
        Error(format!("the compressed image does not expand to the stated {} bytes", self.size))
    }
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error(format!("cannot expand the compressed image: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODECS: [Codec; 2] = [Codec::Lz4, Codec::Zstd];

    /// Longer than a chunk.
    fn image() -> Vec<u8> {
        b"some code ".repeat(30_000)
    }

    fn in_chunks(compressed: Compressed, stored: &[u8]) -> Result<Vec<u8>> {
        let mut image = Vec::new();
        compressed.decompress_in_chunks(stored, |chunk| -> Result<()> {
            image.extend(chunk);
            Ok(())
        })?;
        Ok(image)
    }

    #[test]
    fn an_image_comes_back_whole_and_in_chunks() {
        for codec in CODECS {
            let stored = codec.compress(&image(), 3).unwrap();
            let compressed = Compressed::new(codec, image().len() as u64).unwrap();

            assert_eq!(compressed.decompress(&stored).unwrap(), image());
            assert_eq!(in_chunks(compressed, &stored).unwrap(), image());
        }
    }

    #[test]
    fn a_wrong_stated_size_is_refused() {
        for codec in CODECS {
            let stored = codec.compress(&image(), 3).unwrap();
            for size in [0, image().len() as u64 - 1, image().len() as u64 + 1, 1 << 30] {
                let compressed = Compressed::new(codec, size).unwrap();

                assert!(compressed.decompress(&stored).is_err(), "{codec:?} {size}");
                assert!(in_chunks(compressed, &stored).is_err(), "{codec:?} {size}");
            }
        }
    }
}
