//! What an interactive HIP compiler does with each snippet, here a line of standard input:
//! compile it, link a code object, bundle that, and register the bundle with the HIP runtime.
//!
//! `interactive_hip gfx90a` needs `clang` on `PATH` and `libamdhip64.so` on the library path.
//! It saves each bundle as `snippetN.hipfb`.

mod hip_runtime;

use anyhow::{Context, Result, ensure};
use offlink::{Bundle, Tools};
use std::process::Command;

fn main() -> Result<()> {
    let arch = std::env::args().nth(1).context("name a GPU, such as gfx90a")?;
    // A snippet may refer to what an earlier one defined.
    let tools = Tools::new().allow_undefined(true);

    for (number, snippet) in std::io::stdin().lines().enumerate() {
        let object = compile(&snippet?, &arch)?;
        let code_object = tools.link_code_object(&[&object], &arch)?;
        let bundle = Bundle::new().add_code_object(&code_object, &arch)?.to_bytes()?;
        std::fs::write(format!("snippet{number}.hipfb"), &bundle)?;
        for kernel in hip_runtime::register(&bundle)? {
            println!("registered {}", kernel.demangled());
        }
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
