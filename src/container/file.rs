//! Recognises a whole file, or an archive member, by its magic number.

use super::node::{ImageLabel, NO_LANGUAGE, Node, NodeKind, Position};
use super::thin::ThinMember;
use super::{ContainerError, Data, MAX_ARCHIVE_NESTING, Result, embedded, fat_binary, host};
use crate::format::archive::{self, Place};
use crate::format::bitcode::Bitcode;
use crate::format::host::hints_at_fat_binary;
use crate::format::nvidia::{self, EntryKind, ptx};
use crate::format::{Magic, amdgpu, elf, identify, kpack, spirv};
use crate::target::{Family, Triple};
use object::elf::{EM_AMDGPU, EM_CUDA};
use object::{Object, ObjectKind, ObjectSection};

/// This many bytes at its start tell a file's format.
pub const RECOGNITION_SIZE: usize = 4096;

/// Reads the headers of a file and of every container in it. No image is read, and only a
/// compressed offload binary is decompressed.
pub fn parse(file: Data<'_>) -> Result<Node<'_>> {
    let root = parse_at_depth(file, 0)?;
    if !matches!(root.kind, NodeKind::Other) {
        return Ok(root);
    }

    let why = if root.data.bytes()?.starts_with(archive::THIN_MAGIC) {
        "a thin archive holds no bytes of its members"
    } else {
        "this is not an object, an archive or a fat binary"
    };
    Err(ContainerError::Unsupported(why.into()))
}

/// Like [`parse`], for the thin archive `file`, whose `members` the caller has opened.
pub fn parse_thin_archive<'a>(file: Data<'a>, members: &[ThinMember]) -> Result<Node<'a>> {
    let mut children = Vec::new();
    for ThinMember { name, bytes } in members {
        let node = parse_at_depth(Data::Shared(bytes.clone()), 0);
        let node = node.map_err(|error| error.in_member(name))?;
        children.push(node.at(Position::Member { name: name.clone() }));
    }
    Ok(Node::new(NodeKind::Archive, file, children))
}

/// Whether [`parse`] knows files that have this `start`, of [`RECOGNITION_SIZE`] bytes.
pub fn is_known_format(start: &[u8]) -> bool {
    match Magic::of(start) {
        Magic::ThinArchive => false,
        Magic::Unknown => start.starts_with(kpack::MAGIC) || ptx::arch(start).is_some(),
        _ => true,
    }
}

/// `depth` is the number of archives around `file`.
fn parse_at_depth(file: Data<'_>, depth: usize) -> Result<Node<'_>> {
    let bytes = file.bytes()?;
    match Magic::of(bytes) {
        Magic::Archive => parse_archive(file, depth),
        Magic::Elf | Magic::Coff | Magic::Pe => parse_object(file),
        Magic::Bitcode => parse_bitcode(file),
        Magic::OffloadBinary => fat_binary::parse_offload_binaries(file),
        Magic::Bundle | Magic::CompressedBundle | Magic::NvidiaFatbinary => {
            fat_binary::parse_fat_binaries(file)
        }
        Magic::Spirv => bare_image(&file),
        Magic::SizePrefixedSpirv => {
            let label = ImageLabel::new("hip", amdgpu::SPIRV_TRIPLE, amdgpu::SPIRV_ARCH);
            let module = spirv::strip_size_prefix(bytes)?;
            Ok(Node::image(label, file.part(module)))
        }
        Magic::Unknown if bytes.starts_with(kpack::MAGIC) => {
            Err(ContainerError::Unread("this is a kpack file, which offlink cannot read".into()))
        }
        Magic::ThinArchive | Magic::Unknown => match ptx::arch(bytes) {
            Some(arch) => {
                let mut label = ImageLabel::new(NO_LANGUAGE, nvidia::TRIPLE, arch);
                label.nvidia_kind = Some(EntryKind::Ptx);
                Ok(Node::image(label, file.part(ptx::text(bytes))))
            }
            None => Ok(Node::other(file)),
        },
    }
}

fn parse_archive(file: Data<'_>, depth: usize) -> Result<Node<'_>> {
    if depth > MAX_ARCHIVE_NESTING {
        let message = format!("archives nest more than {MAX_ARCHIVE_NESTING} deep");
        return Err(ContainerError::Malformed(message));
    }

    let bytes = file.bytes()?;
    let mut members = Vec::new();
    for member in archive::parse(bytes)? {
        let Place::Inline(range) = member.place else { continue };
        let data = file.part(&bytes[range.start as usize..range.end as usize]);
        let node =
            parse_at_depth(data, depth + 1).map_err(|error| error.in_member(&member.name))?;
        members.push(node.at(Position::Member { name: member.name.into() }));
    }
    Ok(Node::new(NodeKind::Archive, file, members))
}

fn parse_object(file: Data<'_>) -> Result<Node<'_>> {
    let bytes = file.bytes()?;
    let object = object::File::parse(bytes)?;
    let is_for_gpu = elf::ElfHeader::parse(bytes)
        .is_ok_and(|header| matches!(header.machine, EM_AMDGPU | EM_CUDA));

    if is_for_gpu {
        let mut image = bare_image(&file)?;
        if object.kind() == ObjectKind::Relocatable {
            image = image.unlinked();
        }
        return Ok(Node::new(NodeKind::Object, file, vec![image]));
    }

    let mut children = host::parse_sections(&object, &file)?;
    if children.iter().all(|section| section.data.size() == 0) {
        check_for_unread_code(&object, bytes)?;
    }
    children.extend(embedded::search(&object, &file, &children)?);
    Ok(Node::new(NodeKind::Object, file, children))
}

/// Fails if a file in whose sections we found no device code has some all the same.
fn check_for_unread_code(object: &object::File, bytes: &[u8]) -> Result<()> {
    // In a file of debug symbols, the reference is as empty as the fat binaries are.
    if let Some(section) = object.section_by_name(kpack::REFERENCE_SECTION)
        && let reference @ [_, ..] = section.data()?
    {
        let paths = kpack::search_paths(reference)?.join(", ");
        return Err(ContainerError::Unread(format!("its device code is in kpack files: {paths}")));
    }

    if object.sections().next().is_none() && hints_at_fat_binary(bytes) {
        let why = "it has device code, but no section headers by which to find that";
        return Err(ContainerError::Unread(why.into()));
    }
    Ok(())
}

fn parse_bitcode(file: Data<'_>) -> Result<Node<'_>> {
    let bytes = file.bytes()?;
    let triple = Triple::new(&Bitcode::parse(bytes)?.device_module()?.triple);
    let is_for_gpu = triple.family().is_some_and(|family| family != Family::Cpu);

    let children =
        if is_for_gpu { vec![bare_image(&file)?] } else { host::parse_variables(bytes)? };
    Ok(Node::new(NodeKind::Bitcode, file, children))
}

/// An image outside any container has to tell its own target.
fn bare_image<'a>(image: &Data<'a>) -> Result<Node<'a>> {
    let target = identify::target(image.bytes()?)?;
    Ok(Node::image(ImageLabel::for_target(NO_LANGUAGE, &target), image.clone()))
}
