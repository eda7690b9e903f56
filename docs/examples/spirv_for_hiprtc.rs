//! Turns bitcode into SPIR-V in HIPRTC's form: `spirv_for_hiprtc kernel.bc >kernel.spv`.

use anyhow::Context;
use std::io::Write;

fn main() -> anyhow::Result<()> {
    let bitcode = std::fs::read(std::env::args_os().nth(1).context("name a bitcode file")?)?;
    let module = offlink::Tools::new().bitcode_to_spirv(&bitcode)?;
    Ok(std::io::stdout().write_all(&offlink::size_prefixed(&module)?)?)
}
