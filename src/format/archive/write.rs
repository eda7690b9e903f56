//! Writes the headers and tables of a GNU archive, with no dates or owners in them.

use super::{HEADER_SIZE, INDEX, INDEX_64, LONG_NAMES, MAGIC};
use crate::format::{Result, malformed};
use object::archive::{Header, TERMINATOR};

/// The length of the longest name that fits in a header, with its final slash.
const MAX_SHORT_NAME: usize = 15;
/// The largest size that a header's ten digits can state.
const MAX_MEMBER_SIZE: u64 = 9_999_999_999;

/// A member to write: the writer needs no bytes, so that the caller can stream them.
pub struct NewMember<'a> {
    pub name: &'a [u8],
    pub size: u64,
    /// What it defines, for the index.
    pub symbols: Vec<&'a [u8]>,
}

/// All of an archive but its members' bytes, which the caller pads to an even size.
pub struct ArchiveFrame {
    /// The magic, the symbol index and the long names.
    pub start: Vec<u8>,
    /// The header that precedes each member's bytes.
    pub headers: Vec<Vec<u8>>,
}

pub fn encode(members: &[NewMember]) -> Result<ArchiveFrame> {
    let mut long_names = Vec::new();
    let mut headers = Vec::new();
    for member in members {
        let name_field;
        if member.name.len() <= MAX_SHORT_NAME && !member.name.contains(&b'/') {
            name_field = [member.name, b"/"].concat();
        } else {
            name_field = format!("/{}", long_names.len()).into_bytes();
            long_names.extend(member.name);
            long_names.extend(b"/\n");
        }
        headers.push(header(&name_field, member.size)?);
    }

    let long_names = table(LONG_NAMES, long_names, b'\n')?;
    let index = index(members, long_names.len() as u64)?;
    Ok(ArchiveFrame { start: [MAGIC, &index, &long_names].concat(), headers })
}

/// The symbol index: a count, the offset of each symbol's member, and the names. The numbers are
/// big-endian, and have 64 bits only if 32 are too few.
fn index(members: &[NewMember], long_names_size: u64) -> Result<Vec<u8>> {
    let mut count = 0;
    let mut names = Vec::new();
    for &symbol in members.iter().flat_map(|member| &member.symbols) {
        count += 1;
        names.extend(symbol);
        names.push(0);
    }
    if count == 0 {
        return Ok(Vec::new());
    }

    // The members follow the index, so their offsets depend on the width of its numbers.
    let first_member_offset = |width: u64| {
        let index_size = width * (count + 1) + names.len() as u64;
        MAGIC.len() as u64 + stored_size(index_size) + long_names_size
    };
    let members_size: u64 = members.iter().map(|member| stored_size(member.size)).sum();
    let is_64 = first_member_offset(4) + members_size > u32::MAX.into();

    let mut data = Vec::new();
    push_number(&mut data, count, is_64);
    let mut offset = first_member_offset(if is_64 { 8 } else { 4 });
    for member in members {
        for _ in &member.symbols {
            push_number(&mut data, offset, is_64);
        }
        offset += stored_size(member.size);
    }
    data.extend(names);

    table(if is_64 { INDEX_64 } else { INDEX }, data, 0)
}

fn push_number(data: &mut Vec<u8>, number: u64, is_64: bool) {
    if is_64 {
        data.extend(number.to_be_bytes());
    } else {
        data.extend((number as u32).to_be_bytes());
    }
}

/// The room that a member of `size` bytes takes, with its header and padding.
fn stored_size(size: u64) -> u64 {
    HEADER_SIZE as u64 + size.next_multiple_of(2)
}

/// One of the archive's own members, with its header; nothing if there is no data.
fn table(name: &[u8], mut data: Vec<u8>, padding: u8) -> Result<Vec<u8>> {
    if data.is_empty() {
        return Ok(data);
    }
    data.resize(data.len().next_multiple_of(2), padding);
    Ok([header(name, data.len() as u64)?, data].concat())
}

fn header(name: &[u8], size: u64) -> Result<Vec<u8>> {
    if size > MAX_MEMBER_SIZE {
        malformed!("a member of {size} bytes does not fit in an archive");
    }
    let header = Header {
        name: padded(name),
        date: padded(b"0"),
        uid: padded(b"0"),
        gid: padded(b"0"),
        mode: padded(b"644"),
        size: padded(size.to_string().as_bytes()),
        terminator: TERMINATOR,
    };
    Ok(object::bytes_of(&header).to_vec())
}

fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(b' '))
}
