//! Structures that are read from a file, and written to one, just as they are declared.

/// Declares a C structure and implements [`object::Pod`] for it. Its fields are byte arrays, or
/// integers of a stated byte order such as `U32<LE>`.
macro_rules! pod_struct {
    (
        $(#[$meta:meta])*
        struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct $name { $($(#[$field_meta])* $field: $type,)* }

        const _: () = assert!(align_of::<$name>() == 1);

        // SAFETY: any bytes are valid for each field, and an alignment of 1 rules out padding.
        #[allow(unsafe_code)]
        unsafe impl object::Pod for $name where $($type: object::Pod,)* {}
    };
}

pub(super) use pod_struct;
