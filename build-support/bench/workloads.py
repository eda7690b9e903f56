"""Makes the benchmark's inputs. Each workload is a directory with its files and `link.args`:
what clang passes to the linker wrapper, an argument a line. The link's result is `out`."""

import os
import random
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import libraries
from llvm import CUDA, LLVM, LLVM_19, record_link, run

OPENMP_FLAGS = ["-O2", "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]
OPENMP_LINK_FLAGS = [*OPENMP_FLAGS, f"-Wl,-rpath,{LLVM.parent / 'lib'}"]
HIP_FLAGS = ["-O2", "-fPIC", "-nogpulib", "-nogpuinc", "--offload-new-driver"]
FOUR_GPUS = "gfx90a,gfx942,gfx1030,gfx1100"
TARGET_REGION = "\n#pragma omp target map(tofrom: x)\n"
MEBIBYTE = 1 << 20
FOUR_NVIDIA_GPUS = (75, 80, 89, 90)

HIP_PRELUDE = """struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define BARRIER __builtin_amdgcn_s_barrier()
"""
CUDA_PRELUDE = """#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER __syncthreads()
"""


def compile_c(name: str, source: str, *flags: str) -> None:
    Path(f"{name}.c").write_text(source)
    run("clang", *flags, "-c", f"{name}.c")


def assemble(name: str, *lines: str) -> None:
    Path(f"{name}.s").write_text("\n".join([".section .note.GNU-stack", *lines, ""]))
    run("clang", "-c", f"{name}.s")


def compile_main(declarations: str = "", result: str = "x") -> None:
    """A program that succeeds if `result` is 42 once its kernel has set x to 42."""
    source = f"{declarations} int main(void) {{ int x = 0; {TARGET_REGION} x = 42; return {result} != 42; }}"
    compile_c("main", source, *OPENMP_FLAGS)


def compile_copies(source: str, count: int, *flags: str) -> list[str]:
    """Compiles once, then numbers each copy by overwriting the name u000000. Returns the names."""
    compile_c("u000000", source, *flags)
    template = Path("u000000.o").read_bytes()

    names = [f"u{number:06}" for number in range(count)]
    for name in names:
        Path(f"{name}.o").write_bytes(template.replace(b"u000000", name.encode()))
    return names


def list_objects(response_file: str, names: list[str]) -> None:
    Path(response_file).write_text(" ".join(f"{name}.o" for name in names))


def move_to_archive(archive: str, names: list[str]) -> None:
    list_objects("members", names)
    run("llvm-ar", "qcsD", archive, "@members")

    for name in names:
        Path(f"{name}.o").unlink()


def make_plain(_scale: int) -> None:
    """A program without device code."""
    compile_c("main", "int main(void) { return 0; }", "-O2")
    record_link("--offload-link", "main.o")


def make_hello(_scale: int) -> None:
    """A program with one target region."""
    compile_main()
    record_link(*OPENMP_LINK_FLAGS, "main.o")


def make_many(scale: int) -> None:
    """Thousands of objects with a target region each. Half of them are in ten archives."""
    source = f"int u000000(int x) {{ {TARGET_REGION} x += 1; return x; }}"
    names = compile_copies(source, 2000 * scale, *OPENMP_FLAGS)

    calls = "".join(f"int {name}(int); x = {name}(x);\n" for name in names)
    compile_c("main", f"int main(void) {{ int x = 0;\n{calls} return x != {len(names)}; }}")

    half = len(names) // 2
    list_objects("objects", names[:half])

    members = names[half:]
    libraries = []
    for part in range(10):
        move_to_archive(f"libpart{part}.a", members[part::10])
        libraries.append(f"-lpart{part}")

    record_link(*OPENMP_LINK_FLAGS, "main.o", "@objects", "-L.", *libraries)


def make_bigarchive(scale: int) -> None:
    """A large archive without device code, of which the program needs one member."""
    source = "".join(f"int u000000_f{i}(int x) {{ return x * {i} + 1; }}\n" for i in range(40))
    source += "const char u000000_data[90000] = {1};\n"
    names = compile_copies(source, 5000 * scale, "-O1", "-g", "-ffunction-sections")
    move_to_archive("libbig.a", names)

    compile_main(declarations="int u000007_f1(int);", result="u000007_f1(x) - 1")
    record_link(*OPENMP_LINK_FLAGS, "main.o", "-L.", "-lbig")


def make_bigimage(scale: int) -> None:
    """A device image with 256 MiB of random data."""
    generator = random.Random(0)
    with open("blob", "wb") as blob:
        blob.writelines(generator.randbytes(MEBIBYTE) for _ in range(256 * scale))

    # Ten times the size only fits where the device's code need not reach across it.
    section = ".rodata" if scale == 1 else '.lrodata,"al"'
    assemble("blob", f".section {section}", '.incbin "blob"')

    # The offload binary overwrites the data, which saves disk space.
    run("llvm-offload-binary", "-o", "blob", "--image=file=blob.o,triple=x86_64-pc-linux-gnu,arch=generic,kind=openmp")
    assemble("big", '.section .llvm.offloading,"e",@llvm_offloading', ".balign 8", '.incbin "blob"')
    Path("blob").unlink()
    Path("blob.o").unlink()

    compile_main()
    record_link(*OPENMP_LINK_FLAGS, "main.o", "big.o")


def stencil_source(unit: int, callee: int, kernels: int) -> str:
    """Kernels that use shared memory, and call a function of the unit `callee`."""
    text = f"""#define DEV __attribute__((device))
DEV float scale{unit} = 1.5f; DEV float mix{callee}(float);
DEV float mix{unit}(float v) {{ return v * scale{unit} + {unit}.5f / (1 + v * v); }}
"""

    generator = random.Random(unit)
    for kernel in range(kernels):
        start = generator.randrange(2, 60)
        step = generator.randrange(2, 60)
        stride = generator.randrange(2, 60)
        text += f"""extern "C" __attribute__((global)) void k{unit}_{kernel}(float *a, float *b, int n) {{
  __attribute__((shared)) float tile[256];
  int t = THREAD, i = BLOCK * 256 + t;
  float s = 0; tile[t & 255] = a[i]; BARRIER;
  for (int j = {start}; j < n; j += {step}) {{
    float v = a[i + j * {stride}] * tile[(t + j) & 255] - b[j % {start}];
    s += v > {stride}.f ? mix{callee}(v) : v / (s + {step}.f); b[i + j] = s; }}
  a[i] = s;
}}
"""
    return text


def hip_source(unit: int, callee: int) -> str:
    return HIP_PRELUDE + stencil_source(unit, callee, kernels=8)


def cuda_source(unit: int, callee: int) -> str:
    """nvcc would drop a kernel that the host does not launch."""
    kernels = 24
    launches = "".join(f"k{unit}_{kernel}<<<1, 256>>>(a, a, 0);\n" for kernel in range(kernels))
    return CUDA_PRELUDE + stencil_source(unit, callee, kernels) + f"void launch{unit}(float *a) {{\n{launches}}}\n"


def compile_hip(unit: int) -> None:
    run("clang", "@hip.flags", f"-cuid=tu{unit}", "-c", f"tu{unit}.hip")


def write_hip_sources(scale: int) -> list[Path]:
    """Translation units that each call the next one's device function."""
    count = 24 * scale
    sources = [Path(f"tu{unit}.hip") for unit in range(count)]
    for unit, source in enumerate(sources):
        source.write_text(hip_source(unit, callee=(unit + 1) % count))
    return sources


def make_hip_library(scale: int, *flags: str) -> None:
    Path("hip.flags").write_text(" ".join([*HIP_FLAGS, "-fgpu-rdc", *flags]))

    objects = []
    for unit in range(len(write_hip_sources(scale))):
        compile_hip(unit)
        objects.append(f"tu{unit}.o")

    record_link("@hip.flags", "--hip-link", "-no-hip-rt", "-shared", *objects)


def make_multiarch(scale: int) -> None:
    make_hip_library(scale, f"--offload-arch={FOUR_GPUS}")


def make_onearch(scale: int) -> None:
    make_hip_library(scale, "--offload-arch=gfx90a")


def make_onearch_thin(scale: int) -> None:
    make_hip_library(scale, "--offload-arch=gfx90a", "-foffload-lto=thin")


def make_old_hip(scale: int, llvm: Path) -> None:
    """multiarch's sources, for HIP's old driver. `link.args` is that driver's whole command."""
    flags = [*HIP_FLAGS, "--no-offload-new-driver", "-fgpu-rdc", f"--offload-arch={FOUR_GPUS}"]
    Path("hip.flags").write_text(" ".join(flags))

    clang = str(llvm / "clang")
    objects = []
    for source in write_hip_sources(scale):
        run(clang, *flags, "-c", source.name)
        objects.append(source.with_suffix(".o").name)

    command = [clang, *flags, "-Qunused-arguments", "--hip-link", "-no-hip-rt", "-shared", *objects, "-o", "out"]
    Path("link.args").write_text("\n".join(command) + "\n")


def make_nvcc(scale: int, code: str) -> None:
    """A shared library of as many kernels as multiarch. `code` is lto or sm, and `link.args` is nvcc's command."""
    nvcc = str(CUDA / "nvcc")
    compile_flags = [f"-gencode=arch=compute_{gpu},code={code}_{gpu}" for gpu in FOUR_NVIDIA_GPUS]
    link_flags = [f"-gencode=arch=compute_{gpu},code=sm_{gpu}" for gpu in FOUR_NVIDIA_GPUS]
    if code == "lto":
        link_flags.append("-dlto")

    count = 8 * scale
    objects = []
    for unit in range(count):
        Path(f"tu{unit}.cu").write_text(cuda_source(unit, callee=(unit + 1) % count))
        run(nvcc, "-rdc=true", "-Xcompiler=-fPIC", "--threads=0", *compile_flags, "-c", f"tu{unit}.cu")
        objects.append(f"tu{unit}.o")

    command = [nvcc, *link_flags, "-Xcompiler=-fPIC", "-shared", *objects, "-o", "out"]
    Path("link.args").write_text("\n".join(command) + "\n")


def make_hipnordc(_scale: int) -> None:
    """One file without -fgpu-rdc, for which clang runs the wrapper while it compiles."""
    Path("tu0.hip").write_text(hip_source(0, callee=0))
    record_link(*HIP_FLAGS, f"--offload-arch={FOUR_GPUS}", "-cuid=tu0", "-c", "tu0.hip")


def increment(number: re.Match[str]) -> str:
    return str(int(number[0]) + 1)


def edit_hip_library() -> None:
    """Changes a constant in a device function, and compiles its file again."""
    source = Path("tu0.hip")
    edited = re.sub(r"(?<=v \* scale0 \+ )\d+", increment, source.read_text())
    source.write_text(edited)
    compile_hip(0)


WORKLOADS: dict[str, Callable[[int], None]] = {
    "plain": make_plain,
    "hello": make_hello,
    "many": make_many,
    "bigarchive": make_bigarchive,
    "bigimage": make_bigimage,
    "hipnordc": make_hipnordc,
    "multiarch": make_multiarch,
    "old-hip-19": partial(make_old_hip, llvm=LLVM_19),
    "old-hip-22": partial(make_old_hip, llvm=LLVM),
    "nvcc-dlto": partial(make_nvcc, code="lto"),
    "nvcc-rdc": partial(make_nvcc, code="sm"),
    "onearch": make_onearch,
    "onearch-thin": make_onearch_thin,
    **libraries.WORKLOADS,
}


def enter(root: Path, name: str, scale: int) -> None:
    """Changes to the workload's directory, and makes the workload unless it is there."""
    directory = root / f"{name}-x{scale}"

    # `link.args` is written last, so a directory without it was interrupted.
    if (directory / "link.args").exists():
        os.chdir(directory)
        return

    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    os.chdir(directory)
    WORKLOADS[name](scale)
