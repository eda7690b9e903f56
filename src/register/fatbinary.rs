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

use super::Host;
use super::module::*;
use crate::format::entry::{self, EntryLayout};
use crate::format::{bundle, nvidia};
use crate::package::Package;
use crate::target::OffloadKind;

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let (kind, table) = (package.kind, EntrySection::new(package.kind, host));
    let (section, alignment, wrapper_section, magic) = match kind {
        OffloadKind::Cuda => (nvidia::SECTION, 8, ".nvFatBinSegment", 0x4662_43b1),
        _ => (bundle::SECTION, bundle::ALIGNMENT, ".hipFatBinSegment", 0x4849_5046),
    };
    let [handle, register, unregister] =
        ["binary_handle", "fatbin_reg", "fatbin_unreg"].map(|name| format!(".{kind}.{name}"));
    let runtime = Runtime {
        kind,
        number: kind.number(host.llvm_version) as u8,
        layout: &table.layout,
        handle: &handle,
    };

    let first = Call::new(format!("__{kind}RegisterFatBinary"), [Value::symbol(".fatbin_wrapper")]);
    let mut body = vec![
        Statement::Call(Call { result: Some(handle.clone()), ..first }),
        Statement::ForEachEntry(runtime.cases()),
    ];
    if kind == OffloadKind::Cuda {
        body.push(Statement::Call(runtime.call("RegisterFatBinaryEnd", [])));
        // Until the module is loaded, a managed variable's pointer is not set.
        let load = Case {
            tests: runtime.is_variable(entry::MANAGED),
            call: runtime.call("InitModule", []),
        };
        body.extend(table.layout.auxiliary.map(|_| Statement::ForEachEntry(vec![load])));
    }
    body.push(Statement::Call(Call::at_exit(&unregister)));

    let int = |value| DataField::Int { size: 4, value };
    let wrapper = [int(magic), int(1), DataField::Pointer(Address::Image(0)), DataField::Null];
    Module {
        image: ImageSection {
            symbol: ".fatbin_image",
            section,
            alignment,
            is_large: host.has_large_sections,
            contents: &package.contents,
        },
        data: vec![
            Data::new(".fatbin_wrapper", wrapper_section, wrapper),
            Data::new(&handle, ".data", [DataField::Null]),
        ],
        functions: vec![
            Function { name: register, hook: Some(Hook::Constructor(EARLY)), body },
            Function::calling(&unregister, None, [runtime.call("UnregisterFatBinary", [])]),
        ],
        table: Some(table),
    }
}

struct Runtime<'a> {
    kind: OffloadKind,
    number: u8,
    layout: &'a EntryLayout,
    handle: &'a str,
}

impl Runtime<'_> {
    fn call<const N: usize>(&self, name: &str, args: [Value; N]) -> Call {
        Call::new(
            format!("__{}{name}", self.kind),
            [Value::Load(self.handle.into())].into_iter().chain(args),
        )
    }

    fn is_ours(&self, test: (Bits, u8)) -> Vec<(Bits, u8)> {
        self.layout.kind.map(|kind| (kind.into(), self.number)).into_iter().chain([test]).collect()
    }

    fn is_variable(&self, kind: u8) -> Vec<(Bits, u8)> {
        self.is_ours((
            Bits { field: self.layout.flags, part: Some((0, entry::VARIABLE_KIND_BITS)) },
            kind,
        ))
    }

    fn cases(&self) -> Vec<Case> {
        let layout = self.layout;
        let pointer = |field: entry::EntryField| Value::Entry(Type::Pointer, field.into());
        let flag =
            |bit| Value::Entry(Type::Int, Bits { field: layout.flags, part: Some((bit, 1)) });
        let (address, name) = (|| pointer(layout.address), || pointer(layout.name));
        let (size, data) = (
            || Value::Entry(Type::Size, layout.size.into()),
            || Value::Entry(Type::Int, layout.data.into()),
        );
        let (is_extern, is_constant) = (|| flag(entry::EXTERN_BIT), || flag(entry::CONSTANT_BIT));
        let (int, null) = (|value| Value::Constant(Type::Int, value), || Value::NULL);
        let variable = |kind, call| Case { tests: self.is_variable(kind), call };

        let kernel = [address(), name(), name(), int(-1), null(), null(), null(), null(), null()];
        let global = [address(), name(), name(), is_extern(), size(), is_constant(), int(0)];
        let mut cases = vec![
            Case {
                tests: self.is_ours((layout.size.into(), 0)),
                call: self.call("RegisterFunction", kernel),
            },
            variable(entry::GLOBAL, self.call("RegisterVar", global)),
        ];
        // LLVM 19's entries lack the pointer through which the host reaches a managed variable.
        if let Some(slot) = layout.auxiliary.map(pointer) {
            let call = match self.kind {
                OffloadKind::Cuda => self.call(
                    "RegisterManagedVar",
                    [slot, name(), name(), is_extern(), size(), is_constant(), int(0)],
                ),
                _ => self.call("RegisterManagedVar", [slot, address(), name(), size(), data()]),
            };
            cases.push(variable(entry::MANAGED, call));
        }
        // CUDA 12 has dropped both functions, so naming them would break the link.
        if self.kind == OffloadKind::Hip {
            let texture =
                [address(), name(), name(), data(), flag(entry::NORMALIZED_BIT), is_extern()];
            cases.push(variable(
                entry::SURFACE,
                self.call("RegisterSurface", [address(), name(), name(), data(), is_extern()]),
            ));
            cases.push(variable(entry::TEXTURE, self.call("RegisterTexture", texture)));
        }
        cases
    }
}
