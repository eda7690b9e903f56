//! NVIDIA GPUs: `nvlink` for cubins, and LLVM's `clang-nvlink-wrapper` around it wherever there is
//! bitcode. The latter's command is that of `NVPTX::Linker::ConstructJob` in clang 22's driver.

use super::{DeviceLink, LibraryDirs, PlannedImage, clang};
use crate::format::Magic;
use crate::format::bitcode::Bitcode;
use crate::graph::{Arg, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::command::ResponseStyle;
use crate::target::Target;
use crate::toolchain::{Clang, Cuda, Llvm, Toolchain};
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

const LTO_WRAPPER: &str = "clang-nvlink-wrapper";
/// How the arguments start that only the LTO wrapper understands.
const LTO_ONLY_PREFIXES: [&str; 4] = ["-plugin", "--plugin", "--lto", "-mllvm"];

/// A linked image that goes into a fat binary.
pub struct Cubin<'a> {
    pub target: &'a Target,
    pub image: ArtifactId,
}

pub fn link(plan: &mut Plan, link: &DeviceLink, toolchain: &Toolchain) -> Result<PlannedImage> {
    if link.target.arch.is_generic() {
        bail!("{} names no architecture, and nvlink needs one", link.inputs[0].origin);
    }

    let image = if !needs_lto(link) {
        link_cubins(plan, link, &toolchain.cuda)?
    } else if link.flags.needs_clang() {
        link_with_clang(plan, link, toolchain)?
    } else {
        link_with_lto(plan, link, toolchain)?
    };
    Ok(image.into())
}

/// Adds the action that puts `cubins` into the one fat binary that the CUDA runtime registers.
pub fn add_fatbinary(plan: &mut Plan, cubins: &[Cubin], cuda: &Cuda) -> Result<ArtifactId> {
    let is_64_bit = cubins.iter().all(|cubin| cubin.target.triple.pointer_size() == 8);

    let mut fatbinary = nvidia_tool(cuda.tool("fatbinary")?);
    fatbinary.is_local = true;
    fatbinary.text(if is_64_bit { "-64" } else { "-32" });
    fatbinary.text("--create");
    fatbinary.arg(Arg::Output);
    for cubin in cubins {
        let number = cubin.target.arch.processor().trim_start_matches("sm_");
        let prefix = format!("--image3=kind=elf,sm={number},file=").into();
        fatbinary.arg(Arg::Input { prefix, artifact: cubin.image });
    }
    Ok(plan.add_run(fatbinary, Reads::only_arguments(), "fatbin".into()))
}

pub(super) fn library_dirs(target: &Target, llvm: &Llvm) -> LibraryDirs {
    let mut first = llvm.environment().directories_in("LIBRARY_PATH");
    for directory in &mut first {
        if directory.as_os_str().is_empty() {
            directory.push(".");
        }
    }
    first.extend(llvm.library_dirs(LTO_WRAPPER, &target.triple));

    let last = Vec::from_iter(llvm.library_owners(LTO_WRAPPER).first().map(Clang::lib_dir));
    LibraryDirs { first, last, is_static_only: true }
}

fn needs_lto(link: &DeviceLink) -> bool {
    let has_lto_argument = link.linker_args.texts().any(is_lto_only);
    !link.has_only(Magic::Elf) || link.linker_args.may_have_bitcode || has_lto_argument
}

fn is_lto_only(arg: &[u8]) -> bool {
    LTO_ONLY_PREFIXES.iter().any(|prefix| arg.starts_with(prefix.as_bytes()))
}

fn link_cubins(plan: &mut Plan, link: &DeviceLink, cuda: &Cuda) -> Result<ArtifactId> {
    let mut nvlink = nvlink(link, cuda)?;
    nvlink.inputs(link.add_inputs(plan, "cubin"));
    nvlink.args(link.linker_args.args.clone());
    Ok(plan.add_run(nvlink, link.linker_args.reads.clone(), link.image_name()))
}

fn link_with_clang(
    plan: &mut Plan,
    link: &DeviceLink,
    toolchain: &Toolchain,
) -> Result<ArtifactId> {
    let mut driver = clang::driver(link, &toolchain.llvm)?;
    point_at_cuda(&mut driver, &toolchain.cuda);
    driver.text(format!("-march={}", link.target.arch));

    let linker_args = lto_inputs(plan, link);
    Ok(clang::add_link(plan, link, driver, linker_args))
}

fn link_with_lto(plan: &mut Plan, link: &DeviceLink, toolchain: &Toolchain) -> Result<ArtifactId> {
    let cuda = &toolchain.cuda;
    let arch = link.target.arch.to_string();
    let reads = link.lto_linker_args().reads;

    let mut wrapper = ToolRun::new(toolchain.llvm.tool(LTO_WRAPPER)?);
    wrapper.texts(["-arch", &arch]);
    point_at_cuda(&mut wrapper, cuda);
    wrapper.args(lto_inputs(plan, link));
    wrapper.args(library_dirs(&link.target, &toolchain.llvm).around(Vec::new()));
    wrapper.texts(link.flags.lto_args(&arch));
    if let Some(version) = ptx_version(link) {
        wrapper.text(format!("--plugin-opt=-mattr=+ptx{version}"));
    }
    if wants_debug_info(link) {
        wrapper.text("-g");
    }

    if link.embeds_bitcode() {
        wrapper.dash_o();
        return Ok(plan.add_run(wrapper, reads, link.image_name()));
    }
    // The wrapper has no way to pass arguments to ptxas, so it must stop at PTX if there are any.
    if !link.flags.ptxas_args.is_empty() && link.has_only(Magic::Bitcode) {
        wrapper.text("--lto-emit-asm");
        wrapper.dash_o();
        let ptx = plan.add_run(wrapper, reads, link.artifact_name("s"));
        return assemble_and_link(plan, link, ptx, cuda);
    }

    wrapper.dash_o();
    let started_by_wrapper = Reads::tools(vec![cuda.tool("nvlink")?, cuda.tool("ptxas")?]);
    Ok(plan.add_run(wrapper, reads.and(started_by_wrapper), link.image_name()))
}

fn assemble_and_link(
    plan: &mut Plan,
    link: &DeviceLink,
    ptx: ArtifactId,
    cuda: &Cuda,
) -> Result<ArtifactId> {
    let mut nvlink = nvlink(link, cuda)?;

    let mut ptxas = nvidia_tool(cuda.tool("ptxas")?);
    ptxas.texts(["-m64", "-c", "-arch", link.target.arch.processor()]);
    ptxas.text(format!("-O{}", link.flags.opt_level.unwrap_or(3)));
    ptxas.texts(&link.flags.ptxas_args);
    ptxas.input(ptx);
    ptxas.dash_o();
    let cubin = plan.add_run(ptxas, Reads::only_arguments(), link.artifact_name("cubin"));

    nvlink.input(cubin);
    Ok(plan.add_run(nvlink, Reads::only_arguments(), link.image_name()))
}

/// The images and the user's arguments, for the LTO wrapper.
fn lto_inputs(plan: &mut Plan, link: &DeviceLink) -> Vec<Arg> {
    let mut args: Vec<Arg> = link.add_inputs(plan, "o").into_iter().map(Arg::input).collect();
    args.extend(link.lto_linker_args().args);
    if link.embeds_bitcode() {
        args.push(Arg::text("--lto-emit-llvm"));
    }
    args
}

/// `nvlink`, without its inputs.
fn nvlink(link: &DeviceLink, cuda: &Cuda) -> Result<ToolRun> {
    let mut nvlink = nvidia_tool(cuda.tool("nvlink")?);
    nvlink.dash_o();
    nvlink.texts(["-arch", link.target.arch.processor()]);
    if wants_debug_info(link) {
        nvlink.text("-g");
    }
    Ok(nvlink)
}

fn nvidia_tool(program: PathBuf) -> ToolRun {
    ToolRun { response_style: ResponseStyle::Nvidia, ..ToolRun::new(program) }
}

/// Makes one of LLVM's tools use our CUDA toolkit. It looks on `PATH`, whatever `--cuda-path` says.
fn point_at_cuda(run: &mut ToolRun, cuda: &Cuda) {
    if let Ok(nvlink) = cuda.tool("nvlink") {
        run.extra_path = nvlink.parent().map(Path::to_owned);
    }
    if let Some(toolkit) = &cuda.chosen {
        run.arg(Arg::SearchDir { prefix: "--cuda-path=", directory: toolkit.clone() });
    }
}

/// The newest PTX version that any input was compiled for.
fn ptx_version(link: &DeviceLink) -> Option<u32> {
    let mut newest = None;
    for input in &link.inputs {
        if let Ok(module) = Bitcode::parse(&input.bytes).and_then(Bitcode::device_module) {
            newest = newest.max(module.ptx_version);
        }
    }
    newest
}

/// NVIDIA's tools cannot debug optimised code, so clang passes `-g` on only at `-O0`.
fn wants_debug_info(link: &DeviceLink) -> bool {
    link.flags.debug && link.flags.opt_level.unwrap_or(0) == 0
}
