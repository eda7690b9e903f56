//! AMD GPUs: lld does LTO and makes the code object.

use super::draft::Draft;
use crate::format::bitcode::Bitcode;
use crate::sys::joined;
use crate::target::LlvmVersion;
use anyhow::Result;
use std::ffi::OsString;

/// What clang's driver adds for `-foffload-lto=thin`, and the first LLVM that has each. A GPU
/// cannot call across code objects' modules, so every callee is imported.
const THIN_OPTIONS: [(&str, LlvmVersion); 4] = [
    ("-force-import-all", LlvmVersion(19)),
    ("-avail-extern-to-local", LlvmVersion(19)),
    ("-avail-extern-gv-in-addrspace-to-local=3", LlvmVersion(21)),
    ("-amdgpu-internalize-symbols", LlvmVersion(19)),
];

pub fn plan(draft: &mut Draft) -> Result<()> {
    let thin_cache = prepare_thin_lto(draft)?;
    let arch = &draft.target.arch;
    let user_args = draft.lto_linker_args();
    let mut extra: Vec<OsString> = thin_cache.into_iter().collect();
    extra.extend(draft.embeds_bitcode().then(|| "--lto-emit-llvm".into()));
    extra.extend(draft.options.save_temps.then(|| "--save-temps".into()));
    let inputs = draft.stage_for_linker();

    if draft.flags.has_unknown {
        let processor = (!arch.is_generic()).then(|| format!("-mcpu={arch}").into());
        let driver_args: Vec<_> = processor.into_iter().chain(["-flto".into()]).collect();
        return draft.through_clang(
            &driver_args,
            &[vec!["--no-undefined".into()], inputs, extra, user_args].concat(),
        );
    }

    let lld = draft.llvm_tool("ld.lld")?;
    let libraries =
        draft.context.toolchain.llvm.library_directory(&lld.program, &draft.target.triple);
    let user_args: Vec<_> =
        libraries.map(|directory| joined("-L", directory)).into_iter().chain(user_args).collect();
    let attributes = arch.attributes().join(",");
    let command = (lld.args(["--no-undefined", "-shared"]))
        .args(draft.flags.partitions.map(|count| format!("--lto-partitions={count}")))
        .args(draft.flags.lto_args(arch.processor()))
        .args(draft.flags.level.map(|level| format!("--lto-CGO{level}")))
        .args(inputs.iter().chain(&extra).chain(&user_args))
        .args((!attributes.is_empty()).then(|| format!("-plugin-opt=-mattr={attributes}")))
        .output(&draft.job.output);
    draft.job.commands.push(command);
    draft.job.ends_in_lld = true;
    draft.note_linker_reads(&user_args).map(drop)
}

/// Marks the inputs that an incremental link converts, and returns the argument that turns on
/// lld's ThinLTO cache if that can help.
fn prepare_thin_lto(draft: &mut Draft) -> Result<Option<OsString>> {
    let has_cache =
        draft.options.cache_dir.is_some() && !draft.options.save_temps && !draft.embeds_bitcode();
    let mut is_incremental = draft.options.incremental && !draft.embeds_bitcode();
    // Its local memory is laid out only for the kernels in the same module.
    if is_incremental && has_openmp_runtime(draft) {
        draft.notices.push("a link with OpenMP's device runtime cannot be incremental".into());
        is_incremental = false;
    }
    if !has_cache && !is_incremental {
        return Ok(None);
    }
    let mut has_thin = false;
    for member in &mut draft.members {
        // The linker will say what is wrong with bitcode that we cannot read.
        let Ok(module) = Bitcode::parse(&member.bytes).and_then(Bitcode::device_module) else {
            continue;
        };
        member.needs_summary = is_incremental && !module.is_thin;
        has_thin |= module.is_thin || member.needs_summary;
    }
    if draft.members.iter().any(|member| member.needs_summary) {
        draft.job.converter = Some(draft.llvm_tool("opt")?.program);
        draft.flags.thin = true;
        let options =
            THIN_OPTIONS.iter().filter(|(_, since)| draft.context.selection.llvm_version >= *since);
        draft.flags.llvm_options.extend(options.map(|(option, _)| option.into()));
    }
    let has_own = draft.linker_args.iter().any(|arg| arg.to_string_lossy().contains("cache-dir"));
    draft.job.thin_cache = (has_cache && has_thin && !has_own && !draft.flags.has_unknown)
        .then(|| draft.file("thinlto"));
    Ok(draft.job.thin_cache.as_ref().map(|directory| joined("--thinlto-cache-dir=", directory)))
}

/// Clang 19 and 20 name it on the host's line.
fn has_openmp_runtime(draft: &Draft) -> bool {
    draft.linker_args.iter().any(|arg| arg == "-lompdevice")
        || draft.members.iter().any(|member| member.origin.contains("libomptarget.devicertl.a("))
}
