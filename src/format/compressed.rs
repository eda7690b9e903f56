//! A compressed bundle: a header, then the whole plain bundle as one stream.
//!
//! ```text
//! "CCOB", u16 version, u16 method (0 zlib, 1 zstd)
//! version 1   u32 plain size
//! version 2   u32 total size, u32 plain size
//! version 3   u64 total size, u64 plain size
//! the first 8 bytes of the plain bundle's MD5
//! ```

use super::{Cursor, Error, Result, bundle, malformed, slice};
use md5::{Digest, Md5};
use std::io::{self, Read, Write};

pub const MAGIC: &[u8] = b"CCOB";
pub const DEFAULT_LEVEL: i32 = 3;
/// The most that one bundle may expand to.
pub const MAX_PLAIN_SIZE: u64 = 16 << 30;

const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
/// Code for several GPUs is much alike, so matches reach far; 16 MiB bounds our memory.
const WINDOW_LOG: u32 = 24;

pub struct Compressed<'a> {
    pub version: u16,
    pub plain_size: u64,
    /// With the header.
    pub total_size: usize,
    method: u16,
    hash: [u8; 8],
    stream: &'a [u8],
}

impl<'a> Compressed<'a> {
    /// Reads the bundle that `bytes` starts with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Cursor::new(bytes, "the compressed bundle's header");
        header.take(MAGIC.len() as u64)?;
        let (version, method) = (header.u16()?, header.u16()?);
        let (total, plain_size) = match version {
            1 => (None, header.u32()?.into()),
            2 => (Some(header.u32()?.into()), header.u32()?.into()),
            3 => (Some(header.u64()?), header.u64()?),
            _ => malformed!("the compressed bundle has version {version}; 1 to 3 are known"),
        };
        let hash = header.array()?;
        if method > ZSTD {
            malformed!("the compressed bundle has the unknown method {method}");
        }
        if plain_size > MAX_PLAIN_SIZE {
            malformed!("the bundle expands to {plain_size} bytes; the limit is {MAX_PLAIN_SIZE}");
        }
        let header_size = bytes.len() - header.rest.len();
        let total = match total {
            Some(total) => total,
            None => header_size as u64 + stream_length(method, header.rest, plain_size)?,
        };
        let whole = slice(bytes, 0, total, "the compressed bundle")?;
        let Some(stream) = whole.get(header_size..) else {
            malformed!("the compressed bundle's size, {total}, is less than its header's");
        };
        Ok(Self { version, plain_size, total_size: whole.len(), method, hash, stream })
    }

    /// The first `length` bytes of the plain bundle. Memory grows with what the stream really
    /// yields, not with what the header claims.
    fn prefix(&self, length: u64) -> Result<Vec<u8>> {
        let (length, mut plain) = (length.min(self.plain_size), Vec::new());
        let decoder: Box<dyn Read> = match self.method {
            ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(self.stream)),
            _ => Box::new(zstd::Decoder::with_buffer(self.stream).map_err(damaged)?.single_frame()),
        };
        // One byte more than the whole shows a stream that is longer than it was said to be.
        let excess = u64::from(length == self.plain_size);
        decoder.take(length + excess).read_to_end(&mut plain).map_err(damaged)?;
        if plain.len() as u64 != length {
            malformed!("the bundle does not expand to the stated {} bytes", self.plain_size);
        }
        Ok(plain)
    }

    /// Enough of the plain bundle to hold its table.
    pub fn table(&self) -> Result<Vec<u8>> {
        let first_page = self.prefix(bundle::ALIGNMENT)?;
        match bundle::Table::parse(&first_page) {
            Ok(_) => Ok(first_page),
            Err(_) => self.prefix(bundle::MAX_TABLE_SIZE),
        }
    }

    pub fn decompress(&self) -> Result<Vec<u8>> {
        // The table comes first, so that a bomb of zeros is refused before it is expanded.
        bundle::Table::parse(&self.table()?)?;
        let plain = self.prefix(self.plain_size)?;
        // LLVM writes zstd without a checksum, so only this shows damage to the stream.
        if Md5::digest(&plain)[..8] != self.hash {
            malformed!("the expanded bundle does not have the hash that its header gives");
        }
        Ok(plain)
    }
}

/// Version 1 has no total size, so only the stream knows where it ends.
fn stream_length(method: u16, bytes: &[u8], plain_size: u64) -> Result<u64> {
    if method == ZSTD {
        return match zstd::zstd_safe::find_frame_compressed_size(bytes) {
            Ok(length) => Ok(length as u64),
            Err(code) => Err(damaged(io::Error::other(zstd::zstd_safe::get_error_name(code)))),
        };
    }
    let mut decoder = flate2::bufread::ZlibDecoder::new(bytes);
    io::copy(&mut (&mut decoder).take(plain_size + 1), &mut io::sink()).map_err(damaged)?;
    Ok(decoder.total_in())
}

fn damaged(error: io::Error) -> Error {
    Error(format!("cannot expand the compressed bundle: {error}"))
}

/// Compresses a bundle that is written to it piece by piece.
pub struct Encoder<W: Write> {
    zstd: zstd::Encoder<'static, W>,
    digest: Md5,
    plain_size: u64,
}

/// What the header must say of a finished stream.
pub struct Summary {
    plain_size: u64,
    hash: [u8; 16],
}

impl<W: Write> Encoder<W> {
    pub fn new(out: W, plain_size: u64, level: i32) -> io::Result<Self> {
        let mut zstd = zstd::Encoder::new(out, level)?;
        zstd.set_pledged_src_size(Some(plain_size))?;
        zstd.long_distance_matching(true)?;
        zstd.window_log(WINDOW_LOG)?;
        Ok(Self { zstd, digest: Md5::new(), plain_size })
    }

    pub fn finish(self) -> io::Result<(W, Summary)> {
        let summary = Summary { plain_size: self.plain_size, hash: self.digest.finalize().into() };
        Ok((self.zstd.finish()?, summary))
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

impl Summary {
    /// The header for a stream of `stream_size` bytes. Unless a version is asked for it is 2
    /// wherever that can hold the sizes, because ROCm 6.3 cannot read 3.
    pub fn header(&self, stream_size: u64, version: Option<u16>) -> Result<Vec<u8>> {
        let narrow = u32::try_from(stream_size + 24).ok().zip(u32::try_from(self.plain_size).ok());
        let (version, sizes) = match (version, narrow) {
            (None | Some(2), Some((total, plain))) => {
                (2u16, [total.to_le_bytes(), plain.to_le_bytes()].concat())
            }
            (None | Some(3), _) => {
                (3, [(stream_size + 32).to_le_bytes(), self.plain_size.to_le_bytes()].concat())
            }
            (Some(2), None) => malformed!("a compressed bundle past 4 GiB needs version 3, not 2"),
            (Some(other), _) => malformed!("compressed bundles have version 2 or 3, not {other}"),
        };
        Ok([MAGIC, &version.to_le_bytes(), &ZSTD.to_le_bytes(), &sizes, &self.hash[..8]].concat())
    }
}
