//! How `offlink run` gets between a compiler and its linker, and how offlink finds the way back.
//!
//! GCC and clang both search `COMPILER_PATH` before their own directories. A link called `ld` there
//! would be the answer to `gcc -print-prog-name=ld`, and `mold -run` would start mold in its place.
//! So each compiler is given a link under a name that only it looks for.

use super::search::is_offlink;
use crate::sys::environment::Environment;
use crate::sys::joined;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// GCC's `collect2` prefers a program of this name to any `ld`, and passes `-fuse-ld=` on to it.
pub const GCC_LINKER: &str = "collect-ld";

/// Clang takes an entry of `COMPILER_PATH` that is no directory for the start of a file's name
/// (`Driver::GetProgramPath`), and GCC does not. So clang alone finds `for-clang-ld`.
pub const CLANG_PREFIX: &str = "for-clang-";

/// The tools with which HIP's old driver links device code.
pub const LLD: &str = "lld";
pub const BUNDLER: &str = "clang-offload-bundler";

/// What `offlink run` puts in `COMPILER_PATH` for its `directory` of links.
pub fn compiler_path_entries(directory: &Path) -> Vec<PathBuf> {
    vec![directory.into(), directory.join(CLANG_PREFIX)]
}

/// Whether `program`, a link to offlink, is one of those of `offlink run`.
pub fn is_link_of_run(program: &Path) -> bool {
    is_offlink(&program.with_file_name(GCC_LINKER))
}

/// Whether a compiler finds offlink through `prefix`, which is a value of `-B` or an entry of
/// `COMPILER_PATH`.
pub fn leads_to_offlink(prefix: &Path) -> bool {
    let links =
        [prefix.join("clang-linker-wrapper"), prefix.join("ld"), joined(prefix, "ld").into()];
    links.iter().any(|link| is_offlink(link))
}

pub fn is_in_compiler_path(environment: &Environment) -> bool {
    environment.directories_in("COMPILER_PATH").iter().any(|entry| leads_to_offlink(entry))
}

/// The entries of `COMPILER_PATH` that the build would have without offlink.
pub fn original_compiler_path(environment: &Environment) -> Vec<PathBuf> {
    let mut entries = environment.directories_in("COMPILER_PATH");
    entries.retain(|entry| !leads_to_offlink(entry));
    entries
}

/// Keeps `process`, and the compilers that it starts, from coming back to offlink.
pub fn leave(process: &mut std::process::Command, environment: &Environment) {
    let entries = original_compiler_path(environment);
    if entries.is_empty() {
        process.env_remove("COMPILER_PATH");
        return;
    }

    // The entries were split at the separator, so none of them holds one.
    let path: OsString = std::env::join_paths(entries).unwrap_or_default();
    process.env("COMPILER_PATH", path);
}
