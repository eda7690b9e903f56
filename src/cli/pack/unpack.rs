//! Writes images out of a file, by the rules of `unbundleImages` in `llvm-offload-binary.cpp`.

use super::description::ImageDescription;
use crate::container::{Node, PackedImage};
use crate::format::archive::NewMember;
use crate::format::symbols;
use crate::sys::output::Output;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::sys::transaction::Transaction;
use crate::sys::{path_from, report};
use anyhow::{Context, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Unpacker<'a, 's> {
    pub input: &'a Path,
    pub archive: bool,
    pub allow_missing: bool,
    pub transaction: &'a mut Transaction<'s>,
    pub spool: &'a Spool,
}

impl Unpacker<'_, '_> {
    /// Writes the images that each description matches; without any description, all images.
    pub fn run(&mut self, trees: &[Node], descriptions: &[ImageDescription]) -> Result<()> {
        let mut images = Vec::new();
        for tree in trees {
            images.extend(tree.packed_images()?);
        }

        if descriptions.is_empty() {
            if images.is_empty() {
                report::warning(format!("{} has no device code", self.input.display()));
                return Ok(());
            }
            return self.unpack(&images, &ImageDescription::default());
        }
        for description in descriptions {
            self.unpack(&images, description).with_context(|| description.to_string())?;
        }
        Ok(())
    }

    fn unpack(&mut self, images: &[PackedImage], description: &ImageDescription) -> Result<()> {
        let mut matches = Vec::new();
        for image in images {
            if description.describes(&image.header)? {
                matches.push(image);
            }
        }

        let file = description.get("file").map(path_from);
        let Some(last) = matches.last() else { return self.note_missing(description, file) };
        if self.archive {
            return self.write_archive(&matches, file.context("--archive needs a file=")?);
        }

        let Some(file) = file else {
            for (number, image) in matches.iter().enumerate() {
                self.write(image, &Output::exactly_at(&self.file_name(image, number)?))?;
            }
            return Ok(());
        };
        if matches.len() > 1 {
            let count = matches.len();
            report::warning(format!(
                "{count} images match {description}; only the last is written"
            ));
        }
        self.write(last, &Output::new(file)?)
    }

    fn note_missing(&mut self, description: &ImageDescription, file: Option<&Path>) -> Result<()> {
        if !self.allow_missing {
            report::warning(format!("no image of {} matches {description}", self.input.display()));
            return Ok(());
        }
        match file {
            Some(file) if self.archive => self.write_archive(&[], file),
            Some(file) => self.transaction.write(&Output::new(file)?, &Rope::default()),
            None => Ok(()),
        }
    }

    /// `STEM-TRIPLE-ARCH.NUMBER.EXTENSION`, in the current directory.
    fn file_name(&self, image: &PackedImage, number: usize) -> Result<PathBuf> {
        let triple = image.header.word("triple")?;
        let arch = image.header.word("arch")?;
        let extension = image.header.image_kind.extension();

        // The input chose the triple and the architecture, so they must not name a directory.
        let mut name = self.input.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{triple}-{arch}.{number}.{extension}").replace('/', "_"));
        Ok(name.into())
    }

    fn write(&mut self, image: &PackedImage, output: &Output) -> Result<()> {
        self.transaction.write(output, &image.data.to_blob(self.spool)?.into())
    }

    /// Each member is named after the host object that held its image.
    fn write_archive(&mut self, images: &[&PackedImage], path: &Path) -> Result<()> {
        let mut contents = Vec::new();
        for image in images {
            contents.push(image.data.to_blob(self.spool)?);
        }

        let mut members = Vec::new();
        for (image, bytes) in images.iter().zip(&contents) {
            let origin = image.member.map_or(self.input, path_from);
            let name = origin.file_name().unwrap_or_default().as_bytes();
            let symbols =
                symbols::definitions(bytes).with_context(|| origin.display().to_string())?;
            members.push(NewMember { name, size: bytes.len() as u64, symbols });
        }

        let archive = Rope::archive(&members, contents.iter().cloned().map(Rope::from))?;
        self.transaction.write(&Output::new(path)?, &archive)
    }
}
