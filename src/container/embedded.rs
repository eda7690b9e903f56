//! Finds the fat binaries that a host file keeps among its data, and hands to the driver itself.
//!
//! cuFFT has nearly all of its code in this form. No header lists such fat binaries, and the code
//! that loads them may know their sizes, so they are read but never rewritten.

use super::fat_binary::parse_fat_binary;
use super::node::{Node, NodeKind, Position};
use super::{Data, Result};
use crate::format::{bundle, compressed, nvidia};
use bstr::Finder;
use object::{Object, ObjectSection, SectionKind};
use std::collections::HashSet;
use std::sync::LazyLock;

/// A program that reads fat binaries has their magic numbers too, but only a few times. The limit
/// keeps a file that consists of them from taking long.
const MAX_FALSE_STARTS: usize = 256;

static MAGIC_FINDERS: LazyLock<[Finder; 3]> =
    LazyLock::new(|| [nvidia::HEADER_START, bundle::MAGIC, compressed::MAGIC].map(Finder::new));

/// A node for each data section of `object` that has fat binaries, and is not among the `known`.
pub(super) fn search<'a>(
    object: &object::File,
    file: &Data<'a>,
    known: &[Node],
) -> Result<Vec<Node<'a>>> {
    let mut known_indices = HashSet::new();
    for node in known {
        if let Position::Section { index } = node.position {
            known_indices.insert(index);
        }
    }

    let mut nodes = Vec::new();
    // Sections that overlap could make us search the file many times over.
    let mut bytes_left = file.size();
    for section in object.sections() {
        let index = section.index().0;
        let is_data = matches!(section.kind(), SectionKind::Data | SectionKind::ReadOnlyData);
        if !is_data || known_indices.contains(&index) || section.size() > bytes_left {
            continue;
        }
        bytes_left -= section.size();

        // Damage to other data is not our concern.
        let data = file.part(section.data().unwrap_or_default());
        let fat_binaries = fat_binaries_in(&data)?;
        data.release();
        if !fat_binaries.is_empty() {
            let node = Node::new(NodeKind::Embedded, data, fat_binaries);
            nodes.push(
                node.marked(|label| label.is_embedded = true).at(Position::Section { index }),
            );
        }
    }
    Ok(nodes)
}

fn fat_binaries_in<'a>(section: &Data<'a>) -> Result<Vec<Node<'a>>> {
    let bytes = section.bytes()?;
    let find_from = |finder: &Finder, from: usize| Some(from + finder.find(&bytes[from..])?);

    // Where each magic number comes next. What is inside a fat binary is not searched for its own.
    let mut next = MAGIC_FINDERS.each_ref().map(|finder| find_from(finder, 0));
    let mut fat_binaries = Vec::new();
    let mut false_starts = 0;
    while let Some(start) = next.into_iter().flatten().min()
        && false_starts < MAX_FALSE_STARTS
    {
        let mut end = start + 1;
        match parse_fat_binary(section, &bytes[start..]) {
            Ok(Some(fat_binary)) if !fat_binary.images().is_empty() => {
                end = start + fat_binary.data.size() as usize;
                fat_binaries.push(fat_binary);
            }
            _ => false_starts += 1,
        }

        for (position, finder) in next.iter_mut().zip(&*MAGIC_FINDERS) {
            if position.is_some_and(|position| position < end) {
                *position = find_from(finder, end);
            }
        }
    }
    Ok(fat_binaries)
}
