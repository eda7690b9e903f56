//! SYCL's registration. The runtime's two functions kept their names when they changed.
//!
//! ```c
//! // LLVM 22
//! struct { u16 version; u8 kind, format; char *triple, *compile_options, *link_options;
//!          void *start, *end; entry *first, *stop; void *unused[2]; } images[N];
//! struct { u16 version, count; void *images, *unused[2]; } descriptor;
//! __sycl_register_lib(&descriptor);
//!
//! // LLVM 23
//! __sycl_register_lib(offload_binaries, size);
//! ```
//!
//! The source is `wrapSYCLBinaries` in LLVM's `OffloadWrapper.cpp`.

use super::Host;
use super::module::*;
use crate::format::offload;
use crate::package::{Package, Part};

const PRIORITY: u16 = 1;
const OFFLOAD_KIND: u8 = 8;
const DESCRIPTOR_VERSION: u16 = 1;
const IMAGE_VERSION: u16 = 3;
const ENTRY_VERSION: u16 = 1;

const IMAGE: &str = ".sycl_offloading.data";
const IMAGES: &str = ".sycl_offloading.device_images";
const DESCRIPTOR: &str = ".sycl_offloading.descriptor";
const NO_OPTIONS: &str = ".sycl_offloading.options";
const REGISTER: &str = "sycl.descriptor_reg";
const UNREGISTER: &str = "sycl.descriptor_unreg";

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let mut image = ImageSection::offloading(IMAGE, &package.contents, host);
    if host.is_relocatable {
        image.section = offload::SYCL_SECTION;
    }
    // A device link of host code alone gives an object that needs no runtime.
    if package.parts.is_empty() {
        return Module {
            image,
            table: None,
            data: Vec::new(),
            functions: Vec::new(),
            aliases: Vec::new(),
            imports: Vec::new(),
        };
    }

    let mut data = Vec::new();
    let mut args = Vec::new();
    if host.llvm_version.has_sycl_descriptor() {
        add_descriptor(&mut data, &package.parts);
        args.push(Value::symbol(DESCRIPTOR));
    } else {
        data.push(Data::new(IMAGES, READ_ONLY, [DataField::Pointer(Address::Image(0))]));
        args.push(Value::Load(IMAGES.into()));
        args.push(Value::Constant(Type::Size, package.contents.len() as i64));
    }

    let register = Call::new("__sycl_register_lib", args.clone());
    let unregister = Call::new("__sycl_unregister_lib", args);
    Module {
        image,
        table: None,
        data,
        functions: vec![
            Function::calling(REGISTER, Some(Hook::Constructor(PRIORITY)), [register]),
            Function::calling(UNREGISTER, Some(Hook::Destructor(PRIORITY)), [unregister]),
        ],
        aliases: Vec::new(),
        imports: Vec::new(),
    }
}

/// Adds LLVM 22's descriptor, and all that it points to.
fn add_descriptor(data: &mut Vec<Data>, parts: &[Part]) {
    data.push(Data::c_string(NO_OPTIONS, b""));

    let mut images = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let triple = format!(".sycl_offloading.target.{index}");
        let table = format!(".sycl_offloading.entries.{index}");

        let mut entries = Vec::new();
        for (number, kernel) in part.kernels.iter().enumerate() {
            let name = format!("{table}.{number}");
            data.push(Data::c_string(&name, kernel));
            entries.extend(kernel_entry(&name));
        }
        data.push(Data::c_string(&triple, part.triple.as_bytes()));
        data.push(Data::new(&table, READ_ONLY, entries));

        images.extend(image(part, &triple, &table));
    }
    data.push(Data::new(IMAGES, READ_ONLY, images));

    let descriptor = [
        DataField::u16(DESCRIPTOR_VERSION),
        DataField::u16(parts.len() as u16),
        DataField::symbol(IMAGES),
        DataField::Null, // The first host entry.
        DataField::Null, // The end of the host entries.
    ];
    data.push(Data::new(DESCRIPTOR, READ_ONLY, descriptor));
}

/// One element of `images`, given the symbols of its triple and of its entries.
fn image(part: &Part, triple: &str, table: &str) -> Vec<DataField> {
    vec![
        DataField::u16(IMAGE_VERSION),
        DataField::u8(OFFLOAD_KIND),
        DataField::u8(part.image_kind),
        DataField::symbol(triple),
        DataField::symbol(NO_OPTIONS), // For the compiler.
        DataField::symbol(NO_OPTIONS), // For the linker.
        DataField::Pointer(Address::Image(part.range.start)),
        DataField::Pointer(Address::Image(part.range.end)),
        DataField::symbol(table),
        DataField::Pointer(Address::EndOf(table.into())),
        DataField::Null, // The first property set.
        DataField::Null, // The end of the property sets.
    ]
}

/// An offload entry that has nothing but a name, given the symbol of that name.
fn kernel_entry(name: &str) -> Vec<DataField> {
    vec![
        DataField::u64(0), // Reserved.
        DataField::u16(ENTRY_VERSION),
        DataField::u16(OFFLOAD_KIND.into()),
        DataField::u32(0), // The flags.
        DataField::Null,   // The address.
        DataField::symbol(name),
        DataField::u64(0), // The size.
        DataField::u64(0), // The data.
        DataField::Null,   // The auxiliary address.
    ]
}
