//! Reads an object's device code, and decides whether a failure to do so is ours to report.

use crate::container::HostObject;
use crate::format::host::hints_at_device_code;
use crate::inputs::DeviceCode;
use crate::sys::blob::Blob;
use anyhow::Result;

/// Marks an error that must not be left to the host linker, which would not notice it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DamagedDeviceCode(pub anyhow::Error);

pub fn find(object: &Blob) -> Result<Option<Box<DeviceCode>>> {
    let host = HostObject::parse(object)?;
    if !host.concerns_devices() {
        return Ok(None);
    }
    let code = DeviceCode::new(host).map_err(DamagedDeviceCode)?;
    Ok(Some(code.into()))
}

/// Whether passing over `error`, which came of reading `contents`, could lose device code.
pub fn may_be_lost(error: &anyhow::Error, contents: &[u8]) -> bool {
    error.is::<DamagedDeviceCode>() || hints_at_device_code(contents)
}
