//! A compressed bundle: a header, then the whole uncompressed bundle as one stream.
//!
//! ```text
//! "CCOB", u16 version, u16 method (0 zlib, 1 zstd)
//! version 1   u32 uncompressed size
//! version 2   u32 total size, u32 uncompressed size
//! version 3   u64 total size, u64 uncompressed size
//! the first 8 bytes of the uncompressed bundle's MD5
//! ```

use super::{Cursor, Error, Result, bundle, malformed, slice};
use md5::{Digest, Md5};
use std::io::{self, Read, Write};

pub const MAGIC: &[u8] = b"CCOB";
pub const DEFAULT_LEVEL: i32 = 3;

const MAX_UNCOMPRESSED_SIZE: u64 = 16 << 30;
const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
const HASH_SIZE: usize = 8;
const VERSION_2_HEADER_SIZE: u64 = 24;
const VERSION_3_HEADER_SIZE: u64 = 32;
const CHUNK_SIZE: u64 = 256 << 10;
/// Code for several GPUs is much alike, so matches reach far; 16 MiB bounds our memory.
const WINDOW_LOG: u32 = 24;

/// The methods that take a `bundle` expect the bytes that the header was parsed from.
pub struct CompressedHeader {
    pub version: u16,
    pub uncompressed_size: u64,
    /// The size of the header and the stream.
    pub total_size: usize,
    header_size: usize,
    method: u16,
    hash: [u8; HASH_SIZE],
}

impl CompressedHeader {
    /// Reads the header of the bundle that `bytes` starts with.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "the compressed bundle's header");
        cursor.take(MAGIC.len() as u64)?;
        let version = cursor.u16()?;
        let method = cursor.u16()?;
        let stated_total_size = match version {
            1 => None,
            2 => Some(cursor.u32()?.into()),
            3 => Some(cursor.u64()?),
            _ => malformed!("the compressed bundle has version {version}; 1 to 3 are known"),
        };
        let uncompressed_size = if version == 3 { cursor.u64()? } else { cursor.u32()?.into() };
        let hash = cursor.array()?;

        if method > ZSTD {
            malformed!("the compressed bundle has the unknown method {method}");
        }
        if uncompressed_size > MAX_UNCOMPRESSED_SIZE {
            malformed!(
                "the bundle expands to {uncompressed_size} bytes; the limit is {MAX_UNCOMPRESSED_SIZE}"
            );
        }

        let header_size = bytes.len() - cursor.rest.len();
        let total_size = match stated_total_size {
            Some(size) => size,
            None => header_size as u64 + stream_size(method, cursor.rest, uncompressed_size)?,
        };
        let total_size = slice(bytes, 0, total_size, "the compressed bundle")?.len();
        if total_size < header_size {
            malformed!("the compressed bundle's size, {total_size}, is less than its header's");
        }
        Ok(Self { version, uncompressed_size, total_size, header_size, method, hash })
    }

    /// Enough of the uncompressed bundle to hold its table.
    pub fn decompress_table(&self, bundle: &[u8]) -> Result<Vec<u8>> {
        let first_page = self.decompress_start(bundle, bundle::ALIGNMENT)?;
        if bundle::Table::parse(&first_page).is_ok() {
            return Ok(first_page);
        }
        self.decompress_start(bundle, bundle::MAX_TABLE_SIZE)
    }

    pub fn decoder<'a>(&self, bundle: &'a [u8]) -> Result<Decoder<'a>> {
        let stream = &bundle[self.header_size..self.total_size];
        let stream: Box<dyn Read> = match self.method {
            ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(stream)),
            _ => Box::new(zstd::Decoder::with_buffer(stream).map_err(damaged)?.single_frame()),
        };
        Ok(Decoder {
            stream,
            stated_size: self.uncompressed_size,
            stated_hash: self.hash,
            size: 0,
            digest: Md5::new(),
            chunk: Vec::new(),
        })
    }

    /// The first `length` bytes of the uncompressed bundle, or all of a shorter one.
    fn decompress_start(&self, bundle: &[u8], length: u64) -> Result<Vec<u8>> {
        let mut decoder = self.decoder(bundle)?;
        decoder.read_chunk(length)?;
        Ok(decoder.chunk)
    }
}

/// Decompresses a bundle piece by piece, so that memory does not depend on its size.
pub struct Decoder<'a> {
    stream: Box<dyn Read + 'a>,
    stated_size: u64,
    stated_hash: [u8; HASH_SIZE],
    /// How many bytes the stream has yielded so far.
    size: u64,
    digest: Md5,
    chunk: Vec<u8>,
}

impl Decoder<'_> {
    /// The next piece of the bundle. It returns `None` only once the whole has proved sound.
    pub fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        self.read_chunk(CHUNK_SIZE)?;
        if !self.chunk.is_empty() {
            self.digest.update(&self.chunk);
            return Ok(Some(&self.chunk));
        }

        // LLVM writes zstd without a checksum, so only the hash shows damage to the stream.
        if self.digest.clone().finalize()[..HASH_SIZE] != self.stated_hash {
            malformed!("the expanded bundle does not have the hash that its header gives");
        }
        Ok(None)
    }

    /// Replaces the chunk with the next `length` bytes, or with as many as should be left.
    fn read_chunk(&mut self, length: u64) -> Result<()> {
        self.chunk.clear();
        let mut limited = (&mut self.stream).take(length);
        let read = limited.read_to_end(&mut self.chunk).map_err(damaged)? as u64;

        if read != length.min(self.stated_size - self.size) {
            malformed!("the bundle does not expand to the stated {} bytes", self.stated_size);
        }
        self.size += read;
        Ok(())
    }
}

/// Version 1 has no total size, so only the stream knows where it ends.
fn stream_size(method: u16, bytes: &[u8], uncompressed_size: u64) -> Result<u64> {
    if method == ZSTD {
        return match zstd::zstd_safe::find_frame_compressed_size(bytes) {
            Ok(size) => Ok(size as u64),
            Err(code) => Err(damaged(io::Error::other(zstd::zstd_safe::get_error_name(code)))),
        };
    }

    let mut decoder = flate2::bufread::ZlibDecoder::new(bytes);
    io::copy(&mut (&mut decoder).take(uncompressed_size + 1), &mut io::sink()).map_err(damaged)?;
    Ok(decoder.total_in())
}

fn damaged(error: io::Error) -> Error {
    Error(format!("cannot expand the compressed bundle: {error}"))
}

/// Compresses a bundle that is written to it piece by piece.
pub struct Encoder<W: Write> {
    zstd: zstd::Encoder<'static, W>,
    digest: Md5,
    uncompressed_size: u64,
}

/// What the header must say of a finished stream.
pub struct StreamSummary {
    uncompressed_size: u64,
    hash: [u8; 16],
}

impl<W: Write> Encoder<W> {
    pub fn new(out: W, uncompressed_size: u64, level: i32) -> io::Result<Self> {
        let mut zstd = zstd::Encoder::new(out, level)?;
        zstd.set_pledged_src_size(Some(uncompressed_size))?;
        zstd.long_distance_matching(true)?;
        zstd.window_log(WINDOW_LOG)?;
        Ok(Self { zstd, digest: Md5::new(), uncompressed_size })
    }

    pub fn finish(self) -> io::Result<StreamSummary> {
        self.zstd.finish()?;
        let hash = self.digest.finalize().into();
        Ok(StreamSummary { uncompressed_size: self.uncompressed_size, hash })
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.zstd.write(bytes)?;
        self.digest.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.zstd.flush()
    }
}

impl StreamSummary {
    /// The header for a stream of `stream_size` bytes. Unless a version is asked for it is 2
    /// wherever that can hold the sizes, because ROCm 6.3 cannot read 3.
    pub fn header(&self, stream_size: u64, version: Option<u16>) -> Result<Vec<u8>> {
        let largest_size = self.uncompressed_size.max(VERSION_2_HEADER_SIZE + stream_size);
        let fits_version_2 = largest_size <= u32::MAX.into();
        let version = version.unwrap_or(if fits_version_2 { 2 } else { 3 });

        let mut header = MAGIC.to_vec();
        header.extend(version.to_le_bytes());
        header.extend(ZSTD.to_le_bytes());
        match version {
            2 if fits_version_2 => {
                header.extend(((VERSION_2_HEADER_SIZE + stream_size) as u32).to_le_bytes());
                header.extend((self.uncompressed_size as u32).to_le_bytes());
            }
            2 => malformed!("a compressed bundle past 4 GiB needs version 3, not 2"),
            3 => {
                header.extend((VERSION_3_HEADER_SIZE + stream_size).to_le_bytes());
                header.extend(self.uncompressed_size.to_le_bytes());
            }
            _ => malformed!("compressed bundles have version 2 or 3, not {version}"),
        }
        header.extend(&self.hash[..HASH_SIZE]);
        Ok(header)
    }
}
