//! CPU devices: a shared object, linked against the libraries of the host's line.

use super::draft::Draft;
use super::{Form, Member, Reads, Staged};
use crate::format::Magic;
use crate::inputs::{InputStep, Inputs, Library};
use crate::sys::command::Command;
use crate::sys::{file_name, joined};
use crate::target::Triple;
use crate::toolchain::{Flavor, Linker};
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;

/// The files that start and end every shared object.
struct StartFiles {
    first: [PathBuf; 2],
    last: [PathBuf; 2],
}

pub fn plan(draft: &mut Draft) -> Result<()> {
    let (context, arch) = (draft.context, &draft.target.arch);
    let has_bitcode = draft.has(Magic::Bitcode);
    let mut args: Vec<OsString> = vec!["--no-undefined".into(), "-Bsymbolic".into()];
    args.extend(draft.embeds_bitcode().then(|| "--lto-emit-llvm".into()));
    args.extend(draft.stage_for_linker());
    let user_args = if has_bitcode { draft.lto_linker_args() } else { draft.linker_args.clone() };
    // The user's libraries may need the host's.
    args.extend(user_args.iter().cloned());
    let is_for_host = draft.target.triple == *context.host;
    args.extend(host_libraries(draft, is_for_host)?);

    // Only lld reads bitcode without a plugin.
    let is_bitcode =
        |library: &Library| context.inputs.objects[library.objects.start].magic == Magic::Bitcode;
    let needs_lld = has_bitcode || context.inputs.libraries.iter().any(is_bitcode);
    let lld_for_bitcode = needs_lld.then(|| context.toolchain.llvm.tool("ld.lld").ok()).flatten();
    let linker = (lld_for_bitcode.clone().map(Linker::at))
        .or_else(|| (!has_bitcode).then(|| linker_for_objects(draft)).flatten());
    let is_direct =
        is_for_host && context.host.cpu() == Triple::native().cpu() && !draft.flags.has_unknown;

    let (Some(linker), Some(start_files)) =
        (linker, start_files(context.inputs).filter(|_| is_direct))
    else {
        let mut driver_args = vec!["-shared".into()];
        driver_args.extend((!arch.is_generic()).then(|| format!("-march={arch}").into()));
        driver_args.extend(has_bitcode.then(|| "-flto".into()));
        driver_args.extend(lld_for_bitcode.map(|lld| joined("--ld-path=", lld)));
        return draft.through_clang(&driver_args, &args);
    };
    draft.job.ends_in_lld = linker.flavor_by_name() == Some(Flavor::Lld);
    let command = Command::new(linker.path)
        .args(["-shared", "--eh-frame-hdr", "--hash-style=gnu"])
        // GNU ld allows relocations in read-only sections unasked.
        .args(draft.job.ends_in_lld.then_some("-znotext"))
        .args(has_bitcode.then(|| draft.flags.lto_args(arch.processor())).into_iter().flatten())
        .args(&start_files.first)
        .args(args)
        .args(&start_files.last)
        .output(&draft.job.output);
    draft.job.commands.push(command);
    draft.note_reads(start_files.first.into_iter().chain(start_files.last));
    let directories =
        context.invocation.line.search_dirs.iter().map(|directory| joined("-L", directory));
    draft.note_linker_reads(&user_args.into_iter().chain(directories).collect::<Vec<_>>()).map(drop)
}

/// Upstream's choice is plain `ld`, and the user's flags were written for that. Without such
/// flags, a host link by lld lends its linker where that is faster.
fn linker_for_objects(draft: &Draft) -> Option<Linker> {
    let is_lld = |linker: &&Linker| linker.flavor_by_name() == Some(Flavor::Lld);
    let may_borrow = draft.linker_args.is_empty() && is_faster_with_lld(draft);
    let lent = draft.context.host_linker.filter(|_| may_borrow).filter(is_lld);
    (lent.map(|linker| Linker::at(linker.path.clone())))
        .or_else(|| Linker::search(draft.context.environment, "ld", None).ok())
        .or_else(|| draft.context.toolchain.llvm.tool("ld.lld").ok().map(Linker::at))
}

/// lld needs a quarter of GNU ld's time for an object. But it starts as slowly as GNU ld links
/// 300, and it reads each member of an archive where GNU ld reads the index.
fn is_faster_with_lld(draft: &Draft) -> bool {
    let inputs = draft.context.inputs;
    let members =
        inputs.libraries.iter().flat_map(|library| &inputs.objects[library.objects.clone()]);
    draft.job.objects.len() > 300 + members.filter(|member| member.device.is_none()).count() / 3
}

/// Taken from beside the host's own, which spares asking clang. `None` if the line is not
/// that of an ordinary dynamically linked program or library.
fn start_files(inputs: &Inputs) -> Option<StartFiles> {
    let named = |start: &str| {
        let mut files = inputs.steps.iter().filter_map(|step| match step {
            InputStep::Object(id) => Some(&inputs.objects[*id].file),
            _ => None,
        });
        files.find(|file| file_name(file).starts_with(start))
    };
    let sibling =
        |start, name| Some(named(start)?.with_file_name(name)).filter(|path| path.is_file());
    inputs
        .libraries
        .iter()
        .find(|library| library.is_shared && file_name(&library.path).starts_with("libc.so"))?;
    Some(StartFiles {
        first: [sibling("crti.o", "crti.o")?, sibling("crtbegin", "crtbeginS.o")?],
        last: [sibling("crtbegin", "crtendS.o")?, sibling("crti.o", "crtn.o")?],
    })
}

/// The arguments for the host's libraries, each only as far as device code needs it.
fn host_libraries(draft: &mut Draft, is_for_host: bool) -> Result<Vec<OsString>> {
    let (line, inputs) = (&draft.context.invocation.line, draft.context.inputs);
    let mut args: Vec<OsString> =
        line.search_dirs.iter().map(|directory| joined("-L", directory)).collect();
    args.extend(line.rpaths.iter().flat_map(|rpath| ["-rpath".into(), rpath.clone()]));
    // Another machine's libraries are of no use, but -l may find its own.
    if !is_for_host {
        let names = line.input_args.iter().filter_map(|item| match item {
            crate::args::InputArg::Library(name, _) => Some(joined("-l", name)),
            _ => None,
        });
        return Ok(args.into_iter().chain(names).collect());
    }
    args.extend(line.sysroot.iter().map(|sysroot| joined("--sysroot=", sysroot)));
    args.extend(["--as-needed".into(), "--start-group".into()]);
    for library in &inputs.libraries {
        let members = &inputs.objects[library.objects.clone()];
        if members.iter().any(|member| member.device.is_some()) {
            args.extend(without_fat_members(draft, library)?);
            continue;
        }
        match (library.path.parent(), library.path.file_name()) {
            (Some(directory), Some(name)) if library.is_shared && library.was_searched => {
                let directory = joined("-L", directory);
                args.extend((!args.contains(&directory)).then_some(directory));
                args.push(joined("-l:", name));
            }
            _ => args.push(library.path.clone().into()),
        }
        draft.note_reads(
            std::iter::once(library.path.clone())
                .chain(members.iter().filter_map(|member| member.own_file())),
        );
    }
    args.extend(inputs.missing_libraries.iter().map(|name| joined("-l", name)));
    args.push("--end-group".into());
    if let Some(doubt) = inputs.unreadable_input() {
        draft.job.reads = Reads::Unknown(doubt);
    }
    Ok(args)
}

/// A fat member's host half defines the same names as its device half, and launches kernels.
fn without_fat_members(draft: &mut Draft, library: &Library) -> Result<Option<OsString>> {
    let objects = &draft.context.inputs.objects[library.objects.clone()];
    let plain = objects.iter().filter(|object| {
        object.device.is_none() && matches!(object.magic, Magic::Elf | Magic::Bitcode)
    });
    let member = |object: &crate::inputs::Object| {
        Ok(Member { origin: object.to_string(), bytes: object.blob()?, needs_summary: false })
    };
    let members = plain.map(member).collect::<Result<Vec<_>>>()?;
    if members.is_empty() {
        return Ok(None);
    }
    let path = draft.file(&format!("host{}.a", draft.job.files.len()));
    draft.job.files.push(Staged { path: path.clone(), form: Form::IndexedArchive, members });
    Ok(Some(path.into()))
}
