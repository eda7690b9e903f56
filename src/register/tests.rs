use super::module::{Module, Statement};
use super::{Host, describe, native, write_ir};
use crate::package::{Package, Part};
use crate::target::{LlvmVersion, OffloadKind, Triple};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

const IMAGE: &[u8] = b"a \"device\" image\n";
const NATIVE_HOSTS: [&str; 2] = ["x86_64-linux-gnu", "aarch64-linux-gnu"];

fn package(kind: OffloadKind) -> Package {
    let part = Part { range: 2..10, kernels: vec![b"kernel".into()], ..Part::default() };
    let contents = IMAGE.to_vec().into();
    Package {
        kind,
        contents,
        parts: vec![part],
        unlinked: Vec::new(),
        borrowed_symbols: Default::default(),
    }
}

fn host(triple: &Triple, llvm_major: u32) -> Host<'_> {
    let llvm_version = LlvmVersion(llvm_major);
    Host {
        triple,
        header: None,
        llvm_version,
        conventions: [].into(),
        is_relocatable: false,
        has_large_sections: false,
        kinds_with_entries: [OffloadKind::Cuda, OffloadKind::Hip].into(),
    }
}

/// The functions that the constructor may call, in order.
fn constructor_calls(kind: OffloadKind, llvm_major: u32) -> Vec<String> {
    let package = package(kind);
    let Module { functions, .. } = describe(&package, &host(&Triple::linux("x86_64"), llvm_major));

    let mut callees = Vec::new();
    for statement in &functions[0].body {
        match statement {
            Statement::Call(call) | Statement::CallIfSet { call, .. } => {
                callees.push(call.callee.clone());
            }
            Statement::CallParameter(_) => panic!("a constructor has no parameter"),
            Statement::ForEachEntry(cases) => {
                callees.extend(cases.iter().map(|case| case.call.callee.clone()));
            }
        }
    }
    callees
}

fn native_object(kind: OffloadKind, triple: &str) -> Vec<u8> {
    let triple = Triple::new(triple);
    let emit = native::emitter(&triple).unwrap();
    emit(&describe(&package(kind), &host(&triple, 22))).unwrap().to_vec()
}

fn ir(kind: OffloadKind, triple: &str, llvm_major: u32) -> String {
    let mut text = Vec::new();
    write_ir(&package(kind), &host(&Triple::new(triple), llvm_major), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// The symbol and addend of each relocation in the sections called `name`.
fn relocations(file: &object::File, name: &str) -> Vec<(String, i64)> {
    let mut found = Vec::new();
    for section in file.sections().filter(|section| section.name() == Ok(name)) {
        for (_, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { panic!("no symbol") };
            let symbol = file.symbol_by_index(index).unwrap();
            found.push((symbol.name().unwrap().into(), relocation.addend()));
        }
    }
    found
}

#[test]
fn cuda_ends_its_registration_and_names_no_texture_function() {
    let expected = [
        "__cudaRegisterFatBinary",
        "__cudaRegisterFunction",
        "__cudaRegisterVar",
        "__cudaRegisterManagedVar",
        "__cudaRegisterFatBinaryEnd",
        "__cudaInitModule",
        "atexit",
    ];
    assert_eq!(constructor_calls(OffloadKind::Cuda, 22), expected);
}

#[test]
fn llvm_19_has_no_managed_variables() {
    let expected = [
        "__hipRegisterFatBinary",
        "__hipRegisterFunction",
        "__hipRegisterVar",
        "__hipRegisterSurface",
        "__hipRegisterTexture",
        "atexit",
    ];
    assert_eq!(constructor_calls(OffloadKind::Hip, 19), expected);
}

#[test]
fn only_64_bit_elf_hosts_have_a_native_emitter() {
    for triple in
        ["x86_64-pc-windows-msvc", "x86_64-linux-gnux32", "i386-linux-gnu", "s390x-linux-gnu"]
    {
        assert!(native::emitter(&Triple::new(triple)).is_none(), "{triple}");
    }
}

#[test]
fn an_object_holds_the_image_and_exports_nothing() {
    let sections = [
        (OffloadKind::OpenMp, ".llvm.offloading"),
        (OffloadKind::Cuda, ".nv_fatbin"),
        (OffloadKind::Hip, ".hip_fatbin"),
        (OffloadKind::Sycl, ".llvm.offloading"),
    ];
    for triple in NATIVE_HOSTS {
        for (kind, section) in sections {
            let bytes = native_object(kind, triple);
            let file = object::File::parse(&*bytes).unwrap();
            assert_eq!(file.section_by_name(section).unwrap().data().unwrap(), IMAGE);
            assert!(file.symbols().all(|symbol| symbol.is_local() || symbol.is_undefined()));
        }
    }
}

#[test]
fn openmp_points_at_the_part_within_the_image() {
    let bytes = native_object(OffloadKind::OpenMp, NATIVE_HOSTS[0]);
    let mut pointers = relocations(&object::File::parse(&*bytes).unwrap(), ".data.rel.ro");
    pointers.retain(|(symbol, _)| symbol == ".omp_offloading.device_image");

    let offsets: Vec<_> = pointers.iter().map(|&(_, addend)| addend).collect();
    assert_eq!(offsets, [2, 10]);
}

#[test]
fn each_function_has_unwind_information() {
    for triple in NATIVE_HOSTS {
        let bytes = native_object(OffloadKind::Hip, triple);
        let described = relocations(&object::File::parse(&*bytes).unwrap(), ".eh_frame");
        assert_eq!(described, [(".hip.fatbin_reg".into(), 0), (".hip.fatbin_unreg".into(), 0)]);
    }
}

#[test]
fn ir_escapes_the_image() {
    let text = ir(OffloadKind::OpenMp, "s390x-linux-gnu", 22);
    assert!(text.contains(r#"[17 x i8] c"a \22device\22 image\0A""#), "{text}");
}

#[test]
fn ir_for_windows_defines_the_bounds_of_the_table() {
    let text = ir(OffloadKind::Hip, "x86_64-pc-windows-msvc", 20);
    assert!(text.contains(r#"section "hip_offloading_entries$OA""#), "{text}");
    assert!(text.contains(r#"section "hip_offloading_entries$OZ""#), "{text}");
}

#[test]
fn sycl_passes_a_size_from_llvm_23_on() {
    let declaration = "declare void @__sycl_register_lib";
    assert!(ir(OffloadKind::Sycl, "x86_64-linux-gnu", 22).contains(&format!("{declaration}(ptr)")));
    assert!(
        ir(OffloadKind::Sycl, "x86_64-linux-gnu", 23).contains(&format!("{declaration}(ptr, i64)"))
    );
    assert!(
        ir(OffloadKind::Sycl, "i386-linux-gnu", 23).contains(&format!("{declaration}(ptr, i32)"))
    );
}
