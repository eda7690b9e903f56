//! The host's side of a link, as far as a device link draws on it.

use crate::args::CommandLine;
use crate::format::Magic;
use crate::inputs::{Inputs, Library, Object, ObjectId};
use crate::target::Triple;
use crate::toolchain::Linker;

/// The program that the images become part of.
pub struct HostProgram<'a> {
    pub triple: &'a Triple,
    pub line: &'a CommandLine,
    pub inputs: &'a Inputs,
    /// `None` if only a fat binary is made.
    pub linker: Option<&'a Linker>,
}

impl HostProgram<'_> {
    /// The objects of `library` that have no device code. A fat member's host half defines the
    /// same names as its device half, and launches kernels.
    pub(super) fn plain_members(&self, library: &Library) -> Vec<ObjectId> {
        let mut ids = Vec::new();
        for (id, object) in library.objects.clone().zip(self.members(library)) {
            if object.device.is_none() && matches!(object.magic, Magic::Elf | Magic::Bitcode) {
                ids.push(id);
            }
        }
        ids
    }

    pub(super) fn members(&self, library: &Library) -> &[Object] {
        &self.inputs.objects[library.objects.clone()]
    }
}
