//! Reads NVIDIA's fatbinaries into the tree, and assembles them without copying their images.

use super::node::{ImageLabel, Node, NodeKind};
use super::{Data, Result};
use crate::format::codec::{Codec, Compressed};
use crate::format::nvidia::{self, EntryKind, FatbinEntry, Fatbinary, ptx};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use std::io::Write;

/// Reads the fatbinary at the start of `bytes`, which are a part of `section`. The node has one
/// child for each entry that [`nvidia::parse`] gives.
pub(super) fn parse_fatbinary<'a>(section: &Data<'a>, bytes: &[u8]) -> Result<Node<'a>> {
    let Fatbinary { entries, size } = nvidia::parse(bytes)?;

    let mut children = Vec::new();
    for entry in entries {
        let mut label = ImageLabel::new("cuda", nvidia::TRIPLE, &entry.arch);
        label.nvidia_kind = Some(entry.kind);
        label.is_unlinked = entry.kind == EntryKind::LtoIr;
        children.push(Node::image(label, image_data(section, &entry)));
    }
    Ok(Node::new(NodeKind::NvidiaFatbinary, section.part(&bytes[..size]), children))
}

fn image_data<'a>(section: &Data<'a>, entry: &FatbinEntry) -> Data<'a> {
    let is_text = entry.kind == EntryKind::Ptx && !entry.is_scrambled();
    match entry.compressed {
        Some(compressed) => section.part(entry.payload).expanded(compressed, is_text),
        None if is_text => section.part(ptx::text(entry.payload)),
        None => section.part(entry.payload),
    }
}

/// A fatbinary of `entries`. Each is the `bytes` of an old entry, or comes from [`entry`].
pub fn fatbinary(entries: &[Rope]) -> Rope {
    let mut fatbinary = Rope::from(nvidia::file_header(entries.iter().map(Rope::len).sum()));
    for entry in entries {
        fatbinary.append(entry);
    }
    fatbinary
}

/// How to compress an entry. `level` matters only to zstd.
#[derive(Clone, Copy, Debug)]
pub struct EntryCompression {
    pub codec: Codec,
    pub level: i32,
}

/// An entry like `old`, which must not be scrambled, for the uncompressed `image`. The compressed
/// bytes go to `spool`.
pub fn entry(
    old: &FatbinEntry,
    image: Blob,
    compression: Option<EntryCompression>,
    spool: &Spool,
) -> Result<Rope> {
    let mut payload = image;
    if old.kind == EntryKind::Ptx {
        // The driver reads PTX up to a zero.
        payload = [&*payload, &[0]].concat().into();
    }

    let mut compressed = None;
    if let Some(EntryCompression { codec, level }) = compression {
        compressed = Some(Compressed::new(codec, payload.len() as u64)?);
        let mut writer = spool.writer();
        writer.write_all(&codec.compress(&payload, level)?)?;
        payload = spool.finish(writer)?;
    }

    let mut entry = Rope::from(old.header_for(payload.len() as u64, compressed)?);
    entry.push(payload);
    entry.align(nvidia::ALIGNMENT);
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::parse;

    const PTX: &[u8] = b".version 7.0\n.target sm_90a\n.visible .entry fill() { ret; }\n";

    /// A fatbinary with one empty entry of `kind` for sm_90a, whose header has a name.
    fn template(kind: u8) -> Vec<u8> {
        let mut header = vec![0; 64];
        header[0] = kind;
        header[4] = 72;
        header[28] = 90;
        header[42] = 0x10;
        header.extend(b"k.cu\0\0\0\0");
        fatbinary(&[header.into()]).to_vec()
    }

    fn with_image(kind: u8, image: &[u8], codec: Option<Codec>) -> Vec<u8> {
        let template = template(kind);
        let old = &nvidia::parse(&template).unwrap().entries[0];
        let compression = codec.map(|codec| EntryCompression { codec, level: 3 });

        let new = entry(old, image.to_vec().into(), compression, &Spool::in_memory()).unwrap();
        fatbinary(&[new.clone(), new]).to_vec()
    }

    #[test]
    fn a_written_entry_is_read_back_with_every_codec() {
        for codec in [None, Some(Codec::Lz4), Some(Codec::Zstd)] {
            let file = with_image(1, PTX, codec);
            let images = parse(Data::Borrowed(&file)).unwrap().images();

            assert_eq!(images.len(), 2);
            assert_eq!(images[1].label.arch, "sm_90a");
            assert_eq!(images[1].label.nvidia_kind, Some(EntryKind::Ptx));
            assert_eq!(images[1].data.bytes().unwrap(), PTX);
            assert_eq!(&file[80..84], b"k.cu");
        }
    }

    #[test]
    fn a_compressed_cubin_has_its_size_before_it_is_read() {
        let file = with_image(2, &[7; 4000], Some(Codec::Lz4));
        let images = parse(Data::Borrowed(&file)).unwrap().images();

        assert_eq!(images[0].data.size(), 4000);
        assert!(images[0].data.stored_size() < 100);
    }

    #[test]
    fn a_fatbinary_may_be_empty() {
        let file = fatbinary(&[]).to_vec();
        assert!(parse(Data::Borrowed(&file)).unwrap().images().is_empty());
    }
}
