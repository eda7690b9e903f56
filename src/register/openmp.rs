//! OpenMP's registration. The runtime walks the entries itself.
//!
//! ```c
//! struct { void *start, *end; entry *first, *stop; } images[N];
//! struct { int count; void *images; entry *first, *stop; } descriptor;
//!
//! constructor: __tgt_register_lib(&descriptor); atexit(unregister);
//! unregister:  __tgt_unregister_lib(&descriptor);
//! ```
//!
//! The source is `wrapOpenMPBinaries` in LLVM's `OffloadWrapper.cpp`.

use super::Host;
use super::module::*;
use crate::package::Package;

const IMAGE: &str = ".omp_offloading.device_image";
const IMAGES: &str = ".omp_offloading.device_images";
const DESCRIPTOR: &str = ".omp_offloading.descriptor";
const REGISTER: &str = ".omp_offloading.descriptor_reg";
const UNREGISTER: &str = ".omp_offloading.descriptor_unreg";

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let mut images = Vec::new();
    for part in &package.parts {
        images.extend([
            DataField::Pointer(Address::Image(part.range.start)),
            DataField::Pointer(Address::Image(part.range.end)),
            DataField::Pointer(Address::TableStart),
            DataField::Pointer(Address::TableStop),
        ]);
    }
    let descriptor = [
        DataField::u32(package.parts.len() as u32),
        DataField::symbol(IMAGES),
        DataField::Pointer(Address::TableStart),
        DataField::Pointer(Address::TableStop),
    ];

    let register = Call::new("__tgt_register_lib", [Value::symbol(DESCRIPTOR)]);
    let unregister = Call::new("__tgt_unregister_lib", [Value::symbol(DESCRIPTOR)]);
    let hook = Some(Hook::Constructor(EARLY));

    Module {
        image: ImageSection::offloading(IMAGE, &package.contents, host),
        table: Some(EntrySection::new(package.kind, host)),
        data: vec![
            Data::new(IMAGES, READ_ONLY, images),
            Data::new(DESCRIPTOR, READ_ONLY, descriptor),
        ],
        functions: vec![
            Function::calling(REGISTER, hook, [register, Call::at_exit(UNREGISTER)]),
            Function::calling(UNREGISTER, None, [unregister]),
        ],
        aliases: Vec::new(),
        imports: Vec::new(),
    }
}
