//! AMD GPUs: lld does LTO and makes the code object. The command is that of
//! `amdgpu::Linker::ConstructJob` in clang 22's driver.

use super::{DeviceInput, DeviceLink, PlannedImage, clang, lower};
use crate::format::Magic;
use crate::format::bitcode::Bitcode;
use crate::graph::{Arg, ArtifactId, Plan, Reads, ToolRun};
use crate::target::Target;
use crate::toolchain::Llvm;
use anyhow::Result;
use bstr::ByteSlice;
use std::path::PathBuf;

pub fn link(plan: &mut Plan, mut link: DeviceLink, llvm: &Llvm) -> Result<PlannedImage> {
    let mut objects = lower::add_objects(plan, &link, llvm)?;
    if link.inputs.iter().any(has_buffered_printf) {
        compile_as_one_object(plan, &mut link, &mut objects, llvm)?;
    }

    let mut args = link.pass_objects(plan, objects);
    if uses_thin_lto_cache(&link) {
        args.push(Arg::ThinLtoCache);
    }
    if link.embeds_bitcode() {
        args.push(Arg::text("--lto-emit-llvm"));
    }
    if link.settings.save_temps {
        args.push(Arg::text("--save-temps"));
    }

    let image = if link.flags.needs_clang() {
        link_with_clang(plan, &link, args, llvm)?
    } else {
        link_with_lld(plan, &link, args, llvm)?
    };
    Ok(image.into())
}

pub(super) fn library_dirs(target: &Target, llvm: &Llvm) -> Vec<PathBuf> {
    llvm.library_dirs("ld.lld", &target.triple)
}

fn link_with_lld(
    plan: &mut Plan,
    link: &DeviceLink,
    inputs: Vec<Arg>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut lld = lld_command(link, inputs, llvm)?;
    lld.dash_o();
    Ok(plan.add_run(lld, link.lto_linker_args().reads, link.image_name()))
}

/// lld as clang's driver would run it, without the output.
pub(super) fn lld_command(link: &DeviceLink, inputs: Vec<Arg>, llvm: &Llvm) -> Result<ToolRun> {
    let arch = &link.target.arch;

    let mut lld = ToolRun::new(llvm.tool("ld.lld")?);
    lld.arg(Arg::Threads);
    if !link.settings.allow_undefined {
        lld.text("--no-undefined");
    }
    lld.text("-shared");
    if let Some(count) = link.flags.lto_partitions {
        lld.text(format!("--lto-partitions={count}"));
    }
    lld.texts(link.flags.lto_args(arch.processor()));
    if let Some(level) = link.flags.opt_level {
        lld.text(format!("--lto-CGO{level}"));
    }

    lld.args(inputs);
    lld.args(library_dirs(&link.target, llvm).into_iter().map(Arg::library_dir));
    lld.args(link.lto_linker_args().args);
    let attributes = arch.attributes();
    if !attributes.is_empty() {
        lld.text(format!("-plugin-opt=-mattr={}", attributes.join(",")));
    }
    Ok(lld)
}

fn link_with_clang(
    plan: &mut Plan,
    link: &DeviceLink,
    inputs: Vec<Arg>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let mut driver = clang::driver(link, llvm)?;
    clang::point_at_tool(&mut driver, &llvm.tool("ld.lld")?);
    if !link.target.arch.is_generic() {
        driver.text(format!("-mcpu={}", link.target.arch));
    }
    driver.text("-flto");

    let mut linker_args = vec![Arg::text("--no-undefined")];
    linker_args.extend(inputs);
    linker_args.extend(link.lto_linker_args().args);
    Ok(clang::add_link(plan, link, driver, linker_args))
}

/// Each object that LTO writes has a metadata note with the format strings of `printf`, and AMD's
/// runtime loses kernels if two notes have them. So there must be one partition, and no ThinLTO.
fn compile_as_one_object(
    plan: &mut Plan,
    link: &mut DeviceLink,
    objects: &mut [ArtifactId],
    llvm: &Llvm,
) -> Result<()> {
    // This follows the user's own arguments, and the last one wins.
    link.flags.lto_partitions = None;
    link.linker_args.args.push(Arg::text("--lto-partitions=1"));

    // `opt` writes a module back without its ThinLTO summary.
    for (index, object) in objects.iter_mut().enumerate() {
        if is_thin(&link.inputs[index]) {
            let mut opt = ToolRun::new(llvm.tool("opt")?);
            opt.is_local = true;
            opt.input(*object);
            opt.dash_o();
            let name = link.artifact_name(&format!("{index}.full.bc"));
            *object = plan.add_run(opt, Reads::only_arguments(), name);
        }
    }
    Ok(())
}

fn uses_thin_lto_cache(link: &DeviceLink) -> bool {
    let user_names_a_cache = link.linker_args.texts().any(|arg| arg.contains_str("cache-dir"));
    if !link.settings.has_cache
        || link.embeds_bitcode()
        || link.flags.needs_clang()
        || user_names_a_cache
    {
        return false;
    }

    link.inputs.iter().any(is_thin)
}

pub fn is_thin(input: &DeviceInput) -> bool {
    Bitcode::parse(&input.bytes).and_then(Bitcode::device_module).is_ok_and(|module| module.is_thin)
}

/// Whether the input was compiled with `-mprintf-kind=buffered`, and calls `printf`.
pub(super) fn has_buffered_printf(input: &DeviceInput) -> bool {
    // The module flag is plain text, which spares most links the walk through the metadata.
    if input.format() != Magic::Bitcode || !input.bytes.contains_str("buffered") {
        return false;
    }
    Bitcode::parse(&input.bytes)
        .and_then(|bitcode| bitcode.has_named_metadata("llvm.printf.fmts"))
        .unwrap_or(false)
}
