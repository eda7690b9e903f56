//! Bytes to values and back. No I/O and no panic: every offset is checked before it is used.

pub mod amdgpu;
pub mod archive;
pub mod bitcode;
mod bitstream;
pub mod bundle;
pub mod compressed;
pub mod elf;
pub mod elf_edit;
pub mod entry;
pub mod host;
pub mod identify;
pub mod intel;
pub mod linked_entries;
pub mod nvidia;
pub mod object_code;
pub mod offload;
pub mod response;
pub mod sanitizer;
pub mod script;
pub mod spirv;
mod symbol;
pub mod symbols;

/// What is wrong with some bytes. The caller knows, and adds, where they came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self(error.to_string())
    }
}

macro_rules! malformed {
    ($($message:tt)*) => { return Err($crate::format::Error(format!($($message)*))) };
}
use malformed;

/// What the first bytes of a file say it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Magic {
    Archive,
    ThinArchive,
    Bitcode,
    Bundle,
    CompressedBundle,
    Coff,
    Elf,
    NvidiaFatbinary,
    OffloadBinary,
    /// A Windows program or library.
    Pe,
    Spirv,
    /// HIPRTC's form: a 32-bit byte count, then the module.
    SizePrefixedSpirv,
    Unknown,
}

impl Magic {
    pub fn of(bytes: &[u8]) -> Self {
        const PREFIXES: [(&[u8], Magic); 9] = [
            (&object::elf::ELFMAG, Magic::Elf),
            (archive::MAGIC, Magic::Archive),
            (archive::THIN_MAGIC, Magic::ThinArchive),
            (bitcode::MAGIC, Magic::Bitcode),
            (bundle::MAGIC, Magic::Bundle),
            (compressed::MAGIC, Magic::CompressedBundle),
            (nvidia::MAGIC, Magic::NvidiaFatbinary),
            (offload::MAGIC, Magic::OffloadBinary),
            (spirv::MAGIC, Magic::Spirv),
        ];
        if let Some(&(_, magic)) = PREFIXES.iter().find(|(prefix, _)| bytes.starts_with(prefix)) {
            return magic;
        }
        match object::FileKind::parse(bytes) {
            // First, because a size can look like COFF's two bytes of magic.
            _ if bytes.get(4..8) == Some(spirv::MAGIC) => Self::SizePrefixedSpirv,
            Ok(object::FileKind::Coff | object::FileKind::CoffBig) => Self::Coff,
            Ok(object::FileKind::Pe32 | object::FileKind::Pe64) => Self::Pe,
            _ => Self::Unknown,
        }
    }
}

/// A little-endian cursor whose errors name the structure being read.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    rest: &'a [u8],
    what: &'static str,
}

impl<'a> Cursor<'a> {
    fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        match usize::try_from(length).ok().and_then(|n| self.rest.split_off(..n)) {
            Some(taken) => Ok(taken),
            None => malformed!("{} is cut short", self.what),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N as u64)?);
        Ok(array)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// The `length` bytes at `offset`, both of which a header claimed for `what`.
pub fn slice<'a>(bytes: &'a [u8], offset: u64, length: u64, what: &str) -> Result<&'a [u8]> {
    match offset.checked_add(length) {
        Some(end) if end <= bytes.len() as u64 => Ok(&bytes[offset as usize..end as usize]),
        _ => malformed!(
            "{what} ({length} bytes at offset {offset}) lies outside the {} bytes present",
            bytes.len()
        ),
    }
}

/// The bytes before the first NUL, or `None` if there is none.
fn c_string(bytes: &[u8]) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_bytes())
}

/// Skips the zeros that a linker puts between the pieces of a section.
pub fn skip_padding(bytes: &[u8]) -> &[u8] {
    // A pruned library has long runs of them.
    let blocks = bytes.as_chunks::<64>().0.iter().take_while(|block| **block == [0; 64]).count();
    let rest = &bytes[blocks * 64..];
    &rest[rest.iter().position(|&byte| byte != 0).unwrap_or(rest.len())..]
}

/// The leading number of a version such as `22.1.8`.
pub fn major_version(text: &[u8]) -> Option<u32> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    std::str::from_utf8(&text[..digits]).ok()?.parse().ok()
}
