"""Times each command through the real binary. Arguments name the groups to run; the default is all."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import Shape, rules, write_junit

PEER = Path(__file__).resolve().with_name("peer.py")
MILLION = Shape(40, 25_000)


def once(line: str) -> tuple[float, float]:
    """Seconds, and the MiB of the largest process."""
    start = time.perf_counter()
    status = subprocess.call(f"/usr/bin/time -qf %M -o memory {line} >output 2>errors", shell=True)
    if status not in (0, 1):
        sys.exit(f"{line} ended with {status}: {Path('errors').read_text()}")
    return time.perf_counter() - start, int(Path("memory").read_text()) / 1024


def compare(lines: dict[str, str], runs: int = 5) -> None:
    """The commands take turns, so that a change in the machine's load falls on all of them."""
    rounds = [[once(line) for line in lines.values()] for _ in range(runs)]
    for name, samples in zip(lines, zip(*rounds)):
        seconds, memory = zip(*samples)
        print(f"{name:48}{statistics.median(seconds):8.3f} s{max(memory):7.0f} MiB", flush=True)


def merge() -> None:
    write_junit(Path("junit"), MILLION)
    for file in Path("junit").iterdir():
        once(f"gpumatrix import --row {file.stem} -o reports {file}")
    ours = "gpumatrix merge {} -o matrix.gmx --format markdown"
    compare(
        {"1M: lxml": f"python {PEER} junit", "1M: reports": ours.format("reports"), "1M: JUnit": ours.format("junit")},
        3,
    )
    print(f"its matrix has {Path('matrix.gmx').stat().st_size / 1e6:.2f} MB")
    lines = ["show matrix.gmx", "explain test_group_7 matrix.gmx", "publish matrix.gmx --dry-run"]
    lines += [f"show matrix.gmx --format {format}" for format in ("json", "jsonl", "junit", "html")]
    compare({line: f"gpumatrix {line}" for line in lines}, 3)
    for _ in range(30):
        once("gpumatrix merge junit --history history")
    compare({"audit of 30 runs of 1M": "gpumatrix audit history"}, 3)


def shapes() -> None:
    for name, shape in {
        "10M": Shape(92, 109_000),
        "2,000 rows of 20 tests": Shape(2000, 20),
        "100,000 failures": Shape(10, 10_000, failing=1, message_bytes=500),
        "1,000 traces of 100 KB": Shape(10, 100, failing=1, message_bytes=100_000),
        "50,000 ids of 2 KB": Shape(10, 5000, id_padding=2000),
    }.items():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            write_junit(Path(folder, "junit"), shape)
            compare({name: f"gpumatrix merge {folder}/junit -o matrix.gmx --format markdown"}, 3)


def small() -> None:
    axes = "{GPU: [t4, l4, a100, h100], ARCH: [amd64, arm64], PY_VER: [3.10, 3.12, 3.13, 3.14], DRIVER: [old, new]}"
    Path("gpumatrix.yml").write_text(f"rows: {{axes: {axes}}}\n{rules(20)}")
    Path("kernel.ptx").write_text(".version 8.0\n.target sm_90\n")
    compare({line: f"gpumatrix {line}" for line in ("--help", "plan", "check", "ptx kernel.ptx")}, 21)
    write_junit(Path("junit"), Shape(1, 109_000))
    Path("none.yml").write_text("rules: []")
    Path("many.yml").write_text(rules(2000))
    compare({f"109,000 tests, {name}": f"gpumatrix merge junit --config {name}" for name in ("none.yml", "many.yml")})


def run() -> None:
    Path("test_empty.py").write_text("".join(f"def test_{number}(): pass\n" for number in range(5000)))
    pytest = "python -m pytest -q -p no:randomly"
    once(pytest)
    ours = f"gpumatrix run --allow-no-gpu -- {pytest}"
    compare({"5,000 empty tests: pytest --junitxml": f"{pytest} --junitxml out.xml", "5,000 empty tests: run": ours})


def sweep() -> None:
    Path("facts.json").write_text('{"facts": {}}')
    Path("case.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    work = "sleep 3; cp case.xml $GPUMATRIX_ROW.out"
    names = [f"row-{number}" for number in range(100)]
    suites = {row: {"command": ["sh", "-c", work], "junit": f"{row}.out"} for row in names}
    for name, launch in ("local", "local"), ("wrapper", {"command": ["env"]}):
        rows = [{"id": row, "launch": launch, "facts": "facts.json", "suites": [row]} for row in names]
        Path(f"{name}.yml").write_text(json.dumps({"rows": rows, "suites": suites, "sweep": {"include": ["case.xml"]}}))
    alone = f"sh -c 'for GPUMATRIX_ROW in $(seq 100); do ({work}) & done; wait'"
    ours = {f"100 rows: {name}": f"gpumatrix sweep --config {name}.yml" for name in ("local", "wrapper")}
    compare({"100 rows: the work alone": alone, **ours}, 3)


GROUPS = {group.__name__: group for group in (small, merge, shapes, run, sweep)}
for name in sys.argv[1:] or GROUPS:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        GROUPS[name]()
