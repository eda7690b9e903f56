"""The rows for `offlink prune`. Upstream has no such tool, so each row names its own peer."""

import json
import os
import random
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from llvm import run
from measure import Cost, Link

SEVEN_GPUS = "gfx803,gfx900,gfx906,gfx908,gfx90a,gfx1030,gfx1100"
FIVE_GPUS = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (75, 80, 86, 89, 90)]


def kernel_source(words: int) -> str:
    """A kernel with so much device data, which does not compress."""
    numbers = ",".join(map(str, random.Random(0).choices(range(1 << 31), k=words)))
    return (
        f"static __attribute__((device)) int ballast[] = {{{numbers}}};\n"
        "static __attribute__((global)) void kernel(int *p) { *p = ballast[*p]++; }\n"
        "static __attribute__((used)) void *use() { return (void *)kernel; }\n"
    )


def make_library(scale: int) -> None:
    """1.3 GB in 100 bundles, which is the shape of Debian's rocSPARSE."""
    launch = "struct dim3 { unsigned x, y, z; };\n"
    launch += 'extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);\n'
    Path("k.hip").write_text(launch + kernel_source(465_000))
    run("clang", "-fPIC", "-nogpulib", "-nogpuinc", f"--offload-arch={SEVEN_GPUS}", "-c", "k.hip")
    run("ld.lld", "-shared", "--allow-multiple-definition", *["k.o"] * (100 * scale), "-o", "input.new")


def make_archive(scale: int) -> None:
    """200 MB in 200 objects from nvcc."""
    Path("k.cu").write_text(kernel_source(50_000))
    subprocess.run(["nvcc", *FIVE_GPUS, "-c", "k.cu"], check=True)
    run("llvm-ar", "qc", "input.new", *["k.o"] * (200 * scale))


@dataclass(frozen=True)
class PruneRow:
    make_input: Callable[[int], None]
    gpu: str
    # The peer's command, which reads `input` and writes `out`.
    peer: list[str]
    # The tools that it needs besides LLVM's.
    tools: list[str]
    goal: float
    rounds: int = 5


ROWS = {
    "prune-library": PruneRow(make_library, "gfx1030", ["cp", "--reflink=never", "input", "out"], ["cp"], goal=2.0),
    "prune-archive": PruneRow(
        make_archive, "sm_90", ["nvprune", "-arch", "sm_90", "input", "-o", "out"], ["nvcc", "nvprune"], goal=1.0
    ),
}


@dataclass(frozen=True)
class Measurements:
    peer: list[Cost]
    offlink: list[Cost]
    own_megabytes: float


def measure(offlink: Path, row: PruneRow, directory: Path, scale: int, rounds: int) -> Measurements:
    directory.mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    if not Path("input").exists():
        Path("input.new").unlink(missing_ok=True)
        row.make_input(scale)
        Path("input.new").rename("input")

    environment = dict(os.environ)
    peer = Link([shutil.which(row.peer[0]) or row.peer[0], *row.peer[1:]], environment)

    # The shell only silences the summary, and is gone once offlink starts.
    command = [str(offlink), "prune", "--keep", row.gpu, "input", "-o", "out"]
    prune = Link(["/bin/sh", "-c", 'exec "$@" >/dev/null', "sh", *command], environment)

    results = Measurements(peer=[], offlink=[], own_megabytes=prune.own_megabytes())
    for _ in range(rounds):
        results.peer.append(peer.time())
        results.offlink.append(prune.time())

    listing = json.loads(subprocess.check_output([offlink, "inspect", "--json", "out"]))
    if {image["arch"] for image in listing["images"]} != {row.gpu}:
        raise SystemExit(f"{directory}: the result does not have just the code for {row.gpu}")
    return results
