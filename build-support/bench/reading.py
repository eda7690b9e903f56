"""The rows for `offlink inspect` and `offlink extract`, beside cuobjdump on NVIDIA's cuRAND."""

import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measure import Link
from pruning import Measurements

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
TOOLS = Path(os.environ.get("OFFLINK_TOOLS", CACHE / "offlink-test-tools"))
CUDA = Path(os.environ.get("CUDA_PATH", TOOLS / "cuda")).absolute()
CUOBJDUMP = CUDA / "bin/cuobjdump"
LIBRARY = CUDA / "lib64/libcurand.so"


def listed_registers() -> Counter[str]:
    return Counter(re.findall(r"(?:\[registers |REG:)(\d+)", Path("printed").read_text()))


def extracted_images() -> Counter[str]:
    """The cubins by their contents. PTX is only counted, since cuobjdump lays it out anew."""
    cubins = Counter(hashlib.sha256(path.read_bytes()).hexdigest() for path in Path().glob("*.cubin"))
    return cubins + Counter(path.suffix for path in Path().glob("*.ptx"))


@dataclass(frozen=True)
class ReadingRow:
    arguments: list[str]
    cuobjdump_arguments: list[str]
    # Sums up what a command left in the current directory. Both sides must give the same.
    result: Callable[[], Counter[str]]
    goal: float = 1.0
    rounds: int = 7


ROWS = {
    "kernels": ReadingRow(["inspect", "--kernels"], ["-res-usage"], listed_registers),
    "extract": ReadingRow(["extract"], ["-xelf", "all", "-xptx", "all"], extracted_images),
}


def on_library(program: Path, arguments: list[str]) -> Link:
    """The shell only redirects the output, and is gone once the program starts."""
    command = ["/bin/sh", "-c", 'exec "$@" >printed', "sh", str(program), *arguments, str(LIBRARY)]
    return Link(command, dict(os.environ))


def enter_empty(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    os.chdir(directory)


def measure(offlink: Path, row: ReadingRow, directory: Path, rounds: int) -> Measurements:
    peer = on_library(CUOBJDUMP, row.cuobjdump_arguments)
    own = on_library(offlink, row.arguments)

    enter_empty(directory)
    results = Measurements(peer=[], offlink=[], own_megabytes=own.own_megabytes())
    for _ in range(rounds):
        enter_empty(directory)
        results.peer.append(peer.time())
        expected = row.result()

        enter_empty(directory)
        results.offlink.append(own.time())
        if not expected or row.result() != expected:
            raise SystemExit(f"{directory}: the result differs from cuobjdump's")
    return results
