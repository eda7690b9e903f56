//! Takes our temporary files out of what the linker wrote about the link. A dependency file
//! that names a deleted file makes a build link again on every run.

use crate::args::CommandLine;
use crate::sys::blob::Blob;
use crate::sys::rope::{self, Rope};
use crate::sys::scratch::Scratch;
use anyhow::Result;
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn forget_scratch(line: &CommandLine, scratch: &Scratch) -> Result<()> {
    if scratch.is_kept() {
        return Ok(());
    }
    let raw = [scratch.directory().as_os_str().as_bytes(), b"/"].concat();
    // lld escapes a name for make; the others do not.
    let escaped = raw.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$");
    rewrite(line.dependency_file.as_deref(), |text| {
        without_files(&without_files(text, &raw), &escaped)
    })?;
    rewrite(line.map_file.as_deref(), |text| text.replace(&raw, ""))
}

fn rewrite(path: Option<&Path>, change: impl Fn(&[u8]) -> Vec<u8>) -> Result<()> {
    match path.filter(|path| path.is_file() && !path.starts_with("/dev")) {
        Some(path) => Rope::from(change(&Blob::open(path)?)).publish(path, rope::PLAIN),
        None => Ok(()),
    }
}

/// Removes each file in `directory`, both as a prerequisite and as an empty rule.
fn without_files(mut text: &[u8], directory: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some((before, after)) = text.split_once_str(directory) {
        let (name, rest) = after.split_at(after.find_byteset(b" \r\n").unwrap_or(after.len()));
        let separator: &[u8] = if name.ends_with(b":") { b"\n" } else { b" \\\n" };
        kept.extend(before);
        while kept.last().is_some_and(|byte| separator.contains(byte)) {
            kept.pop();
        }
        text = rest;
    }
    [&kept, text].concat()
}

#[cfg(test)]
mod tests {
    use super::without_files;

    #[test]
    fn both_mentions_go_in_each_linkers_layout() {
        let check = |text: &str, expected: &str| {
            assert_eq!(without_files(text.as_bytes(), b"/t/"), expected.as_bytes())
        };
        check("app: \\\n  /t/r.o \\\n  a.o\n\n/t/r.o:\n\na.o:\n", "app: \\\n  a.o\n\na.o:\n");
        check("app: a.o /t/r.o\n\na.o:\n\n/t/r.o:\n", "app: a.o\n\na.o:\n");
    }
}
