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

use super::{Result, malformed};
use bstr::ByteSlice;

pub const MAGIC: &[u8] = b"!<arch>\n";
pub const THIN_MAGIC: &[u8] = b"!<thin>\n";
pub const HEADER_SIZE: usize = 60;

const MAX_NAME: usize = 4096;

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

/// Lists the members of an archive of `length` bytes, whose parts `read(offset, size)` supplies.
pub fn members<B: AsRef<[u8]>>(
    length: u64,
    read: impl Fn(u64, usize) -> Result<B>,
) -> Result<Vec<ArchiveMember>> {
    let thin = read(0, MAGIC.len())?.as_ref() == THIN_MAGIC;
    let (mut members, mut long_names) = (Vec::new(), None::<B>);
    let mut next = MAGIC.len() as u64;
    // Some writers pad the end with a newline.
    while next + 1 < length {
        let header_at = next;
        let mut start = header_at + HEADER_SIZE as u64;
        if start > length {
            malformed!("the archive is cut short in the member header at offset {header_at}");
        }
        let header = read(header_at, HEADER_SIZE)?;
        let header = header.as_ref();
        let (Some(size), b"`\n") = (number(&header[48..58]), &header[58..]) else {
            malformed!("the archive's member header at offset {header_at} is damaged");
        };
        let raw_name = header[..16].trim_ascii_end();
        let is_table = matches!(raw_name, b"/" | b"//" | b"/SYM64/" | b"/<ECSYMBOLS>/");
        let end = if thin && !is_table { start } else { start + size };
        next = end.next_multiple_of(2);

        let mut nested = None;
        let name = if is_table {
            raw_name.to_vec()
        } else if let Some(reference) = raw_name.strip_prefix(b"/") {
            let (offset, inner) = reference.split_once_str(":").unwrap_or((reference, b""));
            nested = number(inner);
            long_name(long_names.as_ref().map_or(&[], B::as_ref), offset)?
        } else if let Some(name_size) = raw_name.strip_prefix(b"#1/").and_then(number) {
            if name_size > (end.min(length) - start).min(MAX_NAME as u64) {
                malformed!("the name of the archive's member at offset {header_at} is damaged");
            }
            start += name_size;
            let name = read(start - name_size, name_size as usize)?;
            name.as_ref().split_str("\0").next().unwrap_or_default().to_vec()
        } else {
            raw_name.strip_suffix(b"/").unwrap_or(raw_name).to_vec()
        };
        if end > length {
            malformed!("the archive is cut short in its member {}", name.as_bstr());
        }
        if raw_name == b"//" {
            long_names = Some(read(start, size as usize)?);
        } else if !is_table && !name.starts_with(b"__.SYMDEF") {
            let place = match (thin, nested) {
                (false, _) => Place::Inline(start..end),
                (true, None) => Place::File,
                (true, Some(offset)) => Place::Nested(offset),
            };
            members.push(ArchiveMember { name, header_at, place });
        }
    }
    Ok(members)
}

/// Lists the members of an archive that is in memory.
pub fn parse(bytes: &[u8]) -> Result<Vec<ArchiveMember>> {
    members(bytes.len() as u64, |at, size| super::slice(bytes, at, size as u64, "the archive"))
}

/// The names in the archive's symbol index; `None` if it has no index of the usual kind.
pub fn indexed_names(archive: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let (header, rest) = archive.get(MAGIC.len()..)?.split_at_checked(HEADER_SIZE)?;
    if !header.starts_with(b"/ ") {
        return None;
    }
    let index = rest.get(..number(&header[48..58])? as usize)?;

    // A count and as many offsets of members precede the names.
    let (count, rest) = index.split_first_chunk()?;
    let names = rest.get(u32::from_be_bytes(*count) as usize * size_of::<u32>()..)?;
    Some(names.split(|&byte| byte == 0))
}

fn number(field: &[u8]) -> Option<u64> {
    // GNU ar leaves the slash of an overwritten short name at the end of the field.
    field.to_str().ok()?.trim_end_matches([' ', '/']).parse().ok()
}

fn long_name(table: &[u8], offset: &[u8]) -> Result<Vec<u8>> {
    let rest = number(offset).and_then(|offset| table.get(offset as usize..)).unwrap_or_default();
    match rest[..rest.len().min(MAX_NAME)].find_byteset(b"\n\0") {
        Some(end) => Ok(rest[..end].strip_suffix(b"/").unwrap_or(&rest[..end]).to_vec()),
        None => malformed!("the archive has no long name at offset {}", offset.as_bstr()),
    }
}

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
    let mut names = Vec::new();
    let mut headers = Vec::new();
    for member in members {
        let name = if member.name.len() < 16 && !member.name.contains(&b'/') {
            [member.name, b"/"].concat()
        } else {
            let reference = format!("/{}", names.len());
            names.extend([member.name, b"/\n"].concat());
            reference.into_bytes()
        };
        headers.push(header(&name, member.size)?);
    }
    let names = table(b"//", names)?;
    let start = [MAGIC, &index(members, names.len() as u64)?, &names].concat();
    Ok(ArchiveFrame { start, headers })
}

fn index(members: &[NewMember], names_size: u64) -> Result<Vec<u8>> {
    let footprint = |size: u64| HEADER_SIZE as u64 + size.next_multiple_of(2);
    let symbols = || members.iter().flat_map(|member| &member.symbols);
    let texts: Vec<u8> = symbols().flat_map(|name| name.iter().chain(&[0])).copied().collect();
    let count = symbols().count() as u64;
    if count == 0 {
        return Ok(Vec::new());
    }
    let body: u64 = members.iter().map(|member| footprint(member.size)).sum();
    let first_member =
        |width: u64| 8 + footprint(width * (count + 1) + texts.len() as u64) + names_size;
    let (name, width): (&[u8], _) =
        if first_member(4) + body <= u32::MAX.into() { (b"/", 4) } else { (b"/SYM64/", 8) };
    let (mut words, mut at) = (vec![count], first_member(width));
    for member in members {
        words.extend(member.symbols.iter().map(|_| at));
        at += footprint(member.size);
    }
    let words =
        words.iter().flat_map(|word| word.to_be_bytes().into_iter().skip(8 - width as usize));
    table(name, words.chain(texts).collect())
}

fn table(name: &[u8], mut data: Vec<u8>) -> Result<Vec<u8>> {
    if data.is_empty() {
        return Ok(data);
    }
    data.resize(data.len().next_multiple_of(2), if name == b"//" { b'\n' } else { 0 });
    Ok([header(name, data.len() as u64)?, data].concat())
}

fn header(name: &[u8], size: u64) -> Result<Vec<u8>> {
    let mut header = name.to_vec();
    header.resize(16, b' ');
    header.extend(format!("{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 644).bytes());
    if header.len() != HEADER_SIZE {
        malformed!("a member of {size} bytes does not fit in an archive");
    }
    Ok(header)
}
