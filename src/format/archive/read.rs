//! Lists an archive's members from their headers.

use super::{
    ArchiveMember, HEADER_SIZE, INDEX, INDEX_64, INDEX_ARM64EC, LONG_NAMES, MAGIC, Place,
    THIN_MAGIC,
};
use crate::format::{Cursor, Result, c_string, malformed, slice};
use bstr::ByteSlice;
use object::archive::{Header, TERMINATOR};

const MAX_NAME: usize = 4096;
/// What the name of BSD's symbol index starts with.
const BSD_INDEX: &[u8] = b"__.SYMDEF";

/// Lists the members of an archive that is in memory.
pub fn parse(bytes: &[u8]) -> Result<Vec<ArchiveMember>> {
    members(bytes.len() as u64, |offset, size| slice(bytes, offset, size as u64, "the archive"))
}

/// Lists the members of an archive of `length` bytes, whose parts `read(offset, size)` supplies.
pub fn members<B: AsRef<[u8]>>(
    length: u64,
    read: impl Fn(u64, usize) -> Result<B>,
) -> Result<Vec<ArchiveMember>> {
    let is_thin = read(0, MAGIC.len())?.as_ref() == THIN_MAGIC;
    let mut reader =
        ArchiveReader { read, length, is_thin, long_names: Vec::new(), members: Vec::new() };

    // Some writers pad the end with a newline.
    let mut offset = MAGIC.len() as u64;
    while offset + 1 < length {
        offset = reader.read_member(offset)?.next_multiple_of(2);
    }
    Ok(reader.members)
}

/// The names in the archive's symbol index; `None` if it has no index of GNU's kinds.
pub fn indexed_names(archive: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let (header, rest) = object::from_bytes::<Header>(archive.get(MAGIC.len()..)?).ok()?;
    let index = rest.get(..number(&header.size)? as usize)?;

    // A count and as many offsets of members precede the names. Past 4 GiB, each has 64 bits.
    let (count, width) = match header.name.trim_ascii_end() {
        INDEX => (u32::from_be_bytes(*index.first_chunk()?).into(), size_of::<u32>()),
        INDEX_64 => (u64::from_be_bytes(*index.first_chunk()?), size_of::<u64>()),
        _ => return None,
    };
    let offsets_size = usize::try_from(count).ok()?.checked_mul(width)?;
    let names = index[width..].get(offsets_size..)?;
    Some(names.split(|&byte| byte == 0))
}

struct ArchiveReader<F> {
    read: F,
    length: u64,
    is_thin: bool,
    long_names: Vec<u8>,
    members: Vec<ArchiveMember>,
}

/// What the name field of a header says.
enum NameField<'a> {
    /// The member is an index, or the table of long names.
    Table(&'a [u8]),
    Short(&'a [u8]),
    /// The name is at `offset` in the table of long names.
    Long {
        offset: &'a [u8],
        nested_header: Option<u64>,
    },
    /// The name is the first `size` bytes of the data.
    Bsd {
        size: u64,
    },
}

impl<B: AsRef<[u8]>, F: Fn(u64, usize) -> Result<B>> ArchiveReader<F> {
    /// Reads the member whose header is at `header_at`, and returns where the member ends.
    fn read_member(&mut self, header_at: u64) -> Result<u64> {
        let mut start = header_at + HEADER_SIZE as u64;
        if start > self.length {
            malformed!("the archive is cut short in the member header at offset {header_at}");
        }
        let header = (self.read)(header_at, HEADER_SIZE)?;
        let header: &Header = Cursor::new(header.as_ref(), "the archive").read()?;
        let size = match number(&header.size) {
            Some(size) if header.terminator == TERMINATOR => size,
            _ => malformed!("the archive's member header at offset {header_at} is damaged"),
        };

        // A thin archive holds the data of its own tables, but of no other member.
        let field = NameField::parse(&header.name);
        let is_table = matches!(field, NameField::Table(_));
        let end = if self.is_thin && !is_table { start } else { start + size };

        let name = match field {
            NameField::Table(name) | NameField::Short(name) => name.to_vec(),
            NameField::Long { offset, .. } => self.long_name(offset)?,
            NameField::Bsd { size } => {
                if size > MAX_NAME as u64 || start + size > end.min(self.length) {
                    malformed!("the name of the archive's member at offset {header_at} is damaged");
                }
                let padded = (self.read)(start, size as usize)?;
                start += size;
                c_string(padded.as_ref()).unwrap_or(padded.as_ref()).to_vec()
            }
        };
        if end > self.length {
            malformed!("the archive is cut short in its member {}", name.as_bstr());
        }

        if is_table && name == LONG_NAMES {
            self.long_names = (self.read)(start, size as usize)?.as_ref().to_vec();
        } else if !is_table && !name.starts_with(BSD_INDEX) {
            let place =
                if self.is_thin { field.place_of_thin_member() } else { Place::Inline(start..end) };
            self.members.push(ArchiveMember { name, header_at, place });
        }
        Ok(end)
    }

    fn long_name(&self, offset_field: &[u8]) -> Result<Vec<u8>> {
        // GNU ends a long name with a slash and a newline, and Microsoft with a NUL.
        if let Some(offset) = number(offset_field)
            && let Some(rest) = self.long_names.get(offset as usize..)
            && let Some(length) = rest[..rest.len().min(MAX_NAME)].find_byteset(b"\n\0")
        {
            return Ok(without_final_slash(&rest[..length]).to_vec());
        }
        malformed!("the archive has no long name at offset {}", offset_field.as_bstr())
    }
}

impl<'a> NameField<'a> {
    fn parse(field: &'a [u8]) -> Self {
        let field = field.trim_ascii_end();
        if [INDEX, INDEX_64, INDEX_ARM64EC, LONG_NAMES].contains(&field) {
            return Self::Table(field);
        }
        if let Some(reference) = field.strip_prefix(b"/") {
            let (offset, nested_header) = reference.split_once_str(":").unwrap_or((reference, b""));
            return Self::Long { offset, nested_header: number(nested_header) };
        }
        if let Some(size) = field.strip_prefix(b"#1/").and_then(number) {
            return Self::Bsd { size };
        }
        Self::Short(without_final_slash(field))
    }

    fn place_of_thin_member(&self) -> Place {
        match *self {
            Self::Long { nested_header: Some(offset), .. } => Place::Nested(offset),
            _ => Place::File,
        }
    }
}

fn number(field: &[u8]) -> Option<u64> {
    // GNU ar leaves the slash of an overwritten short name at the end of the field.
    field.to_str().ok()?.trim_end_matches([' ', '/']).parse().ok()
}

fn without_final_slash(name: &[u8]) -> &[u8] {
    name.strip_suffix(b"/").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive_with_index(name: &str, index: &[u8]) -> Vec<u8> {
        let header = format!("{name:<48}{:<10}`\n", index.len());
        [MAGIC, header.as_bytes(), index].concat()
    }

    #[test]
    fn both_widths_of_index_give_their_names() {
        for (name, width) in [("/", 4), ("/SYM64/", 8)] {
            let count = &2_u64.to_be_bytes()[8 - width..];
            let offsets = vec![1; 2 * width];
            let archive = archive_with_index(name, &[count, &offsets, b"one\0two\0"].concat());

            let names: Vec<_> = indexed_names(&archive).unwrap().take(2).collect();
            assert_eq!(names, [b"one", b"two"], "{name}");
        }
    }

    #[test]
    fn an_index_with_an_impossible_count_is_not_read() {
        let archive = archive_with_index("/SYM64/", &u64::MAX.to_be_bytes());
        assert!(indexed_names(&archive).is_none());
    }
}
