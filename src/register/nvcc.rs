//! What nvcc's modules need of CUDA's registration. It takes the place of `nvcc -dlink`'s object.
//!
//! ```c
//! void *unlinked[MODULES + 1];        // the wrapper points at this, and has version 2
//!
//! before the fat binary is registered:
//!   unlinked[i] = __fatbinwrap<ID>.fatbinary;
//! __cudaRegisterLinkedBinary<ID>(callback):
//!   callback(handle);
//!   __cudaRegisterFatBinaryEnd(handle);
//! ```
//!
//! On a GPU that no linked cubin fits, the driver links the PTX in that list instead. The PTX
//! that LTO makes of clang's bitcode is listed too, unless it is the whole program's.
//!
//! Each module's constructor passes a callback that registers its kernels and variables. nvcc's
//! own object keeps the callbacks until it has the last one. We call each at once, so that a static
//! initialiser can launch a kernel. All use the handle of clang's entries, since a second handle
//! would have its own copy of each variable.

use super::Host;
use super::module::*;
use crate::format::nvidia::{self, host_object::WRAPPER_POINTER_OFFSET};
use crate::inputs::Convention;
use crate::package::Package;
use crate::target::OffloadKind;

const LIST: &str = ".cuda.unlinked_fatbinaries";
const REGISTER_MODULE: &str = ".cuda.register_module";

/// The version of a wrapper that has a list.
pub const WRAPPER_VERSION: u32 = 2;

pub struct NvccModules<'a> {
    modules: Vec<ModuleSymbols<'a>>,
    /// Fat binaries of our own for the list: the PTX that LTO has made.
    ptx_parts: &'a [Vec<u8>],
    pointer_size: u64,
}

struct ModuleSymbols<'a> {
    register: &'a str,
    wrapper: &'a str,
}

impl<'a> NvccModules<'a> {
    /// `None` if the list would be empty.
    pub fn of(package: &'a Package, host: &Host<'a>) -> Option<Self> {
        let mut modules = Vec::new();
        for &convention in &host.conventions {
            if let Convention::Nvcc { register, wrapper } = convention {
                modules.push(ModuleSymbols { register, wrapper });
            }
        }

        let ptx_parts = &package.unlinked;
        if package.kind != OffloadKind::Cuda || (modules.is_empty() && ptx_parts.is_empty()) {
            return None;
        }
        Some(Self { modules, ptx_parts, pointer_size: host.triple.pointer_size() as u64 })
    }

    /// The last field of the wrapper.
    pub fn list_pointer(&self) -> DataField {
        DataField::symbol(LIST)
    }

    /// The statements that fill the list. Only the linker knows where each fatbinary will be, and
    /// only the module's wrapper has a name.
    pub fn fill_list(&self) -> Vec<Statement> {
        let mut wrappers: Vec<_> = (0..self.ptx_parts.len()).map(part_wrapper).collect();
        wrappers.extend(self.modules.iter().map(|module| module.wrapper.into()));

        let mut statements = Vec::new();
        for (index, wrapper) in wrappers.iter().enumerate() {
            let slot = Value::inside(LIST, index as u64 * self.pointer_size);
            let pointer = Value::inside(wrapper, WRAPPER_POINTER_OFFSET);
            let size = Value::Constant(Type::Size, self.pointer_size as i64);
            statements.push(Statement::Call(Call::new("memcpy", [slot, pointer, size])));
        }
        statements
    }

    /// Adds the list, and the function that the modules call. `handle` is a variable's name.
    pub fn add_to(&self, registration: &mut Module, handle: &str) {
        let slots = (0..=self.ptx_parts.len() + self.modules.len()).map(|_| DataField::Null);
        registration.data.push(Data::new(LIST, WRITABLE, slots));
        for (index, part) in self.ptx_parts.iter().enumerate() {
            registration.data.extend(part_data(index, part));
        }

        let handle = Value::Load(handle.into());
        let body = vec![
            Statement::CallParameter(handle.clone()),
            Statement::Call(Call::new("__cudaRegisterFatBinaryEnd", [handle])),
        ];
        registration.functions.push(Function { name: REGISTER_MODULE.into(), hook: None, body });

        for module in &self.modules {
            let alias = Alias { name: module.register.into(), aliasee: REGISTER_MODULE.into() };
            registration.aliases.push(alias);
            registration.imports.push(module.wrapper.into());
        }
    }
}

fn part_wrapper(index: usize) -> String {
    format!(".cuda.ptx_wrapper.{index}")
}

/// A part is laid out as a module's fatbinary is, so that tools which follow wrappers find it.
fn part_data(index: usize, fatbinary: &[u8]) -> [Data; 2] {
    let name = format!(".cuda.ptx.{index}");
    let wrapper = [
        DataField::u32(nvidia::WRAPPER_MAGIC),
        DataField::u32(1),
        DataField::symbol(&name),
        DataField::Null,
    ];
    [
        Data::new(&name, nvidia::RELOCATABLE_SECTION, [DataField::Text(fatbinary.into())]),
        Data::new(&part_wrapper(index), nvidia::WRAPPER_SECTION, wrapper),
    ]
}
