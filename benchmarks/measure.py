"""Times each command through the real binary. Arguments name the groups to run; the default is all."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from inputs import Shape, exact_rules, loose_rules, write_junit, write_reports
from timing import compare, each, once

PEER = Path(__file__).resolve().with_name("peer.py")
MILLION = Shape(40, 25_000)
MERGE = "gpumatrix merge {} -o matrix.gmx --format markdown"
READINGS = [
    "show matrix.gmx",
    "explain test_group_0 matrix.gmx",
    "publish matrix.gmx --dry-run",
    "audit matrix.gmx",
    *(f"show matrix.gmx --format {format}" for format in ("json", "jsonl", "junit", "html")),
    "merge junit --baseline matrix.gmx --format markdown",
]


def small() -> None:
    axes = "{GPU: [t4, l4, a100, h100], ARCH: [amd64, arm64], PY_VER: [3.10, 3.12, 3.13, 3.14], DRIVER: [old, new]}"
    Path("rows.yml").write_text(f"rows: {{axes: {axes}}}\n{loose_rules(20)}")
    Path("kernel.ptx").write_text(".version 8.0\n.target sm_90\n")
    print("64 rows and 20 rules")
    each(["--help", "plan --config rows.yml", "check --config rows.yml", "ptx kernel.ptx"], 21)
    each(["probe", "schema report", "completions bash"], 21)
    print("4 rows of 500 tests")
    write_junit(Path("junit"), Shape(4, 500))
    each(["merge junit -o matrix.gmx", *READINGS, "import --row a junit/row-0000.xml", "init"], 21)


def merge() -> None:
    write_junit(Path("junit"), MILLION)
    for file in Path("junit").iterdir():
        once(f"gpumatrix import --row {file.stem} -o reports {file}")
    lines = {"1M: JUnit": MERGE.format("junit"), "1M: reports": MERGE.format("reports")}
    compare({**lines, "1M: lxml": f"python {PEER} junit"}, 7, ratios=True)
    print(f"its matrix has {Path('matrix.gmx').stat().st_size / 1e6:.2f} MB")
    for _ in range(30):
        once("gpumatrix merge junit --history history")
    each([*READINGS, "import --row a junit/row-0000.xml", "audit history", "prune history --keep 30"])


def rules() -> None:
    write_junit(Path("junit"), Shape(1, 109_000))
    Path("no.yml").write_text("rules: []")
    Path("exact.yml").write_text(exact_rules(2000, 109_000))
    Path("loose.yml").write_text(loose_rules(2000))
    line = "gpumatrix merge junit --config {}.yml"
    compare({f"109,000 tests, {kind} rules": line.format(kind) for kind in ("no", "exact", "loose")}, 11)
    each(["check --config exact.yml"])


def shapes() -> None:
    write_junit(Path("million"), MILLION)
    for name, shape in {
        "10M": Shape(92, 109_000),
        "2,000 rows of 20 tests": Shape(2000, 20),
        "100,000 failures": Shape(10, 10_000, failing=1, message_bytes=500),
        "1,000 traces of 100 KB": Shape(10, 100, failing=1, message_bytes=100_000),
        "50,000 ids of 2 KB": Shape(10, 5000, id_padding=2000),
        "1M in another order on each row": Shape(40, 25_000, is_shuffled=True),
    }.items():
        write_junit(Path("junit"), shape)
        compare({"1M": MERGE.format("million"), name: MERGE.format("junit")}, 3, ratios=True)
        each(READINGS, 1)
        shutil.rmtree("junit")


def growth() -> None:
    """Each pair differs tenfold in size, and should differ no more than that in time."""
    Path("wide.yml").write_text("rules: [{tests: tests, xfail: true, strict: false}]")
    audits = {}
    for tests in 10_000, 100_000:
        for night in 1, 2, 3:
            write_reports(Path("night"), Shape(10, tests, failing=0), night)
            once(f"gpumatrix merge night --config wide.yml --history history-{tests}")
            shutil.rmtree("night")
        audits[f"audit: {tests:,} tests pass under one xfail"] = f"gpumatrix audit history-{tests} --config wide.yml"
    compare(audits, ratios=True)
    merges = {}
    for rows in 200, 2000:
        write_reports(Path(f"fleet-{rows}"), Shape(rows, 20, failing=0.3))
        merges[f"merge: {rows:,} unlike rows that fail at random"] = MERGE.format(f"fleet-{rows}")
    compare(merges, ratios=True)


def budget() -> None:
    os.environ["CI"] = "true"
    for shape, runs in (Shape(64, 3600), 30), (Shape(92, 109_000), 3):
        folder = Path(f"{shape.rows}x{shape.tests}")
        folder.mkdir()
        write_junit(folder / "junit", shape)
        rows = [{"id": f"row-{row:04}", "startup": "1m"} for row in range(shape.rows)]
        (folder / "gpumatrix.yml").write_text(json.dumps({"rows": rows, "history": "history"}))
        config = f"--config {folder}/gpumatrix.yml"
        for _ in range(runs):
            once(f"gpumatrix merge {folder}/junit {config}")
        plan = f"plan --budget 25% {config}"
        each([f"{plan} -o plan.json", f"{plan} --format jsonl", f"cost {folder}/history --budget 25% {config}"], 3)
        shutil.rmtree(folder)


def run() -> None:
    Path("test_empty.py").write_text("".join(f"def test_{number}(): pass\n" for number in range(5000)))
    pytest = "python -m pytest -q -p no:randomly"
    once(pytest)
    ours = f"gpumatrix run --allow-no-gpu -- {pytest}"
    theirs = f"{pytest} --junitxml out.xml"
    compare({"5,000 empty tests: pytest --junitxml": theirs, "5,000 empty tests: run": ours}, ratios=True)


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


GROUPS = {group.__name__: group for group in (small, merge, rules, shapes, growth, budget, run, sweep)}
for name in sys.argv[1:] or GROUPS:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        GROUPS[name]()
