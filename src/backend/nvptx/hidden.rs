//! Keeps LTO from dropping hidden kernels and variables, such as all kernels of CUB and Thrust.
//!
//! `clang-nvlink-wrapper` takes a hidden symbol for one that nothing outside the image needs, even
//! with `-u`. But CUDA's runtime looks it up by name. LTO keeps whatever any module lists in
//! `llvm.used`, so we add a module that holds only such a list.

use crate::backend::DeviceLink;
use crate::format::{Magic, symbols};
use crate::graph::{ArtifactId, Plan, Reads, ToolRun};
use crate::toolchain::Llvm;
use anyhow::Result;
use std::collections::BTreeSet;

/// Adds the action that makes the module, if the link needs one.
pub fn add_used_list(
    plan: &mut Plan,
    link: &DeviceLink,
    llvm: &Llvm,
) -> Result<Option<ArtifactId>> {
    let names = hidden_registered_names(link);
    if names.is_empty() {
        return Ok(None);
    }
    let text = used_list(&names).into_bytes().into();
    let source = plan.add_bytes(link.artifact_name("used.ll"), text, "<hidden kernels>".into());

    let mut clang = ToolRun::new(llvm.tool("clang")?);
    clang.is_local = true;
    clang.texts(["-cc1", &format!("-triple={}", link.target.triple.text())]);
    clang.texts(["-emit-llvm-bc", "-disable-llvm-passes", "-w"]);
    clang.input(source);
    clang.dash_o();
    Ok(Some(plan.add_run(clang, Reads::only_arguments(), link.artifact_name("used.o"))))
}

fn hidden_registered_names(link: &DeviceLink) -> BTreeSet<&[u8]> {
    let mut names = BTreeSet::new();
    for input in link.inputs.iter().filter(|input| input.format() == Magic::Bitcode) {
        // Bitcode that we cannot read is the wrapper's to report.
        let Ok(Some(symbols)) = symbols::read(&input.bytes) else { continue };
        for symbol in symbols {
            if symbol.is_hidden && symbol.binding.defines() && link.registered.contains(symbol.name)
            {
                names.insert(symbol.name);
            }
        }
    }
    names
}

/// LLVM IR. A declaration need not have the type of the definition that it is linked with.
fn used_list(names: &BTreeSet<&[u8]>) -> String {
    let mut text = String::new();
    let mut elements = Vec::new();
    for name in names {
        let escaped: String = name.iter().map(|byte| format!("\\{byte:02X}")).collect();
        text += &format!("@\"{escaped}\" = external global i8\n");
        elements.push(format!("ptr @\"{escaped}\""));
    }

    let array = format!("[{} x ptr] [{}]", elements.len(), elements.join(", "));
    text + &format!("@llvm.used = appending global {array}, section \"llvm.metadata\"\n")
}
