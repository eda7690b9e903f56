//! Takes our temporary files out of what the linker wrote about the link. A dependency file
//! that names a deleted file makes a build link again on every run.

use crate::args::CommandLine;
use crate::sys::blob::Blob;
use crate::sys::output;
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use anyhow::Result;
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn forget_scratch(line: &CommandLine, scratch: &Scratch) -> Result<()> {
    if scratch.is_kept() {
        return Ok(());
    }
    let directory = [scratch.directory().as_os_str().as_bytes(), b"/"].concat();

    if let Some(path) = line.dependency_file.as_deref().filter(|path| can_rewrite(path)) {
        // lld escapes a name for make, and the other linkers do not.
        let escaped = directory.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$");
        let text = without_files(&Blob::open(path)?, &directory);
        let text = without_files(&text, &escaped);
        output::publish(&Rope::from(text), path)?;
    }

    if let Some(path) = line.map_file.as_deref().filter(|path| can_rewrite(path)) {
        let text = Blob::open(path)?.replace(&directory, "");
        output::publish(&Rope::from(text), path)?;
    }
    Ok(())
}

/// `/dev/stdout` may lead to a regular file, but that file is the user's log.
fn can_rewrite(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev")
}

/// Removes each file in `directory` from a dependency file, both as a prerequisite and as the
/// target of an empty rule.
fn without_files(mut text: &[u8], directory: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some((before, after)) = text.split_once_str(directory) {
        let name_length = after.find_byteset(b" \r\n").unwrap_or(after.len());
        let (name, rest) = after.split_at(name_length);
        kept.extend(before);

        // What separated the name from the one before it goes too.
        let is_rule = name.ends_with(b":");
        let separators: &[u8] = if is_rule { b"\n" } else { b" \\\n" };
        while kept.last().is_some_and(|byte| separators.contains(byte)) {
            kept.pop();
        }
        text = rest;
    }
    kept.extend(text);
    kept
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
