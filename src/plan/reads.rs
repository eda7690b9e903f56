//! Gives the user's `--device-linker` arguments their types, and works out which files they make
//! the linker read. If we cannot tell, the link is not cached: a stale image is worse than a slow
//! link.

use super::library_search;
use crate::args::{CommandLine, Syntax, takes_separate_value};
use crate::backend::{LibraryDirs, LinkerArgs, reads_of_llvm_option};
use crate::format::Magic;
use crate::format::elf::{Dynamic, ElfHeader};
use crate::graph::{Arg, Plan, Reads};
use crate::inputs::{Inputs, Object};
use crate::sys::blob::Blob;
use crate::sys::scheduler::Scheduler;
use crate::sys::{joined, path_from};
use crate::target::Target;
use anyhow::Result;
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How the options start that write nothing but the image, and read only what `Inputs` finds.
#[rustfmt::skip]
const SELF_CONTAINED_PREFIXES: &[&str] = &[
    "library", "z", "O", "Bsymbolic", "Bstatic", "Bdynamic", "allow-", "as-needed", "build-id",
    "create-library", "defsym", "discard-", "end-group", "error-limit", "error-unresolved", "export-dynamic-symbol=",
    "fatal-warnings", "gc-sections", "icf", "lto-CGO", "lto-O", "lto-partitions", "no-", "pop-state",
    "push-state", "rpath", "shared", "start-group", "strip-", "threads", "undefined", "unresolved-symbols",
    "warn-", "whole-archive", "wrap", "(", ")",
];
/// The same, for options of one letter.
const SELF_CONTAINED_LETTERS: [&str; 5] = ["s", "S", "u", "e", "m"];
/// Options whose value is one file to read.
const FILE_OPTIONS: [&str; 4] =
    ["version-script", "dynamic-list", "symbol-ordering-file", "lto-sample-profile"];

/// What an option means for the cache.
enum OptionKind {
    SelfContained,
    SearchDir,
    File,
    ForLlvm,
    Unknown,
}

pub fn linker_args(
    plan: &mut Plan,
    user_args: &[OsString],
    target: &Target,
    library_dirs: &LibraryDirs,
    scheduler: &Scheduler,
) -> Result<LinkerArgs> {
    let line = command_line(user_args, library_dirs);
    let found = Inputs::find(&line, None, scheduler)?;
    let problem = found.first_problem();
    let may_have_bitcode = problem.is_some() || found.objects.iter().any(may_hold_bitcode);
    let reads = match problem {
        Some(problem) => Reads::Unknown(problem),
        None => {
            let files = Reads::files(found.paths().map(Path::to_owned).collect());
            files.and(library_search::reads_besides(&found, &line, target))
        }
    };

    let shared = found.libraries.iter().filter(|library| library.is_shared);
    let shared_libraries = shared.map(|library| library.path.clone()).collect();

    let mut typed = LinkerArgs { args: Vec::new(), reads, may_have_bitcode, shared_libraries };
    let mut rest = user_args.iter();
    while let Some(arg) = rest.next() {
        if !arg.as_bytes().starts_with(b"-") {
            typed.args.push(file_arg(plan, OsStr::new(""), Path::new(arg)));
            continue;
        }
        let separate_value = if takes_separate_value(arg.as_bytes()) { rest.next() } else { None };
        add_option(plan, &mut typed, arg, separate_value.map(OsString::as_os_str));
    }
    Ok(typed)
}

/// `prefix` and `path`, as an argument that names a file whose contents are what matters.
pub fn file_arg(plan: &mut Plan, prefix: &OsStr, path: &Path) -> Arg {
    if !path.is_file() || is_recorded_by_path(path) {
        return Arg::Text(joined(prefix, path));
    }
    Arg::Input { prefix: prefix.into(), artifact: plan.add_file(path) }
}

/// The files that a linker finds for `user_args`.
pub fn find_inputs(
    user_args: &[OsString],
    library_dirs: &LibraryDirs,
    scheduler: &Scheduler,
) -> Result<Inputs> {
    Inputs::find(&command_line(user_args, library_dirs), None, scheduler)
}

/// `user_args`, with those of the linker's other arguments that steer its search.
fn command_line(user_args: &[OsString], library_dirs: &LibraryDirs) -> CommandLine {
    let mut args: Vec<OsString> = library_dirs.first.iter().map(|dir| joined("-L", dir)).collect();
    if library_dirs.is_static_only {
        args.push("-Bstatic".into());
    }
    args.extend(user_args.iter().cloned());
    args.extend(library_dirs.last.iter().map(|dir| joined("-L", dir)));
    if let Some(sysroot) = &library_dirs.sysroot {
        args.push(joined("--sysroot=", sysroot));
    }
    CommandLine::parse(args, Syntax::Gnu)
}

fn may_hold_bitcode(object: &Object) -> bool {
    object.magic == Magic::Bitcode || object.images().iter().any(|image| image.nvcc.is_none())
}

fn add_option(plan: &mut Plan, typed: &mut LinkerArgs, arg: &OsStr, separate: Option<&OsStr>) {
    let kind = classify(arg.as_bytes());

    // The value, and what precedes it in the same argument.
    let (prefix, value) = match (separate, &kind) {
        (Some(value), _) => {
            typed.args.push(Arg::text(arg));
            (&b""[..], value.as_bytes())
        }
        (None, OptionKind::SearchDir) => arg.as_bytes().split_at("-L".len()),
        (None, _) => {
            let value_start = arg.as_bytes().find_byte(b'=').map_or(arg.len(), |sign| sign + 1);
            arg.as_bytes().split_at(value_start)
        }
    };

    let as_text = Arg::text(OsStr::from_bytes(&[prefix, value].concat()));
    let mut reads = Reads::only_arguments();
    typed.args.push(match kind {
        OptionKind::SelfContained => as_text,
        OptionKind::SearchDir => {
            let prefix = if prefix.is_empty() { "" } else { "-L" };
            Arg::SearchDir { prefix, directory: path_from(value).into() }
        }
        OptionKind::File => {
            let artifact = plan.add_file(path_from(value));
            Arg::Input { prefix: OsStr::from_bytes(prefix).into(), artifact }
        }
        OptionKind::ForLlvm => {
            reads = reads_of_llvm_option(value);
            as_text
        }
        OptionKind::Unknown => {
            reads = Reads::Unknown(format!("{} may read or write other files", arg.display()));
            as_text
        }
    });
    typed.reads = typed.reads.clone().and(reads);
}

fn classify(arg: &[u8]) -> OptionKind {
    let option = arg.strip_prefix(b"--").unwrap_or(&arg[1..]).to_str_lossy();
    let name = option.split('=').next().unwrap_or_default();

    if arg.starts_with(b"-L") {
        return OptionKind::SearchDir;
    }
    if name == "mllvm" || name == "plugin-opt" {
        return OptionKind::ForLlvm;
    }
    if FILE_OPTIONS.contains(&name) {
        return OptionKind::File;
    }

    // lld's long options may have one dash, and some of them start with an "l".
    let is_library =
        arg.starts_with(b"-l") && !name.starts_with("lto-") && !name.starts_with("load-");
    if is_library
        || SELF_CONTAINED_LETTERS.contains(&name)
        || SELF_CONTAINED_PREFIXES.iter().any(|prefix| option.starts_with(prefix))
    {
        return OptionKind::SelfContained;
    }
    OptionKind::Unknown
}

/// An image refers to a shared library that has no soname by the path on the command line.
fn is_recorded_by_path(path: &Path) -> bool {
    let bytes = Blob::open(path).unwrap_or_default();
    let is_shared = ElfHeader::parse(&bytes).is_ok_and(|header| !header.is_relocatable());
    is_shared && !Dynamic::parse(&bytes).is_ok_and(|dynamic| dynamic.soname.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use tempfile::TempDir;

    fn typed(args: &[&str], library_dirs: &LibraryDirs) -> LinkerArgs {
        let args: Vec<OsString> = args.iter().map(Into::into).collect();
        let target = Target::new("amdgcn-amd-amdhsa", "gfx90a");
        linker_args(&mut Plan::default(), &args, &target, library_dirs, &Scheduler::fixed(1))
            .unwrap()
    }

    #[test]
    fn a_library_is_read_from_the_first_directory_that_has_it() {
        let directories = [TempDir::new().unwrap(), TempDir::new().unwrap()];
        for directory in &directories {
            std::fs::write(directory.path().join("libk.a"), "!<arch>\n").unwrap();
        }
        let [toolchains, users] = directories.each_ref().map(|dir| dir.path().to_owned());
        let args = ["-L", users.to_str().unwrap(), "-lk"];

        let searched_first = LibraryDirs { first: vec![toolchains.clone()], ..Default::default() };
        let searched_last = LibraryDirs { last: vec![toolchains.clone()], ..Default::default() };

        let reads = typed(&args, &searched_first).reads;
        assert_eq!(reads, Reads::files(vec![toolchains.join("libk.a")]));
        assert_eq!(typed(&args, &searched_last).reads, Reads::files(vec![users.join("libk.a")]));
    }

    #[test]
    fn directories_and_files_are_not_text() {
        let args = ["-L/lib=x", "--version-script=exports", "--dynamic-list", "list", "-zdefs"];
        let typed = typed(&args, &LibraryDirs::default());

        assert_eq!(typed.args[0], Arg::library_dir("/lib=x"));
        assert_eq!(typed.args.iter().filter_map(Arg::artifact).count(), 2);
        assert_eq!(typed.texts().collect::<Vec<_>>(), [&b"--dynamic-list"[..], b"-zdefs"]);
        assert_eq!(typed.reads, Reads::only_arguments());
    }

    #[test]
    fn an_unknown_option_or_a_missing_library_makes_the_reads_unknown() {
        for arg in ["-Map=map", "-load-pass-plugin=p.so", "-plugin-opt=save-temps", "-labsent"] {
            let typed = typed(&[arg], &LibraryDirs::default());

            assert_eq!(typed.args, [Arg::text(arg)]);
            assert!(matches!(typed.reads, Reads::Unknown(_)), "{arg}");
        }
    }
}
