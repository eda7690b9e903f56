//! Compressed offload binaries, which came with version 3. The header stays as it is but for its
//! two sizes, and the stream that follows it has no other mark of its method than its own magic.

use super::{COMPRESSIBLE_VERSION, FileHeader, MAGIC, header_size};
use crate::format::{Cursor, Error, Result, malformed, slice};
use object::{LittleEndian as LE, U64, bytes_of};
use std::io::{self, Read};

const MAX_UNCOMPRESSED_SIZE: u64 = 16 << 30;
const ZSTD_MAGIC: &[u8] = &zstd::zstd_safe::MAGICNUMBER.to_le_bytes();

pub struct Decompressed {
    /// An offload binary that is not compressed.
    pub binary: Vec<u8>,
    /// The size of the compressed one, without its padding.
    pub stored_size: usize,
}

/// Decompresses the binary that `bytes` starts with; `None` if that is not a compressed one.
pub fn decompress(bytes: &[u8]) -> Result<Option<Decompressed>> {
    let Some(uncompressed_size) = uncompressed_size(bytes) else { return Ok(None) };
    if uncompressed_size > MAX_UNCOMPRESSED_SIZE {
        malformed!(
            "the offload binary decompresses to {uncompressed_size} bytes; the limit is {MAX_UNCOMPRESSED_SIZE}"
        );
    }

    let header: &FileHeader = Cursor::new(bytes, "the offload binary's header").read()?;
    let stored = slice(bytes, 0, header.size.get(LE), "the offload binary")?;
    let stream_offset = header.entries_offset.get(LE);
    if !(header_size(COMPRESSIBLE_VERSION)..stored.len() as u64).contains(&stream_offset) {
        malformed!("the compressed offload binary has no stream at offset {stream_offset}");
    }

    let mut binary = header_with_sizes(header, uncompressed_size, 0);
    binary.resize(stream_offset as usize, 0);

    // One byte more than is stated shows a stream that is too long, and no more is ever allocated.
    let limit = (uncompressed_size + 1).saturating_sub(stream_offset);
    append_stream(&stored[stream_offset as usize..], limit, &mut binary)
        .map_err(|error| Error(format!("cannot decompress the offload binary: {error}")))?;
    if binary.len() as u64 != uncompressed_size {
        malformed!(
            "the offload binary does not decompress to the stated {uncompressed_size} bytes"
        );
    }
    Ok(Some(Decompressed { binary, stored_size: stored.len() }))
}

/// The header for a stream of `stream_size` bytes, which holds all that follows the header of the
/// `uncompressed` binary.
pub fn compressed_header(uncompressed: &[u8], stream_size: u64) -> Result<Vec<u8>> {
    let header: &FileHeader = Cursor::new(uncompressed, "the offload binary's header").read()?;
    let size = header.entries_offset.get(LE) + stream_size;
    Ok(header_with_sizes(header, size, header.size.get(LE)))
}

/// If `bytes` starts with a compressed binary, the size that it has when decompressed.
pub(super) fn uncompressed_size(bytes: &[u8]) -> Option<u64> {
    let (header, rest) = object::from_bytes::<FileHeader>(bytes).ok()?;
    if header.magic != *MAGIC || header.version.get(LE) != COMPRESSIBLE_VERSION {
        return None;
    }
    let size = u64::from_le_bytes(*rest.first_chunk()?);
    if size == 0 { None } else { Some(size) }
}

fn header_with_sizes(header: &FileHeader, size: u64, uncompressed_size: u64) -> Vec<u8> {
    let header = FileHeader { size: U64::new(LE, size), ..*header };
    [bytes_of(&header), &uncompressed_size.to_le_bytes()].concat()
}

fn append_stream(stream: &[u8], limit: u64, out: &mut Vec<u8>) -> io::Result<usize> {
    if stream.starts_with(ZSTD_MAGIC) {
        zstd::Decoder::with_buffer(stream)?.single_frame().take(limit).read_to_end(out)
    } else {
        flate2::bufread::ZlibDecoder::new(stream).take(limit).read_to_end(out)
    }
}
