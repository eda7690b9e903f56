//! Links that upstream's wrapper gets right give the same device code here, byte for byte.

mod common;

use common::{OFFLINK, Workspace, fixture, skips_without_tools};

const HIP: [&str; 7] = [
    "--offload-new-driver",
    "-fgpu-rdc",
    "-nogpuinc",
    "-nogpulib",
    "-no-hip-rt",
    "-fPIC",
    "-Qunused-arguments",
];

/// Compiles `sources`, links them both ways, and compares the output's `section`.
fn compare(flags: &[&str], sources: &[(&str, &[&str])], link_flags: &[&str], section: &str) {
    if skips_without_tools(&["clang", "clang-linker-wrapper", "llvm-objcopy"]) {
        return;
    }
    let work = Workspace::new();
    work.run(OFFLINK, ["shim", "shim"]);
    let objects: Vec<_> = (0..sources.len()).map(|index| format!("{index}.o")).collect();
    for ((source, own), object) in sources.iter().zip(&objects) {
        work.run("clang", [flags, own, &["-c", &fixture(source), "-o", object]].concat());
    }
    let objects: Vec<_> = objects.iter().map(String::as_str).collect();
    let [theirs, ours] = ["-Bnowhere", "-Bshim"].map(|way| {
        work.run("clang", [flags, link_flags, &objects, &[way, "-shared", "-o", "out"]].concat());
        work.run("llvm-objcopy", [&format!("--dump-section={section}=section"), "out", "copy"]);
        work.read("section")
    });
    assert!(!offlink::read(&ours).unwrap().is_empty());
    assert!(theirs == ours, "{section} differs with {flags:?}");
}

fn compare_hip(flags: &[&str]) {
    let sources: [(&str, &[&str]); 2] = [
        ("hip/kernel.hip", &["-DNAME=fill", "-DCALLEE=step"]),
        ("hip/kernel.hip", &["-DNAME=step", "-DFUNCTION_ONLY"]),
    ];
    compare(&[&HIP, flags].concat(), &sources, &["--hip-link"], ".hip_fatbin");
}

#[test]
fn hip_bundles() {
    for level in ["-O0", "-O2", "-Os", "-O3"] {
        compare_hip(&["--offload-arch=gfx90a,gfx1100", level]);
    }
}

#[test]
fn hip_bundles_with_target_features() {
    compare_hip(&["--offload-arch=gfx90a:xnack+,gfx90a:xnack-,gfx942:sramecc+:xnack-", "-O2"]);
}

#[test]
fn hip_bundles_with_debug_information() {
    compare_hip(&["--offload-arch=gfx90a", "-O1", "-g"]);
}

#[test]
fn hip_bundles_with_spirv() {
    compare_hip(&["--offload-arch=gfx90a,amdgcnspirv", "-O2", "-use-spirv-backend"]);
}

#[test]
fn openmp_images_for_amd() {
    let link_flags = ["-Xoffload-linker", "--unresolved-symbols=ignore-all"];
    for level in ["-O0", "-O2"] {
        let flags = ["-fopenmp", "--offload-arch=gfx90a,gfx1100", "-nogpulib", "-fPIC", level];
        let sources: [(&str, &[&str]); 2] = [("openmp/call.c", &[]), ("openmp/add.c", &[])];
        compare(&flags, &sources, &link_flags, ".llvm.offloading");
    }
}
