//! A device link that waits for the bundler. Its arguments lie in the file that is to be its output,
//! which the driver removes whatever happens.

use super::listing::DriverListing;
use crate::args::{BundlerArgs, LldArgs};
use crate::format::{bundle, response};
use crate::plan::HipDriverLink;
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use anyhow::Result;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

const MAGIC: &[u8] = b"offlink will run lld with:\n";

pub fn write(args: &[OsString], output: &Path) -> Result<()> {
    let args = response::encode(args.iter().map(|arg| arg.as_bytes()));
    Rope::from([MAGIC, &args].concat()).save(output)
}

pub fn read(path: &Path) -> Option<LldArgs> {
    // What we read from a pipe would be lost to the real bundler.
    if !path.is_file() {
        return None;
    }
    let contents = Blob::open(path).ok()?;
    let args = response::split(contents.strip_prefix(MAGIC)?);
    LldArgs::parse(&args.into_iter().map(OsString::from_vec).collect::<Vec<_>>())
}

/// The links among the bundler's inputs. Its other inputs are the host's empty one, and SPIR-V.
pub fn links(bundler: &BundlerArgs, listing: &DriverListing) -> Vec<HipDriverLink> {
    let mut links = Vec::new();
    for (position, (input, id)) in bundler.inputs.iter().zip(&bundler.ids).enumerate() {
        if let Some(lld) = read(input)
            && let Some(id) = bundle::parse_id(id)
        {
            let sources = listing.sources_of_link(position);
            let sources = sources.filter(|sources| sources.len() == lld.inputs.len());
            let sources = sources.unwrap_or_else(|| lld.inputs.clone());
            links.push(HipDriverLink { target: id.target, lld, sources });
        }
    }
    links
}
