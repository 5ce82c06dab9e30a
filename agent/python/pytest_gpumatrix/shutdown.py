"""The end of a process: it hands its session over to a fresh one, or writes its final outputs.

Only the last process of a session answers for the failed tests and for the coverage gate. An earlier
one clears both. If it still exits with an error, then something else has failed, such as a check in
`pytest_sessionfinish` or a sanitizer around it, and the agent counts that.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Generator
from typing import Any

import pytest

from .context import initialize_for_sanitizer
from .coverage_data import suspend_gate, waive_gate
from .link import Link
from .running import Running

# What these store selects and rules the tests of the next pytest, which must collect what this one did.
CACHE_PLUGINS = "lfplugin", "nfplugin", "stepwiseplugin"


class Shutdown:
    def __init__(self, config: pytest.Config, link: Link, running: Running, owns_process: bool) -> None:
        self.config, self.link, self.running, self.owns_process = config, link, running, owns_process
        self.session: pytest.Session | None = None
        self.failed_reports = 0
        self.has_spared = False
        config.add_cleanup(self.say_goodbye)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        # As the session counts them.
        self.failed_reports += report.failed and not hasattr(report, "wasxfail")

    pytest_collectreport = pytest_runtest_logreport

    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        if outlives_a_test(fixturedef):
            self.link.send(fixture=[fixturedef.argname, True])

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if outlives_a_test(fixturedef) and self.running.poison is None:
            self.link.send(fixture=[fixturedef.argname, False])

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        outcome = yield
        if self.running.poison is not None:
            # Fixtures cannot be expected to clean up without a CUDA context.
            with contextlib.suppress(BaseException):
                session._setupstate.teardown_exact(None)
        error = outcome.excinfo and outcome.excinfo[1]
        # A plugin can fail the session in the same way as `--maxfail` does, and no retry clears that.
        is_max_failures = isinstance(error, session.Failed) and str(error).startswith("stopping after ")
        is_cut_short = error is not None and not is_max_failures
        answer = self.link.ask(loop_ended=is_cut_short)
        if answer and answer["ran_no_test"]:
            initialize_for_sanitizer()
        if answer and answer["hands_over"] and not is_cut_short:
            outcome.force_result(True)
            self.hand_over(session)
        if answer and answer["has_spared"]:
            self.has_spared = True
            waive_gate(self.config)

    def hand_over(self, session: pytest.Session) -> None:
        session.testsfailed = max(0, session.testsfailed - self.failed_reports)
        self.failed_reports = 0
        suspend_gate(self.config)
        for name in CACHE_PLUGINS:
            if self.config.pluginmanager.has_plugin(name):
                self.config.pluginmanager.unregister(name=name)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        if self.has_spared and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            # A script must go on to its next session.
            session.exitstatus = pytest.ExitCode.OK
        # A conftest may leave by `os._exit` from here on.
        self.report_status()
        yield

    def say_goodbye(self) -> None:
        self.report_status()
        # Otherwise the line stays open to the last, so that a hang on the way out is seen.
        if not self.owns_process:
            self.link.close()

    def report_exception(self, error: BaseException) -> None:
        """xdist drops what a worker raises once its tests are over. Plain pytest would have failed."""
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
            return
        traceback.print_exception(type(error), error, error.__traceback__)
        self.link.send(exiting=[1, False])

    def report_status(self) -> None:
        if self.session is None:
            self.link.send(exiting=None)
        else:
            # pytest-cov counts a failed gate as one more failed test.
            is_explained = self.failed_reports > 0 and self.session.testsfailed <= self.failed_reports
            self.link.send(exiting=[int(self.session.exitstatus), is_explained])


def outlives_a_test(fixturedef: Any) -> bool:
    module = getattr(fixturedef.func, "__module__", None) or ""
    return fixturedef.scope != "function" and not module.startswith(("_pytest", "xdist"))
