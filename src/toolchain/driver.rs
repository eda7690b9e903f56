//! Asks the clang that started us what it runs, and what it would have run in our place.
//!
//! Clang's choice depends on the target, the sysroot, the GCC installation and configuration files.
//! Rather than copy those rules, we run the same command again with `-###`.

use super::search::{MissingTool, ToolSearch, is_executable, is_offlink};
use super::{Llvm, interception};
use crate::format::response;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::{file_name, path_from};
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process;

const DRIVERS: [&str; 4] = ["clang", "clang++", "flang", "flang-new"];

/// What a listing prints between a command that is too long and its arguments (`Command::Print`).
const RESPONSE_FILE_HEADING: &[u8] = b" Arguments passed via response file:";

/// Even with `-###`, clang removes the files that these options name, and by now the real run has
/// written them. The last value counts, and no file can have this one.
const NO_OUTPUTS: [&str; 4] =
    ["-MJ", "/dev/null/none", "--serialize-diagnostics", "/dev/null/none"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListingView {
    AsItRuns,
    WithoutOfflink,
}

/// The commands that our parent runs. There are none if it is not clang or flang, or cannot be asked.
pub fn commands_of_clang(environment: &Environment, view: ListingView) -> Vec<Command> {
    let Some(mut driver) = listing_command(environment, view) else { return Vec::new() };
    let Ok(output) = driver.output() else { return Vec::new() };
    parse_listing(&output.stderr)
}

/// The program that clang means by `name`, such as `/usr/bin/arm-linux-gnueabihf-ld` for `ld`.
pub fn choice_of_clang(environment: &Environment, name: &str) -> Option<PathBuf> {
    let commands = commands_of_clang(environment, ListingView::WithoutOfflink);
    let program = find_program(&commands, name)?;

    // Clang prints the bare name of a program that it cannot find.
    let is_found = program != Path::new(name) && is_executable(&program);
    if is_found && !is_offlink(&program) { Some(program) } else { None }
}

/// One of LLVM's own tools, from where clang would take it. Every compile needs one, so clang is
/// asked only if the tool is not in its directory.
pub fn tool_of_clang(environment: &Environment, name: &str) -> Result<PathBuf, MissingTool> {
    let names = [name.to_owned()];
    let mut search = ToolSearch::new(name);
    search.add_variable(environment, "COMPILER_PATH", &names);
    if let Some(directory) = environment.parent_program().and_then(Path::parent) {
        search.add_directory(directory, &names);
    }

    if let Some(path) = search.found().next() {
        return Ok(path.clone());
    }
    match choice_of_clang(environment, name) {
        Some(path) => Ok(path),
        // A script has run the answer to `clang -print-prog-name=`.
        None => Llvm::new(environment, None, None, None).tool(name),
    }
}

/// Our parent's command, changed so that it only lists what it would run.
fn listing_command(environment: &Environment, view: ListingView) -> Option<process::Command> {
    let program = environment.parent_program()?;
    let parent_args = environment.parent_arguments();
    let (run_by, args) = parent_args.split_first()?;

    // Only a driver may be run twice. `llvm` is all of LLVM's tools, built as one executable.
    let name = if file_name(program) == "llvm" { Path::new(run_by) } else { program };
    if !is_driver_name(&file_name(name)) || args.iter().any(|arg| is_response_pipe(arg)) {
        return None;
    }

    let mut command = process::Command::new(program);
    // Clang takes its mode and its target from the name that it is run by.
    command.arg0(run_by);
    command.arg("-###");

    let mut args: Vec<&OsStr> = args.iter().map(OsString::as_os_str).collect();
    if view == ListingView::WithoutOfflink {
        args = without_shim(&args);
        interception::leave(&mut command, environment);
    }

    let option_count = args.iter().position(|&arg| arg == "--").unwrap_or(args.len());
    command.args(&args[..option_count]);
    if !file_name(name).contains("flang") {
        command.args(NO_OUTPUTS);
    }
    command.args(&args[option_count..]);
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

/// Such a file has one reader. A second would find it empty, or wait for ever.
pub fn is_response_pipe(arg: &OsStr) -> bool {
    let Some(path) = arg.as_bytes().strip_prefix(b"@") else { return false };
    path_from(path).metadata().is_ok_and(|file| !file.is_file())
}

/// `args` without each `-B` that names a directory of links to offlink.
fn without_shim<'a>(args: &[&'a OsStr]) -> Vec<&'a OsStr> {
    let mut kept = Vec::new();
    for &arg in args {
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
        kept.push(arg);
    }
    kept
}

fn parse_listing(listing: &[u8]) -> Vec<Command> {
    let words = |line| response::split(line).into_iter().map(OsString::from_vec);

    let mut commands: Vec<Command> = Vec::new();
    let mut lines = listing.lines();
    while let Some(line) = lines.next() {
        if line.starts_with(b" \"") {
            let mut words = words(line);
            let mut command = Command::new(words.next().unwrap_or_default());
            command.args(words);
            commands.push(command);
        } else if line == RESPONSE_FILE_HEADING
            && let Some(command) = commands.last_mut()
        {
            command.args = words(lines.next().unwrap_or_default()).collect();
        }
    }
    commands
}

/// The last program called `name` that `commands` run, or have the linker wrapper run.
fn find_program(commands: &[Command], name: &str) -> Option<PathBuf> {
    for command in commands.iter().rev() {
        let mut programs = vec![command.program.as_path()];
        for arg in &command.args {
            programs.extend(arg.as_bytes().strip_prefix(b"--linker-path=").map(path_from));
        }
        if let Some(program) = programs.iter().find(|path| is_named(&file_name(path), name)) {
            return Some(program.into());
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
        let commands = parse_listing(listing);

        assert_eq!(find_program(&commands, "ld"), Some("/my $tools/arm-ld".into()));
        assert_eq!(
            find_program(&commands, "clang-linker-wrapper"),
            Some("/llvm/bin/clang-linker-wrapper".into())
        );
        assert_eq!(find_program(&commands, "ld.lld"), None);
    }

    #[test]
    fn a_long_command_has_its_arguments_on_a_later_line() {
        let listing = br#" "/usr/bin/ld" "@/tmp/response-1.txt"
 Arguments passed via response file:
"-o" "a b"
 (end of response file)
"#;
        let commands = parse_listing(listing);

        assert_eq!(commands.len(), 1);
        assert_eq!(commands[0].args, ["-o", "a b"]);
    }
}
