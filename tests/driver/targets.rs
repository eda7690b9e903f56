//! The targets, and the links that are compared for each.

pub struct Target {
    /// What `tolerated.rs` calls it.
    pub name: &'static str,
    pub triple: &'static str,
    pub arch: &'static str,
    pub kind: &'static str,
    /// The first clang that links for this target.
    pub since: u32,
    /// What upstream tells clang besides the triple, the inputs and the user's flags.
    pub upstream_flags: &'static str,
    pub links: &'static [Link],
}

pub struct Link {
    pub input: Input,
    pub clang_flags: &'static str,
    pub linker_args: &'static str,
    /// The first clang that knows these flags.
    pub since: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Bitcode,
    Object,
}

const fn bitcode(clang_flags: &'static str, linker_args: &'static str) -> Link {
    Link { input: Input::Bitcode, clang_flags, linker_args, since: 19 }
}

const fn object(clang_flags: &'static str, linker_args: &'static str) -> Link {
    Link { input: Input::Object, ..bitcode(clang_flags, linker_args) }
}

pub const TARGETS: &[Target] = &[
    Target {
        name: "amdgcn",
        triple: "amdgcn-amd-amdhsa",
        arch: "gfx90a:xnack+",
        kind: "hip",
        since: 19,
        upstream_flags: "-mcpu=gfx90a:xnack+ -flto -Wl,--no-undefined",
        links: &[
            bitcode("", ""),
            bitcode("-O3 -g -v -Rpass=inline", "-Luser --gc-sections -mllvm -stats"),
            bitcode("-Os -flto=thin -ggdb -Rpass-missed=loop -Rpass-analysis=size", ""),
            bitcode("-Ofast -gdwarf-4 -save-temps -w --rocm-path=rocm", ""),
            Link { since: 21, ..bitcode("-flto-partitions=8", "") },
            object("-O0 -nogpulib -mcode-object-version=5", ""),
        ],
    },
    Target {
        name: "nvptx",
        triple: "nvptx64-nvidia-cuda",
        arch: "sm_80",
        kind: "openmp",
        since: 19,
        // The PTX version stands for that of a CUDA toolkit, which clang would find by itself.
        upstream_flags: "-march=sm_80 --cuda-feature=+ptx80 --cuda-path-ignore-env",
        links: &[
            bitcode("-O1", ""),
            bitcode("-O1 -flto -g -v -Rpass=inline", "-Luser -mllvm -stats --extra-warnings"),
            bitcode("-flto -gline-tables-only", ""),
            bitcode("-flto -Og -ggdb3 -save-temps", ""),
            object("-g", "-Luser"),
            object("-O2 -g -v", "--extra-warnings"),
        ],
    },
    Target {
        name: "intel",
        triple: "spirv64-intel",
        arch: "generic",
        kind: "openmp",
        since: 22,
        upstream_flags: "",
        links: &[
            object("-O2 -g", "--verify-ids --allow-partial-linkage"),
            Link { since: 23, ..bitcode("-O2 -flto", "-spirv-ext=+SPV_KHR_bit_instructions") },
        ],
    },
    Target {
        name: "amdgcnspirv",
        triple: "spirv64-amd-amdhsa",
        arch: "amdgcnspirv",
        kind: "hip",
        since: 21,
        upstream_flags: "-march=amdgcnspirv",
        links: &[
            bitcode("-O2 -g -flto", ""),
            Link { since: 22, ..bitcode("-use-spirv-backend", "-mllvm -stats") },
            Link { since: 22, ..bitcode("-no-use-spirv-backend", "") },
        ],
    },
    Target {
        name: "chipstar",
        triple: "spirv64-unknown-chipstar",
        arch: "generic",
        kind: "hip",
        since: 23,
        upstream_flags: "",
        links: &[bitcode("-O2 -flto", ""), bitcode("--hip-path=chipstar", "")],
    },
    Target {
        name: "chipstar",
        triple: "spirv64v1.3-unknown-chipstar",
        arch: "generic",
        kind: "hip",
        since: 23,
        upstream_flags: "",
        links: &[bitcode("--hipspv-pass-plugin=chipstar/lib/libLLVMHipSpvPasses.so", "")],
    },
    Target {
        name: "sycl",
        triple: "spirv64-unknown-unknown",
        arch: "generic",
        kind: "sycl",
        since: 21,
        upstream_flags: "--sycl-link -Xlinker -triple=spirv64-unknown-unknown -Xlinker -arch=",
        links: &[bitcode("-O2 -g", "--spirv-dump-device-code=dump")],
    },
    Target {
        name: "cpu",
        triple: "x86_64-pc-linux-gnu",
        arch: "generic",
        kind: "openmp",
        since: 19,
        upstream_flags: "-Wl,--no-undefined -Wl,-Bsymbolic -shared",
        links: &[object("-O2 -g", "--gc-sections"), bitcode("-O2 -flto", "")],
    },
];
