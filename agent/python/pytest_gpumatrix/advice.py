"""Applies the rules' skips and xfails under plain pytest, by asking the binary."""

from __future__ import annotations

import shutil
import subprocess
import sysconfig
from collections.abc import Generator
from typing import Any

import pytest

from .collection import listing
from .interpreter import describe, encode, from_json
from .phases import describe_phase


class Advice:
    def __init__(self, config: pytest.Config) -> None:
        program = shutil.which("gpumatrix", path=sysconfig.get_path("scripts")) or shutil.which("gpumatrix")
        if program is None:
            raise pytest.UsageError("gpumatrix_rules is set, but gpumatrix is not on PATH")
        pipe = subprocess.PIPE
        self.binary = subprocess.Popen([program, "advise"], stdin=pipe, stdout=pipe, stderr=pipe, cwd=config.rootpath)
        self.xfails: dict[pytest.Item, tuple[int, str, bool]] = {}

    def ask(self, question: object) -> Any:
        assert self.binary.stdin and self.binary.stdout and self.binary.stderr
        try:
            self.binary.stdin.write(encode(question))
            self.binary.stdin.flush()
            return from_json(self.binary.stdout.readline().decode())
        except (OSError, ValueError):
            raise pytest.UsageError(self.binary.stderr.read().decode()) from None

    def pytest_unconfigure(self) -> None:
        self.binary.kill()
        self.binary.communicate()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        opening = {"rootdir": str(config.rootpath), "interpreter": describe(), "listing": listing(config, items, [])}
        for position, (skip, xfail) in enumerate(self.ask(opening)):
            if skip:
                items[position].add_marker(pytest.mark.skip(reason=skip))
            elif xfail and not config.getoption("runxfail"):
                self.xfails[items[position]] = position, xfail[0], xfail[1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if item not in self.xfails:
            return
        position, reason, is_strict = self.xfails[item]
        if report.failed:
            if excuse := self.ask([position, describe_phase(report, call.excinfo and call.excinfo.value, item)]):
                report.outcome, report.wasxfail = "skipped", excuse
        elif report.passed and call.when == "call":
            if is_strict:
                report.outcome, report.longrepr = "failed", f"[XPASS(strict)] {reason}"
            else:
                report.wasxfail = reason
