//! Tells one build of a tool from another. A tool is its executable and every shared library that
//! the dynamic loader gives it: LLVM's tools are small programs around libLLVM.

use super::{Key, KeyBuilder};
use crate::format::Magic;
use crate::format::elf::Executable;
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::{file_name, path_from};
use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// Hashing a larger file would take longer than the rest of a relink.
const MAX_HASHED_SIZE: usize = 16 << 20;
/// The kernel supplies these libraries, and no file holds them.
const KERNEL_LIBRARIES: [&str; 2] = ["linux-vdso", "linux-gate"];
/// Only NVIDIA builds these, and each prints the number of its build.
const NVIDIA_TOOLS: [&str; 3] = ["nvlink", "ptxas", "fatbinary"];

/// The identities of the tools of one link. Each is worked out once, however many actions run it.
#[derive(Default)]
pub struct ToolIdentities {
    /// An error is kept as its text.
    by_program: Mutex<HashMap<PathBuf, Result<ToolIdentity, String>>>,
    own_build: Mutex<Option<Key>>,
}

struct ToolIdentity {
    key: Key,
    /// The files that `key` stands for, as they were when it was made.
    files: Vec<(PathBuf, Option<FileIdentity>)>,
}

impl ToolIdentities {
    /// The key of the tool at `program`. An error says why it can have none.
    pub fn key_of(&self, program: &Path) -> Result<Key> {
        let mut by_program = self.by_program.lock().unwrap_or_else(PoisonError::into_inner);
        let identity = by_program
            .entry(program.into())
            .or_insert_with(|| ToolIdentity::of(program).map_err(|why| format!("{why:#}")));

        match identity {
            Ok(identity) => Ok(identity.key),
            Err(why) => Err(anyhow!(why.clone())),
        }
    }

    /// The files that the key of `program` stands for, if it has been given one.
    pub fn files_of(&self, program: &Path) -> Vec<PathBuf> {
        let by_program = self.by_program.lock().unwrap_or_else(PoisonError::into_inner);
        match by_program.get(program) {
            Some(Ok(identity)) => identity.files.iter().map(|(path, _)| path.clone()).collect(),
            Some(Err(_)) | None => Vec::new(),
        }
    }

    /// The key of offlink itself, which prepares what the tools read and stores what they print.
    /// It is a hash of the contents, so it stays the same when offlink is installed again.
    pub fn key_of_own_build(&self) -> Result<Key> {
        let mut known = self.own_build.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(key) = *known {
            return Ok(key);
        }

        let mut key = KeyBuilder::new("offlink");
        key.bytes(&Blob::open(Path::new("/proc/self/exe"))?);
        Ok(*known.insert(key.finish()))
    }

    /// Whether a tool or one of its libraries has been replaced since its key was made.
    pub fn any_has_changed(&self) -> bool {
        let by_program = self.by_program.lock().unwrap_or_else(PoisonError::into_inner);
        let mut files = by_program.values().flatten().flat_map(|identity| &identity.files);
        files.any(|(path, identity)| FileIdentity::of(path) != *identity)
    }
}

impl ToolIdentity {
    fn of(program: &Path) -> Result<Self> {
        let bytes = Blob::open(program)?;
        if Magic::of(&bytes) != Magic::Elf {
            return Self::of_script(program, &bytes);
        }

        let mut paths = vec![program.to_owned()];
        if let Some(loader) = Executable::parse(&bytes)?.interpreter {
            let libraries = loaded_libraries(path_from(loader), program).with_context(|| {
                format!("cannot tell which libraries {} loads", program.display())
            })?;
            paths.extend(libraries);
        }

        let mut key = KeyBuilder::new("tool");
        let mut files = Vec::new();
        for path in paths {
            let identity = FileIdentity::of(&path);
            add_file(&mut key, &path, identity)?;
            files.push((path, identity));
        }
        Ok(Self { key: key.finish(), files })
    }

    /// A script has a key only if it starts one of NVIDIA's tools, which says what it is.
    fn of_script(program: &Path, text: &[u8]) -> Result<Self> {
        let mut version = Vec::new();
        if NVIDIA_TOOLS.contains(&&*file_name(program)) {
            version = Command::new(program).arg("--version").output()?.stdout;
        }
        ensure!(
            version.contains_str("\nBuild cuda_"),
            "{} is a script, which may run any program",
            program.display()
        );

        let mut key = KeyBuilder::new("script");
        key.field("contents", text);
        key.field("version", &version);
        Ok(Self { key: key.finish(), files: vec![(program.into(), FileIdentity::of(program))] })
    }
}

/// Adds an executable or a library. Where the file lies is left out if possible, so that machines
/// with the same packages can share a cache.
fn add_file(key: &mut KeyBuilder, path: &Path, identity: Option<FileIdentity>) -> Result<()> {
    let bytes = Blob::open(path)?;
    if let Some(build_id) = Executable::parse(&bytes)?.build_id {
        key.field("build ID", build_id);
    } else if bytes.len() <= MAX_HASHED_SIZE {
        key.field("contents", &bytes);
        return Ok(());
    } else {
        // Nix and Guix give all files the same time, but each build a directory of its own.
        key.field("path", path.canonicalize()?.as_os_str().as_bytes());
    }

    // A file that is patched after its link keeps its build ID.
    let size_and_time = identity.map(|identity| (identity.length, identity.modified));
    key.bytes(format!("{size_and_time:?}").as_bytes());
    Ok(())
}

/// Asks the dynamic `loader`, as `ldd` does. Only the loader knows what `RUNPATH`, `LD_LIBRARY_PATH`,
/// `LD_PRELOAD` and its own cache add up to. It runs none of the program's code.
fn loaded_libraries(loader: &Path, program: &Path) -> Result<Vec<PathBuf>> {
    // `$ORIGIN` is the directory of the real file, but here the loader follows no symbolic link.
    let output = Command::new(loader).arg("--list").arg(program.canonicalize()?).output()?;
    ensure!(output.status.success(), "{}", output.stderr.trim_ascii().as_bstr());
    Ok(output.stdout.lines().filter_map(library_in_line).collect())
}

/// The loaders of glibc and musl print `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)`.
fn library_in_line(line: &[u8]) -> Option<PathBuf> {
    let (library, _address) = line.trim_ascii().rsplit_once_str(" (0x")?;
    if KERNEL_LIBRARIES.iter().any(|name| library.starts_with(name.as_bytes())) {
        return None;
    }

    match library.split_once_str(" => ") {
        Some((_name, path)) => Some(path_from(path).into()),
        None => Some(path_from(library).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_the_loaders_lines_gives_its_file() {
        let listing = b"\tlinux-vdso.so.1 (0x00007f3843de1000)\n\
                        \tlibz.so.1 => /opt/a (b)/libz.so.1 (0x00007f38437e1000)\n\
                        \tlibhere.so (0x00007f3843725000)\n\
                        \t/lib64/ld-linux-x86-64.so.2 (0x00007f3843de3000)\n";

        let libraries: Vec<_> = listing.lines().filter_map(library_in_line).collect();

        let expected = ["/opt/a (b)/libz.so.1", "libhere.so", "/lib64/ld-linux-x86-64.so.2"];
        assert_eq!(libraries, expected.map(Path::new));
    }

    #[test]
    fn a_tool_keeps_its_key_within_a_link_and_a_replacement_is_noticed() {
        let directory = tempfile::tempdir().unwrap();
        let tool = directory.path().join("tool");
        std::fs::copy("/usr/bin/true", &tool).unwrap();
        let identities = ToolIdentities::default();
        let key = identities.key_of(&tool).unwrap();
        assert!(!identities.any_has_changed());

        std::fs::copy("/usr/bin/false", &tool).unwrap();

        assert_eq!(identities.key_of(&tool).unwrap(), key);
        assert!(identities.any_has_changed());
        assert_ne!(ToolIdentities::default().key_of(&tool).unwrap(), key);
    }
}
