//! Decides which images the chosen GPUs need.

use crate::target::Arch;

/// Whether code for `arch` is what a user means who names `gpu`. Generic code may run there too,
/// but is no sign that the file was built for that GPU.
pub fn is_built_for(arch: &Arch, gpu: &Arch) -> bool {
    arch.is_generic() == gpu.is_generic() && arch.may_run_on(gpu)
}
