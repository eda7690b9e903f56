"""Workloads whose device code is like that of real programs, and large enough to be linked in pieces.

Each has twelve files `tuN` that call into each other and into `common`. `compile.args` has the flags
to compile one again. The libraries are those of build-support/install-test-tools.
"""

import re
from collections.abc import Callable
from pathlib import Path

from llvm import LLVM, LLVM_19, TEST_TOOLS, record_link, run

FILES = 12
GPU_FLAGS = ["-O3", "-w", "-fPIC", "-std=c++17", "--offload-new-driver", "-fgpu-rdc"]

# Debian's HIP is 5.2, and expects these of the compiler and of its device libraries.
HIP_PRELUDE = """\
#include <iostream>
#include <hip/hip_runtime.h>
#define __llvm_amdgcn_rcp_f16(value) (_Float16(1) / (value))
#define __llvm_amdgcn_rcp_2f16(value) (value)
extern "C" inline __device__ void __atomic_work_item_fence(unsigned, __memory_order, __memory_scope) {
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
}
"""

# `eigenvalue` is too large for each piece to have a copy.
COMMON = """\
__constant__ float bias[8] = {3, 1, 4, 1, 5, 9, 2, 6};
__device__ float rank(float value, int lane) { return value * bias[lane & 7]; }
__device__ float eigenvalue(const float *matrix) {
  float vector[8] = {1, 1, 1, 1, 1, 1, 1, 1}, norm = 0;
  _Pragma("unroll") for (int step = 0; step < 12; step++) {
    float next[8] = {};
    _Pragma("unroll") for (int i = 0; i < 64; i++) next[i / 8] += matrix[i] * vector[i % 8];
    norm = 0;
    _Pragma("unroll") for (int i = 0; i < 8; i++) norm += next[i] * next[i];
    _Pragma("unroll") for (int i = 0; i < 8; i++) vector[i] = next[i] / norm;
  }
  return norm;
}
int main() {}
"""

FILE = """\
{includes}
using T = {type};
__device__ float rank(float, int), eigenvalue(const float *), mix{next}(float);
__device__ float scale{file} = 2.5f;
__device__ float mix{file}(float v) {{ return v * scale{file} + {file}.25f / (2 + v); }}
struct Larger{file} {{ __device__ T operator()(T a, T b) const {{ return a < b ? b : a; }} }};
struct Wanted{file} {{ __device__ bool operator()(T a) const {{ return mix{next}(a) < 100; }} }};
struct Before{file} {{ __device__ bool operator()(T a, T b) const {{ return rank(a, {file}) < rank(b, {file}); }} }};
__global__ void prepare{file}(const float *from, T *to) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = mix{next}({source});
}}
void work{file}(void *temporary, size_t size, const float *from, T *in, T *out, int *count, int n) {{
  prepare{file}<<<n / 128, 128>>>(from, in);
{calls}}}
"""

# For each algorithm, its header and the call. `@` is the file's number; a call without one is the
# same instantiation in every file of that type.
ROCPRIM = {
    "total": ("device_reduce.hpp", "reduce(temporary, size, in, out, n)"),
    "reduce": ("device_reduce.hpp", "reduce(temporary, size, in, out, T(), n, Larger@())"),
    "scan": ("device_scan.hpp", "inclusive_scan(temporary, size, in, out, n, Larger@())"),
    "select": ("device_select.hpp", "select(temporary, size, in, out, count, n, Wanted@())"),
    "sort": ("device_merge_sort.hpp", "merge_sort(temporary, size, in, out, n, Before@())"),
}
CUB = {
    "total": ("device_reduce.cuh", "DeviceReduce::Sum(temporary, size, in, out, n)"),
    "reduce": ("device_reduce.cuh", "DeviceReduce::Reduce(temporary, size, in, out, n, Larger@(), T())"),
    "scan": ("device_scan.cuh", "DeviceScan::InclusiveScan(temporary, size, in, out, Larger@(), n)"),
    "select": ("device_select.cuh", "DeviceSelect::If(temporary, size, in, out, count, n, Wanted@())"),
    "sort": ("device_merge_sort.cuh", "DeviceMergeSort::SortKeysCopy(temporary, size, in, out, n, Before@())"),
}
ALGORITHMS_BY_FILE = [["scan", "total"], ["select", "reduce"], ["sort", "total"], ["scan", "reduce", "total"]]
TYPES_BY_FILE = ["float", "int", "double"]

OPENMP_COMMON = """\
#pragma omp begin declare target
double viscosity = 0.25;
double diffuse(double here, double there) { return viscosity * (there - here) / (2 + here * there); }
#pragma omp end declare target
int main(void) {}
"""
# The loops differ in how many values they capture, as those of real programs do.
OPENMP_LOOP = """\
double sweep{file}_{loop}(double *u, const double *w, int rows, int columns{parameters}) {{
  double energy = 0, v = 1, scale{file} = 2;
#pragma omp target teams distribute parallel for collapse(2) {clause}
  for (int y = 0; y < rows; y++)
    for (int x = 0; x < columns; x++)
      {target} += v * scale{file} + {file}.25 * diffuse(w[y * columns + x], w[x + {loop}]){terms};
  return energy;
}}
"""


def write_gpu_sources(count: int, suffix: str, library: str, algorithms: dict[str, tuple[str, str]]) -> None:
    Path(f"common.{suffix}").write_text(COMMON)
    for file in range(count):
        chosen = [algorithms[name] for name in ALGORITHMS_BY_FILE[file % len(ALGORITHMS_BY_FILE)]]
        text = FILE.format(
            file=file,
            next=(file + 1) % count,
            type=TYPES_BY_FILE[file % len(TYPES_BY_FILE)],
            source="eigenvalue(from + i)" if file in (3, 7, 11) else "from[i]",
            includes="".join(f"#include <{library}/device/{header}>\n" for header, _ in chosen),
            calls="".join(f"  {library}::{call.replace('@', str(file))};\n" for _, call in chosen),
        )
        Path(f"tu{file}.{suffix}").write_text(text)


def compile_file(source: Path) -> None:
    compiler = LLVM_19 / "clang" if source.suffix == ".c" else LLVM / "clang++"
    run(str(compiler), "@compile.args", f"-cuid={source.stem}", "-c", source.name)


def compile_all(suffix: str, flags: list[str]) -> list[str]:
    """Returns the objects."""
    Path("compile.args").write_text("\n".join(flags) + "\n")
    sources = sorted(Path().glob(f"*.{suffix}"))
    for source in sources:
        compile_file(source)
    return [source.with_suffix(".o").name for source in sources]


def make_hip_library(scale: int) -> None:
    Path("prelude.h").write_text(HIP_PRELUDE)
    write_gpu_sources(FILES * scale, "hip", "rocprim", ROCPRIM)

    flags = [*GPU_FLAGS, "--offload-arch=gfx90a", "-D__AMDGCN_WAVEFRONT_SIZE=64"]
    flags += [f"--rocm-path={TEST_TOOLS}/rocprim/usr"]
    flags += [f"--rocm-device-lib-path={TEST_TOOLS}/amd-device-libs/lib/amdgcn/bitcode", "-includeprelude.h"]
    record_link(*flags, *compile_all("hip", flags), "--hip-link", "-no-hip-rt", "-shared")


def make_cuda_library(scale: int) -> None:
    write_gpu_sources(FILES * scale, "cu", "cub", CUB)

    # Upstream drops hidden kernels, which CUB's are unless it is told otherwise. And it passes on no --cuda-path.
    toolkit = f"--cuda-path={TEST_TOOLS}/cuda"
    flags = [*GPU_FLAGS, "--offload-arch=sm_90", "-foffload-lto", toolkit, "-DCCCL_DETAIL_KERNEL_ATTRIBUTES=__global__"]
    link_flags = ["--offload-link", f"-Wl,--device-compiler={toolkit}", f"-L{TEST_TOOLS}/cuda/lib64"]
    record_link(*flags, *compile_all("cu", flags), *link_flags, "-lcudart_static", "-lstdc++")


def make_omp_loops(scale: int) -> None:
    """Twelve loops in each file. Only LLVM 19's device runtime is packaged, so that is the compiler."""
    Path("common.c").write_text(OPENMP_COMMON)
    for file in range(FILES * scale):
        text = "double diffuse(double, double);\n#pragma omp declare target(diffuse)\n"
        for loop in range(12):
            text += OPENMP_LOOP.format(
                file=file,
                loop=loop,
                clause="reduction(+: energy)" if loop == 11 else "",
                target="energy" if loop == 11 else "u[y * columns + x]",
                parameters="".join(f", double p{number}" for number in range(loop)),
                terms="".join(f" + p{number}" for number in range(loop)),
            )
        Path(f"tu{file}.c").write_text(text)

    runtime = TEST_TOOLS / "openmp-19/usr/lib/llvm-19/lib"
    flags = ["-O3", "-w", "-fopenmp", "--offload-arch=gfx90a", "-nogpulib"]
    link_flags = [f"-L{runtime}", f"-Wl,-rpath,{runtime}", "-lomptarget.devicertl"]
    record_link(*flags, *compile_all("c", flags), *link_flags, llvm=LLVM_19)


def increment(number: re.Match[str]) -> str:
    return str(int(number[0]) + 1)


def edit() -> None:
    """Changes a constant in a function that one other file calls, or in one loop, and compiles that file again."""
    source = next(path for path in Path().glob("tu0.*") if path.suffix != ".o")
    source.write_text(re.sub(r"(?<=v \* scale0 \+ )\d+", increment, source.read_text(), count=1))
    compile_file(source)


WORKLOADS: dict[str, Callable[[int], None]] = {
    "hip-library": make_hip_library,
    "cuda-library": make_cuda_library,
    "omp-loops": make_omp_loops,
}
