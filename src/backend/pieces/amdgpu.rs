//! Pieces for AMD GPUs: lld compiles each into an object, and then links the objects.

use super::Division;
use crate::backend::amdgpu::lld_command;
use crate::backend::{DeviceLink, PlannedImage};
use crate::graph::{Arg, ArtifactId, Builtin, Plan, ToolRun};
use crate::toolchain::Llvm;
use anyhow::Result;
use bstr::ByteSlice;

pub fn link(
    plan: &mut Plan,
    link: &DeviceLink,
    division: &Division,
    llvm: &Llvm,
) -> Result<PlannedImage> {
    let objects = division
        .add_pieces(plan, link, |plan, piece, slices| compile(plan, piece, slices, llvm))?;

    let mut args = link.pass_objects(plan, objects);
    if !division.hidden_names.is_empty() {
        let script = version_script(&division.hidden_names).into();
        let artifact =
            plan.add_bytes(link.artifact_name("ver"), script, "<hidden variables>".into());
        args.push(Arg::Input { prefix: "--version-script=".into(), artifact });
    }

    let mut lld = lld_command(link, args, llvm)?;
    lld.is_local = true;
    lld.dash_o();
    Ok(plan.add_run(lld, link.lto_linker_args().reads, link.image_name()).into())
}

fn compile(
    plan: &mut Plan,
    piece: &DeviceLink,
    slices: Vec<ArtifactId>,
    llvm: &Llvm,
) -> Result<ArtifactId> {
    let reads = piece.lto_linker_args().reads;
    let inputs = piece.pass_objects(plan, slices);
    let mut lld = one_thread_of_lld(piece, inputs, llvm)?;

    // LTO hands its partitions to the code generator as bitcode. That reorders each value's uses,
    // and so changes the code. A piece takes the same way, to get the same code.
    if is_partitioned(piece) {
        lld.text("--lto-emit-llvm");
        lld.dash_o();
        let optimised = plan.add_run(lld, reads.clone(), piece.artifact_name("bc"));

        lld = one_thread_of_lld(piece, vec![Arg::input(optimised)], llvm)?;
        lld.text("--lto-newpm-passes=no-op-module");
    }

    // With this option, as in distributed ThinLTO, lld stops once LTO has written its object.
    lld.text("--thinlto-index-only");
    lld.arg(Arg::OutputAfter("--lto-obj-path="));
    lld.dash_o();
    let object = plan.add_run(lld, reads, piece.artifact_name("lto.o"));

    // LTO leaves a function global if the code generator might call it, as it might __atomic_load.
    // The last link would then make one piece call another's copy.
    Ok(plan.add_builtin(Builtin::LocalizeHiddenFunctions, object, piece.artifact_name("o")))
}

fn one_thread_of_lld(piece: &DeviceLink, inputs: Vec<Arg>, llvm: &Llvm) -> Result<ToolRun> {
    let mut lld = lld_command(piece, inputs, llvm)?;
    lld.args.retain(|arg| *arg != Arg::Threads);
    lld.texts(["--threads=1", "--lto-partitions=1"]);
    if piece.settings.save_temps {
        lld.text("--save-temps");
    }
    Ok(lld)
}

/// Whether the whole link would generate code in several partitions. The last request wins.
pub(super) fn is_partitioned(link: &DeviceLink) -> bool {
    let requests = link.linker_args.texts().filter_map(|arg| arg.split_once_str("lto-partitions="));
    match requests.last() {
        Some((_, count)) => count != b"1",
        None => link.flags.lto_partitions.is_some_and(|count| count > 1),
    }
}

/// A quoted name is no pattern.
fn version_script(hidden_names: &[Box<[u8]>]) -> Vec<u8> {
    let mut script = b"{ local:\n".to_vec();
    for name in hidden_names {
        script.extend([b"\"", &name[..], b"\";\n"].concat());
    }
    script.extend(b"};\n");
    script
}
