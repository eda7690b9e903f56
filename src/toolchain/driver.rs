//! Asks the clang that started us which program it would have run in our place.
//!
//! Clang's choice depends on the target, the sysroot, the GCC installation and configuration files.
//! Rather than copy those rules, we run the same command again with `-###` and without offlink.

use super::interception;
use super::search::{is_executable, is_offlink};
use crate::format::response;
use crate::sys::environment::Environment;
use crate::sys::{file_name, path_from};
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const DRIVERS: [&str; 4] = ["clang", "clang++", "flang", "flang-new"];

/// The program that clang means by `name`, such as `/usr/bin/arm-linux-gnueabihf-ld` for `ld`.
/// There is none if our parent is not clang or flang, or cannot be asked.
pub fn choice_of_clang(environment: &Environment, name: &str) -> Option<PathBuf> {
    let listing = listing_command(environment)?.output().ok()?;
    let program = find_in_listing(&listing.stderr, name)?;

    // Clang prints the bare name of a program that it cannot find.
    let is_found = program != Path::new(name) && is_executable(&program);
    if is_found && !is_offlink(&program) { Some(program) } else { None }
}

/// Our parent's command, changed so that it only lists what it would run without offlink.
fn listing_command(environment: &Environment) -> Option<Command> {
    let program = environment.parent_program()?;
    let parent_args = environment.parent_arguments();
    let (run_by, args) = parent_args.split_first()?;

    // Only a driver may be run twice. `llvm` is all of LLVM's tools, built as one executable.
    let name = if file_name(program) == "llvm" { Path::new(run_by) } else { program };
    if !is_driver_name(&file_name(name)) || args.iter().any(|arg| is_response_pipe(arg)) {
        return None;
    }

    let mut command = Command::new(program);
    // Clang takes its mode and its target from the name that it is run by.
    command.arg0(run_by);
    command.arg("-###");
    command.args(without_shim(args));
    interception::leave(&mut command, environment);
    Some(command)
}

/// A driver's name, perhaps with a triple before it and a version after it.
fn is_driver_name(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    DRIVERS.iter().any(|driver| is_named(name, driver))
}

/// Whether the file called `file` is `tool`, perhaps with a triple before it.
fn is_named(file: &str, tool: &str) -> bool {
    file.strip_suffix(tool).is_some_and(|triple| triple.is_empty() || triple.ends_with('-'))
}

/// Clang has read such a file already, and a second reader would find it empty or wait for ever.
fn is_response_pipe(arg: &OsStr) -> bool {
    let Some(path) = arg.as_bytes().strip_prefix(b"@") else { return false };
    path_from(path).metadata().is_ok_and(|file| !file.is_file())
}

/// `args` without each `-B` that names a directory of links to offlink.
fn without_shim(args: &[OsString]) -> Vec<&OsStr> {
    let mut kept = Vec::new();
    for arg in args {
        if let Some(prefix) = arg.as_bytes().strip_prefix(b"-B")
            && !prefix.is_empty()
            && interception::leads_to_offlink(path_from(prefix))
        {
            continue;
        }
        if kept.last() == Some(&OsStr::new("-B")) && interception::leads_to_offlink(arg.as_ref()) {
            kept.pop();
            continue;
        }
        kept.push(arg.as_os_str());
    }
    kept
}

/// The last program called `name` that the output of `-###` runs, or has the linker wrapper run.
fn find_in_listing(listing: &[u8], name: &str) -> Option<PathBuf> {
    let commands = listing.lines().filter(|line| line.starts_with(b" \""));
    for command in commands.rev() {
        for (index, word) in response::split(command).iter().enumerate() {
            let program = match word.strip_prefix(b"--linker-path=") {
                Some(linker) => path_from(linker),
                None if index == 0 => path_from(word),
                None => continue,
            };
            if is_named(&file_name(program), name) {
                return Some(program.into());
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_is_run_again() {
        for name in ["clang", "clang-22", "clang++-3.9", "aarch64-linux-gnu-clang", "flang-new-19"]
        {
            assert!(is_driver_name(name), "{name}");
        }
        for name in ["clang-linker-wrapper", "clang-sycl-linker-22", "clangd", "build-with-myclang"]
        {
            assert!(!is_driver_name(name), "{name}");
        }
    }

    #[test]
    fn a_listing_names_the_wrapper_and_its_linker() {
        let listing = br#"InstalledDir: /llvm/bin/ld
 "/llvm/bin/clang" "-cc1" "/source/ld"
 "/llvm/bin/clang-linker-wrapper" "--linker-path=/my \$tools/arm-ld" "-o" "ld"
"#;

        assert_eq!(find_in_listing(listing, "ld"), Some("/my $tools/arm-ld".into()));
        assert_eq!(
            find_in_listing(listing, "clang-linker-wrapper"),
            Some("/llvm/bin/clang-linker-wrapper".into())
        );
        assert_eq!(find_in_listing(listing, "ld.lld"), None);
    }
}
