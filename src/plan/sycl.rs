//! SYCL: `clang-sycl-linker` links the bitcode and writes offload binaries.

use super::Reads;
use super::draft::Draft;
use anyhow::Result;

pub fn plan(draft: &mut Draft) -> Result<()> {
    let command = (draft.llvm_tool("clang-sycl-linker")?.args(draft.stage_files(|_| "bc")))
        .arg(format!("-triple={}", draft.target.triple.text()))
        .arg(format!("-arch={}", draft.target.arch))
        .args(&draft.linker_args)
        .output(&draft.job.output);
    draft.job.commands.push(command);
    if !draft.linker_args.is_empty() || !draft.target.arch.is_generic() {
        draft.job.reads =
            Reads::Unknown("clang-sycl-linker may use device libraries and other compilers".into());
    }
    Ok(())
}
