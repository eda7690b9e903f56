//! Reads an object's device code, and decides whether a failure to do so is ours to report.

use crate::container::HostObject;
use crate::format::Magic;
use crate::format::host::hints_at_device_code;
use crate::inputs::{DeviceCode, Object};
use crate::sys::blob::Blob;
use anyhow::Result;

/// Marks an error that must not be left to the host linker, which would not notice it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DamagedDeviceCode(pub anyhow::Error);

/// Notes in `object` what its `contents` hold for devices.
pub fn read(object: &mut Object, contents: &Blob) -> Result<()> {
    let host = HostObject::parse(contents)?;
    if !host.concerns_devices() {
        return Ok(());
    }

    if matches!(object.magic, Magic::Bundle | Magic::CompressedBundle) {
        object.magic = Magic::of(&host.host_code);
        object.unbundled = Some(host.host_code.clone());
    }
    object.device = Some(DeviceCode::new(host).map_err(DamagedDeviceCode)?.into());
    Ok(())
}

/// Whether passing over `error`, which came of reading `contents`, could lose device code.
pub fn may_be_lost(error: &anyhow::Error, contents: &[u8]) -> bool {
    error.is::<DamagedDeviceCode>() || hints_at_device_code(contents)
}
