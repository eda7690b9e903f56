//! NVIDIA GPUs. LTO turns the bitcode into PTX, ptxas turns that into a cubin, and nvlink links it
//! with the other cubins. nvcc's PTX and LTO IR go straight to nvlink, which compiles them.
//!
//! Clang's driver leaves all three steps to LLVM's `clang-nvlink-wrapper`, which cannot pass an
//! argument to ptxas. So each is an action here, and the wrapper does only the LTO. The commands
//! follow `NVPTX::Linker::ConstructJob` and `ClangNVLinkWrapper.cpp` of LLVM 22.

mod args;
mod bitcode;
mod fatbinary;
mod hidden;
mod nvcc;
pub mod pieces;
mod symptoms;

pub use fatbinary::{CubinCompression, CudaImage, add_fatbinary, add_ptx_parts};

use super::flags::reads_of_llvm_options;
use super::{DeviceInput, DeviceLink, ForwardPtx, LibraryDirs, PlannedImage, clang};
use crate::format::Magic;
use crate::graph::{Arg, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::command::ResponseStyle;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::joined;
use crate::target::Target;
use crate::toolchain::{Clang, Cuda, Llvm, Toolchain};
use anyhow::{Result, bail};
use args::SharedArgs;
use bitcode::BitcodeFacts;
use nvcc::NvlinkLto;
use std::path::{Path, PathBuf};

const LTO_WRAPPER: &str = "clang-nvlink-wrapper";
/// The level at which the wrapper runs ptxas unless it is told of one.
const DEFAULT_PTXAS_LEVEL: u8 = 3;

/// One target's link, and what all of its steps need to know.
#[derive(Clone)]
struct Steps<'a> {
    link: &'a DeviceLink,
    toolchain: &'a Toolchain<'a>,
    /// The artifact of each of the link's inputs.
    objects: Vec<ArtifactId>,
    /// A module that makes LTO keep the hidden kernels and variables, if there are any.
    used_list: Option<ArtifactId>,
    device_runtime: Option<ArtifactId>,
    nvlink_lto: Option<NvlinkLto>,
    args: SharedArgs,
    bitcode: BitcodeFacts,
}

pub fn link(plan: &mut Plan, link: &DeviceLink, toolchain: &Toolchain) -> Result<PlannedImage> {
    if link.target.arch.is_generic() {
        bail!("{} names no architecture, and nvlink needs one", link.inputs[0].origin);
    }

    let steps = Steps {
        link,
        toolchain,
        objects: add_objects(plan, link)?,
        used_list: hidden::add_used_list(plan, link, &toolchain.llvm)?,
        device_runtime: nvcc::add_device_runtime(plan, link)?,
        nvlink_lto: NvlinkLto::of(link, &toolchain.cuda)?,
        args: SharedArgs::of(&link.linker_args.args),
        bitcode: BitcodeFacts::of(link),
    };

    let mut planned = if steps.needs_llvm_to_link()? {
        let image = if link.flags.needs_clang() {
            steps.leave_to_clang(plan)?
        } else {
            steps.leave_to_wrapper(plan)?
        };
        PlannedImage { warnings: steps.unapplied_ptxas_args(), ..image.into() }
    } else if link.wants_ptx && link.inputs.iter().all(nvcc::is_lto_ir) {
        steps.add_lto_ir_with_ptx(plan)?
    } else {
        steps.add_each(plan)?
    };
    planned.warnings.splice(0..0, steps.unapplied_opt_level());
    Ok(planned)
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
    LibraryDirs { first, last, is_static_only: true, sysroot: None }
}

/// nvlink tells a cubin by its extension.
fn add_objects(plan: &mut Plan, link: &DeviceLink) -> Result<Vec<ArtifactId>> {
    let mut objects = Vec::new();
    for (index, input) in link.inputs.iter().enumerate() {
        objects.push(match input.format() {
            Magic::Bitcode => link.add_input(plan, index, "o"),
            Magic::NvidiaFatbinary => nvcc::add_carrier(plan, input, link.input_name(index, "o"))?,
            _ => link.add_input(plan, index, "cubin"),
        });
    }
    Ok(objects)
}

impl Steps<'_> {
    fn add_each(&self, plan: &mut Plan) -> Result<PlannedImage> {
        let link = self.link;
        let mut cubins = Vec::new();
        let mut forward_ptx = ForwardPtx::None;
        if link.has_input(Magic::Bitcode) {
            let ptx = self.add_lto(plan)?;
            cubins.push(self.add_ptxas(plan, ptx)?);
            if link.wants_ptx {
                let is_whole = link.inputs.iter().all(|input| input.format() == Magic::Bitcode);
                forward_ptx =
                    if is_whole { ForwardPtx::Whole(ptx) } else { ForwardPtx::Parts(vec![ptx]) };
            }
        }
        for (input, &object) in link.inputs.iter().zip(&self.objects) {
            if input.format() != Magic::Bitcode {
                cubins.push(object);
            }
        }

        let image = self.add_nvlink(plan, &cubins)?;
        Ok(PlannedImage { ptx: forward_ptx, ..image.into() })
    }

    /// nvlink writes either the PTX that its LTO makes or the cubin. As a rule ptxas can make that
    /// very cubin of the PTX, which spares a second LTO.
    fn add_lto_ir_with_ptx(&self, plan: &mut Plan) -> Result<PlannedImage> {
        let link = self.link;
        let mut nvlink = self.nvlink(&self.objects)?;
        nvlink.text("-emit-ptx");
        let ptx = plan.add_run(nvlink, self.nvlink_reads(), link.artifact_name("ptx"));
        let forward_ptx = ForwardPtx::Whole(ptx);

        let Some(ptxas) = self.ptxas_in_place_of_nvlink() else {
            let image = self.add_nvlink(plan, &self.objects)?;
            return Ok(PlannedImage { ptx: forward_ptx, ..image.into() });
        };

        // If the PTX needs other code, such as the device runtime, this fails and nvlink links it.
        let mut ptxas = nvidia_tool(ptxas);
        ptxas.texts(["-m64", "-arch", link.target.arch.processor()]);
        ptxas.input(ptx);
        ptxas.dash_o();
        let image = plan.add_run(ptxas, Reads::only_arguments(), link.image_name());
        Ok(PlannedImage { ptx: forward_ptx, is_tentative: true, ..image.into() })
    }

    /// The ptxas of nvlink's own toolkit, unless nvlink would compile the PTX in a way of its own.
    fn ptxas_in_place_of_nvlink(&self) -> Option<PathBuf> {
        let link = self.link;
        if link.has_failed_in_parts
            || self.is_debug()
            || self.is_verbose()
            || !self.args.nvlink.is_empty()
            || link.inputs.iter().any(nvcc::may_steer_ptxas)
        {
            return None;
        }

        let nvlink = self.toolchain.cuda.tool("nvlink").ok()?;
        let ptxas = self.toolchain.cuda.tool("ptxas").ok()?;
        (ptxas.parent() == nvlink.parent()).then_some(ptxas)
    }

    /// The wrapper is also given the cubins, so that it keeps the functions that they call.
    fn add_lto(&self, plan: &mut Plan) -> Result<ArtifactId> {
        let mut wrapper = self.wrapper(self.args.lto.clone())?;
        wrapper.text("--lto-emit-asm");
        wrapper.dash_o();
        let reads = self.link.lto_linker_args().reads;
        Ok(plan.add_run(wrapper, reads, self.link.artifact_name("s")))
    }

    fn add_ptxas(&self, plan: &mut Plan, ptx: ArtifactId) -> Result<ArtifactId> {
        let link = self.link;
        let mut ptxas = nvidia_tool(self.toolchain.cuda.tool("ptxas")?);
        ptxas.texts(["-m64", "-c", "-arch", link.target.arch.processor()]);
        if self.is_debug() {
            ptxas.texts(["-O0", "-g"]);
        } else {
            ptxas.text(format!("-O{}", self.opt_level().unwrap_or(DEFAULT_PTXAS_LEVEL)));
        }
        if self.is_verbose() {
            ptxas.text("-v");
        }
        ptxas.texts(&link.flags.ptxas_args);
        ptxas.input(ptx);
        ptxas.dash_o();

        let reads = reads_of_llvm_options(&link.flags.ptxas_args);
        Ok(plan.add_run(ptxas, reads, link.artifact_name("cubin")))
    }

    fn add_nvlink(&self, plan: &mut Plan, cubins: &[ArtifactId]) -> Result<ArtifactId> {
        let nvlink = self.nvlink(cubins)?;
        Ok(plan.add_run(nvlink, self.nvlink_reads(), self.link.image_name()))
    }

    fn nvlink(&self, cubins: &[ArtifactId]) -> Result<ToolRun> {
        let link = self.link;
        let mut nvlink = nvidia_tool(self.toolchain.cuda.tool("nvlink")?);
        nvlink.symptoms = symptoms::of_nvlink(link, &nvlink.program);
        nvlink.dash_o();
        nvlink.texts(["-arch", link.target.arch.processor()]);
        if self.is_debug() {
            nvlink.text("-g");
        }
        if self.is_verbose() {
            nvlink.text("-v");
        }
        if let Some(lto) = &self.nvlink_lto {
            nvlink.args(lto.args.clone());
        }
        nvlink.inputs(cubins.iter().copied());
        nvlink.inputs(self.device_runtime);
        if !self.args.nvlink.is_empty() {
            nvlink.args(self.library_dirs().around(self.args.nvlink.clone()));
        }
        Ok(nvlink)
    }

    fn nvlink_reads(&self) -> Reads {
        let reads = self.link.linker_args.reads.clone();
        match &self.nvlink_lto {
            Some(lto) => reads.and(lto.reads.clone()),
            None => reads,
        }
    }

    /// Whether the link must be left to clang or to its wrapper, as a whole.
    fn needs_llvm_to_link(&self) -> Result<bool> {
        let link = self.link;
        if !link.flags.needs_clang() && !self.needs_whole_wrapper() {
            return Ok(false);
        }

        let mut inputs = link.inputs.iter().chain(&link.optional_device_runtime);
        let Some(input) = inputs.find(|input| input.format() == Magic::NvidiaFatbinary) else {
            return Ok(true);
        };
        if link.has_input(Magic::Bitcode) || self.args.steers_wrapper {
            bail!(
                "ThinLTO or a device flag leaves this link to {LTO_WRAPPER}, which cannot read \
                 the PTX or LTO IR of {}; compile that file to a cubin",
                input.origin
            );
        }
        // Clang's flags have no effect on nvcc's code.
        Ok(false)
    }

    /// Whether the link is one that cannot be cut at a single PTX file. So is one with a library
    /// that we could not read, which the wrapper will either understand or report.
    fn needs_whole_wrapper(&self) -> bool {
        self.link.embeds_bitcode()
            || self.bitcode.has_thin_module
            || self.args.steers_wrapper
            || self.link.linker_args.may_have_bitcode
    }

    fn leave_to_wrapper(&self, plan: &mut Plan) -> Result<ArtifactId> {
        let Self { link, toolchain: Toolchain { cuda, .. }, .. } = self;
        let mut reads = link.lto_linker_args().reads;

        let mut wrapper = self.wrapper(link.linker_args.args.clone())?;
        if link.embeds_bitcode() {
            wrapper.text("--lto-emit-llvm");
        } else {
            reads = reads.and(tools_started_by_wrapper(cuda)?);
        }
        wrapper.dash_o();
        Ok(plan.add_run(wrapper, reads, link.image_name()))
    }

    fn leave_to_clang(&self, plan: &mut Plan) -> Result<ArtifactId> {
        let Self { link, toolchain: Toolchain { llvm, cuda }, .. } = self;

        let mut driver = clang::driver(link, llvm)?;
        clang::point_at_tool(&mut driver, &llvm.tool(LTO_WRAPPER)?);
        point_at_cuda(&mut driver, cuda);
        driver.text(format!("-march={}", link.target.arch));

        let mut linker_args: Vec<Arg> = self.objects.iter().copied().map(Arg::input).collect();
        linker_args.extend(self.used_list.map(Arg::input));
        linker_args.extend(link.lto_linker_args().args);
        if link.embeds_bitcode() {
            linker_args.push(Arg::text("--lto-emit-llvm"));
        }
        if self.bitcode.debug_origin.is_some() {
            linker_args.push(Arg::text("-g"));
        }
        if link.settings.save_temps {
            linker_args.push(Arg::text("--save-temps"));
        }
        Ok(clang::add_link(plan, link, driver, linker_args))
    }

    /// The wrapper as clang's driver would run it, without the output.
    fn wrapper(&self, mut user_args: Vec<Arg>) -> Result<ToolRun> {
        let link = self.link;
        let arch = link.target.arch.to_string();
        for option in &link.flags.llvm_options {
            user_args.push(Arg::Text(joined("-plugin-opt=", option)));
        }

        let mut wrapper = ToolRun::new(self.toolchain.llvm.tool(LTO_WRAPPER)?);
        wrapper.texts(["-arch", &arch]);
        point_at_cuda(&mut wrapper, &self.toolchain.cuda);
        for (index, &object) in self.objects.iter().enumerate() {
            // Only nvlink reads nvcc's PTX and LTO IR. The link of a piece has no inputs of its own.
            let format = link.inputs.get(index).map(DeviceInput::format);
            if format != Some(Magic::NvidiaFatbinary) {
                wrapper.input(object);
            }
        }
        wrapper.inputs(self.used_list);
        wrapper.args(self.library_dirs().around(user_args));
        wrapper.text(format!("-plugin-opt=mcpu={arch}"));
        if let Some(level) = self.opt_level() {
            wrapper.text(format!("-plugin-opt=O{level}"));
        }
        if link.flags.thin_lto {
            wrapper.text("-plugin-opt=thinlto");
        }
        if let Some(version) = self.bitcode.ptx_version {
            wrapper.text(format!("--plugin-opt=-mattr=+ptx{version}"));
        }
        // Only LLVM 20 has to be told to run the constructors of global variables.
        if Clang::at(&wrapper.program).is_some_and(|llvm| llvm.major == Some(20)) {
            wrapper.texts(["-mllvm", "--nvptx-lower-global-ctor-dtor"]);
        }

        if self.is_debug() {
            wrapper.text("-g");
        }
        if link.flags.verbose {
            wrapper.text("-v");
        }
        if link.settings.save_temps {
            wrapper.text("--save-temps");
        }
        Ok(wrapper)
    }

    fn library_dirs(&self) -> LibraryDirs {
        library_dirs(&self.link.target, &self.toolchain.llvm)
    }

    /// The driver passes `-O` on only with `-flto`. Without it the program's code is compiled
    /// already, and the bitcode is that of libraries, which are always optimised.
    fn opt_level(&self) -> Option<u8> {
        if self.link.flags.lto { self.link.flags.opt_level } else { None }
    }

    /// NVIDIA's tools cannot debug optimised code, so the driver passes `-g` on only at `-O0`.
    /// And ptxas refuses to optimise PTX with debug information, whatever the link's flags are.
    fn is_debug(&self) -> bool {
        let flags = &self.link.flags;
        self.args.debug
            || self.bitcode.debug_origin.is_some()
            || (flags.debug && flags.opt_level.unwrap_or(0) == 0)
    }

    fn unapplied_opt_level(&self) -> Option<Diagnostic> {
        let origin = self.bitcode.debug_origin.as_ref()?;
        let level = self.link.flags.opt_level.filter(|&level| level > 0)?;
        if self.args.debug || self.link.embeds_bitcode() {
            return None;
        }
        Some(Diagnostic::warning(format!(
            "-O{level} is not applied to ptxas for {}, because {origin} has debug information",
            self.link.target
        )))
    }

    fn is_verbose(&self) -> bool {
        self.link.flags.verbose || self.args.verbose
    }

    /// For a link whose ptxas we do not run. Without bitcode there is none, and the arguments had
    /// their effect when the cubins were compiled.
    fn unapplied_ptxas_args(&self) -> Vec<Diagnostic> {
        let link = self.link;
        if !link.has_input(Magic::Bitcode) {
            return Vec::new();
        }
        let flags = link.flags.ptxas_args.iter().map(|arg| joined("-Xcuda-ptxas ", arg));
        link.unapplied(&flags.collect::<Vec<_>>())
    }
}

/// The wrapper looks on `PATH`, where [`point_at_cuda`] puts nvlink's directory first.
fn tools_started_by_wrapper(cuda: &Cuda) -> Result<Reads> {
    let nvlink = cuda.tool("nvlink")?;
    let mut ptxas = nvlink.with_file_name("ptxas");
    if !ptxas.is_file() {
        ptxas = cuda.tool("ptxas")?;
    }
    Ok(Reads::tools(vec![nvlink, ptxas]))
}

fn nvidia_tool(program: PathBuf) -> ToolRun {
    ToolRun { response_style: ResponseStyle::Nvidia, ..ToolRun::new(program) }
}

/// Makes one of LLVM's tools use our CUDA toolkit. It looks on `PATH`, whatever `--cuda-path` says.
fn point_at_cuda(run: &mut ToolRun, cuda: &Cuda) {
    if let Ok(nvlink) = cuda.tool("nvlink")
        && nvlink != Path::new("nvlink")
    {
        run.extra_path = nvlink.parent().map(Path::to_owned);
    }
    if let Some(toolkit) = &cuda.chosen {
        run.arg(Arg::SearchDir { prefix: "--cuda-path=", directory: toolkit.clone() });
    }
}
