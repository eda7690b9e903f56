//! The value of `--image`, which describes an image to pack or those to unpack.

use crate::format::offload::OffloadHeader;
use crate::target::OffloadKind;
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

/// Keys and values. A repeated key has its values joined by commas.
#[derive(Default)]
pub struct ImageDescription<'a> {
    text: &'a OsStr,
    pairs: Vec<(&'a str, Vec<u8>)>,
}

impl<'a> ImageDescription<'a> {
    pub fn parse(text: &'a OsStr) -> Result<Self> {
        let mut description = Self { text, pairs: Vec::new() };
        for pair in text.as_bytes().split_str(",").filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once_str("=").unwrap_or((pair, b""));
            if !key.iter().all(u8::is_ascii_graphic) {
                bail!("{description}: a key is not a plain word");
            }

            let key = key.to_str()?;
            match description.pairs.iter_mut().find(|(known, _)| *known == key) {
                Some((_, values)) => values.extend([b",", value].concat()),
                None => description.pairs.push((key, value.into())),
            }
        }
        Ok(description)
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.pairs.iter().find(|(known, _)| *known == key)?;
        Some(value)
    }

    pub fn kind(&self) -> Result<Option<OffloadKind>> {
        let name = self.get("kind").unwrap_or(b"none").to_str_lossy();
        if name == "none" {
            return Ok(None);
        }
        let kind =
            OffloadKind::from_name(&name).context("kind= must be openmp, cuda, hip or sycl")?;
        Ok(Some(kind))
    }

    /// The pairs that an offload binary stores as strings.
    pub fn strings(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let pairs = self.pairs.iter().map(|(key, value)| (*key, value.as_slice()));
        pairs.filter(|&(key, _)| key != "file" && key != "kind")
    }

    /// Whether `header` has each value that this has. A missing string counts as an empty one.
    pub fn describes(&self, header: &OffloadHeader) -> Result<bool> {
        if self.get("kind").is_some() && self.kind()? != header.kind() {
            return Ok(false);
        }
        Ok(self.strings().all(|(key, value)| header.bytes(key) == value))
    }
}

/// The option as the user wrote it, for messages.
impl fmt::Display for ImageDescription<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--image={}", self.text.display())
    }
}
