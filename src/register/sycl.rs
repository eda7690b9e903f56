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

use super::Host;
use super::module::*;
use crate::package::{Package, Part};

const PRIORITY: u16 = 1;
const KIND: u64 = 8;
const IMAGES: &str = ".sycl_offloading.device_images";
const DESCRIPTOR: &str = ".sycl_offloading.descriptor";
const NO_OPTIONS: &str = ".sycl_offloading.options";

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let (data, args) = if host.llvm_version.has_sycl_descriptor() {
        (descriptor(&package.parts), vec![Value::symbol(DESCRIPTOR)])
    } else {
        let start = Data::new(IMAGES, READ_ONLY, [DataField::Pointer(Address::Image(0))]);
        (
            vec![start],
            vec![
                Value::Load(IMAGES.into()),
                Value::Constant(Type::Size, package.contents.len() as i64),
            ],
        )
    };
    let function =
        |name, hook, callee| Function::calling(name, Some(hook), [Call::new(callee, args.clone())]);
    Module {
        image: ImageSection::offloading(".sycl_offloading.data", &package.contents, host),
        table: None,
        data,
        functions: vec![
            function("sycl.descriptor_reg", Hook::Constructor(PRIORITY), "__sycl_register_lib"),
            function("sycl.descriptor_unreg", Hook::Destructor(PRIORITY), "__sycl_unregister_lib"),
        ],
    }
}

fn descriptor(parts: &[Part]) -> Vec<Data> {
    let int = |size, value| DataField::Int { size, value };
    let text = |name: &str, text: &[u8]| {
        Data::new(name, READ_ONLY, [DataField::Text([text, b"\0"].concat())])
    };
    let (mut data, mut images) = (vec![text(NO_OPTIONS, b"")], Vec::new());
    for (index, part) in parts.iter().enumerate() {
        let [triple, table] =
            ["target", "entries"].map(|name| format!(".sycl_offloading.{name}.{index}"));
        let mut entries = Vec::new();
        for (number, kernel) in part.kernels.iter().enumerate() {
            let name = format!("{table}.{number}");
            entries.extend([
                int(8, 0),
                int(2, 1),
                int(2, KIND),
                int(4, 0),
                DataField::Null,
                DataField::symbol(&name),
            ]);
            entries.extend([int(8, 0), int(8, 0), DataField::Null]);
            data.push(text(&name, kernel));
        }
        data.extend([text(&triple, part.triple.as_bytes()), Data::new(&table, READ_ONLY, entries)]);
        images.extend([int(2, 3), int(1, KIND), int(1, part.image_kind.into())]);
        images.extend([&triple, NO_OPTIONS, NO_OPTIONS].map(DataField::symbol));
        images.extend(
            [part.range.start, part.range.end]
                .map(|offset| DataField::Pointer(Address::Image(offset))),
        );
        images.extend([
            DataField::symbol(&table),
            DataField::Pointer(Address::EndOf(table)),
            DataField::Null,
            DataField::Null,
        ]);
    }
    let fields = [
        int(2, 1),
        int(2, parts.len() as u64),
        DataField::symbol(IMAGES),
        DataField::Null,
        DataField::Null,
    ];
    data.extend([Data::new(IMAGES, READ_ONLY, images), Data::new(DESCRIPTOR, READ_ONLY, fields)]);
    data
}
