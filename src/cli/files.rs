//! Opens the files that a subcommand looks into.

use crate::container::thin::{self, ThinMember};
use crate::container::{self, Data};
use crate::fatbin::Image;
use crate::format::Magic;
use crate::sys::blob::Blob;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub struct InputFile {
    path: PathBuf,
    contents: InputContents,
}

enum InputContents {
    Bytes(Blob),
    ThinArchive(Vec<ThinMember>),
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = Blob::open(path)?;
        let contents = if Magic::of(&bytes) == Magic::ThinArchive {
            let members = thin::members(path, &bytes, Blob::open);
            InputContents::ThinArchive(members.with_context(|| path.display().to_string())?)
        } else {
            InputContents::Bytes(bytes)
        };
        Ok(Self { path: path.into(), contents })
    }

    /// For a thin archive, the size of its members.
    pub fn size(&self) -> u64 {
        match &self.contents {
            InputContents::Bytes(bytes) => bytes.len() as u64,
            InputContents::ThinArchive(members) => {
                members.iter().map(|member| member.bytes.len() as u64).sum()
            }
        }
    }

    pub fn images(&self) -> Result<Vec<Image<'static>>> {
        match &self.contents {
            InputContents::Bytes(bytes) => {
                let root = container::parse(Data::Shared(bytes.clone()));
                let root = root.with_context(|| self.name(None))?;
                Ok(root.images().into_iter().map(Image).collect())
            }
            InputContents::ThinArchive(members) => {
                let mut images = Vec::new();
                for ThinMember { name, bytes } in members {
                    let node = container::parse_member(name.clone(), Data::Shared(bytes.clone()));
                    let node = node.with_context(|| self.name(Some(&name.to_string())))?;
                    images.extend(node.images().into_iter().map(Image));
                }
                Ok(images)
            }
        }
    }

    /// `libk.a(k.o)`, for messages.
    pub fn name(&self, member: Option<&str>) -> String {
        match member {
            Some(member) => format!("{}({member})", self.path.display()),
            None => self.path.display().to_string(),
        }
    }

    /// What to put before an error about `image`.
    pub fn describe(&self, image: &Image) -> String {
        format!("{}: the image for {}", self.name(image.member()), image.target())
    }
}
