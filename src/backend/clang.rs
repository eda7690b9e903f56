//! Leaves a device link to clang's driver, as upstream always does. A back end falls back on this
//! when only clang knows what a flag means, or where the target's start files are.

use super::DeviceLink;
use crate::graph::{Arg, ArtifactId, Plan, Reads, ToolRun};
use crate::sys::joined;
use crate::toolchain::{Clang, Llvm, MissingTool};
use std::path::Path;

/// Clang, with the arguments that every target needs. The back end adds its own.
pub fn driver(link: &DeviceLink, llvm: &Llvm) -> Result<ToolRun, MissingTool> {
    let triple = &link.target.triple;
    let report_suffix = format!(".{}.{}.img.", triple.cpu(), link.target.arch);

    let mut clang = ToolRun::new(llvm.tool("clang")?);
    clang.text("--no-default-config");
    clang.dash_o();
    clang.text("-dumpdir");
    clang.text(joined(&link.settings.host_output, report_suffix));
    clang.text(format!("--target={}", triple.text()));
    Ok(clang)
}

/// Has clang run `tool` if that is of another installation. Clang would take the first on `PATH`,
/// however old.
pub fn point_at_tool(clang: &mut ToolRun, tool: &Path) {
    let home = |program| Clang::at(program).map(|llvm| llvm.directory);
    if let Some(directory) = home(tool)
        && home(&clang.program).as_ref() != Some(&directory)
    {
        clang.arg(Arg::SearchDir { prefix: "-B", directory });
    }
}

/// Adds the action. `linker_args` go to the linker, and the user's clang flags come last.
pub fn add_link(
    plan: &mut Plan,
    link: &DeviceLink,
    mut clang: ToolRun,
    linker_args: Vec<Arg>,
) -> ArtifactId {
    for arg in linker_args {
        clang.text("-Xlinker");
        clang.arg(arg);
    }
    clang.texts(&link.flags.given);

    let reads = Reads::Unknown("clang may read files that the command does not name".into());
    plan.add_run(clang, reads, link.image_name())
}
