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
//! On a GPU that no linked cubin fits, the driver links the PTX in that list instead.
//!
//! Each module's constructor passes a callback that registers its kernels and variables. nvcc's
//! own object keeps the callbacks until it has the last one. We call each at once, so that a static
//! initialiser can launch a kernel. All use the handle of clang's entries, since a second handle
//! would have its own copy of each variable.

use super::Host;
use super::module::*;
use crate::format::nvidia::host_object::WRAPPER_POINTER_OFFSET;
use crate::inputs::Convention;

const LIST: &str = ".cuda.unlinked_fatbinaries";
const REGISTER_MODULE: &str = ".cuda.register_module";

/// The version of a wrapper that has a list.
pub const WRAPPER_VERSION: u32 = 2;

pub struct NvccModules<'a> {
    modules: Vec<ModuleSymbols<'a>>,
    pointer_size: u64,
}

struct ModuleSymbols<'a> {
    register: &'a str,
    wrapper: &'a str,
}

impl<'a> NvccModules<'a> {
    /// `None` if the program has none.
    pub fn of(host: &Host<'a>) -> Option<Self> {
        let mut modules = Vec::new();
        for &convention in &host.conventions {
            if let Convention::Nvcc { register, wrapper } = convention {
                modules.push(ModuleSymbols { register, wrapper });
            }
        }

        let pointer_size = host.triple.pointer_size() as u64;
        if modules.is_empty() { None } else { Some(Self { modules, pointer_size }) }
    }

    /// The last field of the wrapper.
    pub fn list_pointer(&self) -> DataField {
        DataField::symbol(LIST)
    }

    /// The statements that fill the list. Only the linker knows where each fatbinary will be, and
    /// only the module's wrapper has a name.
    pub fn fill_list(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for (index, module) in self.modules.iter().enumerate() {
            let slot = Value::inside(LIST, index as u64 * self.pointer_size);
            let pointer = Value::inside(module.wrapper, WRAPPER_POINTER_OFFSET);
            let size = Value::Constant(Type::Size, self.pointer_size as i64);
            statements.push(Statement::Call(Call::new("memcpy", [slot, pointer, size])));
        }
        statements
    }

    /// Adds the list, and the function that the modules call. `handle` is a variable's name.
    pub fn add_to(&self, registration: &mut Module, handle: &str) {
        let slots = (0..=self.modules.len()).map(|_| DataField::Null);
        registration.data.push(Data::new(LIST, WRITABLE, slots));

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
