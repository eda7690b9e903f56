//! Bytes to values and back. No I/O and no panic: every offset is checked before it is used.

pub mod amdgpu;
pub mod archive;
pub mod bitcode;
pub mod bundle;
pub mod codec;
pub mod compressed;
mod cursor;
pub mod dpcpp;
pub mod elf;
pub mod elf_edit;
pub mod entry;
pub mod host;
pub mod identify;
pub mod intel;
pub mod kpack;
pub mod linked_elf;
pub mod linked_entries;
pub mod localize;
mod message_pack;
pub mod moves;
pub mod nvidia;
pub mod object_code;
pub mod offload;
mod pod;
pub mod response;
pub mod sanitizer;
pub mod script;
pub mod spirv;
mod symbol;
pub mod symbols;

use cursor::Cursor;
use object::FileKind;
use pod::pod_struct;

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

/// Returns an [`Error`] with this message.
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
        for (prefix, magic) in PREFIXES {
            if bytes.starts_with(prefix) {
                return magic;
            }
        }

        // This test comes before COFF's, because a size can look like COFF's two bytes of magic.
        if bytes.get(4..8) == Some(spirv::MAGIC) {
            return Self::SizePrefixedSpirv;
        }

        match FileKind::parse(bytes) {
            Ok(FileKind::Coff | FileKind::CoffBig) => Self::Coff,
            Ok(FileKind::Pe32 | FileKind::Pe64) => Self::Pe,
            _ => Self::Unknown,
        }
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
    // A pruned library has long runs of zeros, so they are compared a block at a time.
    const ZEROS: [u8; 64] = [0; 64];

    let mut rest = bytes;
    while let Some(after) = rest.strip_prefix(&ZEROS) {
        rest = after;
    }
    while let [0, after @ ..] = rest {
        rest = after;
    }
    rest
}

/// The leading number of a version such as `22.1.8`.
pub fn major_version(text: &[u8]) -> Option<u32> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    std::str::from_utf8(&text[..digits]).ok()?.parse().ok()
}
