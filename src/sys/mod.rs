//! What a link needs from the operating system: files, processes, signals and job tokens.

pub mod blob;
pub mod command;
mod descendants;
pub mod diagnostic;
pub mod environment;
pub mod escape;
mod memory;
pub mod output;
pub mod progress;
pub mod relay;
pub mod report;
pub mod rope;
pub mod runner;
pub mod scheduler;
pub mod scratch;
pub mod signals;
pub mod spool;
pub mod trace;
pub mod transaction;
pub mod workers;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The path with exactly these bytes, which need not be UTF-8.
pub fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The last component of `path`, for comparing with known names.
pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Two strings as one argument, such as an option and its value.
pub fn joined(first: impl AsRef<OsStr>, second: impl AsRef<OsStr>) -> OsString {
    let mut argument = first.as_ref().to_owned();
    argument.push(second);
    argument
}

/// Takes out of an error of `tempfile` the random name that it tried, which tells the user nothing.
fn without_path(error: io::Error) -> io::Error {
    let text = error.to_string();
    io::Error::new(error.kind(), text.split(" at path ").next().unwrap_or_default())
}
