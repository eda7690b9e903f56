//! Finds the cases in which a device linker may read a library that our own search did not find.
//! The cache key would lack that library, so such a link has unknown reads.

use crate::args::CommandLine;
use crate::backend::DeviceInput;
use crate::format::Magic;
use crate::format::bitcode::Bitcode;
use crate::format::elf::{self, ElfHeader};
use crate::graph::{Arg, Reads};
use crate::inputs::{Inputs, Library};
use crate::sys::blob::FileIdentity;
use crate::target::{Family, Target};
use std::path::{Path, PathBuf};

/// What the linker for `target` reads besides `found`, which is what we found for `line`.
pub fn reads_besides(found: &Inputs, line: &CommandLine, target: &Target) -> Reads {
    for library in &found.libraries {
        let may_be_skipped = match target.triple.family() {
            // lld takes the first file of the right name.
            Some(Family::Amdgpu) => false,
            // nvlink goes on past an archive without code for the GPU, and we cannot tell which
            // those are. It has no directories of its own, so it needs a second file to go on to.
            Some(Family::Nvptx) => library.was_searched && has_namesake(library, line),
            // GNU ld, gold and mold go on past another machine's library, perhaps to their own
            // directories.
            _ => is_for_another_cpu(library, found, target),
        };
        if may_be_skipped {
            let path = library.path.display();
            return Reads::Unknown(format!("the linker may skip {path} for another library"));
        }
    }

    for object in &found.objects {
        if object.bytes().is_ok_and(names_libraries) {
            return because_of_pragma(&object.to_string());
        }
    }
    Reads::only_arguments()
}

/// lld links the libraries that an object names with `#pragma comment(lib)`.
pub fn reads_of_images(images: &[DeviceInput]) -> Reads {
    match images.iter().find(|image| names_libraries(&image.bytes)) {
        Some(image) => because_of_pragma(&image.origin),
        None => Reads::only_arguments(),
    }
}

/// What `-l:NAME` among `args` reads, where `NAME` is that of `library` and is meant to find it.
pub fn reads_of_exact_name<'a>(library: &Path, args: impl Iterator<Item = &'a Arg>) -> Reads {
    for arg in args {
        let Arg::SearchDir { directory, .. } = arg else { continue };
        let candidate = in_directory(directory, library);
        if !candidate.is_file() {
            continue;
        }
        if is_same_file(&candidate, library) {
            break;
        }
        let candidate = candidate.display();
        let library = library.display();
        return Reads::Unknown(format!("the linker may take {candidate} in place of {library}"));
    }
    Reads::files(vec![library.into()])
}

fn is_for_another_cpu(library: &Library, found: &Inputs, target: &Target) -> bool {
    // The linkers judge an archive by its first member.
    let first_member = found.objects[library.objects.start].bytes().unwrap_or_default();
    match ElfHeader::parse(first_member) {
        Ok(header) => header.cpu() != Some(target.triple.cpu()),
        Err(_) => false,
    }
}

/// Whether one of the search directories has another file of `library`'s name.
fn has_namesake(library: &Library, line: &CommandLine) -> bool {
    line.search_dirs.iter().any(|directory| {
        let candidate = in_directory(directory, &library.path);
        candidate.is_file() && !is_same_file(&candidate, &library.path)
    })
}

fn in_directory(directory: &Path, file: &Path) -> PathBuf {
    directory.join(file.file_name().unwrap_or_default())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    FileIdentity::of(one) == FileIdentity::of(other)
}

/// A damaged object counts as naming none, since its link will fail.
fn names_libraries(object: &[u8]) -> bool {
    let result = match Magic::of(object) {
        Magic::Elf => elf::has_dependent_libraries(object),
        Magic::Bitcode => Bitcode::parse(object).and_then(|file| file.has_dependent_libraries()),
        _ => Ok(false),
    };
    result.unwrap_or(false)
}

fn because_of_pragma(object: &str) -> Reads {
    Reads::Unknown(format!("{object} names libraries for the linker to search for"))
}
