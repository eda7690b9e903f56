//! What the link for a CPU device takes over from the host's: its libraries, its start files and
//! perhaps its linker.

use super::host_archives::{ArchiveChoice, Replacement};
use super::host_program::HostProgram;
use super::library_search;
use super::reads::file_arg;
use crate::args::InputArg;
use crate::backend::cpu::{HostSupport, StartFiles};
use crate::backend::{DeviceLink, LinkerArgs};
use crate::format::Magic;
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads};
use crate::inputs::{InputStep, Object, ObjectId};
use crate::sys::scheduler::Scheduler;
use crate::sys::{file_name, joined};
use crate::target::Triple;
use crate::toolchain::{Flavor, Linker, Toolchain};
use anyhow::Result;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// lld takes as long to start as GNU ld takes to link this many objects.
const LLD_START_IN_OBJECTS: usize = 300;
/// lld reads each member of an archive where GNU ld reads the index. This many cost it as much as
/// it saves on one object.
const MEMBERS_PER_OBJECT: usize = 3;
/// GNU ld takes as long to copy and hash this many bytes as to link one object.
const BYTES_PER_OBJECT: usize = 32 << 10;

/// Clang names this with `-u`, to link the code that writes a file's profile counters at exit.
const PROFILE_RUNTIME_HOOK: &str = "__llvm_profile_runtime";

/// What is known of an image that leaves symbols for the program to define.
pub struct Borrowing {
    /// The image's other undefined symbols come from these.
    pub shared_libraries: Vec<PathBuf>,
}

impl HostProgram<'_> {
    pub(super) fn support_for(
        &self,
        plan: &mut Plan,
        link: &DeviceLink,
        toolchain: &Toolchain,
        scheduler: &Scheduler,
    ) -> Result<(HostSupport, Option<Borrowing>)> {
        let mut libraries = LinkerArgs::none();
        libraries.args.extend(self.line.search_dirs.iter().map(Arg::library_dir));
        for rpath in &self.line.rpaths {
            libraries.args.extend([Arg::text("-rpath"), Arg::text(rpath)]);
        }
        libraries.may_have_bitcode = self.has_bitcode_library();

        let mut archives = ArchiveChoice::default();
        let mut start_files = None;
        if link.target.triple == *self.triple {
            archives = ArchiveChoice::new(self, link, scheduler)?;
            self.add_libraries(plan, link, &archives, &mut libraries)?;
            if self.triple.cpu() == Triple::native().cpu() {
                start_files = self.start_files();
            }
        } else {
            self.add_library_names(&mut libraries);
        }

        let borrowing = archives.borrows.then(|| self.borrowing(link, &archives));
        let support = HostSupport {
            libraries,
            allow_undefined: archives.borrows,
            build_id: self.line.build_id,
            start_files,
            linker: self.linker_for(link, toolchain),
            warnings: archives.warnings,
        };
        Ok((support, borrowing))
    }

    fn has_bitcode_library(&self) -> bool {
        let mut members = self.inputs.libraries.iter().flat_map(|library| self.members(library));
        members.any(|member| member.device.is_none() && member.magic == Magic::Bitcode)
    }

    fn borrowing(&self, link: &DeviceLink, archives: &ArchiveChoice) -> Borrowing {
        let mut shared_libraries = Vec::new();
        for library in &self.inputs.libraries {
            if library.is_shared {
                shared_libraries.push(library.path.clone());
            }
            if let Some(Replacement::SharedLibrary(path)) = archives.replacement_for(library) {
                shared_libraries.push(path.clone());
            }
        }
        shared_libraries.extend(link.linker_args.shared_libraries.iter().cloned());
        Borrowing { shared_libraries }
    }

    /// Another machine's libraries are of no use to the device, but `-l` may find its own.
    fn add_library_names(&self, libraries: &mut LinkerArgs) {
        for input in &self.line.input_args {
            if let InputArg::Library(name, _) = input {
                libraries.args.push(Arg::Text(joined("-l", name)));
            }
        }
        libraries.reads = Reads::Unknown("the device's libraries are not the host's".into());
    }

    /// Adds the host's libraries, each to be linked only as far as device code needs it.
    fn add_libraries(
        &self,
        plan: &mut Plan,
        link: &DeviceLink,
        archives: &ArchiveChoice,
        libraries: &mut LinkerArgs,
    ) -> Result<()> {
        let args = &mut libraries.args;
        if let Some(sysroot) = &self.line.sysroot {
            args.push(Arg::Text(joined("--sysroot=", sysroot)));
        }
        if self.line.symbols.undefined.iter().any(|name| name == PROFILE_RUNTIME_HOOK.as_bytes()) {
            args.push(Arg::Text(joined("--undefined=", PROFILE_RUNTIME_HOOK)));
        }

        let name = link.artifact_name("whole.a");
        if let Some(archive) = self.add_archive(plan, &archives.whole_members, name)? {
            args.extend([
                Arg::text("--whole-archive"),
                Arg::input(archive),
                Arg::text("--no-whole-archive"),
            ]);
        }

        args.extend([Arg::text("--as-needed"), Arg::text("--start-group")]);
        let mut files_read = Vec::new();
        let mut searched = Vec::new();
        for (index, library) in self.inputs.libraries.iter().enumerate() {
            if let Some(replacement) = archives.replacement_for(library) {
                if let Replacement::SharedLibrary(path) = replacement {
                    add_searched_library(args, path);
                    searched.push(path);
                }
                continue;
            }

            let members = self.members(library);
            if members.iter().any(|member| member.device.is_some()) {
                let name = link.artifact_name(&format!("host{index}.a"));
                let archive = self.add_archive(plan, &self.plain_members(library), name)?;
                args.extend(archive.map(Arg::input));
                continue;
            }

            files_read.extend(members.iter().filter_map(Object::own_file));
            if library.is_shared && library.was_searched {
                add_searched_library(args, &library.path);
                searched.push(&library.path);
                continue;
            }
            let arg = file_arg(plan, OsStr::new(""), &library.path);
            if arg.artifact().is_none() {
                files_read.push(library.path.clone());
            }
            args.push(arg);
        }

        for name in &self.inputs.missing_libraries {
            args.push(Arg::Text(joined("-l", name)));
        }
        args.extend(self.absent_libgcc().map(|path| Arg::input(plan.add_file(path))));
        args.push(Arg::text("--end-group"));

        let mut reads = match self.inputs.unreadable_input() {
            Some(why) => Reads::Unknown(why),
            None => Reads::files(files_read),
        };
        for path in searched {
            let all_args = link.linker_args.args.iter().chain(&libraries.args);
            reads = reads.and(library_search::reads_of_exact_name(path, all_args));
        }
        libraries.reads = reads;
        Ok(())
    }

    /// Adds an archive of the objects `ids`, if there are any.
    fn add_archive(
        &self,
        plan: &mut Plan,
        ids: &[ObjectId],
        name: String,
    ) -> Result<Option<ArtifactId>> {
        if ids.is_empty() {
            return Ok(None);
        }

        let mut members = Vec::new();
        for &id in ids {
            let object = &self.inputs.objects[id];
            let member_name = format!("{name}.{}.o", members.len());
            members.push(plan.add_bytes(member_name, object.blob()?, object.to_string()));
        }
        Ok(Some(plan.add(Artifact::Archive { name, members, has_index: true })))
    }

    /// The compiler's helper functions, if `-nodefaultlibs` has kept them off the command line.
    /// Device code may call some that host code does not.
    fn absent_libgcc(&self) -> Option<PathBuf> {
        let mut libraries = self.inputs.libraries.iter();
        if libraries.any(|library| file_name(&library.path) == "libgcc.a") {
            return None;
        }
        sibling(self.named_object("crtbegin")?, "libgcc.a")
    }

    /// These lie beside the host's own, which spares us asking clang. `None` if the command line
    /// is not that of an ordinary dynamically linked program or library.
    fn start_files(&self) -> Option<StartFiles> {
        let mut shared = self.inputs.libraries.iter().filter(|library| library.is_shared);
        if !shared.any(|library| file_name(&library.path).starts_with("libc.so")) {
            return None;
        }

        let from_libc = self.named_object("crti.o")?;
        let from_compiler = self.named_object("crtbegin")?;
        Some(StartFiles {
            first: vec![sibling(from_libc, "crti.o")?, sibling(from_compiler, "crtbeginS.o")?],
            last: vec![sibling(from_compiler, "crtendS.o")?, sibling(from_libc, "crtn.o")?],
        })
    }

    /// The first object on the command line whose name starts with `prefix`.
    fn named_object(&self, prefix: &str) -> Option<&Path> {
        for step in &self.inputs.steps {
            if let InputStep::Object(id) = step {
                let path = &self.inputs.objects[*id].file;
                if file_name(path).starts_with(prefix) {
                    return Some(path);
                }
            }
        }
        None
    }

    /// Upstream's choice is plain `ld`, and the user's arguments were written for that. Without
    /// such arguments, a host link by lld lends its linker where that is faster.
    fn linker_for(&self, link: &DeviceLink, toolchain: &Toolchain) -> Option<Linker> {
        if let Some(linker) = self.linker
            && link.linker_args.args.is_empty()
            && self.is_faster_with_lld(link)
            && linker.flavor_by_name() == Some(Flavor::Lld)
        {
            return Some(Linker::at(linker.path.clone()));
        }
        toolchain.default_linker()
    }

    fn is_faster_with_lld(&self, link: &DeviceLink) -> bool {
        let members = self.inputs.libraries.iter().flat_map(|library| self.members(library));
        let host_members = members.filter(|member| member.device.is_none()).count();

        let size: usize = link.inputs.iter().map(|input| input.bytes.len()).sum();
        let objects = link.inputs.len() + size / BYTES_PER_OBJECT;
        objects > LLD_START_IN_OBJECTS + host_members / MEMBERS_PER_OBJECT
    }
}

/// An image refers to a library without a soname as it was found, so `-l` must find this one again.
fn add_searched_library(args: &mut Vec<Arg>, path: &Path) {
    let directory = Arg::library_dir(path.parent().unwrap_or(Path::new(".")));
    if !args.contains(&directory) {
        args.push(directory);
    }
    args.push(Arg::Text(joined("-l:", path.file_name().unwrap_or_default())));
}

fn sibling(file: &Path, name: &str) -> Option<PathBuf> {
    Some(file.with_file_name(name)).filter(|path| path.is_file())
}
