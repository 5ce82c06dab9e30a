"""Keeps pytest's reports in a file, and replays them in a fresh process.

JUnit, HTML, `--lf` and the summary are all made from reports. The process that goes on after a crash, or
retries a failure, first logs those of the tests that are done. So each process writes outputs for the
whole run so far. A test that took its process down has no reports, and gets some made up.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.junitxml import xml_key

from .collection import Collection
from .phases import fault_reports
from .ties import note_passed

# A plain pass is stored without what its item says anyway.
OF_THE_ITEM = {"nodeid", "_id", "location", "keywords"}


def suite_properties(config: pytest.Config) -> list[tuple[str, str]]:
    """What `record_testsuite_property` has recorded for the JUnit file."""
    junit = config.stash.get(xml_key, None)
    return junit.global_properties if junit else []


def backdate(reporter: object, seconds: float) -> None:
    """Makes the session that the terminal or the JUnit file is timing this much longer."""
    fields = vars(reporter) if reporter else {}
    # Until pytest 8.4 a start is a number, and from then on an `Instant`.
    for name in fields.keys() & {"_sessionstarttime", "suite_start_time"}:
        fields[name] -= seconds
    for name in fields.keys() & {"_session_start", "suite_start"}:
        vars(fields[name])["time"] -= seconds
        vars(fields[name])["perf_count"] -= seconds


class PlainPickler(pickle.Pickler):
    """Stores any object that is not plain data as its text, which is what JUnit does with a property."""

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if value is str else (str, (str(value),))


class Journal:
    def __init__(self, config: pytest.Config, collection: Collection, path: str) -> None:
        self.config, self.collection = config, collection
        self.reports: list[dict[str, Any]] = []
        # What earlier processes left: the last attempt of each test, and `record_testsuite_property`'s pairs.
        self.earlier: dict[tuple[str, int], list[dict[str, Any]]] = {}
        self.earlier_properties: list[tuple[str, str]] = []
        self.keys: dict[pytest.Item, tuple[str, int]] = {}
        self.buffer = io.BytesIO()
        self.file = open(path, "a+b", buffering=0)  # noqa: SIM115
        config.add_cleanup(self.file.close)
        self.read()

    def read(self) -> None:
        self.file.seek(0)
        stored, end = io.BytesIO(self.file.read()), 0
        # A process may have died while it wrote its last entry.
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                key, reports, self.earlier_properties = pickle.load(stored)
                self.earlier[key], end = reports, stored.tell()
        self.file.truncate(end)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        copies: dict[str, int] = {}
        for item in self.collection.items:
            # `--keep-duplicates` gives several items one id.
            copies[item.nodeid] = copies.get(item.nodeid, 0) + 1
            self.keys[item] = item.nodeid, copies[item.nodeid]
        replayed = {
            self.collection.items[number]: fault for number, fault in self.collection.assignment.get("replay", [])
        }
        if not replayed:
            yield
            return
        # pytest's loop would take the replayed failures for errors in collection.
        self.config.option.continue_on_collection_errors |= not session.testsfailed
        with self.silent_terminal():
            seconds = sum(self.replay(item, fault) for item, fault in replayed.items())
        backdate(self.config.pluginmanager.get_plugin("terminalreporter"), seconds)
        backdate(self.config.stash.get(xml_key, None), seconds)
        suite_properties(self.config).extend(self.earlier_properties)
        everything = list(session.items)
        session.items[:] = [item for item in everything if item not in replayed]
        yield
        session.items[:] = everything
        # A session's fixture has recorded its properties in each process.
        suite_properties(self.config)[:] = dict.fromkeys(suite_properties(self.config))

    @contextlib.contextmanager
    def silent_terminal(self) -> Iterator[None]:
        """The terminal counts the replayed tests for its summary, but it has shown them already."""
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            yield
            return
        writer = terminal._tw
        terminal._tw = type(writer)(io.StringIO())
        yield
        terminal._tw, terminal.currentfspath = writer, None

    def replay(self, item: pytest.Item, fault: dict[str, Any] | None) -> float:
        """Logs the test's reports again, and returns the seconds that it took."""
        if fault:
            reports = fault_reports(item.nodeid, item.location, fault)
        else:
            reports = [self.restore(item, stored) for stored in self.earlier.get(self.keys[item], [])]
        if not reports:
            self.collection.link.send(lacks_results=None)
            return 0
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if all(report.passed or str(report.outcome) == "rerun" for report in reports):
            note_passed(item)
        return sum(report.duration for report in reports)

    def restore(self, item: pytest.Item, stored: dict[str, Any]) -> Any:
        if "nodeid" in stored:
            return self.config.hook.pytest_report_from_serializable(config=self.config, data=stored)
        return pytest.TestReport(item.nodeid, item.location, dict.fromkeys(item.keywords, 1), **stored)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.reports = []
        yield
        if self.reports and item in self.keys:
            self.buffer.seek(0)
            self.buffer.truncate()
            PlainPickler(self.buffer).dump((self.keys[item], self.reports, suite_properties(self.config)))
            self.append(self.buffer.getvalue())

    def append(self, entry: bytes) -> None:
        """A full disk must not stop the tests. A fresh process will notice what is missing."""
        with contextlib.suppress(OSError, ValueError):
            if self.file.write(entry) == len(entry):
                return
        self.file.close()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.longrepr is None and type(report) is pytest.TestReport:
            self.reports.append({name: value for name, value in vars(report).items() if name not in OF_THE_ITEM})
        else:
            self.reports.append(self.config.hook.pytest_report_to_serializable(config=self.config, report=report))
