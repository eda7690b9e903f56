//! NVIDIA GPUs: `nvlink` for cubins, and LLVM's wrapper around it wherever there is bitcode.

use super::draft::Draft;
use crate::format::Magic;
use crate::format::bitcode::Bitcode;
use crate::sys::command::{Command, ResponseStyle};
use crate::sys::joined;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::Path;

/// Starts of arguments that only `clang-nvlink-wrapper` understands.
const FOR_LTO: [&str; 4] = ["-plugin", "--plugin", "--lto", "-mllvm"];

pub fn plan(draft: &mut Draft) -> Result<()> {
    if draft.target.arch.is_generic() {
        bail!("{} names no architecture, and nvlink needs one", draft.members[0].origin);
    }
    let (nvlink, llvm) =
        (draft.context.toolchain.cuda.tool("nvlink"), &draft.context.toolchain.llvm);
    let wrapper = llvm.tool("clang-nvlink-wrapper");
    let libraries = wrapper.iter().flat_map(|wrapper| {
        let general =
            wrapper.canonicalize().ok().and_then(|real| Some(real.ancestors().nth(2)?.join("lib")));
        llvm.library_directory(wrapper, &draft.target.triple).into_iter().chain(general)
    });
    let directories: Vec<_> = libraries.map(|directory| joined("-L", directory)).collect();
    let user_inputs =
        draft.note_linker_reads(&[draft.lto_linker_args(), directories.clone()].concat())?;
    let needs_lto = !draft.has_only(Magic::Elf)
        || user_inputs.first_problem().is_some()
        || user_inputs
            .objects
            .iter()
            .any(|object| object.magic == Magic::Bitcode || object.device.is_some())
        || draft
            .linker_args
            .iter()
            .any(|arg| FOR_LTO.iter().any(|start| arg.to_string_lossy().starts_with(start)));
    if !needs_lto {
        let (cubins, user_args) = (draft.stage_files(|_| "cubin"), draft.linker_args.clone());
        let command = link_cubins(draft, &nvlink?).args(cubins).args(user_args);
        draft.job.commands.push(command);
        return Ok(());
    }

    let (embeds_bitcode, is_all_bitcode) = (draft.embeds_bitcode(), draft.has_only(Magic::Bitcode));
    let modules = draft
        .members
        .iter()
        .filter_map(|member| Bitcode::parse(&member.bytes).ok()?.device_module().ok());
    let ptx_version = modules.filter_map(|module| module.ptx_version).max();
    let mut args: Vec<OsString> =
        draft.stage_files(|_| "o").into_iter().map(OsString::from).collect();
    args.extend(draft.lto_linker_args());
    args.extend(embeds_bitcode.then(|| "--lto-emit-llvm".into()));
    // LLVM's tools find NVIDIA's on PATH, whatever --cuda-path says.
    let cuda_bin = nvlink.as_ref().ok().and_then(|nvlink| nvlink.parent()).map(Path::to_owned);
    let cuda_path = draft.options.cuda_path.iter().map(|root| joined("--cuda-path=", root));
    let arch = draft.target.arch.to_string();

    if draft.flags.has_unknown {
        draft.through_clang(
            &cuda_path.chain([joined("-march=", arch)]).collect::<Vec<_>>(),
            &args,
        )?;
        draft.job.commands.iter_mut().for_each(|clang| clang.extra_path = cuda_bin.clone());
        return Ok(());
    }
    let lto = (Command { extra_path: cuda_bin, ..Command::new(wrapper?) }.args(["-arch", &arch]))
        .args(cuda_path.chain(args).chain(directories))
        .args(draft.flags.lto_args(&arch))
        .args(ptx_version.map(|version| format!("--plugin-opt=-mattr=+ptx{version}")))
        .args(debug_flag(draft));
    if embeds_bitcode {
        draft.job.commands.push(lto.output(&draft.job.output));
        return Ok(());
    }
    let (nvlink, ptxas) = (nvlink?, draft.context.toolchain.cuda.tool("ptxas")?);
    if draft.flags.ptxas_args.is_empty() || !is_all_bitcode {
        draft.job.commands.push(lto.output(&draft.job.output));
        [nvlink, ptxas].into_iter().for_each(|tool| draft.note_tool(tool));
        return Ok(());
    }
    // The wrapper has no way to pass arguments to ptxas, so it stops at PTX.
    let (ptx, cubin) = (draft.file("s"), draft.file("cubin"));
    let assemble = (Command::new(ptxas).args(["-m64", "-c", "-arch", &arch]))
        .arg(format!("-O{}", draft.flags.level.unwrap_or(3)))
        .args(&draft.flags.ptxas_args)
        .arg(&ptx)
        .output(&cubin);
    let link = link_cubins(draft, &nvlink).arg(cubin);
    draft.job.commands.extend([lto.arg("--lto-emit-asm").output(&ptx), assemble, link]);
    Ok(())
}

fn link_cubins(draft: &Draft, nvlink: &Path) -> Command {
    (Command::new(nvlink).response_style(ResponseStyle::Nvidia).output(&draft.job.output))
        .args(["-arch", draft.target.arch.processor()])
        .args(debug_flag(draft))
}

/// Like clang: NVIDIA's tools cannot debug optimised code.
fn debug_flag(draft: &Draft) -> Option<&'static str> {
    (draft.flags.debug && draft.flags.level.unwrap_or(0) == 0).then_some("-g")
}
