"""Reports each test as it runs, and adjusts pytest's view of it to the agent's."""

from __future__ import annotations

import faulthandler
import sys
from collections.abc import Generator
from typing import Any

import pytest

from .collection import Collection
from .context import ContextCheck
from .link import Link
from .phases import describe_phase, is_of_session_fixture


class Running:
    def __init__(self, link: Link, collection: Collection, timeout: float, stacks: int) -> None:
        self.link, self.collection, self.timeout, self.stacks = link, collection, timeout, stacks
        self.context = ContextCheck()
        # Why no further test may run in this process, once one has left the CUDA context unusable.
        self.poison: str | None = None
        self.is_declined = False
        # The rest is about the running test. An xdist controller never has one.
        self.current: int | None = None
        self.rules: dict[str, Any] = {}
        self.has_failed = self.body_passed = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        number = self.collection.number(item)
        must_ask = self.collection.assignment.get("asks_to_run")
        self.is_declined = self.poison is not None or bool(must_ask and not self.link.ask(ready=number)["run"])
        if self.is_declined:
            yield
            return
        self.current, self.rules = number, self.collection.rules.get(number, {})
        self.has_failed = self.body_passed = False
        self.link.write(b'{"start":%d}\n' % number)
        if sys.platform == "win32":
            faulthandler.dump_traceback_later(self.rules.get("timeout") or self.timeout, file=self.stacks)
        outcome = yield
        if sys.platform == "win32":
            faulthandler.cancel_dump_traceback_later()
        self.current = None
        if outcome.excinfo is None:
            self.link.write(b'{"finish":true}\n' if self.body_passed else b'{"finish":false}\n')

    def pytest_runtest_logstart(self) -> None:
        if self.current is None or not self.has_failed:
            return
        # A plugin such as pytest-rerunfailures tries the test again.
        self.has_failed = False
        if self.poison is None:
            self.link.send(rerun=None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self.poison is not None:
            pytest.fail(self.poison, pytrace=False)
        if self.rules.get("skip"):
            raise pytest.skip.Exception(self.rules["skip"], _use_item_location=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self.link.write(b'{"phase":"call"}\n')

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.link.write(b'{"phase":"teardown"}\n')

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        """This method of pytest-timeout ends the process without a report, which is no crash."""
        if settings.method == "thread":
            self.link.send(exits_after=settings.timeout)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        is_newly_last = self.collection.assignment.get("run") is not None and item is not self.collection.last_selected
        if is_newly_last and call.excinfo and call.when == "teardown" and is_of_session_fixture(call.excinfo.value):
            # Its xfail mark would not have met this teardown in the whole suite.
            report.outcome = "failed" if vars(report).pop("wasxfail", None) is not None else report.outcome
        if call.excinfo or not report.passed or hasattr(report, "wasxfail"):
            # Kept on the report, so that it outlives the adjustments below and the copying of subtests.
            report.gpumatrix = describe_phase(report, call.excinfo and call.excinfo.value, item)
            if report.failed and self.rules.get("xfail") and (excuse := self.link.ask(excuse=report.gpumatrix)):
                report.outcome, report.wasxfail = "skipped", excuse
            if report.skipped and self.rules.get("earlier_failure"):
                # Only a pass clears the failure of an earlier process.
                report.outcome, report.longrepr = "failed", self.rules["earlier_failure"]
                vars(report).pop("wasxfail", None)
            report.gpumatrix["shown"] = report.outcome
        if call.when == "teardown" and self.poison is None:
            self.check_context(report)

    def resume_teardown(self, last: pytest.Item, item: pytest.Item | None) -> pytest.TestReport:
        """Tears down what `last` had kept and `item` does not need. Whatever goes wrong there is `last`'s doing."""
        self.link.send(resume_teardown=self.collection.numbers[last])
        call = pytest.CallInfo.from_call(lambda: last.session._setupstate.teardown_exact(item), "teardown")
        report = pytest.TestReport.from_item_and_call(last, call)
        if call.excinfo and report.failed:
            phase = describe_phase(report, call.excinfo.value, last)
            self.link.send(phase_ended=phase)
            if excuse := self.link.ask(excuse=phase):
                report.outcome, report.wasxfail = "skipped", excuse
        self.check_context(report)
        self.link.send(end_teardown=None)
        return report

    def check_context(self, report: Any) -> None:
        error = self.context.error()
        fault = error and self.link.ask(context_error=error)
        if not fault:
            return
        self.poison = fault["text"]
        phase = getattr(report, "gpumatrix", {"phase": "teardown", "outcome": "passed"})
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", self.poison
        if fault["excuse"] is not None:
            report.outcome, report.wasxfail = "skipped", fault["excuse"]
        report.gpumatrix = {**phase, "shown": report.outcome}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.current is None:
            return
        is_subtest = hasattr(report, "context")
        phase = getattr(report, "gpumatrix", None)
        outcome = "failed" if str(report.outcome) in ("rerun", "retried") else report.outcome
        if outcome != (phase["shown"] if phase else "passed"):
            # Another plugin has had the last word.
            phase = {**describe_phase(report), "outcome": outcome}
        if phase:
            self.link.send(phase_ended={**phase, "subtest": is_subtest})
            self.has_failed |= phase["outcome"] == "failed"
        if str(report.outcome) == "retried":
            # pytest-retry announces no new start.
            self.pytest_runtest_logstart()
        if report.when == "call" and outcome == "passed" and not is_subtest:
            self.body_passed = True
            if self.rules.get("xfail") and not self.has_failed:
                report.wasxfail = self.rules["xfail"]


class DeclinedTests:
    """Keeps a test that may not start from every plugin that would run it."""

    def __init__(self, running: Running) -> None:
        self.running = running
        self.expected: pytest.Item | None = None
        self.is_unexpected = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if self.running.is_declined:
            return True
        self.is_unexpected, self.expected = self.expected not in (item, None), nextitem
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.is_unexpected:
            # The test before this one kept its fixtures for one that was then declined.
            item.session._setupstate.teardown_exact(item)
