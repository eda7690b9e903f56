//! Links that upstream's wrapper gets right give the same device code here, byte for byte.

mod common;

use bstr::ByteSlice;
use common::{OFFLINK, Workspace, fixture, has_tools};
use offlink::Image;

const HIP_FLAGS: [&str; 7] = [
    "--offload-new-driver",
    "-fgpu-rdc",
    "-nogpuinc",
    "-nogpulib",
    "-no-hip-rt",
    "-fPIC",
    "-Qunused-arguments",
];

/// What offlink adds to the `.comment` section of its outputs.
const SIGNATURE: &str = "Offload linker: offlink";

struct Source<'a> {
    fixture: &'a str,
    flags: &'a [&'a str],
}

/// A shared library to build both ways.
struct Library<'a> {
    sources: &'a [Source<'a>],
    /// For compiling and for linking.
    flags: &'a [&'a str],
    link_flags: &'a [&'a str],
    /// The section that holds the device code.
    section: &'a str,
}

impl Library<'_> {
    fn compile(&self, work: &Workspace) -> Vec<String> {
        let mut objects = Vec::new();

        for (index, source) in self.sources.iter().enumerate() {
            let path = fixture(source.fixture);
            let object = format!("{index}.o");
            work.run("clang", [self.flags, source.flags, &["-c", &path, "-o", &object]].concat());
            objects.push(object);
        }
        objects
    }

    /// Clang runs the wrapper in `tool_directory` if there is one, and else upstream's.
    fn link(&self, work: &Workspace, objects: &[String], tool_directory: &str, output: &str) {
        let mut args = [self.flags, self.link_flags].concat();
        args.extend(objects.iter().map(String::as_str));
        args.extend(["-B", tool_directory, "-shared", "-o", "out"]);
        work.run("clang", args);

        // Both links have the same output name, in case it reaches the device code.
        std::fs::rename(work.path("out"), work.path(output)).unwrap();
    }
}

fn read_section(work: &Workspace, file: &str, section: &str) -> Vec<u8> {
    work.run("llvm-objcopy", [&format!("--dump-section={section}=section"), file, "copy"]);
    work.read("section")
}

fn is_linked_by_offlink(work: &Workspace, file: &str) -> bool {
    read_section(work, file, ".comment").contains_str(SIGNATURE)
}

fn compare_with_upstream(library: &Library) {
    if !has_tools(&["clang", "clang-linker-wrapper", "llvm-objcopy"]) {
        return;
    }

    let work = Workspace::new();
    work.run(OFFLINK, ["shim", "shim"]);

    let objects = library.compile(&work);
    library.link(&work, &objects, "nowhere", "theirs");
    library.link(&work, &objects, "shim", "ours");

    // Clang picks the wrapper in silence, and two outputs of one wrapper would always agree.
    assert!(is_linked_by_offlink(&work, "ours"), "clang did not run offlink");
    assert!(!is_linked_by_offlink(&work, "theirs"), "clang did not run upstream's wrapper");

    let theirs = read_section(&work, "theirs", library.section);
    let ours = read_section(&work, "ours", library.section);
    let our_images = offlink::read(&ours).unwrap();
    assert!(!our_images.is_empty());

    if our_images.iter().any(is_amds_spirv) {
        compare_apart_from_spirv(&offlink::read(&theirs).unwrap(), &our_images);
    } else {
        assert!(theirs == ours, "{} differs with {:?}", library.section, library.flags);
    }
}

fn is_amds_spirv(image: &Image) -> bool {
    image.arch() == "amdgcnspirv"
}

/// offlink mends AMD's module before it becomes SPIR-V, so there only the kernels must agree.
fn compare_apart_from_spirv(their_images: &[Image], our_images: &[Image]) {
    assert_eq!(their_images.len(), our_images.len());
    for (theirs, ours) in their_images.iter().zip(our_images) {
        assert_eq!(theirs.arch(), ours.arch());
        assert_eq!(kernel_names(theirs), kernel_names(ours));
        assert!(is_amds_spirv(ours) || theirs.bytes().unwrap() == ours.bytes().unwrap());
    }
}

fn kernel_names(image: &Image) -> Vec<String> {
    image.kernels().unwrap().into_iter().map(|kernel| kernel.name).collect()
}

fn compare_hip(flags: &[&str]) {
    compare_with_upstream(&Library {
        sources: &[
            Source { fixture: "hip/kernel.hip", flags: &["-DNAME=fill", "-DCALLEE=step"] },
            Source { fixture: "hip/kernel.hip", flags: &["-DNAME=step", "-DFUNCTION_ONLY"] },
        ],
        flags: &[&HIP_FLAGS, flags].concat(),
        link_flags: &["--hip-link"],
        section: ".hip_fatbin",
    });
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
    for level in ["-O0", "-O2"] {
        compare_with_upstream(&Library {
            sources: &[
                Source { fixture: "openmp/call.c", flags: &[] },
                Source { fixture: "openmp/add.c", flags: &[] },
            ],
            flags: &["-fopenmp", "--offload-arch=gfx90a,gfx1100", "-nogpulib", "-fPIC", level],
            link_flags: &["-Xoffload-linker", "--unresolved-symbols=ignore-all"],
            section: ".llvm.offloading",
        });
    }
}
