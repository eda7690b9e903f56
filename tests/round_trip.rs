//! Whatever a writer of a binary format makes, its reader gives back, and so do LLVM's tools.

mod common;

use common::{OFFLINK, Workspace, has_tools, seeded};
use offlink::{Bundle, size_prefixed};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use std::collections::BTreeMap;

const ARCHS: [&str; 5] =
    ["gfx90a", "gfx90a:xnack+", "gfx942:sramecc+:xnack-", "gfx1100", "gfx11-generic"];

/// The prefix keeps an image from looking like a container by chance.
const IMAGE_PREFIX: &[u8] = b"image";

/// The bytes of each architecture's image.
type ImagesByArch = BTreeMap<&'static str, Vec<u8>>;

#[derive(Debug, PartialEq)]
struct ListedImage {
    arch: String,
    bytes: Vec<u8>,
}

impl ListedImage {
    fn new(arch: &str, bytes: &[u8]) -> Self {
        Self { arch: arch.into(), bytes: bytes.into() }
    }
}

fn any_images() -> impl Strategy<Value = ImagesByArch> {
    let image = vec(any::<u8>(), 0..9000).prop_map(|bytes| [IMAGE_PREFIX, &bytes].concat());
    btree_map(select(&ARCHS), image, 1..5)
}

/// A SPIR-V module of `count` instructions that do nothing.
fn spirv_module(count: usize) -> Vec<u8> {
    const MAGIC: u32 = 0x0723_0203;
    const VERSION_1_6: u32 = 0x1_0600;
    const GENERATOR: u32 = 0;
    const ID_BOUND: u32 = 1;
    const SCHEMA: u32 = 0;
    const OP_NOP: u32 = 1 << 16;

    let mut words = vec![MAGIC, VERSION_1_6, GENERATOR, ID_BOUND, SCHEMA];
    words.extend(std::iter::repeat_n(OP_NOP, count));
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The images that offlink reads from `file`.
fn images_in(file: &[u8]) -> Vec<ListedImage> {
    let images = offlink::read(file).unwrap();
    images.iter().map(|image| ListedImage::new(image.arch(), image.bytes().unwrap())).collect()
}

fn as_list(images: &ImagesByArch) -> Vec<ListedImage> {
    images.iter().map(|(arch, bytes)| ListedImage::new(arch, bytes)).collect()
}

/// Packs `images` into the file `packed`, and returns it. `packager` is a program and its first
/// arguments.
fn pack(work: &Workspace, packager: &[&str], images: &ImagesByArch) -> Vec<u8> {
    let (program, first_args) = packager.split_first().unwrap();
    let mut args: Vec<_> = first_args.iter().map(ToString::to_string).collect();
    args.extend(["-o", "packed"].map(String::from));

    for (index, (arch, bytes)) in images.iter().enumerate() {
        let file = format!("{index}.o");
        work.write(&file, bytes);
        args.push(format!("--image=file={file},triple=amdgcn-amd-amdhsa,arch={arch},kind=hip"));
    }

    work.run(program, args);
    work.read("packed")
}

fn bundle_with_llvm(work: &Workspace, images: &ImagesByArch) -> Vec<u8> {
    let mut args = ["-type=o", "-bundle-align=4096", "-output=theirs"].map(String::from).to_vec();

    // The host's entry is empty.
    let mut targets = String::from("-targets=host-x86_64-unknown-linux-gnu");
    args.push("-input=/dev/null".into());

    for (index, (arch, bytes)) in images.iter().enumerate() {
        work.write(&index.to_string(), bytes);
        args.push(format!("-input={index}"));
        targets += &format!(",hip-amdgcn-amd-amdhsa--{arch}");
    }
    args.push(targets);

    work.run("clang-offload-bundler", args);
    work.read("theirs")
}

fn unbundle_with_llvm(work: &Workspace, file: &str, arch: &str) -> Vec<u8> {
    let input = format!("-input={file}");
    let target = format!("-targets=hip-amdgcn-amd-amdhsa--{arch}");
    work.run("clang-offload-bundler", ["-type=o", "-unbundle", &input, &target, "-output=out"]);
    work.read("out")
}

/// Appends a host object that embeds `images` to `archive`.
fn add_member(work: &Workspace, archive: &str, name: &str, images: &ImagesByArch) {
    pack(work, &[OFFLINK, "pack"], images);

    let embed = "-fembed-offload-object=packed";
    work.run("clang", ["-c", "-xc", "/dev/null", "-Xclang", embed, "-o", name]);
    work.run("llvm-ar", ["q", archive, name]);
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn offload_binaries(images in any_images(), major in select(&["19", "22", "23"])) {
        let work = Workspace::new();
        let packed = pack(&work, &[OFFLINK, "pack", "--llvm-version", major], &images);

        prop_assert_eq!(images_in(&packed), as_list(&images));
    }

    #[test]
    fn offload_binaries_are_read_by_llvm(images in any_images()) {
        if !has_tools(&["llvm-offload-binary"]) {
            return Ok(());
        }

        let work = Workspace::new();
        let theirs = pack(&work, &["llvm-offload-binary"], &images);
        prop_assert_eq!(images_in(&theirs), as_list(&images));

        pack(&work, &[OFFLINK, "pack"], &images);
        for (arch, bytes) in &images {
            work.run("llvm-offload-binary", ["packed", &format!("--image=file=out,arch={arch}")]);
            prop_assert_eq!(&work.read("out"), bytes);
        }
    }

    #[test]
    fn bundles(mut images in any_images(), compression_level in prop::option::of(1..10)) {
        if !has_tools(&["clang-offload-bundler"]) {
            return Ok(());
        }

        // The bundler refuses a processor both with and without features.
        images.remove("gfx90a");

        let work = Workspace::new();
        let theirs = bundle_with_llvm(&work, &images);

        let mut bundle = Bundle::new();
        bundle.merge(&theirs)?;
        prop_assert_eq!(bundle.to_bytes()?, theirs);

        if let Some(level) = compression_level {
            bundle.compress(level);
        }
        let ours = bundle.to_bytes()?;
        prop_assert_eq!(images_in(&ours), as_list(&images));

        work.write("ours", ours);
        for (arch, bytes) in &images {
            prop_assert_eq!(&unbundle_with_llvm(&work, "ours", arch), bytes);
        }
    }

    /// Pruning writes archives and edits objects.
    #[test]
    fn archives_and_objects(members in btree_map("[a-z][a-z .]{0,30}", any_images(), 1..4)) {
        if !has_tools(&["llvm-ar", "clang"]) {
            return Ok(());
        }

        // Each member gets one more image, which is the one to keep.
        let work = Workspace::new();
        let mut kept = Vec::new();
        for (name, mut images) in members {
            let image = [IMAGE_PREFIX, name.as_bytes()].concat();
            kept.push(ListedImage::new("gfx1030", &image));
            images.insert("gfx1030", image);
            add_member(&work, "full.a", &name, &images);
        }

        work.run(OFFLINK, ["prune", "--keep", "gfx1030", "full.a", "-o", "pruned.a"]);
        prop_assert_eq!(images_in(&work.read("pruned.a")), kept);

        let names_before = work.run("llvm-ar", ["t", "full.a"]);
        let names_after = work.run("llvm-ar", ["t", "pruned.a"]);
        prop_assert_eq!(names_after, names_before);

        // This fails if LLVM cannot read the edited objects.
        work.run("llvm-objdump", ["--offloading", "--syms", "pruned.a"]);
    }

    #[test]
    fn intel_containers(
        length in 0..500usize,
        major in select(&["21", "22", "23"]),
        options in "[ -~]{0,40}",
    ) {
        let work = Workspace::new();
        let module = spirv_module(length);
        work.write("module", &module);

        let image = "--image=file=module,triple=spirv64-intel,kind=openmp";
        work.run(OFFLINK, ["pack", "--llvm-version", major, "-o", "packed", image]);

        let options = format!("--wrapper-spirv-compile-opts={options}");
        work.run(OFFLINK, ["--emit-fatbin-only", "packed", &options, "-o", "container"]);

        prop_assert_eq!(images_in(&work.read("container")), [ListedImage::new("", &module)]);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn spirv_with_a_size_prefix(length in 0..500usize) {
        let module = spirv_module(length);
        let prefixed = size_prefixed(&module)?;

        prop_assert_eq!(images_in(&prefixed), [ListedImage::new("amdgcnspirv", &module)]);
    }
}
