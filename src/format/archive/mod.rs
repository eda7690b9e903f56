//! `ar` archives, read one header at a time so that a large one need not be mapped.
//!
//! ```text
//! "!<arch>\n" or "!<thin>\n", then members, each padded to an even size:
//! name[16] date[12] uid[6] gid[6] mode[8] size[10] "`\n" data
//!
//! "/", "/SYM64/"  the symbol index        "name/"  a short name
//! "//"            the long names          "/12"    the long name at offset 12
//! "#1/12"         BSD: 12 bytes of name   "/12:68" GNU, thin only: the member at offset 68
//!                 before the data                  of the archive with that long name
//! ```
//!
//! A thin archive holds only the index and the names. The `object` crate refuses the last
//! form of name, which `ar` writes whenever a library is added to a thin archive.

mod read;
mod write;

pub use read::{indexed_names, members, parse};
pub use write::{ArchiveFrame, NewMember, encode};

use object::archive::Header;

pub const MAGIC: &[u8] = &object::archive::MAGIC;
pub const THIN_MAGIC: &[u8] = &object::archive::THIN_MAGIC;
pub const HEADER_SIZE: usize = size_of::<Header>();

// The names of the members that belong to the archive itself.
const INDEX: &[u8] = b"/";
const INDEX_64: &[u8] = b"/SYM64/";
const INDEX_ARM64EC: &[u8] = b"/<ECSYMBOLS>/";
const LONG_NAMES: &[u8] = b"//";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveMember {
    pub name: Vec<u8>,
    /// Where its header lies in the archive.
    pub header_at: u64,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Inline(std::ops::Range<u64>),
    /// In the file that the name gives, relative to the archive.
    File,
    /// In the archive that the name gives, behind the header at this offset.
    Nested(u64),
}
