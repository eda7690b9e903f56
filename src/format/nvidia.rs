//! NVIDIA's fatbinary, which only NVIDIA's tools write. The layout is not published.
//!
//! ```text
//! header   50 ED 55 BA, u16 version, u16 header size, u64 size of the entries
//! entry    0 u16 kind (1 PTX, 2 cubin), 4 u32 header size, 8 u64 payload size,
//!          28 u32 architecture, 40 u64 flags; the payload follows the header
//! ```

use super::{Cursor, Result, malformed, slice};
use object::{Object, ObjectSymbol, SymbolFlags};

pub const MAGIC: &[u8] = &[0x50, 0xED, 0x55, 0xBA];
pub const SECTION: &str = ".nv_fatbin";
pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

const PTX: u16 = 1;
const CUBIN: u16 = 2;
const FLAG_ARCH_SPECIFIC: u64 = 1 << 20;
const FLAG_FAMILY_SPECIFIC: u64 = 1 << 21;
/// The bit of a cubin symbol's `st_other` that marks a kernel.
const STO_ENTRY: u8 = 0x10;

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
    let mut header = Cursor::new(bytes, "the NVIDIA fatbinary's header");
    header.take(4)?;
    let (version, header_size, size) = (header.u16()?, header.u16()?, header.u64()?);
    if version != 1 || header_size < 16 {
        malformed!("the NVIDIA fatbinary has the unknown version {version} or a damaged header");
    }
    let mut rest = slice(bytes, header_size.into(), size, "the NVIDIA fatbinary")?;
    let total = usize::from(header_size) + rest.len();
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let mut entry = Cursor::new(rest, "an NVIDIA fatbinary's entry");
        let (kind, _, header_size, size) = (entry.u16()?, entry.u16()?, entry.u32()?, entry.u64()?);
        let (_, number, _, flags) = (entry.take(12)?, entry.u32()?, entry.take(8)?, entry.u64()?);
        if header_size < 48 {
            malformed!("an NVIDIA fatbinary's entry has a header of {header_size} bytes");
        }
        let payload = slice(rest, header_size.into(), size, entry.what)?;
        rest = &rest[header_size as usize + payload.len()..];
        let suffix = match flags & (FLAG_ARCH_SPECIFIC | FLAG_FAMILY_SPECIFIC) {
            0 => "",
            FLAG_FAMILY_SPECIFIC => "f",
            _ => "a",
        };
        let arch = format!("sm_{number}{suffix}");
        entries.push(FatbinEntry { arch, is_ptx: kind == PTX, is_cubin: kind == CUBIN, payload });
    }
    Ok(Fatbinary { entries, size: total })
}

pub fn cubin_arch(header: &super::elf::ElfHeader) -> String {
    // Version 8 of the ABI moved the number up by a byte.
    let shift = if header.abi_version >= 8 { 8 } else { 0 };
    format!("sm_{}", header.flags >> shift & 0xff)
}

pub fn cubin_kernels<'a>(cubin: &object::File<'a>) -> Result<Vec<&'a [u8]>> {
    let kernels = cubin.symbols().filter(|symbol| {
        matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other.0 & STO_ENTRY != 0)
            && symbol.kind() == object::SymbolKind::Text
            && !symbol.is_undefined()
    });
    kernels.map(|symbol| Ok(symbol.name_bytes()?)).collect()
}
