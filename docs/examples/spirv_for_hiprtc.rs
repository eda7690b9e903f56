//! HIPRTC's route: bitcode becomes size-prefixed SPIR-V, which is lowered for the GPU at hand.
//!
//! `spirv_for_hiprtc kernel.bc >kernel.spv` goes the first half.
//!
//! `spirv_for_hiprtc kernel.bc gfx90a >kernel.hipfb` goes on to a bundle, and registers it with
//! the HIP runtime. It needs `libamdhip64.so` on the library path.

mod hip_runtime;

use anyhow::{Context, Result};
use offlink::{Bundle, Tools};
use std::io::{Write, stdout};

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let bitcode = std::fs::read(args.next().context("name a bitcode file")?)?;
    let tools = Tools::new();

    // When the program is compiled, the GPU is not known yet.
    let module = offlink::size_prefixed(&tools.bitcode_to_spirv(&bitcode)?)?;
    let Some(gpu) = args.next() else { return Ok(stdout().write_all(&module)?) };

    // When it is linked, it is.
    let code_object = tools.spirv_to_code_object(&[&module], &gpu)?;
    let bundle = Bundle::new().add_code_object(&code_object, &gpu)?.to_bytes()?;
    for kernel in hip_runtime::register(&bundle)? {
        eprintln!("registered {}", kernel.demangled());
    }
    Ok(stdout().write_all(&bundle)?)
}
