//! Hands a bundle to the HIP runtime, `libamdhip64.so`, as a compiled program does when it starts.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use libloading::Library;
use offlink::Kernel;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

/// What `__hipRegisterFatBinary` takes.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    bundle: *const u8,
    unused: *const c_void,
}

type Handle = *mut c_void;
type Unused = *mut c_void;
type RegisterFatBinary = unsafe extern "C" fn(*const Wrapper) -> Handle;
#[rustfmt::skip]
type RegisterFunction = unsafe extern "C" fn(
    Handle, *const c_void, *const c_char, *const c_char, c_int, Unused, Unused, Unused, Unused, Unused,
);

/// Registers `bundle` and its kernels, and returns those.
///
/// The runtime reads the bundle at a kernel's first launch, so all that it is given is leaked.
pub fn register(bundle: &[u8]) -> Result<Vec<Kernel>> {
    let kernels = offlink::read(bundle)?[0].kernels()?;
    let pages = Box::leak(Box::new(memmap2::MmapMut::map_anon(bundle.len())?));
    pages.copy_from_slice(bundle);
    let magic = u32::from_be_bytes(*b"HIPF");
    let wrapper = Wrapper { magic, version: 1, bundle: pages.as_ptr(), unused: null() };

    // SAFETY: the types are those in the runtime's headers, and the data lives for ever.
    unsafe {
        let runtime = Box::leak(Box::new(Library::new("libamdhip64.so")?));
        let register_fat_binary = runtime.get::<RegisterFatBinary>(b"__hipRegisterFatBinary")?;
        let register_function = runtime.get::<RegisterFunction>(b"__hipRegisterFunction")?;
        let handle = register_fat_binary(Box::leak(wrapper.into()));
        ensure!(!handle.is_null(), "the HIP runtime refused the bundle");
        for kernel in &kernels {
            // Launches name a kernel by a host address; any that is unique will do.
            let (name, none) = (CString::new(&*kernel.name)?.into_raw(), null_mut());
            register_function(handle, name.cast(), name, name, -1, none, none, none, none, none);
        }
    }
    Ok(kernels)
}
