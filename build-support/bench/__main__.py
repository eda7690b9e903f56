"""Times offlink beside upstream's clang-linker-wrapper, in turns, and checks every output.

LLVM comes from $LLVM_BIN. docs/performance.md explains the rows and the columns.
"""

import argparse
import math
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import libraries
import pruning
import reading
import workloads
from llvm import LLVM, LLVM_19
from measure import Cost, Link, check_output, compare_kernels, critical_path


@dataclass(frozen=True)
class Row:
    workload: str
    # The highest acceptable ratio of offlink's cost to upstream's, if there is one.
    goal: float | None
    rounds: int
    host_lld: bool = False
    cache: bool = False
    # Whether a source file changes before each round.
    edit: bool = False
    incremental: bool = False
    # Whether the row compares memory instead of time.
    memory: bool = False
    # Whether the workload is a compiler's own link, which is timed with and without `offlink run`.
    driver: bool = False
    # Whether nvcc links its GPUs in parallel too.
    nvcc_threads: bool = False

    def figure(self, cost: Cost) -> float:
        return cost.megabytes if self.memory else cost.seconds

    def format_median(self, figures: list[float]) -> str:
        if self.memory:
            return f"{median(figures):.0f} MB"
        return f"{median(figures):.3f} s"


ROWS = {
    "plain": Row("plain", goal=0.50, rounds=41),
    "hello": Row("hello", goal=0.55, rounds=41, host_lld=True),
    "many": Row("many", goal=0.20, rounds=7, host_lld=True),
    "bigarchive": Row("bigarchive", goal=0.70, rounds=11, host_lld=True),
    "bigimage": Row("bigimage", goal=0.35, rounds=5, host_lld=True),
    "hipnordc": Row("hipnordc", goal=0.75, rounds=7),
    "multiarch": Row("multiarch", goal=0.95, rounds=5),
    "relink": Row("multiarch", goal=0.01, rounds=3, cache=True),
    "thin-edit": Row("onearch-thin", goal=0.15, rounds=5, cache=True, edit=True),
    "full-edit": Row("onearch", goal=0.15, rounds=5, cache=True, edit=True, incremental=True),
    "old-hip-19": Row("old-hip-19", goal=0.65, rounds=3, driver=True),
    "old-hip-19-relink": Row("old-hip-19", goal=0.10, rounds=3, driver=True, cache=True),
    "old-hip-22": Row("old-hip-22", goal=None, rounds=3, driver=True),
    "old-hip-22-relink": Row("old-hip-22", goal=None, rounds=3, driver=True, cache=True),
    "nvcc-dlto": Row("nvcc-dlto", goal=0.65, rounds=3, driver=True),
    "nvcc-dlto-threads": Row("nvcc-dlto", goal=None, rounds=3, driver=True, nvcc_threads=True),
    "nvcc-dlto-relink": Row("nvcc-dlto", goal=0.10, rounds=3, driver=True, cache=True),
    "nvcc-rdc": Row("nvcc-rdc", goal=None, rounds=7, driver=True),
    "hip-library": Row("hip-library", goal=0.85, rounds=3),
    "cuda-library": Row("cuda-library", goal=0.70, rounds=3),
    "omp-loops": Row("omp-loops", goal=0.40, rounds=3),
    "hip-library-edit": Row("hip-library", goal=0.25, rounds=3, cache=True, edit=True),
    "cuda-library-edit": Row("cuda-library", goal=0.30, rounds=3, cache=True, edit=True),
    "omp-loops-edit": Row("omp-loops", goal=0.12, rounds=3, cache=True, edit=True),
    "bigarchive-memory": Row("bigarchive", goal=0.25, rounds=1, memory=True),
    "bigimage-memory": Row("bigimage", goal=0.30, rounds=1, memory=True),
}


@dataclass
class Results:
    """What was measured for one row. Each list has a figure per round."""

    own_megabytes: float
    upstream: list[float] = field(default_factory=list)
    offlink: list[float] = field(default_factory=list)
    # Empty for a row that has no floor.
    floor: list[float] = field(default_factory=list)

    # These are only for a row that is linked in pieces.
    upstream_cpu: list[float] = field(default_factory=list)
    offlink_cpu: list[float] = field(default_factory=list)
    critical_path: list[float] = field(default_factory=list)
    identical_kernels: str = "-"


def measure_row(offlink: Path, row: Row, rounds: int, scratch: str) -> Results:
    """Links the workload in the current directory."""
    args = Path("link.args").read_text().splitlines()
    if row.host_lld:
        args.append(f"--linker-path={LLVM / 'ld.lld'}")

    environment = {name: value for name, value in os.environ.items() if not name.startswith("OFFLINK_")}
    settings = {}
    if row.cache:
        settings["OFFLINK_CACHE_DIR"] = scratch
    if row.incremental:
        settings["OFFLINK_INCREMENTAL"] = "1"
    if row.workload.startswith("nvcc"):
        settings["NVCC_APPEND_FLAGS"] = "-nodlink"

    if row.driver:
        upstream_link = Link([*args, "--threads=0"] if row.nvcc_threads else args, environment)
        offlink_link = Link([str(offlink), "run", "--", *args], environment | settings)
    else:
        llvm = LLVM_19 if row.workload == "omp-loops" else LLVM
        upstream_link = Link([str(llvm / "clang-linker-wrapper"), *args], environment)
        offlink_link = Link([str(offlink), *args], environment | settings)

    # This first link also fills the cache, if the row has one.
    results = Results(own_megabytes=offlink_link.own_megabytes())

    if row.workload in libraries.WORKLOADS:
        for _ in range(rounds):
            if row.edit:
                libraries.edit()
            measure_pieces(upstream_link, offlink_link, results)
        return results

    # A replayed link would find the edit's modules in its cache. A driver's commands cannot be replayed.
    floor = None if row.edit or row.driver else offlink_link.floor(scratch)

    for _ in range(rounds):
        if row.edit:
            workloads.edit_hip_library()

        try:
            results.upstream.append(row.figure(upstream_link.time()))
            expected = check_output()
        except ChildProcessError:
            # Where upstream fails, the row still shows offlink's figure.
            results.upstream.append(math.nan)
            expected = {}

        results.offlink.append(row.figure(offlink_link.time()))
        if check_output() != expected:
            raise SystemExit(f"{row.workload}: the targets or kernels differ from upstream's")

        if floor is not None:
            results.floor.append(row.figure(floor.time()))

    return results


def measure_pieces(upstream_link: Link, offlink_link: Link, results: Results) -> None:
    """One round of a row that offlink links in pieces."""
    theirs = upstream_link.time()
    Path("out").rename("upstream.out")
    ours = Link([*offlink_link.command, "--wrapper-time-trace"], offlink_link.environment).time()

    results.upstream.append(theirs.seconds)
    results.upstream_cpu.append(theirs.cpu_seconds)
    results.offlink.append(ours.seconds)
    results.offlink_cpu.append(ours.cpu_seconds)
    results.critical_path.append(critical_path(ours.seconds, Path("out.time-trace")))
    results.identical_kernels = compare_kernels("upstream.out", "out")


def format_ratio(figures: list[float], upstream: list[float]) -> str:
    """The median of the rounds' ratios, so that a slow moment affects both sides alike."""
    if not figures:
        return "-"

    ratios = [ours / theirs for ours, theirs in zip(figures, upstream, strict=True)]
    return f"{median(ratios):.3f}"


def print_row(name: str, row: Row, results: Results) -> None:
    cells = [
        name,
        row.format_median(results.upstream),
        row.format_median(results.offlink),
        format_ratio(results.offlink, results.upstream),
        format_ratio(results.floor, results.upstream),
        "-" if row.goal is None else f"{row.goal:.2f}",
        # Under a driver, offlink works in other processes than the one that is watched.
        "-" if row.driver else f"{results.own_megabytes:.1f} MB",
        format_ratio(results.offlink_cpu, results.upstream_cpu),
        format_ratio(results.critical_path, results.upstream),
        results.identical_kernels,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 build-support/bench", description=__doc__)
    parser.add_argument("offlink", type=Path, help="a release build")
    parser.add_argument("directory", type=Path, help="where the workloads are made and kept")
    names = [*ROWS, *pruning.ROWS, *reading.ROWS]
    parser.add_argument("rows", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the workloads' sizes")
    parser.add_argument("--rounds", type=int, help="in place of each row's own number")
    options = parser.parse_intermixed_args()

    unknown = set(options.rows) - set(names)
    if unknown:
        parser.error(f"no such row: {', '.join(unknown)}")
    return options


def need(command: str | Path, advice: str) -> None:
    if shutil.which(command) is None:
        raise SystemExit(f"bench: this needs {command}; {advice}")


def run_prune_row(name: str, offlink: Path, root: Path, options: argparse.Namespace) -> None:
    row = pruning.ROWS[name]
    missing = [tool for tool in row.tools if shutil.which(tool) is None]
    if missing:
        print(f"| {name} | needs {' and '.join(missing)} on PATH |")
        return

    directory = root / f"{name}-x{options.scale}"
    measured = pruning.measure(offlink, row, directory, options.scale, options.rounds or row.rounds)
    print_beside_peer(name, row.goal, measured)


def run_reading_row(name: str, offlink: Path, root: Path, options: argparse.Namespace) -> None:
    row = reading.ROWS[name]
    if not (reading.CUOBJDUMP.exists() and reading.LIBRARY.exists()):
        print(f"| {name} | needs cuobjdump and cuRAND in CUDA_PATH |")
        return

    measured = reading.measure(offlink, row, root / name, options.rounds or row.rounds)
    print_beside_peer(name, row.goal, measured)


def print_beside_peer(name: str, goal: float, measured: pruning.Measurements) -> None:
    results = Results(measured.own_megabytes)
    results.upstream = [cost.seconds for cost in measured.peer]
    results.offlink = [cost.seconds for cost in measured.offlink]
    print_row(name, Row(name, goal=goal, rounds=len(measured.peer)), results)


def main() -> None:
    options = parse_options()

    # Each row changes the current directory.
    offlink = options.offlink.absolute()
    root = options.directory.absolute()

    need(offlink, "'cargo build --release' makes it")
    need("strace", "the package of that name has it")
    for tool in ("clang", "clang-linker-wrapper", "ld.lld", "llvm-ar"):
        need(LLVM / tool, "build-support/install-test-tools installs it, or LLVM_BIN names another LLVM")

    print("| Row | Upstream | offlink | Ratio | Floor | Goal | Own memory | CPU | Critical path | Identical kernels |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")

    for name in options.rows:
        if name in pruning.ROWS:
            run_prune_row(name, offlink, root, options)
            continue
        if name in reading.ROWS:
            run_reading_row(name, offlink, root, options)
            continue

        row = ROWS[name]
        workloads.enter(root, row.workload, options.scale)

        with tempfile.TemporaryDirectory() as scratch:
            results = measure_row(offlink, row, options.rounds or row.rounds, scratch)
        print_row(name, row, results)


main()
