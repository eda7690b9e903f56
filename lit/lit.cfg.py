"""Tests run in lit's own shell. Every tool is spelt out, so a failed RUN line can be pasted.

Each parameter is given as --param NAME=VALUE:

  build     cargo's directory with the offlink to test; target/debug by default
  offlink   an installed executable to test instead
  output    with `offlink`, where the tests write; target/installed by default
  llvm      the prefix of LLVM; /usr/lib/llvm-22 by default
"""

import os
import re
import resource
import shutil
import site
import subprocess
from pathlib import Path

site.addsitedir(os.path.dirname(__file__))

from needs import ShTestWithNeeds, is_present

config = globals()["config"]
lit_config = globals()["lit_config"]

root = Path(__file__).resolve().parent.parent
llvm = Path(lit_config.params.get("llvm", "/usr/lib/llvm-22")).absolute()
cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
tools = Path(os.environ.get("OFFLINK_TOOLS", cache / "offlink-test-tools")).resolve()

if "offlink" in lit_config.params:
    # Links to the installed files stand where cargo would have put its own.
    offlink = Path(lit_config.params["offlink"]).resolve()
    build = Path(lit_config.params.get("output", root / "target/installed")).resolve() / "build"
    shutil.rmtree(build, ignore_errors=True)
    build.mkdir(parents=True)
    (build / "offlink").symlink_to(offlink)

    prefix = offlink.parents[1]
    libraries = [*prefix.glob("lib*/libofflink.so.0"), *prefix.glob("lib/*/libofflink.so.0")]
    if libraries:
        (build / "libofflink.so").symlink_to(libraries[0])
        (build / "libofflink.so.0").symlink_to(libraries[0])
else:
    build = Path(lit_config.params.get("build", root / "target/debug")).resolve()
    offlink = build / "offlink"
if not offlink.is_file():
    lit_config.fatal(f"there is no {offlink}; build it, or name another with --param offlink=PATH")

config.name = "offlink"
config.suffixes = [".test"]
config.test_source_root = str(root / "lit")
config.test_exec_root = str(build / "lit")
config.excludes = ["Inputs", "utils"]

shim = build / "lit/shim"
subprocess.run([offlink, "shim", shim], check=True, stdout=subprocess.DEVNULL)
config.environment.update(
    PATH=os.pathsep.join([str(build), str(llvm / "bin"), os.environ["PATH"], "/usr/sbin"]),
    LC_ALL="C",
    OMP_TARGET_OFFLOAD="mandatory",
)

# libomptarget leaves a copy of each image that it runs in TMPDIR.
temporary = build / "lit/tmp"
shutil.rmtree(temporary, ignore_errors=True)
temporary.mkdir()
config.environment.update(TMPDIR=str(temporary), XDG_CACHE_HOME=str(temporary / "xdg"))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

for name in ("HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

# LLVM's tools get their directory, wherever a command starts with one or passes one on.
llvm_tools = ["FileCheck", "split-file", "clang-offload-bundler", "yaml2obj", "obj2yaml"]
llvm_tools += [tool.name for tool in llvm.glob("bin/llvm-*")]
for tool in llvm_tools:
    config.substitutions.append((rf"(?<![^\s|(]){re.escape(tool)}(?=\s|$)", f"{llvm}/bin/{tool}"))
# These two are also English words, so they count only at the start of a command.
for tool in ("not", "count"):
    config.substitutions.append((rf"(?<=[)|&;])\s+{tool}(?=\s)", f" {llvm}/bin/{tool}"))

# The compilers whose names start with clang_ link through offlink.
clang_host = f"{llvm}/bin/clang -B {shim} -fPIC -Qunused-arguments"
openmp_cpu_flags = f"-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu -L{llvm}/lib -Wl,-rpath,{llvm}/lib"
hip_flags = f"--offload-new-driver -fgpu-rdc -nogpuinc -nogpulib -no-hip-rt -I{root}/fixtures/hip"
cuda_flags = f"--cuda-path={tools}/cuda --offload-new-driver -fgpu-rdc -Wno-unknown-cuda-version -L{tools}/cuda/lib64"
# Debian has no OpenMP device runtime for AMD GPUs, so these images are linked but cannot run.
openmp_amd_flags = f"-fopenmp -nogpulib -Xoffload-linker --unresolved-symbols=ignore-all -L{llvm}/lib"

substitutions = {
    "offlink": offlink,
    "wrapper": shim / "clang-linker-wrapper",
    "upstream": llvm / "bin/clang-linker-wrapper",
    "clang": llvm / "bin/clang",
    "clang_host": clang_host,
    "clang_omp": f"{clang_host} {openmp_cpu_flags}",
    "clang_omp_amd": f"{clang_host} {openmp_amd_flags}",
    "clang_hip": f"{clang_host} {hip_flags}",
    # HIP's old driver, which links without offlink.
    "old_hip": f"{llvm}/bin/clang -fPIC -Qunused-arguments {hip_flags} --no-offload-new-driver",
    "clang_cuda": f"{clang_host} --driver-mode=g++ {cuda_flags}",
    "gxx_cuda": f"g++ -B {shim} -Wl,--cuda-path={tools}/cuda -L{tools}/cuda/lib64",
    "nvcc": f"{tools}/cuda/bin/nvcc -Xcompiler -fPIC -Wno-deprecated-gpu-targets",
    "cuobjdump": tools / "cuda/bin/cuobjdump",
    "openmp_cpu_flags": openmp_cpu_flags,
    "hip_flags": hip_flags,
    "openmp_libs": f"-L{llvm}/lib -Wl,-rpath,{llvm}/lib -lomptarget -lomp",
    "rocm_flags": f"-I{tools}/rocm/include -L{tools}/rocm/lib -Wl,-rpath,{tools}/rocm/lib",
    # FileCheck, for output that must consist of the checked lines and nothing else.
    "check_exact": f"{llvm}/bin/FileCheck --match-full-lines '--implicit-check-not={{{{.}}}}'",
    # Runs a command with 512 MiB of heap and 20 seconds of CPU time.
    "capped": "prlimit --data=536870912 --cpu=20",
    "wheel": "/usr/bin/python3 -m wheel",
    "build": build,
    "fixtures": root / "fixtures",
    "llvm": llvm,
    "root": root,
    "shim": shim,
    "tools": tools,
}
# Each program in utils/ says what it does in its first lines: utils/expect-status is %expect_status.
for program in (root / "lit/utils").iterdir():
    substitutions[program.name.replace("-", "_")] = program
substitutions["hip_bundle"] = f"{root}/lit/utils/hip-bundle {llvm}/bin"
substitutions["compare_images"] = f"{root}/lit/utils/compare-images {llvm}/bin {tools}/cuda/bin"

for name, value in substitutions.items():
    config.substitutions.append((rf"%{re.escape(name)}\b", str(value)))

features = {
    "aarch64": "aarch64-linux-gnu-gcc",
    "arm-binutils": "arm-linux-gnueabihf-ld",
    "autotools": "libtoolize",
    "ccache": "ccache",
    "clang-16": tools / "old-clang/.complete",
    "amd-device-libs": tools / "amd-device-libs/.complete",
    "browser": "chromedriver",
    "clang-19": tools / "openmp-19/.complete",
    "cmake-4": tools / "cmake-4/.complete",
    "conda-clang": tools / "clang-23/.complete",
    "cuda": tools / "cuda/.complete",
    "flang": "flang",
    "hip-headers": tools / "hip-headers/.complete",
    "intel-wheels": tools / "intel-wheels/.complete",
    "hipcc": tools / "hip-sdk/.complete",
    "mold": "ld.mold",
    "mold-2": tools / "mold-2/.complete",
    "patchelf": "patchelf",
    "pocl": tools / "pocl/.complete",
    "qemu": "qemu-aarch64",
    "rocm": tools / "rocm/.complete",
    "rocrand": tools / "rocrand/.complete",
    "slurm": "slurmctld",
}
for feature, need in features.items():
    if is_present(need, config.environment["PATH"]):
        config.available_features.add(feature)
    elif os.environ.get("CI"):
        lit_config.fatal(f"{need} is missing, so the tests for {feature} would skip")
if shutil.which("unshare") and subprocess.run(["unshare", "-rm", "true"], check=False, stderr=subprocess.DEVNULL).returncode == 0:
    config.available_features.add("mounts")
elif os.environ.get("CI"):
    lit_config.fatal("unshare -rm fails, so the tests of full disks would skip")
if len(os.sched_getaffinity(0)) > 1:
    config.available_features.add("cores")
if os.geteuid() == 0:
    config.available_features.add("root")
if os.environ.get("OFFLINK_SLOW_TESTS"):
    config.available_features.add("slow")
    if (tools / "glibc-2.28/.complete").exists():
        config.available_features.add("maturin")
    elif os.environ.get("CI"):
        lit_config.fatal("maturin or glibc 2.28 is missing, so the test of the wheel would skip")

# A test whose commands have one of these words needs that tool, and does not have to say so.
programs = """
    autopkgtest cargo clang-19 cmake dpkg g++ getcap getfacl getfattr git jq ld.gold ld.mold lintian make man
    meson ninja pkg-config rustc setpriv spirv-dis spirv-val strace valgrind xxd zstd
"""
needs = {name: name for name in programs.split()}
for name in ("FileCheck", "split-file", "ld.lld", "llvm-offload-binary", "clang-offload-bundler", "yaml2obj"):
    needs[name] = llvm / "bin" / name
needs |= {
    "-fuse-ld=gold": "ld.gold",
    "-fuse-ld=mold": "ld.mold",
    "-fuse-ld=lld": llvm / "bin/ld.lld",
    "-fsanitize": next(llvm.glob("lib/clang/*/lib/*/libclang_rt.asan*.a"), llvm / "lib/clang/compiler-rt"),
    "%build/examples": build / "examples",
    "%build/libofflink.so": build / "libofflink.so",
    "%check_reads": "strace",
    "%clang": llvm / "bin/clang",
    "%clang_hip": llvm / "bin/ld.lld",
    "%clang_omp": llvm / "lib/libomptarget.so",
    "%clang_omp_amd": llvm / "lib/libomptarget.so",
    "%list_children": "strace",
    "%openmp_cpu_flags": llvm / "lib/libomptarget.so",
    "%openmp_libs": llvm / "lib/libomptarget.so",
    "%upstream": llvm / "bin/clang-linker-wrapper",
    "%wheel": Path("/usr/lib/python3/dist-packages/wheel"),
    "%with_mock_cargo": build / "libofflink.a",
    "PREBUILT=%build": build / "libofflink.a",
    "Debian": "dh",
    "RPM": "rpmbuild",
    "list-licences": "cargo",
    "llvm-19": Path("/usr/lib/llvm-19/bin/ld.lld"),
    "script --quiet": "script",
}
absent = {word: need for word, need in needs.items() if not is_present(need, config.environment["PATH"])}
if absent and os.environ.get("CI") and "offlink" not in lit_config.params:
    lit_config.fatal(f"tests would skip, since these are missing: {', '.join(map(str, absent.values()))}")
config.test_format = ShTestWithNeeds(absent)
