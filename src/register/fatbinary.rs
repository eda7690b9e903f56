//! CUDA's and HIP's registration, where `X` is `cuda` or `hip`.
//!
//! ```c
//! struct { int magic, version; void *fatbinary, *unused; } wrapper;
//!
//! constructor:
//!   handle = __XRegisterFatBinary(&wrapper);
//!   for (each entry of this language) __XRegisterFunction, Var, ManagedVar, Surface or Texture;
//!   __cudaRegisterFatBinaryEnd(handle);
//!   for (each managed variable) __cudaInitModule(handle);
//!   atexit(unregister);
//! unregister: __XUnregisterFatBinary(handle);
//! ```
//!
//! An object of HIP's old driver registers its own kernels afterwards. It gets aliases of the fat
//! binary and of the handle, so that the program has one module, and one copy of each variable.
//!
//! The source is `wrapCudaBinary` and `wrapHIPBinary` in LLVM's `OffloadWrapper.cpp`, but CUDA's
//! managed variables follow NVIDIA's `crt/host_runtime.h`.

use super::Host;
use super::module::*;
use super::nvcc::{self, NvccModules};
use crate::format::entry::{self, EntryField, EntryLayout};
use crate::format::{bundle, nvidia};
use crate::inputs::Convention;
use crate::package::Package;
use crate::target::OffloadKind;

const IMAGE: &str = ".fatbin_image";
const WRAPPER: &str = ".fatbin_wrapper";
const WRAPPER_VERSION: u32 = 1;

/// Where a runtime and its tools expect the fat binary, and how they recognise its wrapper.
struct Placement {
    image_section: &'static str,
    image_alignment: u64,
    wrapper_section: &'static str,
    wrapper_magic: u32,
}

const CUDA: Placement = Placement {
    image_section: nvidia::SECTION,
    image_alignment: 8,
    wrapper_section: nvidia::WRAPPER_SECTION,
    wrapper_magic: nvidia::WRAPPER_MAGIC,
};

const HIP: Placement = Placement {
    image_section: bundle::SECTION,
    image_alignment: bundle::ALIGNMENT,
    wrapper_section: ".hipFatBinSegment",
    wrapper_magic: 0x4849_5046,
};

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let kind = package.kind;
    let placement = if kind == OffloadKind::Cuda { CUDA } else { HIP };
    let table = EntrySection::new(kind, host);
    let runtime = Runtime {
        kind,
        kind_number: kind.number(host.llvm_version) as u8,
        layout: &table.layout,
        handle: format!(".{kind}.binary_handle"),
    };

    let image = ImageSection {
        symbol: IMAGE,
        section: placement.image_section,
        alignment: placement.image_alignment,
        is_large: host.has_large_sections,
        contents: &package.contents,
    };
    let nvcc_modules = NvccModules::of(package, host);
    let (version, list) = match &nvcc_modules {
        Some(modules) => (nvcc::WRAPPER_VERSION, modules.list_pointer()),
        None => (WRAPPER_VERSION, DataField::Null),
    };
    let wrapper = [
        DataField::u32(placement.wrapper_magic),
        DataField::u32(version),
        DataField::Pointer(Address::Image(0)),
        list,
    ];
    let data = vec![
        Data::new(WRAPPER, placement.wrapper_section, wrapper),
        Data::new(&runtime.handle, WRITABLE, [DataField::Null]),
    ];

    let aliases = runtime.aliases(host);
    let exit_handler = runtime.exit_handler(!aliases.is_empty());
    let mut constructor = runtime.constructor(&exit_handler.name);
    if let Some(modules) = &nvcc_modules {
        constructor.body.splice(0..0, modules.fill_list());
    }

    let handle = runtime.handle;
    let functions = vec![constructor, exit_handler];
    let mut module =
        Module { image, table: Some(table), data, functions, aliases, imports: Vec::new() };
    if let Some(modules) = &nvcc_modules {
        modules.add_to(&mut module, &handle);
    }
    module
}

/// Makes the calls into one runtime.
struct Runtime<'a> {
    kind: OffloadKind,
    /// What the kind field of this runtime's entries holds.
    kind_number: u8,
    layout: &'a EntryLayout,
    /// The variable for the runtime's handle of the fat binary.
    handle: String,
}

impl Runtime<'_> {
    fn constructor(&self, exit_handler: &str) -> Function {
        let kind = self.kind;
        let mut register =
            Call::new(format!("__{kind}RegisterFatBinary"), [Value::symbol(WRAPPER)]);
        register.result = Some(self.handle.clone());

        let mut body = vec![Statement::Call(register), Statement::ForEachEntry(self.entry_cases())];
        if kind == OffloadKind::Cuda {
            body.push(Statement::Call(self.call("RegisterFatBinaryEnd", [])));

            // CUDA sets a managed variable's pointer only when it loads the module.
            if self.layout.auxiliary.is_some() {
                let load = self.variable_case(entry::MANAGED, self.call("InitModule", []));
                body.push(Statement::ForEachEntry(vec![load]));
            }
        }
        body.push(Statement::Call(Call::at_exit(exit_handler)));

        Function { name: format!(".{kind}.fatbin_reg"), hook: Some(Hook::Constructor(EARLY)), body }
    }

    /// If objects share the handle, the first of their exit handlers unregisters and clears it.
    fn exit_handler(&self, is_handle_shared: bool) -> Function {
        let call = self.call("UnregisterFatBinary", []);
        let statement = if is_handle_shared {
            Statement::CallIfSet { variable: self.handle.clone(), call }
        } else {
            Statement::Call(call)
        };
        Function { name: format!(".{}.fatbin_unreg", self.kind), hook: None, body: vec![statement] }
    }

    /// The symbols that the program's objects expect of this runtime's registration.
    fn aliases(&self, host: &Host) -> Vec<Alias> {
        let mut aliases = Vec::new();
        for convention in &host.conventions {
            if let Convention::HipBundle { fatbin, handle } = convention
                && self.kind == OffloadKind::Hip
            {
                aliases.push(Alias { name: fatbin.clone(), aliasee: IMAGE.into() });
                aliases.push(Alias { name: handle.clone(), aliasee: self.handle.clone() });
            }
        }
        aliases
    }

    /// A case for each kind of entry. A kernel is an entry without a size, whatever its flags.
    fn entry_cases(&self) -> Vec<Case> {
        let has_no_size = Test { bits: self.layout.size.into(), expected: 0 };
        let mut cases = vec![
            self.case(has_no_size, self.register_kernel()),
            self.variable_case(
                entry::GLOBAL,
                self.register_variable("RegisterVar", self.address()),
            ),
        ];

        // LLVM 19's entries lack the pointer through which the host reaches a managed variable.
        if let Some(pointer_slot) = self.layout.auxiliary {
            cases.push(self.variable_case(entry::MANAGED, self.register_managed(pointer_slot)));
        }

        // CUDA 12 has dropped the functions for these two, so naming them would break the link.
        if self.kind == OffloadKind::Hip {
            cases.push(self.variable_case(entry::SURFACE, self.register_surface()));
            cases.push(self.variable_case(entry::TEXTURE, self.register_texture()));
        }
        cases
    }

    fn register_kernel(&self) -> Call {
        let no_thread_limit = Value::int(-1);
        let mut call = self
            .call("RegisterFunction", [self.address(), self.name(), self.name(), no_thread_limit]);
        // No runtime uses the pointers to the thread, block, block size, grid size and warp size.
        call.args.extend([Value::NULL; 5]);
        call
    }

    fn register_variable(&self, function: &str, host_address: Value) -> Call {
        let is_extern = self.flag(entry::EXTERN_BIT);
        let is_constant = self.flag(entry::CONSTANT_BIT);
        let is_global = Value::int(0);
        self.call(
            function,
            [
                host_address,
                self.name(),
                self.name(),
                is_extern,
                self.size(),
                is_constant,
                is_global,
            ],
        )
    }

    /// The two runtimes give this function different parameters.
    fn register_managed(&self, pointer_slot: EntryField) -> Call {
        let pointer_slot = Value::Entry(Type::Pointer, pointer_slot.into());
        if self.kind == OffloadKind::Cuda {
            return self.register_variable("RegisterManagedVar", pointer_slot);
        }

        let initial_value = self.address();
        let alignment = self.data();
        self.call(
            "RegisterManagedVar",
            [pointer_slot, initial_value, self.name(), self.size(), alignment],
        )
    }

    fn register_surface(&self) -> Call {
        let surface_type = self.data();
        let is_extern = self.flag(entry::EXTERN_BIT);
        self.call(
            "RegisterSurface",
            [self.address(), self.name(), self.name(), surface_type, is_extern],
        )
    }

    fn register_texture(&self) -> Call {
        let texture_type = self.data();
        let is_normalized = self.flag(entry::NORMALIZED_BIT);
        let is_extern = self.flag(entry::EXTERN_BIT);
        self.call(
            "RegisterTexture",
            [self.address(), self.name(), self.name(), texture_type, is_normalized, is_extern],
        )
    }

    /// A call of the runtime's `function`, with the handle before `args`.
    fn call(&self, function: &str, args: impl IntoIterator<Item = Value>) -> Call {
        let mut call =
            Call::new(format!("__{}{function}", self.kind), [Value::Load(self.handle.clone())]);
        call.args.extend(args);
        call
    }

    /// The case of this runtime's entries that pass `test`.
    fn case(&self, test: Test, call: Call) -> Case {
        let mut tests = Vec::new();
        if let Some(kind_field) = self.layout.kind {
            tests.push(Test { bits: kind_field.into(), expected: self.kind_number });
        }
        tests.push(test);
        Case { tests, call }
    }

    fn variable_case(&self, variable_kind: u8, call: Call) -> Case {
        let bits = self.flag_bits(0, entry::VARIABLE_KIND_BITS);
        self.case(Test { bits, expected: variable_kind }, call)
    }

    // The parts of the current entry.

    fn address(&self) -> Value {
        Value::Entry(Type::Pointer, self.layout.address.into())
    }

    fn name(&self) -> Value {
        Value::Entry(Type::Pointer, self.layout.name.into())
    }

    fn size(&self) -> Value {
        Value::Entry(Type::Size, self.layout.size.into())
    }

    fn data(&self) -> Value {
        Value::Entry(Type::Int, self.layout.data.into())
    }

    fn flag(&self, bit: u8) -> Value {
        Value::Entry(Type::Int, self.flag_bits(bit, 1))
    }

    fn flag_bits(&self, lowest: u8, count: u8) -> Bits {
        Bits { field: self.layout.flags, part: Some(BitRange { lowest, count }) }
    }
}
