//! Whatever a writer makes, its reader gives back, and so do LLVM's tools.

mod common;

use common::{OFFLINK, Workspace, seeded, skips_without_tools};
use offlink::fuzzing::{forwarded, response_file, response_words, script_files};
use offlink::{Bundle, read, size_prefixed};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

const ARCHS: [&str; 5] =
    ["gfx90a", "gfx90a:xnack+", "gfx942:sramecc+:xnack-", "gfx1100", "gfx11-generic"];

fn images() -> impl Strategy<Value = BTreeMap<&'static str, Vec<u8>>> {
    // The prefix keeps an image from looking like a container by chance.
    let image = vec(any::<u8>(), 0..9000).prop_map(|bytes| [b"image", &bytes[..]].concat());
    btree_map(select(&ARCHS), image, 1..5)
}

/// A module of `count` instructions that do nothing.
fn spirv(count: usize) -> Vec<u8> {
    let words = [0x0723_0203u32, 0x1_0600, 0, 1, 0].into_iter().chain(vec![1 << 16; count]);
    words.flat_map(u32::to_le_bytes).collect()
}

fn contents(file: &[u8]) -> Vec<(String, Vec<u8>)> {
    let images = read(file).unwrap();
    images.iter().map(|image| (image.arch().into(), image.bytes().unwrap().into())).collect()
}

fn owned(images: &BTreeMap<&str, Vec<u8>>) -> Vec<(String, Vec<u8>)> {
    images.iter().map(|(arch, bytes)| (arch.to_string(), bytes.clone())).collect()
}

fn pack(
    work: &Workspace,
    packager: &str,
    first: &[&str],
    images: &BTreeMap<&str, Vec<u8>>,
) -> Vec<u8> {
    let mut args: Vec<_> =
        first.iter().chain(&["-o", "packed"]).map(|arg| arg.to_string()).collect();
    for (index, (arch, bytes)) in images.iter().enumerate() {
        work.write(&format!("{index}.o"), bytes);
        args.push(format!("--image=file={index}.o,triple=amdgcn-amd-amdhsa,arch={arch},kind=hip"));
    }
    work.run(packager, args);
    work.read("packed")
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn offload_binaries(images in images(), major in select(&["19", "22", "23"])) {
        let packed = pack(&Workspace::new(), OFFLINK, &["pack", "--llvm-version", major], &images);
        prop_assert_eq!(contents(&packed), owned(&images));
    }

    #[test]
    fn offload_binaries_are_read_by_llvm(images in images()) {
        if skips_without_tools(&["llvm-offload-binary"]) {
            return Ok(());
        }
        let work = Workspace::new();
        prop_assert_eq!(contents(&pack(&work, "llvm-offload-binary", &[], &images)), owned(&images));
        pack(&work, OFFLINK, &["pack"], &images);
        for (arch, bytes) in &images {
            work.run("llvm-offload-binary", ["packed", &format!("--image=file=out,arch={arch}")]);
            prop_assert_eq!(&work.read("out"), bytes);
        }
    }

    #[test]
    fn bundles(images in images(), level in prop::option::of(1..10)) {
        if skips_without_tools(&["clang-offload-bundler"]) {
            return Ok(());
        }
        // The bundler refuses a processor both with and without features.
        let images: BTreeMap<_, _> = images.into_iter().filter(|(arch, _)| *arch != "gfx90a").collect();
        let work = Workspace::new();
        let mut args = ["-type=o", "-bundle-align=4096", "-output=theirs", "-input=/dev/null"].map(String::from).to_vec();
        let mut targets = String::from("-targets=host-x86_64-unknown-linux-gnu");
        for (index, (arch, bytes)) in images.iter().enumerate() {
            work.write(&index.to_string(), bytes);
            args.push(format!("-input={index}"));
            targets += &format!(",hip-amdgcn-amd-amdhsa--{arch}");
        }
        work.run("clang-offload-bundler", args.iter().chain([&targets]));

        let mut bundle = Bundle::new();
        prop_assert_eq!(bundle.merge(&work.read("theirs"))?.to_bytes()?, work.read("theirs"));
        level.map(|level| bundle.compress(level));
        work.write("ours", bundle.to_bytes()?);
        prop_assert_eq!(contents(&work.read("ours")), owned(&images));
        for (arch, bytes) in &images {
            let target = format!("-targets=hip-amdgcn-amd-amdhsa--{arch}");
            work.run("clang-offload-bundler", ["-type=o", "-unbundle", "-input=ours", "-output=out", &target]);
            prop_assert_eq!(&work.read("out"), bytes);
        }
    }

    /// Pruning writes archives and edits objects.
    #[test]
    fn archives_and_objects(members in btree_map("[a-z][a-z .]{0,30}", images(), 1..4)) {
        if skips_without_tools(&["llvm-ar", "clang"]) {
            return Ok(());
        }
        let work = Workspace::new();
        let mut kept = Vec::new();
        for (name, mut images) in members.clone() {
            kept.push(("gfx1030".to_string(), [b"image", name.as_bytes()].concat()));
            images.insert("gfx1030", [b"image", name.as_bytes()].concat());
            pack(&work, OFFLINK, &["pack"], &images);
            work.run("clang", ["-c", "-xc", "/dev/null", "-Xclang", "-fembed-offload-object=packed", "-o", &name]);
            work.run("llvm-ar", ["q", "full.a", &name]);
        }
        work.run(OFFLINK, ["prune", "--keep", "gfx1030", "full.a", "-o", "pruned.a"]);
        prop_assert_eq!(contents(&work.read("pruned.a")), kept);
        prop_assert_eq!(work.run("llvm-ar", ["t", "pruned.a"]), work.run("llvm-ar", ["t", "full.a"]));
        work.run("llvm-objdump", ["--offloading", "--syms", "pruned.a"]);
    }

    #[test]
    fn intel_containers(length in 0..500usize, major in select(&["21", "22", "23"]), options in "[ -~]{0,40}") {
        let work = Workspace::new();
        work.write("module", spirv(length));
        work.run(OFFLINK, ["pack", "--llvm-version", major, "-o", "packed", "--image=file=module,triple=spirv64-intel,kind=openmp"]);
        let options = format!("--wrapper-spirv-compile-opts={options}");
        work.run(OFFLINK, ["--emit-fatbin-only", "packed", &options, "-o", "container"]);
        prop_assert_eq!(contents(&work.read("container")), [(String::new(), spirv(length))]);
    }
}

/// White space and comments, as people and editors leave them between a script's words.
fn gap() -> impl Strategy<Value = String> {
    vec(select(&[" ", "\t", "\n", "\r\n", "\r\n\r\n", " /* a, (b) \"c */ "]), 1..4)
        .prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn spirv_with_a_size_prefix(length in 0..500usize) {
        prop_assert_eq!(contents(&size_prefixed(&spirv(length))?), [("amdgcnspirv".into(), spirv(length))]);
    }

    #[test]
    fn response_files(words in vec(vec(1..=255u8, 0..12), 0..8)) {
        prop_assert_eq!(response_words(&response_file(&words)), words);
    }

    #[test]
    fn response_files_however_saved(
        words in vec(("[a-z/=#-]{1,8}", select(&["", "'", "\""]), "[ \t]|\r?\n{1,2}"), 1..8),
        mark in select(&["", "\u{feff}"]),
    ) {
        let text: String = words.iter().map(|(word, quote, gap)| format!("{quote}{word}{quote}{gap}")).collect();
        let expected: Vec<_> = words.iter().map(|(word, ..)| word.as_bytes()).collect();
        prop_assert_eq!(response_words(format!("{mark}{}", text.trim_end()).as_bytes()), expected);
    }

    #[test]
    fn scripts_however_saved(
        names in vec(("[a-z][a-z0-9./+_-]{0,9}", select(&["", "\""]), gap()), 1..6),
        keyword in select(&["INPUT", "GROUP"]),
        gap in gap(),
    ) {
        let list: String = names.iter().map(|(name, quote, gap)| format!("{quote}{name}{quote}{gap}")).collect();
        let expected = names.iter().map(|(name, ..)| name.clone().into_bytes()).collect();
        prop_assert_eq!(script_files(format!("{gap}{keyword}{gap}({gap}{list})").as_bytes()), Some(expected));
    }

    #[test]
    fn only_our_options_leave_the_line(
        words in vec(prop_oneof![
            select(&["--wrapper-strict", "--device-linker=-o", "--compress"]).prop_map(|ours| (true, vec![ours.into()])),
            select(&["--wrapper-stricter", "--compress-debug-sections=zlib", "-pie", "-lm"]).prop_map(|word| (false, vec![word.into()])),
            select(&["-o", "-soname", "-Map"]).prop_map(|option| (false, vec![option.into(), "--dry-run".into()])),
            vec(b'A'..=255u8, 1..9).prop_map(|name| (false, vec![OsString::from_vec(name)])),
        ], 0..12),
    ) {
        let theirs = words.iter().filter(|(is_ours, _)| !is_ours).flat_map(|(_, words)| words.clone()).collect();
        prop_assert_eq!(forwarded(words.into_iter().flat_map(|(_, words)| words).collect()), Some(theirs));
    }
}
