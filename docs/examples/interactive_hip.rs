//! What an interactive HIP compiler does with each snippet, here a line of standard input:
//! compile it, link a code object, bundle that, and register the bundle with the HIP runtime.
//!
//! `interactive_hip gfx90a` needs `clang` on `PATH` and `libamdhip64.so` on the library path.
//! It saves each bundle as `snippetN.hipfb`.

#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use libloading::Library;
use offlink::{Bundle, Tools};
use std::ffi::{CString, c_char, c_int, c_void};
use std::process::Command;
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

fn main() -> Result<()> {
    let arch = std::env::args().nth(1).context("name a GPU, such as gfx90a")?;
    // SAFETY: loading the HIP runtime asks nothing of its caller.
    let runtime = Box::leak(Box::new(unsafe { Library::new("libamdhip64.so") }?));
    // A snippet may refer to what an earlier one defined.
    let tools = Tools::new().allow_undefined(true);

    for (number, snippet) in std::io::stdin().lines().enumerate() {
        let object = compile(&snippet?, &arch)?;
        let code_object = tools.link_code_object(&[&object], &arch)?;
        let bundle = Bundle::new().add_code_object(&code_object, &arch)?.to_bytes()?;
        std::fs::write(format!("snippet{number}.hipfb"), &bundle)?;
        register(runtime, &bundle)?;
    }
    Ok(())
}

/// A real compiler would do this in its own process.
fn compile(snippet: &str, arch: &str) -> Result<Vec<u8>> {
    let source = tempfile::Builder::new().suffix(".hip").tempfile()?;
    std::fs::write(&source, snippet)?;
    let output = Command::new("clang")
        .args(["-O2", "-c", "--cuda-device-only", "-fgpu-rdc", "--no-gpu-bundle-output"])
        .args(["-nogpuinc", "-nogpulib", "-o", "-", &format!("--offload-arch={arch}")])
        .arg(source.path())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// The runtime reads the bundle at a kernel's first launch, so all that it is given is leaked.
fn register(runtime: &Library, bundle: &[u8]) -> Result<()> {
    let pages = Box::leak(Box::new(memmap2::MmapMut::map_anon(bundle.len())?));
    pages.copy_from_slice(bundle);
    let magic = u32::from_be_bytes(*b"HIPF");
    let wrapper = Wrapper { magic, version: 1, bundle: pages.as_ptr(), unused: null() };
    // SAFETY: the types are those in the runtime's headers, and the data lives for ever.
    unsafe {
        let register_fat_binary = runtime.get::<RegisterFatBinary>(b"__hipRegisterFatBinary")?;
        let register_function = runtime.get::<RegisterFunction>(b"__hipRegisterFunction")?;
        let handle = register_fat_binary(Box::leak(wrapper.into()));
        ensure!(!handle.is_null(), "the HIP runtime refused the bundle");
        for kernel in offlink::read(bundle)?[0].kernels()? {
            // Launches name a kernel by a host address; any that is unique will do.
            let (name, none) = (CString::new(&*kernel.name)?.into_raw(), null_mut());
            register_function(handle, name.cast(), name, name, -1, none, none, none, none, none);
            println!("registered {}", kernel.demangled());
        }
    }
    Ok(())
}
