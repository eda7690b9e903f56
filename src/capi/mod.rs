//! The C API, shaped like NVIDIA's nvFatbin. `build-support/include/hipFatbin.h` documents it.
//!
//! Every function checks its pointers for null, and trusts them otherwise as the header says.

#![allow(unsafe_code, non_snake_case)]

mod handle;

use handle::{Handle, Status};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

const MAJOR_VERSION: c_uint = 1;
const MINOR_VERSION: c_uint = 0;

/// No panic may cross into C.
fn guarded(work: impl FnOnce() -> Result<(), Status>) -> Status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => Status::Success,
        Ok(Err(status)) => status,
        Err(_panic) => Status::Internal,
    }
}

unsafe fn with_handle(
    handle: *mut Handle,
    work: impl FnOnce(&mut Handle) -> Result<(), Status>,
) -> Status {
    match unsafe { handle.as_mut() } {
        Some(handle) => guarded(|| work(handle)),
        None => Status::NullPointer,
    }
}

unsafe fn bytes<'a>(code: *const c_void, size: usize) -> Result<&'a [u8], Status> {
    if code.is_null() {
        return Err(Status::NullPointer);
    }
    if size == 0 {
        return Err(Status::EmptyInput);
    }
    if size > isize::MAX as usize {
        return Err(Status::InvalidFatbin);
    }
    Ok(unsafe { std::slice::from_raw_parts(code.cast(), size) })
}

unsafe fn text<'a>(text: *const c_char) -> Result<&'a CStr, Status> {
    if text.is_null() {
        return Err(Status::NullPointer);
    }
    Ok(unsafe { CStr::from_ptr(text) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinCreate(
    handle: *mut *mut Handle,
    options: *const *const c_char,
    count: usize,
) -> Status {
    guarded(|| {
        if handle.is_null() || options.is_null() && count > 0 {
            return Err(Status::NullPointer);
        }
        unsafe { handle.write(std::ptr::null_mut()) };

        let mut new = Handle::default();
        for index in 0..count {
            new.apply(unsafe { text(*options.add(index)) }?)?;
        }
        unsafe { handle.write(Box::into_raw(new.into())) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinDestroy(handle: *mut *mut Handle) -> Status {
    guarded(|| {
        let slot = unsafe { handle.as_mut() }.ok_or(Status::NullPointer)?;
        if slot.is_null() {
            return Err(Status::NullPointer);
        }

        drop(unsafe { Box::from_raw(*slot) });
        *slot = std::ptr::null_mut();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinAddCubin(
    handle: *mut Handle,
    code: *const c_void,
    size: usize,
    arch: *const c_char,
    _identifier: *const c_char,
) -> Status {
    unsafe { with_handle(handle, |handle| handle.add_code_object(bytes(code, size)?, text(arch)?)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinAddSPIRV(
    handle: *mut Handle,
    code: *const c_void,
    size: usize,
    _identifier: *const c_char,
) -> Status {
    unsafe { with_handle(handle, |handle| handle.add_spirv(bytes(code, size)?)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinAddFatbin(
    handle: *mut Handle,
    code: *const c_void,
    size: usize,
) -> Status {
    unsafe { with_handle(handle, |handle| handle.merge(bytes(code, size)?)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinAddReloc(
    handle: *mut Handle,
    code: *const c_void,
    size: usize,
) -> Status {
    unsafe { with_handle(handle, |handle| handle.add_relocatable(bytes(code, size)?)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinRemoveArch(handle: *mut Handle, arch: *const c_char) -> Status {
    unsafe { with_handle(handle, |handle| handle.remove(text(arch).unwrap_or_default())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinSize(handle: *mut Handle, size: *mut usize) -> Status {
    if size.is_null() {
        return Status::NullPointer;
    }
    unsafe {
        with_handle(handle, |handle| {
            size.write(handle.build()?.len());
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinGet(handle: *mut Handle, buffer: *mut c_void) -> Status {
    if buffer.is_null() {
        return Status::NullPointer;
    }
    unsafe {
        with_handle(handle, |handle| {
            let built = handle.built()?;
            buffer.copy_from_nonoverlapping(built.as_ptr().cast(), built.len());
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinVersion(major: *mut c_uint, minor: *mut c_uint) -> Status {
    if major.is_null() || minor.is_null() {
        return Status::NullPointer;
    }
    unsafe {
        major.write(MAJOR_VERSION);
        minor.write(MINOR_VERSION);
    }
    Status::Success
}

/// The result arrives as a plain number, because C may pass any.
#[unsafe(no_mangle)]
extern "C" fn hipFatbinGetErrorString(result: c_int) -> *const c_char {
    Status::describe(result).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipFatbinGetErrorLog(handle: *const Handle) -> *const c_char {
    match unsafe { handle.as_ref() } {
        Some(handle) => handle.log().as_ptr(),
        None => c"".as_ptr(),
    }
}
