//! A Python wheel: a ZIP file in which `NAME.dist-info/RECORD` has the hash of every member.
//!
//! No member is ever written to a file under its own name. One that does not change is copied as
//! it is stored, without being expanded.

use super::record::{self, Fingerprint};
use super::{Changes, InputFile};
use crate::container::{self, RECOGNITION_SIZE};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::{Spool, SpoolWriter};
use crate::sys::workers::Workers;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::io::{self, BufWriter, Cursor, Read};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use zip::{ZipArchive, ZipWriter};

pub const MAGIC: &[u8] = b"PK\x03\x04";

/// For the members that may hold device code, together. They are expanded into temporary files.
const MAX_EXPANDED_SIZE: u64 = 16 << 30;
const MAX_RECORD_SIZE: u64 = 64 << 20;
const BUFFER_SIZE: usize = 256 << 10;

/// A clone shares the table of members, and has a read position of its own.
type Archive = ZipArchive<Cursor<Blob>>;

pub struct Wheel {
    pub(super) path: PathBuf,
    /// The members that may hold device code.
    pub files: Vec<InputFile>,
    /// The name of every member, by its index.
    names: Vec<String>,
    archive: Archive,
}

/// A member with new contents, compressed into a ZIP file of its own so that several can be
/// compressed at once.
struct NewMember {
    index: usize,
    alone: Archive,
    fingerprint: Fingerprint,
}

impl Wheel {
    pub fn open(path: &Path, bytes: Blob) -> Result<Self> {
        Self::parse(path, bytes).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path, bytes: Blob) -> Result<Self> {
        let mut archive = Archive::new(Cursor::new(bytes))?;
        ensure!(!archive.has_duplicate_names(), "two members have the same name");
        ensure!(!archive.has_overlapping_entries()?, "two members overlap");

        let mut wheel = Self { path: path.into(), files: Vec::new(), names: Vec::new(), archive };
        for index in 0..wheel.archive.len() {
            let name = wheel.archive.by_index_data(index)?.name()?.into_owned();
            ensure!(is_enclosed(&name), "the name of the member {name} leads out of the wheel");

            wheel.add_member(index, &name).with_context(|| format!("member {name}"))?;
            wheel.names.push(name);
        }

        let size = wheel.files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size));
        ensure!(
            size <= MAX_EXPANDED_SIZE,
            "its libraries expand to {size} bytes; the limit is {MAX_EXPANDED_SIZE}"
        );
        Ok(wheel)
    }

    /// Expands no more of the member than it takes to tell its format.
    fn add_member(&mut self, index: usize, name: &str) -> Result<()> {
        let mut archive = self.archive.clone();
        let member = archive.by_index(index)?;
        let size = member.size();
        let mut start = Vec::new();
        member.take(RECOGNITION_SIZE as u64).read_to_end(&mut start)?;

        if container::is_known_format(&start) {
            let expand = Box::new(move |spool: &Spool| expand(&archive, index, spool));
            self.files.push(InputFile::in_wheel(self.path.join(name), size, expand));
        }
        Ok(())
    }

    /// The wheel with `changes`, and with a `RECORD` that is true of them.
    pub fn contents(&self, changes: &Changes, workers: &Workers) -> Result<Rope> {
        let mut changed = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            if let Some(contents) = changes.get(&self.path.join(name)) {
                changed.push((index, contents));
            }
        }
        if changed.is_empty() {
            return Ok(self.archive.clone().into_inner().into_inner().into());
        }
        self.rewrite(changed, workers).with_context(|| self.path.display().to_string())
    }

    fn rewrite(&self, changed: Vec<(usize, &Rope)>, workers: &Workers) -> Result<Rope> {
        let spool = &workers.spool;
        let records = self.records()?;

        let mut members =
            workers.try_map(changed, |(index, contents)| self.compress(index, contents, spool))?;
        let mut fingerprints = Vec::new();
        for member in &members {
            fingerprints.push((self.names[member.index].as_str(), member.fingerprint));
        }

        for index in records {
            let record = record::update(&expand(&self.archive, index, spool)?, &fingerprints);
            let record = record.with_context(|| format!("member {}", self.names[index]))?;
            members.push(self.compress(index, &record.into(), spool)?);
        }
        Ok(self.assemble(members, spool)?.into())
    }

    /// The index of `RECORD`. A wheel has one, and another ZIP file none.
    fn records(&self) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            let Some((directory, file)) = name.split_once('/') else { continue };
            if !directory.ends_with(".dist-info") {
                continue;
            }

            if file == "RECORD" {
                let size = self.archive.by_index_data(index)?.size();
                ensure!(size <= MAX_RECORD_SIZE, "{name} has more than {MAX_RECORD_SIZE} bytes");
                indices.push(index);
            } else if matches!(file, "RECORD.jws" | "RECORD.p7s") {
                bail!("the signature {name} would no longer be valid; sign the wheel afterwards");
            }
        }
        Ok(indices)
    }

    fn compress(&self, index: usize, contents: &Rope, spool: &Spool) -> Result<NewMember> {
        // The member keeps its mode, its time and its method of compression.
        let options = self.archive.clone().by_index_raw(index)?.options();
        let is_large = contents.len() > u64::from(u32::MAX / 2);

        let bytes = write_zip(spool, |zip| {
            zip.start_file(&self.names[index], options.large_file(is_large))?;
            Ok(contents.write_to(zip)?)
        })?;
        let alone = Archive::new(Cursor::new(bytes))?;
        Ok(NewMember { index, alone, fingerprint: Fingerprint::of(contents)? })
    }

    fn assemble(&self, new_members: Vec<NewMember>, spool: &Spool) -> Result<Blob> {
        let mut new: HashMap<_, _> =
            new_members.into_iter().map(|member| (member.index, member.alone)).collect();
        let mut old = self.archive.clone();

        write_zip(spool, |zip| {
            zip.set_raw_comment(old.comment().into())?;
            for index in 0..old.len() {
                match new.remove(&index) {
                    Some(mut alone) => zip.raw_copy_file(alone.by_index_raw(0)?)?,
                    None => zip.raw_copy_file(old.by_index_raw(index)?)?,
                }
            }
            Ok(())
        })
    }
}

/// Whether an installer on any system would keep a member of this name within its directory.
fn is_enclosed(name: &str) -> bool {
    let has_drive = name.get(1..2) == Some(":");
    let is_absolute = name.starts_with(['/', '\\']) || has_drive;
    !is_absolute && !name.contains('\0') && name.split(['/', '\\']).all(|part| part != "..")
}

fn expand(archive: &Archive, index: usize, spool: &Spool) -> Result<Blob> {
    let mut archive = archive.clone();
    let member = archive.by_index(index)?;
    let size = member.size();

    // The attempt to read one more byte makes the reader compare the checksum.
    let mut writer = BufWriter::with_capacity(BUFFER_SIZE, spool.writer());
    let expanded_size = io::copy(&mut member.take(size + 1), &mut writer)?;
    ensure!(expanded_size == size, "it does not expand to the stated {size} bytes");
    finish(writer, spool)
}

fn write_zip<'s>(
    spool: &'s Spool,
    add_members: impl FnOnce(&mut ZipWriter<BufWriter<SpoolWriter<'s>>>) -> Result<()>,
) -> Result<Blob> {
    // If it were dropped after an error, it would try to finish, and print that it could not.
    let writer = BufWriter::with_capacity(BUFFER_SIZE, spool.writer());
    let mut zip = ManuallyDrop::new(ZipWriter::new(writer));

    add_members(&mut zip)?;
    finish(ManuallyDrop::into_inner(zip).finish()?, spool)
}

fn finish(writer: BufWriter<SpoolWriter>, spool: &Spool) -> Result<Blob> {
    let writer = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok(spool.finish(writer)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_not_lead_out_on_any_system() {
        for name in ["../k.so", "k/../../k.so", "/k.so", r"\k.so", r"k\..\..\k.so", "C:k.so"] {
            assert!(!is_enclosed(name), "{name}");
        }
        assert!(is_enclosed("k/..libs/k..so"));
    }
}
