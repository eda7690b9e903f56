//! The Rust interface of release 0.1.0. A change that would break a program written for that
//! release does not compile here. Additions pass, and nothing in this file may be weakened.
//!
//! A function is pinned by assigning it to a pointer of its released type.

#![allow(clippy::type_complexity, reason = "the types are spelt out as they were released")]

use offlink::{Bundle, Error, Format, Image, Kernel, Resources, Tools};
use std::fmt::{Debug, Display};
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// The auto traits that every released type has.
const fn is_thread_safe<T: Send + Sync + Unpin>() {}

/// The auto traits that every released type but `Error` has.
const fn is_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}

const fn is_clone_and_debug<T: Clone + Debug>() {}
const fn is_copy<T: Copy>() {}
const fn is_default<T: Default>() {}
const fn is_eq<T: Eq>() {}
const fn is_error<T: std::error::Error + Debug + Display + From<io::Error> + 'static>() {}

// Free functions.
const _: () = {
    let _: for<'a> fn(&'a [u8]) -> Result<Vec<Image<'a>>, Error> = offlink::read;
    let _: fn(&[u8]) -> Result<Vec<u8>, Error> = offlink::size_prefixed;
    let _: fn() -> ExitCode = offlink::main;
};

// Bundle.
const _: () = {
    is_thread_safe::<Bundle>();
    is_unwind_safe::<Bundle>();
    is_clone_and_debug::<Bundle>();
    is_default::<Bundle>();

    let _: fn() -> Bundle = Bundle::new;
    let _: for<'a> fn(&'a mut Bundle, &[u8], &str) -> Result<&'a mut Bundle, Error> =
        Bundle::add_code_object;
    let _: for<'a> fn(&'a mut Bundle, &[u8]) -> Result<&'a mut Bundle, Error> = Bundle::add_spirv;
    let _: for<'a> fn(&'a mut Bundle, &[u8]) -> Result<&'a mut Bundle, Error> = Bundle::merge;
    let _: fn(&mut Bundle, &str) -> usize = Bundle::remove;
    let _: fn(&mut Bundle, i32) -> &mut Bundle = Bundle::compress;
    let _: fn(&Bundle) -> Result<Vec<u8>, Error> = Bundle::to_bytes;
};

// Tools.
const _: () = {
    is_thread_safe::<Tools>();
    is_unwind_safe::<Tools>();
    is_clone_and_debug::<Tools>();
    is_default::<Tools>();

    let _: fn() -> Tools = Tools::new;
    let _: fn(Tools, bool) -> Tools = Tools::allow_undefined;
    let _: fn(&Tools, &[&[u8]], &str) -> Result<Vec<u8>, Error> = Tools::link_code_object;
    let _: fn(&Tools, &[u8]) -> Result<Vec<u8>, Error> = Tools::bitcode_to_spirv;

    // The bound is all that `llvm_bin` may ask of its argument.
    const fn llvm_bin_takes<Directory: Into<PathBuf>>() {
        let _: fn(Tools, Directory) -> Tools = Tools::llvm_bin;
    }
    llvm_bin_takes::<&Path>();
};

// Image. It is pinned inside a function so that its lifetime can be any.
const _: () = {
    const fn image_borrows<'file>(_: &'file [u8]) {
        is_thread_safe::<Image<'file>>();
        is_unwind_safe::<Image<'file>>();
        is_clone_and_debug::<Image<'file>>();

        let _: for<'a> fn(&'a Image<'file>) -> Option<&'a str> = Image::member;
        let _: for<'a> fn(&'a Image<'file>) -> &'a str = Image::kind;
        let _: for<'a> fn(&'a Image<'file>) -> &'a str = Image::triple;
        let _: for<'a> fn(&'a Image<'file>) -> &'a str = Image::arch;
        let _: fn(&Image<'file>) -> u64 = Image::size;
        let _: for<'a> fn(&'a Image<'file>) -> Result<&'a [u8], Error> = Image::bytes;
        let _: fn(&Image<'file>) -> Result<Format, Error> = Image::format;
        let _: fn(&Image<'file>) -> Result<Vec<Kernel>, Error> = Image::kernels;

        // An image is covariant: it may stand in for one that borrows for less long.
        let _: fn(Image<'static>) -> Image<'file> = |image| image;
    }
    image_borrows(&[]);
};

// Kernel and Resources.
const _: () = {
    is_thread_safe::<Kernel>();
    is_unwind_safe::<Kernel>();
    is_clone_and_debug::<Kernel>();
    is_eq::<Kernel>();

    let _: fn(&Kernel) -> String = Kernel::demangled;
    let _: fn(Kernel) -> String = |kernel| kernel.name;
    let _: fn(Kernel) -> Option<Resources> = |kernel| kernel.resources;

    is_thread_safe::<Resources>();
    is_unwind_safe::<Resources>();
    is_clone_and_debug::<Resources>();
    is_copy::<Resources>();
    is_eq::<Resources>();

    let _: fn(Resources) -> u64 = |resources| resources.sgprs;
    let _: fn(Resources) -> u64 = |resources| resources.vgprs;
    let _: fn(Resources) -> u64 = |resources| resources.agprs;
    let _: fn(Resources) -> u64 = |resources| resources.lds;
    let _: fn(Resources) -> u64 = |resources| resources.scratch;
};

// Format and Error. The tests below name their variants.
const _: () = {
    is_thread_safe::<Format>();
    is_unwind_safe::<Format>();
    is_clone_and_debug::<Format>();
    is_copy::<Format>();
    is_eq::<Format>();

    let _: fn(Format) -> &'static str = Format::name;

    is_thread_safe::<Error>();
    is_error::<Error>();

    let _: fn(String) -> Error = Error::Malformed;
    let _: fn(String) -> Error = Error::Unsupported;
    let _: fn(String) -> Error = Error::MissingTool;
    let _: fn(io::Error) -> Error = Error::Io;
    let _: fn(String, String) -> Error = |expected, found| Error::ArchMismatch { expected, found };
    let _: fn(String, String) -> Error =
        |description, messages| Error::ToolFailed { description, messages };
};

/// `Format` has no fields, so a program may cast it to a number. New variants go at the end.
#[test]
fn formats_keep_their_names_and_numbers() {
    let released = [
        (Format::Elf, "elf"),
        (Format::Bitcode, "bitcode"),
        (Format::Spirv, "spirv"),
        (Format::Cubin, "cubin"),
        (Format::Ptx, "ptx"),
        (Format::Unknown, "unknown"),
    ];

    for (number, (format, name)) in released.into_iter().enumerate() {
        assert_eq!(format.name(), name);
        assert_eq!(format as usize, number);
    }
}

#[test]
fn an_io_error_becomes_the_io_variant() {
    let error = Error::from(io::Error::from(io::ErrorKind::StorageFull));

    assert!(matches!(error, Error::Io(cause) if cause.kind() == io::ErrorKind::StorageFull));
}

#[test]
fn a_released_relocatable_output_is_read() {
    let file = include_bytes!("../fixtures/released/hip.o");

    let images = offlink::read(file).unwrap();
    let [image] = &images[..] else { panic!("expected one image, found {images:?}") };

    assert_eq!(image.member(), None);
    assert_eq!(image.kind(), "hip");
    assert_eq!(image.triple(), "amdgcn-amd-amdhsa");
    assert_eq!(image.arch(), "gfx90a");
    assert_eq!(image.format().unwrap(), Format::Elf);
    assert_eq!(image.kernels().unwrap()[0].name, "old");
}
