//! Opens the files that a subcommand looks into.

use crate::fatbin::{self, Image};
use crate::format::Magic;
use crate::format::archive::{self, Place};
use crate::sys::blob::Blob;
use crate::sys::path_from;
use anyhow::{Context, Result};
use bstr::ByteSlice;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub struct File {
    pub path: PathBuf,
    /// The file itself or, for a thin archive, its members by name.
    parts: Vec<(Option<String>, Blob)>,
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = Blob::open(path)?;
        if Magic::of(&bytes) != Magic::ThinArchive {
            return Ok(Self { path: path.into(), parts: vec![(None, bytes)] });
        }
        let (mut parts, mut nested) = (Vec::new(), HashSet::new());
        for member in archive::parse(&bytes).with_context(|| path.display().to_string())? {
            // A nested archive is named once for each of its members.
            if member.place == Place::File || nested.insert(member.name.clone()) {
                let bytes = Blob::open(&path.with_file_name(path_from(&member.name)))
                    .with_context(|| path.display().to_string())?;
                parts.push((Some(member.name.to_str_lossy().into()), bytes));
            }
        }
        Ok(Self { path: path.into(), parts })
    }

    pub fn size(&self) -> u64 {
        self.parts.iter().map(|(_, bytes)| bytes.len() as u64).sum()
    }

    pub fn images(&self) -> Result<Vec<Image<'_>>> {
        let mut all = Vec::new();
        for (member, bytes) in self
            .parts
            .iter()
            .filter(|(member, bytes)| member.is_none() || Magic::of(bytes) != Magic::Unknown)
        {
            let images = fatbin::read(bytes).with_context(|| self.name(member.as_deref()))?;
            all.extend(images.into_iter().map(|image| image.or_in_member(member)));
        }
        Ok(all)
    }

    /// An image's `bytes`, which are copied only if they were compressed.
    pub fn share(&self, bytes: &[u8]) -> Blob {
        let holder = self.parts.iter().find(|(_, part)| part.offset_of(bytes).is_some());
        holder.map_or_else(|| bytes.to_vec().into(), |(_, part)| part.share(bytes))
    }

    /// `libk.a(k.o)`, for messages.
    pub fn name(&self, member: Option<&str>) -> String {
        format!(
            "{}{}",
            self.path.display(),
            member.map_or(String::new(), |member| format!("({member})"))
        )
    }

    /// What to put before an error about `image`.
    pub fn place_of(&self, image: &Image) -> String {
        format!("{}: the image for {}", self.name(image.member()), image.target())
    }
}
