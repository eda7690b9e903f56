use super::{Arch, Family, LlvmVersion, OffloadKind, Target, Triple};

fn is_compatible(code: &str, image: &str) -> bool {
    Arch::new(code).is_compatible_with(&Arch::new(image))
}

fn merge(one: &str, other: &str) -> Option<String> {
    Some(Arch::new(one).merge(&Arch::new(other))?.to_string())
}

fn may_run(code: &str, device: &str) -> bool {
    Arch::new(code).may_run_on(&Arch::new(device))
}

#[test]
fn compatibility_goes_from_less_to_more_specific() {
    assert!(is_compatible("generic", "gfx90a:xnack+"));
    assert!(is_compatible("gfx90a", "gfx90a:xnack+"));

    assert!(!is_compatible("gfx90a:xnack+", "gfx90a"));
    assert!(!is_compatible("gfx90a", "generic"));
    assert!(!is_compatible("gfx90a:xnack+", "gfx90a:xnack-"));
    assert!(!is_compatible("gfx9-generic", "gfx900"));
}

#[test]
fn a_merged_target_id_has_the_features_of_both() {
    assert_eq!(merge("gfx90a:xnack+", "gfx90a:sramecc-").unwrap(), "gfx90a:sramecc-:xnack+");
    assert_eq!(merge("generic", "gfx90a:xnack+").unwrap(), "gfx90a:xnack+");
    assert_eq!(merge("gfx90a:xnack+", "gfx90a:xnack-"), None);
    assert_eq!(merge("gfx90a", "gfx942"), None);
}

#[test]
fn a_family_runs_on_its_members_only() {
    assert!(may_run("gfx11-generic", "gfx1151"));
    assert!(may_run("gfx90a:xnack-", "gfx90a"));

    assert!(!may_run("gfx9-generic", "gfx90a"));
    assert!(!may_run("gfx90a:xnack-", "gfx90a:xnack+"));
}

#[test]
fn a_feature_without_a_sign_is_part_of_the_processor() {
    assert_eq!(Arch::new("gfx90a:xnack").processor(), "gfx90a:xnack");
    assert_eq!(Arch::new("gfx90a:xnack-:sramecc+").attributes(), ["+sramecc", "-xnack"]);
}

#[test]
fn spellings_of_one_triple_are_equal_and_keep_their_text() {
    let triple = Triple::new("amd64-pc-linux-gnu");
    assert_eq!(triple, Triple::new("x86_64-unknown-linux-gnu"));
    assert_eq!(triple.text(), "amd64-pc-linux-gnu");
    assert_eq!(triple.canonical(), "x86_64-linux-gnu");

    assert_ne!(triple, Triple::new("x86_64-linux-musl"));
    assert_ne!(Triple::new("spirv64-intel"), Triple::new("spirv64-amd-amdhsa"));
}

#[test]
fn a_triple_chooses_the_back_end() {
    assert_eq!(Triple::new("amdgcn-amd-amdhsa").family(), Some(Family::Amdgpu));
    assert_eq!(Triple::new("nvptx64-nvidia-cuda").family(), Some(Family::Nvptx));
    assert_eq!(Triple::new("spirv64-amd-amdhsa").family(), Some(Family::Spirv));
    assert_eq!(Triple::new("ppc64le-linux-gnu").family(), Some(Family::Cpu));
    assert_eq!(Triple::new("wasm32-wasi").family(), None);
}

#[test]
fn the_pointer_size_depends_on_the_abi() {
    assert_eq!(Triple::new("s390x-ibm-linux-gnu").pointer_size(), 8);
    assert_eq!(Triple::new("x86_64-linux-gnux32").pointer_size(), 4);
    assert_eq!(Triple::new("i686-pc-windows-msvc").pointer_size(), 4);
}

#[test]
fn generic_code_stays_within_its_triple() {
    let generic = Target::new("amdgcn-amd-amdhsa", "generic");
    let nvidia = Target::new("nvptx64-nvidia-cuda", "sm_80");
    assert!(!generic.is_compatible_with(&nvidia));
    assert_eq!(generic.merge(&nvidia), None);
}

#[test]
fn each_versions_number_for_a_kind_is_read_back() {
    for major in 19..=23 {
        for kind in OffloadKind::ALL {
            assert_eq!(OffloadKind::from_number(kind.number(LlvmVersion(major))), Some(kind));
        }
    }
    assert_eq!(OffloadKind::Hip.number(LlvmVersion(20)), 3);
    assert_eq!(OffloadKind::Hip.number(LlvmVersion(21)), 4);
}

#[test]
fn each_spelling_of_amds_triple_has_one_id() {
    let spellings = [
        "amdgcn-amd-amdhsa-unknown",
        "amdgcn-amd-amdhsa-",
        "amdgcn-amd-amdhsa-llvm",
        "amdgcn--amdhsa",
        "amdgpu-amd-amdhsa",
        "amdgpu9.0a-amd-amdhsa",
    ];
    for triple in spellings.map(Triple::new) {
        assert_eq!(triple, Triple::new("amdgcn-amd-amdhsa"));
        assert_eq!(triple.four_fields(), "amdgcn-amd-amdhsa-");
    }
    assert_ne!(Triple::new("amdgcn-amd-amdpal"), Triple::new("amdgcn-amd-amdhsa"));
}

#[test]
fn an_id_has_four_fields() {
    assert_eq!(Triple::new("spirv64-amd-amdhsa-unknown").four_fields(), "spirv64-amd-amdhsa-");
    assert_eq!(Triple::new("spirv64").four_fields(), "spirv64-unknown-unknown-");
    assert_eq!(Triple::linux("x86_64").four_fields(), "x86_64-unknown-linux-gnu");
}

#[test]
fn a_triple_may_name_the_gpu() {
    assert_eq!(Target::new("amdgpu9.0a-amd-amdhsa", "generic").arch, Arch::new("gfx90a"));
    assert_eq!(Target::new("amdgpu10.30-amd-amdhsa", "").arch, Arch::new("gfx1030"));
    assert_eq!(
        Target::new("amdgpu9.0a-amd-amdhsa", "gfx90a:xnack+").arch,
        Arch::new("gfx90a:xnack+")
    );
    assert!(Target::new("amdgpu10.3-amd-amdhsa", "").arch.is_generic());
}
