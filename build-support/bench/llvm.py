"""Finds and runs LLVM's tools, and NVIDIA's."""

import os
import subprocess
from pathlib import Path

LLVM = Path(os.environ.get("LLVM_BIN", "/usr/lib/llvm-22/bin")).absolute()
LLVM_19 = Path(os.environ.get("LLVM_19_BIN", "/usr/lib/llvm-19/bin")).absolute()

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
TEST_TOOLS = Path(os.environ.get("OFFLINK_TOOLS", CACHE / "offlink-tools"))
CUDA = Path(os.environ.get("CUDA_BIN", TEST_TOOLS / "cuda/bin")).absolute()


def run(tool: str, *args: str) -> str:
    """Runs a tool that must succeed, and returns its standard error. `tool` may be an absolute path."""
    process = subprocess.run([LLVM / tool, *args], capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise SystemExit(f"{tool} failed in {Path.cwd()}:\n{process.stderr}")
    return process.stderr
