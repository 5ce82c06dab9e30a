"""Times shell commands side by side."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path


def once(line: str) -> tuple[float, float]:
    """Seconds, and the MiB of the largest process."""
    start = time.perf_counter()
    status = subprocess.call(f"/usr/bin/time -qf %M -o memory {line} >output 2>errors", shell=True)
    # The inputs have failing tests, for which gpumatrix exits 1.
    if status != 0 and (status != 1 or not line.startswith("gpumatrix")):
        sys.exit(f"{line} ended with {status}: {Path('errors').read_text()}")
    return time.perf_counter() - start, int(Path("memory").read_text()) / 1024


def compare(lines: dict[str, str], runs: int = 5, ratios: bool = False) -> None:
    """The commands take turns, so that a change in the machine's load falls on all of them."""
    rounds = [[once(line) for line in lines.values()] for _ in range(runs)]
    first = statistics.median(samples[0][0] for samples in rounds)
    for name, samples in zip(lines, zip(*rounds)):
        seconds, memory = statistics.median(sample[0] for sample in samples), max(sample[1] for sample in samples)
        print(f"{name:64}{seconds:8.3f} s{memory:7.0f} MiB" + f"{seconds / first:8.2f}x" * ratios, flush=True)


def each(lines: list[str], runs: int = 3) -> None:
    """Times gpumatrix with each of these lines of arguments."""
    compare({f"  {line}": f"gpumatrix {line}" for line in lines}, runs)
