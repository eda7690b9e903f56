"""Ways to run one link in the current directory, and what can be learnt from each."""

import json
import os
import re
import shlex
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from llvm import CUDA, LLVM

COMPARE_IMAGES = Path(__file__).resolve().parents[2] / "lit/utils/compare-images"


@dataclass(frozen=True)
class Cost:
    seconds: float
    # The peak resident size of the largest process, children included.
    megabytes: float
    # The time of all processes together.
    cpu_seconds: float


@dataclass(frozen=True)
class Link:
    command: list[str]
    environment: dict[str, str]

    def time(self) -> Cost:
        Path("out").unlink(missing_ok=True)

        start = time.perf_counter()
        pid = os.posix_spawn(self.command[0], self.command, self.environment)
        _, status, usage = os.wait4(pid, 0)
        seconds = time.perf_counter() - start

        if status != 0:
            raise ChildProcessError(f"{self.command[0]} failed in {Path.cwd()}")
        return Cost(seconds=seconds, megabytes=usage.ru_maxrss / 1024, cpu_seconds=usage.ru_utime + usage.ru_stime)

    def output(self) -> Path:
        return Path(self.command[self.command.index("-o") + 1])

    def own_megabytes(self) -> float:
        """The most anonymous memory seen in the process, until it ends or becomes the linker."""
        peak_kilobytes = 0

        with subprocess.Popen(self.command, env=self.environment) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                match = re.match(r"Name:\s+offlink\n.*RssAnon:\s+(\d+)", status, re.DOTALL)
                if match:
                    peak_kilobytes = max(peak_kilobytes, int(match[1]))
                time.sleep(0.0005)

        return peak_kilobytes / 1024

    def floor(self, scratch: str) -> "Floor | None":
        """Runs offlink with its deletions turned off, and keeps the commands that it prints."""
        strace = ["strace", "-qq", "-o", os.devnull, "-e", "inject=unlinkat,rmdir:retval=0"]
        command = [*strace, *self.command, "--wrapper-verbose", f"--wrapper-scratch-dir={scratch}"]
        process = subprocess.run(command, env=self.environment, check=True, capture_output=True, text=True)

        lines = process.stderr.replace("OFFLINK_STEP=device", "").splitlines()
        # The commands of pieces wait for each other, which a replay would not.
        if ".piece1." in process.stderr:
            return None

        links = [Link(shlex.split(line), self.environment) for line in lines]
        if "--emit-fatbin-only" in self.command:
            return Floor(device_links=links, host_link=None)
        return Floor(device_links=links[:-1], host_link=links[-1])


@dataclass(frozen=True)
class Floor:
    """The linkers alone, with their inputs ready: what a wrapper that took no time would cost."""

    device_links: list[Link]
    host_link: Link | None

    def time(self) -> Cost:
        for link in self.device_links:
            link.output().unlink(missing_ok=True)
        Path("out").unlink(missing_ok=True)

        cores = len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(cores) as pool:
            start = time.perf_counter()
            costs = list(pool.map(Link.time, self.device_links))
            if self.host_link is not None:
                costs.append(self.host_link.time())
            seconds = time.perf_counter() - start

        megabytes = max(cost.megabytes for cost in costs)
        return Cost(seconds=seconds, megabytes=megabytes, cpu_seconds=sum(cost.cpu_seconds for cost in costs))


def critical_path(link_seconds: float, trace: Path) -> float:
    """How long a link of one target would take with a core for each piece: its longest piece, and all
    that comes before the first piece or after the last."""
    events = json.loads(trace.read_text())["traceEvents"]
    spans = [event for event in events if event["name"].startswith("piece ")]
    if not spans:
        return link_seconds

    microseconds: Counter[str] = Counter()
    for span in spans:
        microseconds[span["name"]] += span["dur"]
    all_pieces: int = max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)
    return link_seconds - (all_pieces - max(microseconds.values())) / 1e6


def compare_kernels(upstream: str, ours: str) -> str:
    """Fails if one of our kernels is missing or worse. Returns how many are identical, as "9 of 10"."""
    command = [str(COMPARE_IMAGES), str(LLVM), str(CUDA), upstream, ours]
    return subprocess.check_output(command, text=True).removesuffix(" kernels are identical\n")


def check_output() -> dict[str, set[bytes]]:
    """Returns the kernels for each GPU, by LLVM's or NVIDIA's reading. A program is run instead, and must succeed."""
    if Path("tu0.cu").exists():
        return kernels_in_cubins("out")

    is_program = not Path("tu0.hip").exists()
    if is_program:
        subprocess.run(["./out"], env={**os.environ, "OMP_TARGET_OFFLOAD": "mandatory"}, check=True)
        return {}

    is_library = Path("hip.flags").exists()
    if not is_library:
        return kernels_in_bundle("out")

    subprocess.run([LLVM / "llvm-objcopy", "--dump-section=.hip_fatbin=out.bundle", "out", "out.copy"], check=True)
    return kernels_in_bundle("out.bundle")


def kernels_in_cubins(library: str) -> dict[str, set[bytes]]:
    listing = subprocess.check_output([CUDA / "cuobjdump", "-symbols", library])

    kernels = {}
    for cubin in listing.split(b"Fatbin elf code")[1:]:
        gpu = re.findall(rb"arch = (\w+)", cubin)[0].decode()
        kernels[gpu] = set(re.findall(rb"STO_ENTRY +(\w+)", cubin))
    return kernels


def kernels_in_bundle(bundle: str) -> dict[str, set[bytes]]:
    bundler = [str(LLVM / "clang-offload-bundler"), "-type=o", f"-input={bundle}"]
    targets = subprocess.check_output([*bundler, "-list"], text=True).split()

    kernels = {}
    for target in targets:
        code_object = subprocess.check_output([*bundler, "-unbundle", f"-targets={target}", "-output=-"])
        kernels[target] = set(re.findall(rb"k\d+_\d+\.kd", code_object))
    return kernels
