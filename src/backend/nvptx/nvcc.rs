//! The inputs that only nvlink can read: nvcc's PTX and LTO IR, each in a fatbinary of its own.

use crate::backend::{DeviceInput, DeviceLink};
use crate::format::nvidia::{self, EntryKind, host_object};
use crate::graph::{Arg, Artifact, ArtifactId, Plan, Reads};
use crate::toolchain::Cuda;
use anyhow::{Context, Result};
use bstr::ByteSlice;

/// The options of LTO IR that have had all their effect once it is PTX.
const OPTIONS_BEFORE_PTX: [&str; 4] = ["-ftz=", "-prec_div=", "-prec_sqrt=", "-fmad=1"];

/// What a run of nvlink needs for `-dlto`.
#[derive(Clone)]
pub struct NvlinkLto {
    pub args: Vec<Arg>,
    pub reads: Reads,
}

pub fn is_lto_ir(input: &DeviceInput) -> bool {
    let Ok(fatbinary) = nvidia::parse(&input.bytes) else { return false };
    fatbinary.entries.iter().any(|entry| entry.kind == EntryKind::LtoIr)
}

/// Whether nvlink may take an option from `input` and give it to ptxas, as it does `-maxreg`.
pub fn may_steer_ptxas(input: &DeviceInput) -> bool {
    let Ok(fatbinary) = nvidia::parse(&input.bytes) else { return true };
    let ends_at_ptx =
        |option: &[u8]| OPTIONS_BEFORE_PTX.iter().any(|known| option.starts_with_str(known));

    fatbinary.entries.iter().any(|entry| match entry.options() {
        Ok(options) => !options.fields_with(char::is_whitespace).all(ends_at_ptx),
        Err(_) => true,
    })
}

/// Adds the fatbinary `input` to the plan, as an object that nvlink takes it from.
pub fn add_carrier(plan: &mut Plan, input: &DeviceInput, name: String) -> Result<ArtifactId> {
    let carrier = host_object::carrier(&input.bytes).with_context(|| input.origin.clone())?;
    Ok(plan.add_bytes(name, carrier.into(), input.origin.clone()))
}

/// nvlink knows the device runtime by the name of its archive, and leaves it out if it is unused.
pub fn add_device_runtime(plan: &mut Plan, link: &DeviceLink) -> Result<Option<ArtifactId>> {
    let Some(runtime) = &link.optional_device_runtime else { return Ok(None) };
    let members = vec![add_carrier(plan, runtime, link.artifact_name("cudadevrt.o"))?];
    let name = link.artifact_name("libcudadevrt.a");
    Ok(Some(plan.add(Artifact::Archive { name, members, has_index: false })))
}

impl NvlinkLto {
    /// `None` if the link has no LTO IR.
    pub fn of(link: &DeviceLink, cuda: &Cuda) -> Result<Option<Self>> {
        if !link.inputs.iter().any(is_lto_ir) {
            return Ok(None);
        }

        let nvvm = cuda.nvvm()?;
        let reads = Reads::tools(vec![nvvm.library()]);
        let mut args =
            vec![Arg::text("-dlto"), Arg::SearchDir { prefix: "-nvvmpath=", directory: nvvm.0 }];
        if link.optional_device_runtime.is_none() {
            // nvlink would otherwise look for the runtime in order to drop it, and fail.
            args.push(Arg::text("--keep-system-libraries"));
        }
        Ok(Some(Self { args, reads }))
    }
}
