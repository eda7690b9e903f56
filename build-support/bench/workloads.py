"""Makes the benchmark's inputs. Each workload is a directory with its files and `link.args`:
what clang passes to the linker wrapper, an argument a line. The link's result is `out`."""

import os
import random
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

LLVM = Path(os.environ.get("LLVM_BIN", "/usr/lib/llvm-22/bin")).absolute()
OPENMP = ["-O2", "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]
OPENMP_LINK = [*OPENMP, f"-Wl,-rpath,{LLVM.parent / 'lib'}"]
HIP = ["-O2", "-fPIC", "-nogpulib", "-nogpuinc", "--offload-new-driver"]
FOUR_GPUS = "gfx90a,gfx942,gfx1030,gfx1100"
REGION = "\n#pragma omp target map(tofrom: x)\n"


def run(tool: str, *args: str) -> str:
    done = subprocess.run([LLVM / tool, *args], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{tool} failed in {Path.cwd()}:\n{done.stderr}")
    return done.stderr


def compile_c(name: str, source: str, *flags: str) -> None:
    Path(f"{name}.c").write_text(source)
    run("clang", *flags, "-c", f"{name}.c")


def compile_main(declarations: str = "", result: str = "x") -> None:
    """A program that succeeds if `result` is 42 once its kernel has set x to 42."""
    compile_c("main", f"{declarations} int main(void) {{ int x = 0; {REGION} x = 42; return {result} != 42; }}", *OPENMP)


def record(*clang_args: str) -> None:
    """Runs the driver's commands that come before the wrapper's, and saves that one."""
    listing = run("clang", "-###", *clang_args)
    # Its temporary files must outlive it.
    listing = re.sub(r'(?<=["=])/[^"=]*/([^/"]+)-[0-9a-f]{6}\.', r"\1.", listing)
    for tool, *args in (shlex.split(line) for line in listing.splitlines() if line.startswith(' "')):
        if tool.endswith("clang-linker-wrapper"):
            args[args.index("-o") + 1] = "out"
            Path("link.args").write_text("\n".join(args) + "\n")
            return
        run(tool, *args)


def clone(source: str, count: int, *flags: str) -> list[str]:
    """Compiles once, then numbers each copy by overwriting the name u000000."""
    compile_c("u000000", source, *flags)
    template = Path("u000000.o").read_bytes()
    names = [f"u{number:06}" for number in range(count)]
    for name in names:
        Path(f"{name}.o").write_bytes(template.replace(b"u000000", name.encode()))
    return names


def archive(path: str, names: list[str]) -> None:
    Path("members").write_text(" ".join(f"{name}.o" for name in names))
    run("llvm-ar", "qcsD", path, "@members")
    for name in names:
        Path(f"{name}.o").unlink()


def plain(_: int) -> None:
    compile_c("main", "int main(void) { return 0; }", "-O2")
    record("--offload-link", "main.o")


def hello(_: int) -> None:
    compile_main()
    record(*OPENMP_LINK, "main.o")


def many(scale: int) -> None:
    names = clone(f"int u000000(int x) {{ {REGION} x += 1; return x; }}", 2000 * scale, *OPENMP)
    calls = "".join(f"int {name}(int); x = {name}(x);\n" for name in names)
    compile_c("main", f"int main(void) {{ int x = 0;\n{calls} return x != {len(names)}; }}")
    loose, packed = names[: len(names) // 2], names[len(names) // 2 :]
    for part in range(10):
        archive(f"libpart{part}.a", packed[part::10])
    libraries = [f"-lpart{part}" for part in range(10)]
    Path("objects").write_text(" ".join(f"{name}.o" for name in loose))
    record(*OPENMP_LINK, "main.o", "@objects", "-L.", *libraries)


def bigarchive(scale: int) -> None:
    source = "".join(f"int u000000_f{i}(int x) {{ return x * {i} + 1; }}\n" for i in range(40))
    source += "const char u000000_data[90000] = {1};\n"
    archive("libbig.a", clone(source, 5000 * scale, "-O1", "-g", "-ffunction-sections"))
    compile_main("int u000007_f1(int);", "u000007_f1(x) - 1")
    record(*OPENMP_LINK, "main.o", "-L.", "-lbig")


def bigimage(scale: int) -> None:
    noise = random.Random(0)
    with open("blob", "wb") as blob:
        blob.writelines(noise.randbytes(1 << 20) for _ in range(256 * scale))
    # Ten times the size only fits where the device's code need not reach across it.
    section = ".rodata" if scale == 1 else '.lrodata,"al"'
    Path("blob.s").write_text(f'.section .note.GNU-stack\n.section {section}\n.incbin "blob"\n')
    run("clang", "-c", "blob.s")
    run("llvm-offload-binary", "-o", "blob", "--image=file=blob.o,triple=x86_64-pc-linux-gnu,arch=generic,kind=openmp")
    Path("big.s").write_text('.section .note.GNU-stack\n.section .llvm.offloading,"e",@llvm_offloading\n.balign 8\n.incbin "blob"\n')
    run("clang", "-c", "big.s")
    for name in ("blob", "blob.o"):
        Path(name).unlink()
    compile_main()
    record(*OPENMP_LINK, "main.o", "big.o")


def hip_source(unit: int, callee: int) -> str:
    """Eight stencil kernels that use shared memory, and call a function of the unit `callee`."""
    choose = random.Random(unit)
    text = f"""struct dim3 {{ unsigned x, y, z; }};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#define DEV __attribute__((device))
DEV float scale{unit} = 1.5f; DEV float mix{callee}(float);
DEV float mix{unit}(float v) {{ return v * scale{unit} + {unit}.5f / (1 + v * v); }}
"""
    for kernel in range(8):
        p, q, r = (choose.randrange(2, 60) for _ in range(3))
        text += f"""extern "C" __attribute__((global)) void k{unit}_{kernel}(float *a, float *b, int n) {{
  __attribute__((shared)) float tile[256];
  int t = __builtin_amdgcn_workitem_id_x(), i = __builtin_amdgcn_workgroup_id_x() * 256 + t;
  float s = 0; tile[t & 255] = a[i]; __builtin_amdgcn_s_barrier();
  for (int j = {p}; j < n; j += {q}) {{
    float v = a[i + j * {r}] * tile[(t + j) & 255] - b[j % {p}];
    s += v > {r}.f ? mix{callee}(v) : v / (s + {q}.f); b[i + j] = s; }}
  a[i] = s;
}}
"""
    return text


def compile_hip(unit: int) -> None:
    run("clang", "@hip.flags", f"-cuid=tu{unit}", "-c", f"tu{unit}.hip")


def hip_library(scale: int, *flags: str) -> None:
    Path("hip.flags").write_text(" ".join([*HIP, "-fgpu-rdc", *flags]))
    count = 24 * scale
    for unit in range(count):
        Path(f"tu{unit}.hip").write_text(hip_source(unit, (unit + 1) % count))
        compile_hip(unit)
    record("@hip.flags", "--hip-link", "-no-hip-rt", "-shared", *(f"tu{unit}.o" for unit in range(count)))


def hipnordc(_: int) -> None:
    Path("tu0.hip").write_text(hip_source(0, 0))
    record(*HIP, f"--offload-arch={FOUR_GPUS}", "-cuid=tu0", "-c", "tu0.hip")


def edit() -> None:
    """Changes a device function of a HIP library, and compiles its file again."""
    source = Path("tu0.hip")
    source.write_text(re.sub(r"(?<=v \* scale0 \+ )\d+", lambda old: str(int(old[0]) + 1), source.read_text()))
    compile_hip(0)


WORKLOADS: dict[str, Callable[[int], None]] = {
    **{make.__name__: make for make in (plain, hello, many, bigarchive, bigimage, hipnordc)},
    "multiarch": lambda scale: hip_library(scale, f"--offload-arch={FOUR_GPUS}"),
    "onearch": lambda scale: hip_library(scale, "--offload-arch=gfx90a"),
    "onearch-thin": lambda scale: hip_library(scale, "--offload-arch=gfx90a", "-foffload-lto=thin"),
}


def enter(root: Path, name: str, scale: int) -> None:
    """Makes the workload unless it is there, and changes to its directory."""
    directory = root / f"{name}-x{scale}"
    is_made = (directory / "link.args").exists()
    if not is_made:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
    os.chdir(directory)
    if not is_made:
        WORKLOADS[name](scale)
