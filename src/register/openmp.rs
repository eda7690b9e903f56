//! OpenMP's registration. The runtime walks the entries itself.
//!
//! ```c
//! struct { void *start, *end; entry *first, *stop; } images[N];
//! struct { int count; void *images; entry *first, *stop; } descriptor;
//!
//! constructor: __tgt_register_lib(&descriptor); atexit(unregister);
//! unregister:  __tgt_unregister_lib(&descriptor);
//! ```

use super::Host;
use super::module::*;
use crate::package::{Package, Part};

const IMAGES: &str = ".omp_offloading.device_images";
const DESCRIPTOR: &str = ".omp_offloading.descriptor";
const REGISTER: &str = ".omp_offloading.descriptor_reg";
const UNREGISTER: &str = ".omp_offloading.descriptor_unreg";

pub fn describe<'a>(package: &'a Package, host: &Host) -> Module<'a> {
    let image = |Part { range, .. }: &Part| {
        [
            Address::Image(range.start),
            Address::Image(range.end),
            Address::TableStart,
            Address::TableStop,
        ]
    };
    let descriptor = [
        DataField::Int { size: 4, value: package.parts.len() as u64 },
        DataField::symbol(IMAGES),
        DataField::Pointer(Address::TableStart),
        DataField::Pointer(Address::TableStop),
    ];
    let call = |callee| Call::new(callee, [Value::symbol(DESCRIPTOR)]);
    Module {
        image: ImageSection::offloading(".omp_offloading.device_image", &package.contents, host),
        table: Some(EntrySection::new(package.kind, host)),
        data: vec![
            Data::new(
                IMAGES,
                READ_ONLY,
                package.parts.iter().flat_map(image).map(DataField::Pointer),
            ),
            Data::new(DESCRIPTOR, READ_ONLY, descriptor),
        ],
        functions: vec![
            Function::calling(
                REGISTER,
                Some(Hook::Constructor(EARLY)),
                [call("__tgt_register_lib"), Call::at_exit(UNREGISTER)],
            ),
            Function::calling(UNREGISTER, None, [call("__tgt_unregister_lib")]),
        ],
    }
}
