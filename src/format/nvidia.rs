//! NVIDIA's fatbinary, which only NVIDIA's tools write. The layout is not published.
//!
//! ```text
//! a `FileHeader`, then for each image an `EntryHeader` and the payload
//! ```
//!
//! Each header states its own size, since it may have more fields than we know.

use super::elf::ElfHeader;
use super::{Cursor, Result, malformed, pod_struct, slice};
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolFlags, SymbolKind, U16, U32, U64};

pub const MAGIC: &[u8] = &[0x50, 0xED, 0x55, 0xBA];
pub const SECTION: &str = ".nv_fatbin";
pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_ARCH_SPECIFIC: u64 = 1 << 20;
const FLAG_FAMILY_SPECIFIC: u64 = 1 << 21;
/// The bit of a cubin symbol's `st_other` that marks a kernel.
const STO_ENTRY: u8 = 0x10;

pod_struct! {
    struct FileHeader {
        magic: [u8; 4],
        version: U16<LE>,
        header_size: U16<LE>,
        entries_size: U64<LE>,
    }
}

pod_struct! {
    struct EntryHeader {
        kind: U16<LE>,
        unknown_1: [u8; 2],
        header_size: U32<LE>,
        payload_size: U64<LE>,
        unknown_2: [u8; 12],
        /// The 80 of `sm_80`.
        architecture: U32<LE>,
        unknown_3: [u8; 8],
        flags: U64<LE>,
    }
}

pub struct FatbinEntry<'a> {
    pub arch: String,
    pub is_ptx: bool,
    pub is_cubin: bool,
    /// As stored, which may be compressed.
    pub payload: &'a [u8],
}

pub struct Fatbinary<'a> {
    pub entries: Vec<FatbinEntry<'a>>,
    /// The size in bytes, with the header.
    pub size: usize,
}

/// Reads the fatbinary that `bytes` starts with.
pub fn parse(bytes: &[u8]) -> Result<Fatbinary<'_>> {
    let header: &FileHeader = Cursor::new(bytes, "the NVIDIA fatbinary's header").read()?;
    let version = header.version.get(LE);
    let header_size = usize::from(header.header_size.get(LE));
    if version != 1 || header_size < size_of::<FileHeader>() {
        malformed!("the NVIDIA fatbinary has the unknown version {version} or a damaged header");
    }
    let body =
        slice(bytes, header_size as u64, header.entries_size.get(LE), "the NVIDIA fatbinary")?;

    let mut entries = Vec::new();
    let mut rest = body;
    while !rest.is_empty() {
        entries.push(take_entry(&mut rest)?);
    }
    Ok(Fatbinary { entries, size: header_size + body.len() })
}

fn take_entry<'a>(rest: &mut &'a [u8]) -> Result<FatbinEntry<'a>> {
    const WHAT: &str = "an NVIDIA fatbinary's entry";

    let header: &EntryHeader = Cursor::new(rest, WHAT).read()?;
    let header_size = header.header_size.get(LE) as usize;
    if header_size < size_of::<EntryHeader>() {
        malformed!("{WHAT} has a header of {header_size} bytes");
    }
    let payload = slice(rest, header_size as u64, header.payload_size.get(LE), WHAT)?;
    *rest = &rest[header_size + payload.len()..];

    let suffix = match header.flags.get(LE) & (FLAG_ARCH_SPECIFIC | FLAG_FAMILY_SPECIFIC) {
        0 => "",
        FLAG_FAMILY_SPECIFIC => "f",
        _ => "a",
    };
    Ok(FatbinEntry {
        arch: format!("sm_{}{suffix}", header.architecture.get(LE)),
        is_ptx: header.kind.get(LE) == KIND_PTX,
        is_cubin: header.kind.get(LE) == KIND_CUBIN,
        payload,
    })
}

/// The architecture in a cubin's `e_flags`; see `EF_CUDA_SM` in LLVM's `ELF.h`.
pub fn cubin_arch(header: &ElfHeader) -> String {
    // Version 8 of the ABI moved the number up by a byte.
    let shift = if header.abi_version >= 8 { 8 } else { 0 };
    format!("sm_{}", (header.flags >> shift) & 0xff)
}

pub fn cubin_kernels<'a>(cubin: &object::File<'a>) -> Result<Vec<&'a [u8]>> {
    let mut kernels = Vec::new();
    for symbol in cubin.symbols() {
        let SymbolFlags::Elf { st_other, .. } = symbol.flags() else { continue };
        let is_kernel = st_other.0 & STO_ENTRY != 0 && symbol.kind() == SymbolKind::Text;
        if is_kernel && !symbol.is_undefined() {
            kernels.push(symbol.name_bytes()?);
        }
    }
    Ok(kernels)
}
