//! Reads the fat binaries that a section or a bare file holds, one after another.

use super::data::CompressedBundle;
use super::node::{ImageLabel, NO_LANGUAGE, Node, NodeKind, Position};
use super::{ContainerError, Data, Result, nvidia};
use crate::format::bundle::{self, BundleEntry, Table};
use crate::format::compressed::CompressedHeader;
use crate::format::{Magic, intel, offload, skip_padding, spirv};
use crate::target::OffloadKind;
use std::sync::Arc;

/// Reads a section that waits to be linked, which may hold nothing but offload binaries.
pub(super) fn parse_offload_binaries(section: Data<'_>) -> Result<Node<'_>> {
    let mut binaries = Vec::new();
    let mut rest = section.bytes()?;
    while !rest.is_empty() {
        let binary = parse_offload_binary(&section, rest)?;
        rest = skip_padding(&rest[binary.data.size() as usize..]);
        binaries.push(binary);
    }
    Ok(Node::new(NodeKind::OffloadBinaries, section, binaries))
}

/// Reads a section that a runtime loads. A linker has joined its fat binaries, with padding.
pub(super) fn parse_fat_binaries(section: Data<'_>) -> Result<Node<'_>> {
    let bytes = section.bytes()?;
    let mut fat_binaries = Vec::new();
    let mut rest = skip_padding(bytes);
    while !rest.is_empty() {
        let Some(fat_binary) = parse_fat_binary(&section, rest)? else {
            let offset = bytes.len() - rest.len();
            let message = format!("no known fat binary starts at offset {offset}");
            return Err(ContainerError::Malformed(message));
        };
        rest = skip_padding(&rest[fat_binary.data.size() as usize..]);
        fat_binaries.push(fat_binary);
    }
    Ok(Node::new(NodeKind::FatBinaries, section, fat_binaries))
}

// Each function below reads the fat binary at the start of `bytes`, which are a part of `section`.
// The node's data ends where the fat binary does.

/// `None` if `bytes` have no magic number that we know.
pub(super) fn parse_fat_binary<'a>(section: &Data<'a>, bytes: &[u8]) -> Result<Option<Node<'a>>> {
    let fat_binary = match Magic::of(bytes) {
        Magic::OffloadBinary => parse_offload_binary(section, bytes)?,
        Magic::Bundle => parse_bundle(section, bytes)?,
        Magic::CompressedBundle => parse_compressed_bundle(section, bytes)?,
        Magic::NvidiaFatbinary => nvidia::parse_fatbinary(section, bytes)?,
        // LLVM 22 stores SYCL's modules with no header.
        Magic::Spirv => {
            let label = ImageLabel::new("sycl", "spirv64-unknown-unknown", "");
            Node::image(label, section.part(spirv::first_module(bytes)))
        }
        _ => return Ok(None),
    };
    Ok(Some(fat_binary))
}

fn parse_offload_binary<'a>(section: &Data<'a>, bytes: &[u8]) -> Result<Node<'a>> {
    let Some(offload::Decompressed { binary, stored_size }) = offload::decompress(bytes)? else {
        return parse_uncompressed_offload_binary(section, bytes, None);
    };
    let ratio = stored_size as f64 / binary.len() as f64;
    let binary = Data::Decompressed { bytes: binary.into(), ratio };

    // The node stands for the compressed bytes, and only its children for parts of the others.
    let mut node = parse_uncompressed_offload_binary(&binary, binary.bytes()?, None)?;
    node.data = section.part(&bytes[..stored_size]);
    if let NodeKind::OffloadBinary { decompressed, .. } = &mut node.kind {
        *decompressed = Some(binary);
    }
    Ok(node)
}

/// Intel's container may itself be an offload binary. Its images then take `outer_label`, that of
/// the offload binary around it.
fn parse_uncompressed_offload_binary<'a>(
    section: &Data<'a>,
    bytes: &[u8],
    outer_label: Option<&ImageLabel>,
) -> Result<Node<'a>> {
    let mut entries = Vec::new();
    let size = offload::parse_one(bytes, &mut entries)?;
    let version = entries.first().map_or(0, |entry| entry.header.version);

    let mut children = Vec::with_capacity(entries.len());
    for offload::OffloadImage { header, image } in entries {
        let language = header.kind().map_or(NO_LANGUAGE, OffloadKind::name);
        let own_label = ImageLabel::new(language, header.word("triple")?, header.word("arch")?);
        let label = outer_label.cloned().unwrap_or(own_label);

        let wrapped = match Magic::of(image) {
            Magic::OffloadBinary if outer_label.is_none() => {
                vec![parse_uncompressed_offload_binary(section, image, Some(&label))?]
            }
            Magic::Elf if label.triple.starts_with("spirv") => {
                let modules = intel::modules(&object::File::parse(image)?)?.into_iter();
                modules.map(|module| Node::image(label.clone(), section.part(module))).collect()
            }
            _ => {
                children.push(Node::image(label, section.part(image)));
                continue;
            }
        };
        children.push(Node::new(NodeKind::IntelContainer(label), section.part(image), wrapped));
    }

    let kind = NodeKind::OffloadBinary { version, decompressed: None };
    Ok(Node::new(kind, section.part(&bytes[..size]), children))
}

fn parse_bundle<'a>(section: &Data<'a>, bytes: &[u8]) -> Result<Node<'a>> {
    let table = Table::parse(bytes)?;
    let mut children = Vec::new();
    for entry in &table.entries {
        children.push(bundle_entry(entry, section.part(entry.image(bytes)?)));
    }

    // Every entry lies within `bytes`, so the end of the last one does too.
    let data = section.part(&bytes[..table.end() as usize]);
    Ok(Node::new(NodeKind::Bundle, data, children))
}

fn parse_compressed_bundle<'a>(section: &Data<'a>, bytes: &[u8]) -> Result<Node<'a>> {
    let header = CompressedHeader::parse(bytes)?;
    let table_bytes = header.decompress_table(bytes)?;
    let table = Table::parse(&table_bytes)?;
    if table.end() > header.uncompressed_size {
        return Err(ContainerError::Malformed(
            "an entry lies outside the compressed bundle".into(),
        ));
    }

    let data = section.part(&bytes[..header.total_size]);
    let entries_size = table.entries.iter().map(|entry| entry.size).sum();
    let bundle = Arc::new(CompressedBundle::new(header, data.clone(), entries_size));

    let mut children = Vec::new();
    for entry in &table.entries {
        let image =
            Data::Compressed { bundle: bundle.clone(), offset: entry.start(), size: entry.size };
        children.push(bundle_entry(entry, image));
    }
    Ok(Node::new(NodeKind::CompressedBundle(bundle), data, children))
}

fn bundle_entry<'a>(entry: &BundleEntry, data: Data<'a>) -> Node<'a> {
    let position = Position::BundleEntry { id: entry.id.into(), offset: entry.offset };
    bundled_image(entry.id, data).at(position)
}

/// The node for what is bundled under `id`: an image, unless the ID is the host's.
pub(super) fn bundled_image<'a>(id: &str, data: Data<'a>) -> Node<'a> {
    match bundle::parse_id(id) {
        Some(id) => Node::image(ImageLabel::for_target(id.language.to_owned(), &id.target), data),
        None => Node::other(data),
    }
}
