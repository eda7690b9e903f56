"""Times offlink beside upstream's clang-linker-wrapper, in turns, and checks every output.

LLVM comes from $LLVM_BIN. docs/performance.md explains the rows and the columns.
"""

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import workloads
from measure import Cost, Link, outcome
from workloads import LLVM


@dataclass(frozen=True)
class Row:
    workload: str
    goal: float
    rounds: int
    host_lld: bool = False
    cache: bool = False
    edit: bool = False
    incremental: bool = False
    memory: bool = False

    def figure(self, cost: Cost) -> float:
        return cost.megabytes if self.memory else cost.seconds


ROWS = {
    "plain": Row("plain", 0.50, 41),
    "hello": Row("hello", 0.55, 41, host_lld=True),
    "many": Row("many", 0.20, 7, host_lld=True),
    "bigarchive": Row("bigarchive", 0.70, 11, host_lld=True),
    "bigimage": Row("bigimage", 0.35, 5, host_lld=True),
    "hipnordc": Row("hipnordc", 0.75, 7),
    "multiarch": Row("multiarch", 0.95, 5),
    "relink": Row("multiarch", 0.01, 3, cache=True),
    "thin-edit": Row("onearch-thin", 0.15, 5, cache=True, edit=True),
    "full-edit": Row("onearch", 0.15, 5, cache=True, edit=True, incremental=True),
    "bigarchive-memory": Row("bigarchive", 0.25, 1, memory=True),
    "bigimage-memory": Row("bigimage", 0.30, 1, memory=True),
}


def compare(offlink: Path, row: Row, rounds: int, scratch: str) -> list[str]:
    """The cells of a row, after its name."""
    args = Path("link.args").read_text().splitlines()
    args += [f"--linker-path={LLVM / 'ld.lld'}"] * row.host_lld
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OFFLINK_")}
    settings = {"OFFLINK_CACHE_DIR": scratch * row.cache, "OFFLINK_INCREMENTAL": "1" * row.incremental}
    upstream = Link([str(LLVM / "clang-linker-wrapper"), *args], environment)
    ours = Link([str(offlink), *args], environment | settings)

    own = ours.own_megabytes()
    # A replayed link would find the edit's modules in its cache.
    floor = None if row.edit else ours.floor(scratch)
    theirs, mine, least = [], [], []
    for _ in range(rounds):
        if row.edit:
            workloads.edit()
        try:
            theirs.append(row.figure(upstream.time()))
            expected = outcome()
        except ChildProcessError:
            theirs.append(float("nan"))
            expected = {}
        mine.append(row.figure(ours.time()))
        if outcome() != expected:
            raise SystemExit(f"{row.workload}: the targets or kernels differ from upstream's")
        least += [row.figure(floor.time())] if floor else []

    def ratio(figures: list[float]) -> str:
        return f"{median(a / b for a, b in zip(figures, theirs, strict=True)):.3f}" if figures else "-"

    figures = [f"{median(column):.0f} MB" if row.memory else f"{median(column):.3f} s" for column in (theirs, mine)]
    return [*figures, ratio(mine), ratio(least), f"{row.goal:.2f}", f"{own:.1f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 build-support/bench", description=__doc__)
    parser.add_argument("offlink", type=Path, help="a release build")
    parser.add_argument("directory", type=Path, help="where the workloads are made and kept")
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the workloads' sizes")
    parser.add_argument("--rounds", type=int, help="in place of each row's own number")
    options = parser.parse_intermixed_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    offlink, root = options.offlink.absolute(), options.directory.absolute()

    print("| Row | Upstream | offlink | Ratio | Floor | Goal | Own memory |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in options.rows:
        row = ROWS[name]
        workloads.enter(root, row.workload, options.scale)
        with tempfile.TemporaryDirectory() as scratch:
            print("|", " | ".join([name, *compare(offlink, row, options.rounds or row.rounds, scratch)]), "|", flush=True)


main()
