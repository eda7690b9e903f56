"""Ways to run one link in the current directory, and what can be learnt from each."""

import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workloads import LLVM


@dataclass(frozen=True)
class Cost:
    seconds: float
    # Of the largest process, children included.
    megabytes: float


@dataclass(frozen=True)
class Link:
    command: list[str]
    environment: dict[str, str]

    def time(self) -> Cost:
        Path("out").unlink(missing_ok=True)
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(self.command[0], self.command, self.environment), 0)
        if status:
            raise ChildProcessError(f"{self.command[0]} failed in {Path.cwd()}")
        return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)

    def own_megabytes(self) -> float:
        """The most anonymous memory seen in the process, until it ends or becomes the linker."""
        most = 0
        with subprocess.Popen(self.command, env=self.environment) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                if found := re.match(r"Name:\s+offlink\n.*RssAnon:\s+(\d+)", status, re.DOTALL):
                    most = max(most, int(found[1]))
                time.sleep(0.0005)
        return most / 1024

    def floor(self, scratch: str) -> "Floor":
        """Runs offlink with its deletions turned off, and keeps the commands that it prints."""
        strace = ["strace", "-qq", "-o", os.devnull, "-e", "inject=unlinkat,rmdir:retval=0"]
        command = [*strace, *self.command, "--wrapper-verbose", f"--wrapper-scratch-dir={scratch}"]
        printed = subprocess.run(command, env=self.environment, check=True, capture_output=True, text=True).stderr
        commands = [Link(shlex.split(line), self.environment) for line in printed.splitlines()]
        host = [] if "--emit-fatbin-only" in self.command else [commands.pop()]
        return Floor(commands, host)


@dataclass(frozen=True)
class Floor:
    """The linkers alone, with their inputs ready: what a wrapper that took no time would cost."""

    devices: list[Link]
    host: list[Link]

    def time(self) -> Cost:
        for link in self.devices:
            Path(link.command[link.command.index("-o") + 1]).unlink(missing_ok=True)
        Path("out").unlink(missing_ok=True)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            start = time.perf_counter()
            costs = [*pool.map(Link.time, self.devices), *map(Link.time, self.host)]
            return Cost(time.perf_counter() - start, max(cost.megabytes for cost in costs))


def outcome() -> dict[str, set[bytes]]:
    """The kernels for each GPU, by LLVM's reading. A program is run instead, and must succeed."""
    if not Path("tu0.hip").exists():
        subprocess.run(["./out"], env={**os.environ, "OMP_TARGET_OFFLOAD": "mandatory"}, check=True)
        return {}
    bundle = "out"
    if Path("hip.flags").exists():
        bundle = "out.bundle"
        subprocess.run([LLVM / "llvm-objcopy", f"--dump-section=.hip_fatbin={bundle}", "out", "out.copy"], check=True)

    def bundler(*args: str) -> bytes:
        return subprocess.check_output([LLVM / "clang-offload-bundler", "-type=o", f"-input={bundle}", *args])

    return {
        target: set(re.findall(rb"k\d+_\d+\.kd", bundler("-unbundle", f"-targets={target}", "-output=-")))
        for target in bundler("-list").decode().split()
    }
