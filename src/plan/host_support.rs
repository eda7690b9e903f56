//! What the link for a CPU device takes over from the host's: its libraries, its start files and
//! perhaps its linker.

use super::reads::file_arg;
use crate::args::{CommandLine, InputArg};
use crate::backend::cpu::{HostSupport, StartFiles};
use crate::backend::{DeviceLink, LinkerArgs};
use crate::format::Magic;
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads};
use crate::inputs::{InputStep, Inputs, Library, Object};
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

/// The program that the images become part of.
pub struct HostProgram<'a> {
    pub triple: &'a Triple,
    pub line: &'a CommandLine,
    pub inputs: &'a Inputs,
    /// `None` if only a fat binary is made.
    pub linker: Option<&'a Linker>,
}

impl HostProgram<'_> {
    pub(super) fn support_for(
        &self,
        plan: &mut Plan,
        link: &DeviceLink,
        toolchain: &Toolchain,
    ) -> Result<HostSupport> {
        let mut libraries = LinkerArgs::none();
        libraries.args.extend(self.line.search_dirs.iter().map(Arg::library_dir));
        for rpath in &self.line.rpaths {
            libraries.args.extend([Arg::text("-rpath"), Arg::text(rpath)]);
        }
        libraries.may_have_bitcode = self.has_bitcode_library();

        let mut start_files = None;
        if link.target.triple == *self.triple {
            self.add_libraries(plan, link, &mut libraries)?;
            if self.triple.cpu() == Triple::native().cpu() {
                start_files = self.start_files();
            }
        } else {
            self.add_library_names(&mut libraries);
        }
        Ok(HostSupport { libraries, start_files, linker: self.linker_for(link, toolchain) })
    }

    fn members(&self, library: &Library) -> &[Object] {
        &self.inputs.objects[library.objects.clone()]
    }

    fn has_bitcode_library(&self) -> bool {
        self.inputs.libraries.iter().any(|library| self.members(library)[0].magic == Magic::Bitcode)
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
        libraries: &mut LinkerArgs,
    ) -> Result<()> {
        let args = &mut libraries.args;
        if let Some(sysroot) = &self.line.sysroot {
            args.push(Arg::Text(joined("--sysroot=", sysroot)));
        }
        args.extend([Arg::text("--as-needed"), Arg::text("--start-group")]);

        let mut files_read = Vec::new();
        for (index, library) in self.inputs.libraries.iter().enumerate() {
            let members = self.members(library);
            if members.iter().any(|member| member.device.is_some()) {
                let name = link.artifact_name(&format!("host{index}.a"));
                args.extend(without_fat_members(plan, members, name)?.map(Arg::input));
                continue;
            }

            files_read.extend(members.iter().filter_map(Object::own_file));
            if library.is_shared && library.was_searched {
                add_searched_library(args, &library.path);
                files_read.push(library.path.clone());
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
        args.push(Arg::text("--end-group"));

        libraries.reads = match self.inputs.unreadable_input() {
            Some(why) => Reads::Unknown(why),
            None => Reads::files(files_read),
        };
        Ok(())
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
        link.inputs.len() > LLD_START_IN_OBJECTS + host_members / MEMBERS_PER_OBJECT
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

/// An archive of the members that have no device code, if there are any. A fat member's host half
/// defines the same names as its device half, and launches kernels.
fn without_fat_members(
    plan: &mut Plan,
    objects: &[Object],
    name: String,
) -> Result<Option<ArtifactId>> {
    let mut members = Vec::new();
    for object in objects {
        if object.device.is_none() && matches!(object.magic, Magic::Elf | Magic::Bitcode) {
            let member_name = format!("{name}.{}.o", members.len());
            members.push(plan.add_bytes(member_name, object.blob()?, object.to_string()));
        }
    }

    if members.is_empty() {
        return Ok(None);
    }
    Ok(Some(plan.add(Artifact::Archive { name, members, has_index: true })))
}

fn sibling(file: &Path, name: &str) -> Option<PathBuf> {
    Some(file.with_file_name(name)).filter(|path| path.is_file())
}
