"""Reports each test as it runs, and adjusts pytest's view of it to the agent's."""

from __future__ import annotations

import faulthandler
import gc
import sys
from collections.abc import Generator
from typing import Any

import pytest

from .accounts import account
from .collection import Collection
from .context import ContextCheck
from .link import Link


class Running:
    def __init__(self, link: Link, collection: Collection, welcome: dict[str, Any], stacks: int) -> None:
        self.link, self.collection, self.welcome, self.stacks = link, collection, welcome, stacks
        self.context = ContextCheck()
        self.poisoned = self.has_strayed = False
        self.expected_next: pytest.Item | None = None
        # The rest is about the test in flight. An xdist controller never has one.
        self.current: int | None = None
        self.body_passed = self.had_setback = False
        self.seconds = 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if not self.welcome["fed"] or (session.testsfailed and not session.config.option.continue_on_collection_errors):
            return None
        # What has been imported stays, so no later collection of garbage need go through it again.
        gc.collect()
        gc.freeze()
        # As the next item, this keeps the session's fixtures and no others.
        anything = pytest.Function.from_parent(session, name="next", callobj=lambda: None)
        while not (self.poisoned or session.shouldstop or session.shouldfail) and (step := self.link.ask(next=None)):
            if "collect" in step:
                self.collection.collect_late(session, step["collect"])
            else:
                number, following = step["run"]
                nextitem = anything if following is None else self.collection.items[following]
                session.config.hook.pytest_runtest_protocol(item=self.collection.items[number], nextitem=nextitem)
        ending = pytest.CallInfo.from_call(lambda: session._setupstate.teardown_exact(None), "teardown")
        if ending.excinfo and not self.poisoned:
            self.link.send(stray_error=str(ending.excinfo.getrepr(style="short")))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # If a retry may yet clear them, failures must not hide what else would have made the status 1.
        if session.exitstatus == pytest.ExitCode.TESTS_FAILED and self.link.ask(will_retry=None):
            session.exitstatus = pytest.ExitCode.OK

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        may_run = not self.poisoned and (not self.collection.must_ask or self.link.ask(may_run=self.current))
        if may_run:
            self.has_strayed, self.expected_next = self.expected_next not in (item, None), nextitem
        return None if may_run else True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_note_item(self, item: pytest.Item) -> Generator[None, Any, None]:
        if item not in self.collection.numbers:
            self.collection.announce([item])
        self.current = self.collection.numbers[item]
        yield
        self.current = None

    def pytest_runtest_logstart(self) -> None:
        if self.current is not None and not self.poisoned:
            self.link.write(b'{"start":%d}\n' % self.current)
            self.body_passed = self.had_setback = False
            self.seconds = 0.0
            if sys.platform == "win32":
                faulthandler.dump_traceback_later(self.order("timeout") or self.welcome["timeout"], file=self.stacks)

    def order(self, name: str) -> Any:
        orders = self.collection.orders.get(self.current) if self.current is not None else None
        return orders and orders.get(name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.has_strayed:
            # The test before this one kept fixtures for one that then ran elsewhere, or not at all.
            item.session._setupstate.teardown_exact(item)
        reason = "the CUDA context is unusable" if self.poisoned else self.order("skip")
        if reason:
            raise pytest.skip.Exception(reason, _use_item_location=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self.link.write(b'{"phase":"call"}\n')

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.link.write(b'{"phase":"teardown"}\n')

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.excinfo or not report.passed or hasattr(report, "wasxfail"):
            # Kept on the report, so that it outlives the adjustments below and the copying of subtests.
            report.gpumatrix = account(report, call.excinfo and call.excinfo.value, item)
            if report.failed and self.order("xfail") and (excuse := self.link.ask(judge=report.gpumatrix)):
                report.outcome, report.wasxfail = "skipped", excuse
            report.gpumatrix["shown"] = report.outcome
        if call.when == "teardown" and not self.poisoned and (error := self.context.error()):
            poison = self.link.ask(context_error=error)
            if poison:
                self.poisoned = True
                report.outcome, report.longrepr = "failed", poison
                report.gpumatrix = {
                    **getattr(report, "gpumatrix", {"phase": "teardown", "outcome": "passed"}),
                    "shown": "failed",
                }
                vars(report).pop("wasxfail", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.current is None:
            return
        is_subtest = hasattr(report, "context")
        self.seconds += 0 if is_subtest else report.duration
        told = getattr(report, "gpumatrix", None)
        outcome = "failed" if str(report.outcome) == "rerun" else report.outcome
        if outcome != (told["shown"] if told else "passed"):
            # Another plugin has had the last word.
            told = {**account(report), "outcome": outcome}
        if told:
            self.link.send(phase_ended={**told, "subtest": is_subtest})
            self.had_setback |= told["outcome"] == "failed"
        if report.when == "call" and outcome == "passed" and not is_subtest:
            self.body_passed = True
            if self.order("xfail") and not self.had_setback:
                report.wasxfail = self.order("xfail")

    def pytest_runtest_logfinish(self) -> None:
        if self.current is not None:
            self.link.write(
                b'{"finish":[%d,%s]}\n' % (self.seconds * 1000 + 0.5, b"true" if self.body_passed else b"false")
            )
            if sys.platform == "win32":
                faulthandler.cancel_dump_traceback_later()
