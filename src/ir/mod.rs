//! Edits LLVM IR, as the text that LLVM's own tools print and read back.
//!
//! HIP code for `amdgcnspirv` needs changes that no LLVM tool makes: before it becomes SPIR-V, and
//! before it becomes code for one GPU. Every edit works on tokens, so a string or a name that looks
//! like IR stays as it is. LLVM then parses and verifies the result.

mod for_spirv;
mod line;
mod module;
mod renumber;
mod retarget;

pub use for_spirv::{SpirvWriter, prepare_for_spirv};
pub use retarget::{Retarget, retarget};

/// A construct for which there is no faithful edit. The text names it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(String);

type Result<T> = std::result::Result<T, Unsupported>;

/// The length that AMD's SPIR-V gives an array of none, since SPIR-V forbids that.
const UNSIZED_ARRAY_LENGTH: &str = "4294967295";

/// The scopes of SPIR-V's atomics, by their numbers.
const SCOPES: [Scope; 5] = [
    Scope { portable: "all_svm_devices", amdgcn: "" },
    Scope { portable: "device", amdgcn: "agent" },
    Scope { portable: "workgroup", amdgcn: "workgroup" },
    Scope { portable: "subgroup", amdgcn: "wavefront" },
    Scope { portable: "singlethread", amdgcn: "singlethread" },
];

/// The names of a scope in IR for `amdgcnspirv` and for `amdgcn`. The empty one is the system's.
struct Scope {
    portable: &'static str,
    amdgcn: &'static str,
}

/// LLVM's orderings, the strongest first, each with its bit of SPIR-V's memory semantics.
const ORDERINGS: [(&str, u32); 4] =
    [("seq_cst", 0x10), ("acq_rel", 0x8), ("release", 0x4), ("acquire", 0x2)];
