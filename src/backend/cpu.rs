//! CPU devices: the image is a shared object, linked against the host program's libraries.

use super::{DeviceLink, LinkerArgs, PlannedImage, clang};
use crate::format::Magic;
use crate::graph::{Arg, ArtifactId, Plan, ToolRun};
use crate::sys::diagnostic::Diagnostic;
use crate::toolchain::{Flavor, Linker, Llvm};
use anyhow::Result;
use std::path::PathBuf;

/// What a CPU device's link takes over from the host's.
pub struct HostSupport {
    pub libraries: LinkerArgs,
    /// The program defines some of the image's symbols.
    pub allow_undefined: bool,
    pub build_id: bool,
    /// `None` if only clang can find them.
    pub start_files: Option<StartFiles>,
    /// The linker to use when no input is bitcode.
    pub linker: Option<Linker>,
    pub warnings: Vec<Diagnostic>,
}

/// The files that start and end every shared object.
pub struct StartFiles {
    pub first: Vec<PathBuf>,
    pub last: Vec<PathBuf>,
}

pub fn link(
    plan: &mut Plan,
    link: &DeviceLink,
    host: HostSupport,
    llvm: &Llvm,
) -> Result<PlannedImage> {
    let has_bitcode = link.has_input(Magic::Bitcode);
    let user = if has_bitcode { link.lto_linker_args() } else { link.linker_args.clone() };

    let mut args = Vec::new();
    if !host.allow_undefined {
        args.push(Arg::text("--no-undefined"));
    }
    args.push(Arg::text("-Bsymbolic"));
    if host.build_id {
        args.push(Arg::text("--build-id"));
    }
    if link.embeds_bitcode() {
        args.push(Arg::text("--lto-emit-llvm"));
    }
    let objects = link.add_inputs(plan, "o");
    args.extend(link.pass_objects(plan, objects));
    // The user's libraries may need the host's, so they go first.
    args.extend(user.args);
    args.extend(host.libraries.args);

    // Only lld reads bitcode without a plugin.
    let mut lld = None;
    if has_bitcode || host.libraries.may_have_bitcode {
        lld = llvm.tool("ld.lld").ok();
    }
    let linker = match &lld {
        Some(lld) => Some(Linker::at(lld.clone())),
        None if has_bitcode => None,
        None => host.linker,
    };

    let image = if let Some(linker) = linker
        && let Some(start_files) = host.start_files
        && !link.flags.needs_clang()
    {
        let run = linker_run(plan, link, linker, start_files, args);
        let reads = user.reads.and(host.libraries.reads);
        plan.add_run(run, reads, link.image_name())
    } else {
        link_with_clang(plan, link, lld, args, llvm)?
    };
    Ok(PlannedImage { warnings: host.warnings, ..image.into() })
}

/// The command that clang's `gnutools::Linker` would make, as far as an image needs it.
fn linker_run(
    plan: &mut Plan,
    link: &DeviceLink,
    linker: Linker,
    start_files: StartFiles,
    args: Vec<Arg>,
) -> ToolRun {
    let is_lld = linker.flavor_by_name() == Some(Flavor::Lld);

    let mut run = ToolRun::new(linker.path);
    if is_lld {
        run.arg(Arg::Threads);
    }
    run.texts(["-shared", "--eh-frame-hdr", "--hash-style=gnu"]);
    if is_lld {
        // GNU ld allows relocations in read-only sections unasked.
        run.text("-znotext");
    }
    if link.has_input(Magic::Bitcode) {
        run.texts(link.flags.lto_args(link.target.arch.processor()));
    }

    for path in start_files.first {
        run.input(plan.add_file(path));
    }
    run.args(args);
    for path in start_files.last {
        run.input(plan.add_file(path));
    }
    run.dash_o();
    run
}

fn link_with_clang(
    plan: &mut Plan,
    link: &DeviceLink,
    lld: Option<PathBuf>,
    linker_args: Vec<Arg>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut driver = clang::driver(link, llvm)?;
    driver.text("-shared");
    if !link.target.arch.is_generic() {
        driver.text(format!("-march={}", link.target.arch));
    }
    if link.has_input(Magic::Bitcode) {
        driver.text("-flto");
    }
    if let Some(lld) = lld {
        driver.arg(Arg::Input { prefix: "--ld-path=".into(), artifact: plan.add_file(lld) });
    }
    Ok(clang::add_link(plan, link, driver, linker_args))
}
