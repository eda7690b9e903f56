//! Builds small containers by hand, and checks what the tree says of them and makes of them.

use super::hip::{self, Compression};
use super::{ContainerError, Data, Edits, HostObject, Result, parse, rebuild, verify};
use crate::format::archive::NewMember;
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::format::{amdgpu, bundle};
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use crate::sys::spool::Spool;
use crate::sys::workers::Workers;
use crate::target::{Arch, Target};
use object::{Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, elf, write};

/// Each image is this text, so that its bytes show which one it is.
fn image(arch: &str) -> Vec<u8> {
    format!("code for {arch}").into_bytes()
}

fn offload_binaries(archs: &[&str]) -> Vec<u8> {
    let mut binaries = Vec::new();
    for arch in archs {
        let strings = vec![("triple", amdgpu::TRIPLE.as_bytes()), ("arch", arch.as_bytes())];
        let header =
            OffloadHeader { version: 1, image_kind: ImageKind::Object, kind_number: 0, strings };
        binaries.extend(header.wrap(&image(arch)));
    }
    binaries
}

fn bundle_of(archs: &[&str]) -> Vec<u8> {
    let targets: Vec<_> = archs.iter().map(|arch| Target::new(amdgpu::TRIPLE, arch)).collect();
    let images: Vec<_> = archs.iter().map(|arch| Blob::from(image(arch))).collect();
    hip::bundle_for(targets.iter().zip(&images)).to_vec()
}

fn compressed(bundle: Vec<u8>) -> Vec<u8> {
    Compression::default().compress(&bundle.into(), &Spool::in_memory()).unwrap().to_vec()
}

fn object(
    name: &str,
    sh_type: elf::SectionType,
    sh_flags: elf::SectionFlags,
    data: &[u8],
) -> Vec<u8> {
    let mut object =
        write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let id = object.add_section(Vec::new(), name.into(), SectionKind::Other);
    object.section_mut(id).flags = SectionFlags::Elf { sh_type, sh_flags };
    object.append_section_data(id, data, 8);
    object.write().unwrap()
}

fn unlinked_object(section: &str, archs: &[&str]) -> Vec<u8> {
    object(section, offload::SECTION_TYPE, elf::SHF_EXCLUDE, &offload_binaries(archs))
}

fn finished_object(fat_binaries: &[u8]) -> Vec<u8> {
    object(bundle::SECTION, elf::SHT_PROGBITS, elf::SHF_ALLOC, fat_binaries)
}

fn archive(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut headers = Vec::new();
    let mut contents = Vec::new();
    for (name, bytes) in members {
        headers.push(NewMember {
            name: name.as_bytes(),
            size: bytes.len() as u64,
            symbols: Vec::new(),
        });
        contents.push(Rope::from(bytes.clone()));
    }
    Rope::archive(&headers, contents.into_iter()).unwrap().to_vec()
}

/// `MEMBER:ARCH` or `ARCH` for each image, whose bytes must be those that it was built with.
fn listing(file: &[u8]) -> Vec<String> {
    let mut lines = Vec::new();
    for found in parse(Data::Borrowed(file)).unwrap().images() {
        assert_eq!(found.data.bytes().unwrap(), image(&found.label.arch));
        lines.push(match found.member {
            Some(member) => format!("{member}:{}", found.label.arch),
            None => found.label.arch,
        });
    }
    lines
}

fn without(arch: &str, file: &[u8]) -> Result<Vec<u8>> {
    let root = parse(Data::Borrowed(file))?;
    let images = root.images().into_iter().filter(|image| image.label.arch == arch);
    let edits = Edits { dropped: images.map(|image| image.id).collect(), ..Edits::default() };
    let rebuilt = rebuild(&root, &edits, &Workers::in_memory())?;
    Ok(rebuilt.map_or(file.to_vec(), |rebuilt| rebuilt.contents.to_vec()))
}

fn mixed_archive() -> Vec<u8> {
    let inner = archive(&[("c.o", finished_object(&compressed(bundle_of(&["gfx90a", "gfx942"]))))]);
    archive(&[
        ("a.o", unlinked_object(offload::SECTION, &["gfx1100", "gfx90a"])),
        ("notes", b"not an object".to_vec()),
        ("inner.a", inner),
        ("b.o", finished_object(&bundle_of(&["gfx90a", "gfx803"]))),
    ])
}

#[test]
fn images_come_in_stored_order_with_their_innermost_member() {
    let expected =
        ["a.o:gfx1100", "a.o:gfx90a", "c.o:gfx90a", "c.o:gfx942", "b.o:gfx90a", "b.o:gfx803"];
    assert_eq!(listing(&mixed_archive()), expected);
}

#[test]
fn each_fat_binary_and_each_registration_is_a_group() {
    let registered = offload_binaries(&["sm_86", "sm_80", "sm_80"]);
    let file = archive(&[
        ("a.a", mixed_archive()),
        ("d.o", object(offload::SECTION, offload::SECTION_TYPE, elf::SHF_ALLOC, &registered)),
    ]);

    let mut groups = Vec::new();
    for group in parse(Data::Borrowed(&file)).unwrap().groups() {
        let archs: Vec<_> = group.images.iter().map(|image| image.label.arch.as_str()).collect();
        groups.push(archs.join(" "));
    }
    let expected = ["gfx1100 gfx90a", "gfx90a gfx942", "gfx90a gfx803", "sm_86 sm_80", "sm_80"];
    assert_eq!(groups, expected);
}

#[test]
fn an_older_cubin_is_needed_where_it_may_belong_to_another_registration() {
    let needed = |section| {
        let binaries = offload_binaries(&["sm_86", "sm_80"]);
        let file = object(section, offload::SECTION_TYPE, elf::SHF_ALLOC, &binaries);
        parse(Data::Borrowed(&file)).unwrap().groups()[0].choose(&Arch::new("sm_86")).images.len()
    };

    assert_eq!(needed(offload::SECTION), 1);
    assert_eq!(needed(offload::RELOCATABLE_SECTION), 2);
}

#[test]
fn an_uncompressed_image_is_not_copied() {
    let file = archive(&[("a.o", unlinked_object(offload::SECTION, &["gfx90a"]))]);
    let images = parse(Data::Borrowed(&file)).unwrap().images();

    assert!(file.as_ptr_range().contains(&images[0].data.bytes().unwrap().as_ptr()));
}

#[test]
fn the_link_and_the_tree_agree_on_a_renamed_section() {
    let file = unlinked_object(".renamed", &["gfx90a"]);
    let for_link = HostObject::parse(&file.clone().into()).unwrap().unlinked_images().unwrap();

    assert_eq!(*for_link[0].bytes, image("gfx90a"));
    assert_eq!(listing(&file), ["gfx90a"]);
}

#[test]
fn the_link_does_not_look_into_finished_fat_binaries() {
    let file = finished_object(b"damaged");

    assert!(!HostObject::parse(&file.clone().into()).unwrap().concerns_devices());
    assert!(parse(Data::Borrowed(&file)).is_err());
}

#[test]
fn an_error_names_each_member_on_the_way() {
    let file = archive(&[("inner.a", archive(&[("bad.o", finished_object(b"\0\0damaged"))]))]);
    let error = parse(Data::Borrowed(&file)).err().unwrap();

    assert!(matches!(error, ContainerError::Malformed(_)));
    assert_eq!(
        error.to_string(),
        "member inner.a: member bad.o: no known fat binary starts at offset 2"
    );
}

#[test]
fn a_wrong_hash_shows_only_when_an_image_is_read() {
    const HASH_OFFSET: usize = 16;
    let mut file = compressed(bundle_of(&["gfx90a"]));
    file[HASH_OFFSET] ^= 1;

    let images = parse(Data::Borrowed(&file)).unwrap().images();
    let error = images[0].data.bytes().unwrap_err();
    assert!(error.to_string().contains("does not have the hash"), "{error}");
}

#[test]
fn keeping_everything_changes_no_byte() {
    let file = mixed_archive();
    assert_eq!(without("gfx1030", &file).unwrap(), file);
}

#[test]
fn an_image_is_dropped_from_every_kind_of_container() {
    let pruned = without("gfx90a", &mixed_archive()).unwrap();
    assert_eq!(listing(&pruned), ["a.o:gfx1100", "c.o:gfx942", "b.o:gfx803"]);
}

#[test]
fn bundles_keep_their_offsets_and_the_last_one_shrinks() {
    let mut file = bundle_of(&["gfx90a", "gfx942"]);
    let second_offset = file.len().next_multiple_of(4096);
    file.resize(second_offset, 0);
    file.extend(bundle_of(&["gfx90a", "gfx803"]));

    let pruned = without("gfx90a", &file).unwrap();
    assert_eq!(listing(&pruned), ["gfx942", "gfx803"]);
    assert_eq!(pruned[second_offset..], bundle_of(&["gfx803"]));
}

#[test]
fn a_result_with_another_image_or_other_bytes_fails_its_check() {
    let file = compressed(bundle_of(&["gfx90a", "gfx942"]));
    let root = parse(Data::Borrowed(&file)).unwrap();
    let edits = Edits { dropped: [root.images()[0].id].into(), ..Edits::default() };
    let check = |result: Vec<u8>| match verify(&root, &edits, result.into(), &Workers::in_memory())
    {
        Ok(()) => "sound".into(),
        Err(error) => error.to_string(),
    };

    let mut damaged = bundle_of(&["gfx942"]);
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(check(compressed(bundle_of(&["gfx942"]))), "sound");
    assert!(check(damaged).ends_with("an image for gfx942 has changed"));
    assert!(check(bundle_of(&["gfx90a"])).ends_with("has another label"));
    assert!(check(file.clone()).ends_with("it has 2 images, not 1"));
}

#[test]
fn registered_offload_binaries_are_not_rewritten() {
    let binaries = offload_binaries(&["gfx90a", "gfx942"]);
    let file = object(offload::SECTION, offload::SECTION_TYPE, elf::SHF_ALLOC, &binaries);

    let error = without("gfx90a", &file).unwrap_err();
    assert!(error.to_string().contains("points at each image"), "{error}");
}
