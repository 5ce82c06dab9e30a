"""Seeded inputs for the benchmark. All of them are synthetic."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TYPES = ["float16", "bfloat16", "float32", "float64", "int8"]


@dataclass(frozen=True)
class Shape:
    rows: int
    tests: int
    failing: float = 0.001
    message_bytes: int = 2000
    id_padding: int = 0
    is_shuffled: bool = False


def name(test: int, padding: int = 0) -> str:
    chance = random.Random(test)
    return (
        f"test_operation_{test // 50 % 10}[dtype=cupy.{chance.choice(TYPES)}-batch={chance.choice([1, 8, 32])}-length="
        f"{2 ** chance.randrange(7, 14)}-order=C-contiguous=True-{'x' * padding}case{test % 50}]"
    )


def write_junit(folder: Path, shape: Shape) -> None:
    """A file for each row as pytest writes it, with ids of about 150 bytes, 15% skips and 1% xfails."""
    folder.mkdir()
    chance = random.Random(1)
    openings = [
        f'<testcase classname="tests.kernels.linalg.test_group_{test // 500}.TestKernels" '
        f'name="{name(test, shape.id_padding)}"'
        for test in range(shape.tests)
    ]
    kinds = [chance.random() for _ in openings]
    for row in range(shape.rows):
        cases = []
        for test, (opening, kind) in enumerate(zip(openings, kinds)):
            luck, body = chance.random(), ""
            if luck < shape.failing:
                trace = f"    out = kernel(a, b, scale={luck:.6f}) &gt; 0\n" * (shape.message_bytes // 48)
                body = f'<failure message="AssertionError: {chance.randrange(9999)} elements differ">{trace}</failure>'
            elif kind < 0.10 + 0.1 * (row % 2):
                place = f"/work/tests/kernels/linalg/test_group_{test // 500}.py:{test // 50 % 10 * 40}"
                body = f'<skipped type="pytest.skip" message="needs sm_90">{place}: needs sm_90</skipped>'
            elif kind > 0.99:
                body = f'<skipped type="pytest.xfail" message="known mismatch {test % 97}" />'
            ending = f">{body}</testcase>" if body else " />"
            cases.append(f'{opening} time="{chance.expovariate(8):.3f}"{ending}')
        if shape.is_shuffled:
            chance.shuffle(cases)
        document = f'<testsuites><testsuite name="pytest">{"".join(cases)}</testsuite></testsuites>'
        (folder / f"row-{row:04}.xml").write_text(document)


def machine(row: int) -> dict[str, str | bool]:
    """The facts of a row in a mixed fleet, where hardly two rows have the same driver."""
    chance = random.Random(row)
    flags = ["wsl", "container", "gpu.tma", "gpu.mig", "gpu.vmm", "gpu.rdma", "gpu.p2p", "gpu.mempool"]
    return {
        "os": chance.choice(["linux", "windows"]),
        "gpu.name": f"GPU {chance.randrange(12)}",
        "gpu.cc": chance.choice(["7.5", "8.9", "9.0", "10.0"]),
        "driver.version": f"{chance.randrange(525, 600)}.{chance.randrange(200)}.{chance.randrange(10):02}",
        **{flag: chance.choice([True, False]) for flag in flags},
        **{f'package("library-{number}")': f"2.{chance.randrange(4)}" for number in range(10)},
    }


def write_reports(folder: Path, shape: Shape, night: int = 1) -> None:
    """A report for each row, with its facts. Tests fail at random, in 26 ways."""
    folder.mkdir(parents=True)
    chance = random.Random(night)
    ids = [f"tests/test_group_{test // 500}.py::{name(test)}" for test in range(shape.tests)]
    for row in range(shape.rows):
        header = {
            "version": 1,
            "row": f"row-{row:04}",
            "suite": "default",
            "attempt": 1,
            "source": "probed",
            "origin": {"branch": "main", "time": night},
            "command": ["pytest"],
            "machine": {"facts": machine(row)},
            "devices": [],
            "expect": [],
            "rules": [],
        }
        records: list[dict[str, Any]] = [
            {"report": header},
            {"session": {"harness": "pytest", "folder": ".", "arguments": [], "python": {}}},
            {"tests": {"session": 0, "ids": ids}},
        ]
        for test in range(shape.tests):
            seen: dict[str, Any] = {"outcome": "passed"}
            if chance.random() < shape.failing:
                failure = {
                    "kind": "failure",
                    "phase": "call",
                    "message": f"kernel {chr(ord('a') + test % 26)} is wrong",
                }
                seen = {"outcome": "failed", "failures": [failure]}
            records.append({"result": {"session": 0, "test": test, "ms": 1, "seen": seen}})
        records += [{"session_end": {"session": 0}}, {"end": {}}]
        (folder / f"row-{row:04}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def exact_rules(count: int, tests: int) -> str:
    """Each names one test, with a condition and a message."""
    path = "tests/kernels/linalg/test_group_{}.py::TestKernels::{}"
    rule = "- tests: {}\n  xfail: os == 'windows' and driver.cuda >= 13.0\n  message: CUDA_ERROR_{}\n"
    chosen = random.Random(2).sample(range(tests), count)
    return "rules:\n" + "".join(rule.format(path.format(test // 500, name(test)), test % 999) for test in chosen)


def loose_rules(count: int) -> str:
    """Half name all cases of one test, and half are patterns. Together they take in over half of the tests."""
    whole = "tests/kernels/linalg/test_group_{}.py::TestKernels::test_operation_{}"
    part = "*test_group_{}.py::*_{}[*int8*"
    each = ((part if number % 2 else whole).format(number // 10, number % 10) for number in range(count))
    return "rules:\n" + "".join(f"- {{tests: '{tests}', xfail: true, strict: false}}\n" for tests in each)
