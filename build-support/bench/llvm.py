"""Finds and runs LLVM's tools, and NVIDIA's."""

import os
import re
import shlex
import subprocess
from pathlib import Path

LLVM = Path(os.environ.get("LLVM_BIN", "/usr/lib/llvm-22/bin")).absolute()
LLVM_19 = Path(os.environ.get("LLVM_19_BIN", "/usr/lib/llvm-19/bin")).absolute()
# Where build-support/install-test-tools puts what it installs.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
TEST_TOOLS = Path(os.environ.get("OFFLINK_TOOLS", CACHE / "offlink-test-tools"))
CUDA = Path(os.environ.get("CUDA_BIN", TEST_TOOLS / "cuda/bin")).absolute()


def run(tool: str, *args: str) -> str:
    """Runs a tool that must succeed, and returns its standard error. `tool` may be an absolute path."""
    process = subprocess.run([LLVM / tool, *args], capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise SystemExit(f"{tool} failed in {Path.cwd()}:\n{process.stderr}")
    return process.stderr


def record_link(*clang_args: str, llvm: Path = LLVM) -> None:
    """Runs the driver's commands that come before the wrapper's, and saves that one as `link.args`."""
    listing = run(str(llvm / "clang"), "-###", *clang_args)

    # The driver's temporary files must outlive it, so /tmp/name-0a1b2c.o becomes name.o.
    listing = re.sub(r'(?<=["=])/[^"=]*/([^/"]+)-[0-9a-f]{6}\.', r"\1.", listing)

    for line in listing.splitlines():
        is_command = line.startswith(' "')
        if not is_command:
            continue

        tool, *args = shlex.split(line)
        if tool.endswith("clang-linker-wrapper"):
            args[args.index("-o") + 1] = "out"
            Path("link.args").write_text("\n".join(args) + "\n")
            return
        run(tool, *args)
