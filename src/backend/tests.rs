//! The commands of each back end, with empty files in place of the tools.

use super::*;
use crate::graph::{Arg, Plan, Reads, Work};
use crate::sys::environment::Environment;
use crate::sys::file_name;
use crate::target::LlvmVersion;
use crate::toolchain::{Cuda, Llvm};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;

const ELF: &[u8] = b"\x7fELF";
const BITCODE: &[u8] = b"BC\xc0\xde";
const SPIRV: &[u8] = b"\x03\x02\x23\x07";

#[rustfmt::skip]
const TOOLS: [&str; 8] = [
    "clang", "clang-nvlink-wrapper", "clang-sycl-linker", "ld.lld", "llvm-link", "nvlink", "ptxas",
    "spirv-link",
];

fn with_toolchain(test: impl FnOnce(&Toolchain)) {
    let prefix = TempDir::new().unwrap();
    let bin = prefix.path().join("bin");
    fs::create_dir(&bin).unwrap();
    for tool in TOOLS {
        fs::write(bin.join(tool), "").unwrap();
        fs::set_permissions(bin.join(tool), Permissions::from_mode(0o755)).unwrap();
    }

    let environment = Environment::default();
    test(&Toolchain {
        llvm: Llvm::new(&environment, Some(bin), None, Some(22)),
        cuda: Cuda::new(&environment, Some(prefix.path().into())),
    });
}

fn device_link(triple: &str, arch: &str, images: &[&[u8]], flags: &[&str]) -> DeviceLink {
    let mut inputs = Vec::new();
    for image in images {
        let mut bytes = image.to_vec();
        bytes.resize(64, 0);
        inputs.push(DeviceInput { origin: "k.o".into(), bytes: bytes.into() });
    }

    let settings = LinkSettings::new(LlvmVersion(22));
    let mut link = DeviceLink::new(Target::new(triple, arch), inputs, settings);
    link.flags = CompilerFlags::parse(flags.iter().map(Into::into).collect());
    link
}

fn tools_of(plan: &Plan) -> Vec<String> {
    let runs = plan.actions().iter().filter_map(|action| action.tool_run());
    runs.map(|run| file_name(&run.program).into_owned()).collect()
}

fn last_args(plan: &Plan) -> &[Arg] {
    &plan.actions().last().unwrap().tool_run().unwrap().args
}

fn last_reads(plan: &Plan) -> &Reads {
    let Work::Run { reads, .. } = &plan.actions().last().unwrap().work else { panic!("no tool") };
    reads
}

#[test]
fn amdgpu_gives_lld_the_processor_and_its_features() {
    with_toolchain(|toolchain| {
        let mut plan = Plan::default();
        let link = device_link("amdgcn-amd-amdhsa", "gfx90a:xnack+", &[BITCODE], &["-O3"]);
        amdgpu::link(&mut plan, link, &toolchain.llvm).unwrap();

        assert_eq!(tools_of(&plan), ["ld.lld"]);
        for arg in ["-plugin-opt=mcpu=gfx90a", "-plugin-opt=-mattr=+xnack", "--lto-CGO3"] {
            assert!(last_args(&plan).contains(&Arg::text(arg)), "{arg} is missing");
        }
        assert_eq!(last_reads(&plan), &Reads::only_arguments());
    });
}

#[test]
fn an_unknown_flag_leaves_the_link_to_clang_and_out_of_the_cache() {
    with_toolchain(|toolchain| {
        let mut plan = Plan::default();
        let link = device_link("amdgcn-amd-amdhsa", "gfx90a", &[BITCODE], &["-fnew"]);
        amdgpu::link(&mut plan, link, &toolchain.llvm).unwrap();

        assert_eq!(tools_of(&plan), ["clang"]);
        assert_eq!(last_args(&plan).last(), Some(&Arg::text("-fnew")));
        assert!(matches!(last_reads(&plan), Reads::Unknown(_)));
    });
}

#[test]
fn nvptx_runs_only_the_tools_that_its_inputs_need() {
    with_toolchain(|toolchain| {
        let tools_for = |image, flags| {
            let mut plan = Plan::default();
            let link = device_link("nvptx64-nvidia-cuda", "sm_80", &[image], flags);
            nvptx::link(&mut plan, &link, toolchain).unwrap();
            tools_of(&plan)
        };

        assert_eq!(tools_for(ELF, &[]), ["nvlink"]);
        assert_eq!(tools_for(BITCODE, &[]), ["clang-nvlink-wrapper", "ptxas", "nvlink"]);
        assert_eq!(tools_for(ELF, &["-fnew"]), ["clang"]);
    });
}

#[test]
fn spirv_links_bitcode_before_it_is_translated() {
    with_toolchain(|toolchain| {
        let mut plan = Plan::default();
        let link = device_link("spirv64-intel", "", &[BITCODE, SPIRV, BITCODE], &[]);
        spirv::link(&mut plan, &link, &toolchain.llvm).unwrap();

        assert_eq!(tools_of(&plan), ["llvm-link", "clang", "spirv-link"]);
    });
}

#[test]
fn a_back_end_that_cannot_run_clang_reports_an_unknown_flag() {
    with_toolchain(|toolchain| {
        let link = device_link("spirv64-intel", "", &[BITCODE], &["-fnew"]);
        let expected = "-fnew is not applied to the device link for spirv64-intel";

        for backend in [spirv::link, sycl::link] {
            let planned = backend(&mut Plan::default(), &link, &toolchain.llvm).unwrap();
            assert_eq!(planned.warnings, [Diagnostic::warning(expected)]);
        }
    });
}
