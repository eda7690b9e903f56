//! Opens the files that a subcommand looks into.

use crate::container::thin::{self, ThinMember};
use crate::container::{self, Data, Node};
use crate::fatbin::Image;
use crate::format::Magic;
use crate::sys::blob::Blob;
use crate::sys::transaction::Transaction;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub struct InputFile {
    pub path: PathBuf,
    contents: InputContents,
}

enum InputContents {
    Bytes(Blob),
    ThinArchive(Vec<ThinMember>),
}

impl InputFile {
    pub fn open(path: &Path, transaction: &mut Transaction) -> Result<Self> {
        Self::new(path, transaction.open(path)?, transaction)
    }

    /// The file at `path`, whose `bytes` have been read.
    pub fn new(path: &Path, bytes: Blob, transaction: &mut Transaction) -> Result<Self> {
        let contents = if Magic::of(&bytes) == Magic::ThinArchive {
            let members = thin::members(path, &bytes, &mut |member| transaction.open(member));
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

    /// The file's tree of containers, or for a thin archive that of each member.
    pub fn trees(&self) -> Result<Vec<Node<'static>>> {
        match &self.contents {
            InputContents::Bytes(bytes) => {
                let root = container::parse(Data::Shared(bytes.clone()));
                Ok(vec![root.with_context(|| self.name(None))?])
            }
            InputContents::ThinArchive(members) => {
                let mut trees = Vec::new();
                for ThinMember { name, bytes } in members {
                    let node = container::parse_member(name.clone(), Data::Shared(bytes.clone()));
                    trees.push(node.with_context(|| self.name(Some(&name.to_string())))?);
                }
                Ok(trees)
            }
        }
    }

    pub fn images(&self) -> Result<Vec<Image<'static>>> {
        Ok(self.trees()?.iter().flat_map(Node::images).map(Image).collect())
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
