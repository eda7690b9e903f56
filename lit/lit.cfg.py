"""Each test runs in an empty directory, in bash, with the functions of helpers.sh."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import lit.formats

config = globals()["config"]
lit_config = globals()["lit_config"]

root = Path(__file__).resolve().parent.parent
build = Path(lit_config.params.get("build", root / "target/debug")).resolve()
llvm = Path("/usr/lib/llvm-22")
cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
tools = Path(os.environ.get("OFFLINK_TOOLS", cache / "offlink-tools"))

config.name = "offlink"
config.suffixes = [".test"]
config.test_source_root = str(root / "lit")
config.test_exec_root = str(build / "lit")
config.test_format = lit.formats.ShTest(
    execute_external=True, preamble_commands=[f"source {shlex.quote(str(root / 'lit/helpers.sh'))} %t"]
)

shim = build / "lit/shim"
subprocess.run([build / "offlink", "shim", shim], check=True, stdout=subprocess.DEVNULL)
config.environment.update(
    PATH=os.pathsep.join([str(build), str(llvm / "bin"), os.environ["PATH"], "/usr/sbin"]),
    LC_ALL="C",
    OMP_TARGET_OFFLOAD="mandatory",
    BUILD=str(build),
    CONDA=next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), ""),
    FIXTURES=str(root / "fixtures"),
    LLVM=str(llvm),
    ROOT=str(root),
    SHIM=str(shim),
    TOOLS=str(tools),
)
for name in ("HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

features = {
    "aarch64": "aarch64-linux-gnu-gcc",
    "clang-19": tools / "openmp-19/.complete",
    "conda-clang": tools / "clang-23/.complete",
    "cuda": tools / "cuda/.complete",
    "flang": "flang",
    "mold": "ld.mold",
    "pocl": tools / "pocl/.complete",
    "qemu": "qemu-aarch64",
    "rocm": tools / "rocm/.complete",
    "rocrand": tools / "rocrand/.complete",
    "slurm": "slurmctld",
}
for feature, need in features.items():
    if need.exists() if isinstance(need, Path) else shutil.which(need, path=config.environment["PATH"]):
        config.available_features.add(feature)
    elif os.environ.get("CI"):
        lit_config.fatal(f"{need} is missing, so the tests for {feature} would skip")
if subprocess.run(["unshare", "-rm", "true"], check=False, stderr=subprocess.DEVNULL).returncode == 0:
    config.available_features.add("mounts")
elif os.environ.get("CI"):
    lit_config.fatal("unshare -rm fails, so the tests of full disks would skip")
if len(os.sched_getaffinity(0)) > 1:
    config.available_features.add("cores")
if os.geteuid() == 0:
    config.available_features.add("root")
if os.environ.get("OFFLINK_SLOW_TESTS"):
    config.available_features.add("slow")
