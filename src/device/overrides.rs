//! `--override-image`: images that the user has linked already.

use super::LinkedImage;
use crate::format::identify;
use crate::sys::blob::Blob;
use crate::target::OffloadKind;
use anyhow::{Context, Result};
use std::path::PathBuf;

pub fn overrides(files: &[(OffloadKind, PathBuf)]) -> Result<Vec<LinkedImage>> {
    let image = |(kind, path): &(OffloadKind, PathBuf)| {
        let bytes = Blob::open(path)?;
        let target = identify::target(&bytes).with_context(|| path.display().to_string())?;
        Ok(LinkedImage { target, kinds: [*kind].into(), bytes, path: path.clone() })
    };
    files.iter().map(image).collect()
}
