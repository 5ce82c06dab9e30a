"""Translates between pytest's reports and what the agent knows of a test's phases."""

from __future__ import annotations

from traceback import format_exception_only, walk_tb
from typing import Any

import pytest

# The agent keeps far less of either end, and cuts only after it has redacted.
KEPT_AT_EACH_END = 1 << 19
# pytest runs these as part of a test's body, but they are its fixtures.
UNITTEST_PHASES = {"_callSetUp": "setup", "_callTearDown": "teardown", "_callCleanup": "teardown"}
STRICT_XPASS = "[XPASS(strict)]"


def clipped(text: str) -> str:
    if len(text) <= 2 * KEPT_AT_EACH_END:
        return text
    return text[:KEPT_AT_EACH_END] + "\n" + text[-KEPT_AT_EACH_END:]


def raised_at(error: BaseException) -> tuple[str, int] | None:
    """The innermost place outside pytest and unittest."""
    place = None
    for frame, line in walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in {"_pytest", "pluggy", "unittest", __package__}:
            place = frame.f_code.co_filename, line
    return place


def is_of_session_fixture(error: BaseException) -> bool:
    """Whether it came from the teardown of a fixture that serves more than one file."""
    finishing = (
        frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__) if frame.f_code.co_name == "finish"
    )
    is_own = any(getattr(fixture, "scope", None) in ("session", "package") for fixture in finishing)
    return is_own or any(map(is_of_session_fixture, getattr(error, "exceptions", ())))


def strict_xpass(report: Any, error: BaseException | None) -> str | None:
    """The reason of the xfail, if this failure is only that the test passed. A test's own message never counts."""
    if error is None:
        is_pytests_own = isinstance(report.longrepr, str) and report.longrepr.startswith(STRICT_XPASS)
        return str(report.longrepr).removeprefix(STRICT_XPASS).strip() if is_pytests_own else None
    is_unittests_own = any(frame.f_code.co_name == "addUnexpectedSuccess" for frame, _ in walk_tb(error.__traceback__))
    return str(error) if is_unittests_own else None


def describe_phase(report: Any, error: BaseException | None = None, item: pytest.Item | None = None) -> dict[str, Any]:
    """What the agent needs to know of a phase that was not a plain pass."""
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error
    phase = {"phase": report.when, "outcome": report.outcome, "xfail": getattr(report, "wasxfail", None)}
    place = raised_at(error) if error is not None else None
    if isinstance(error, pytest.xfail.Exception):
        phase["called"] = place is not None
    elif report.skipped and isinstance(report.longrepr, tuple):
        place, phase["message"] = report.longrepr[:2], report.longrepr[2]
    elif error is not None:
        for frame, _ in walk_tb(error.__traceback__):
            phase["phase"] = UNITTEST_PHASES.get(frame.f_code.co_name, phase["phase"])
        # Indented parts quote the source of a syntax error.
        parts = format_exception_only(type(error), error)
        phase["message"] = clipped("".join(part for part in parts if not part.startswith(" ")))
    if not report.passed and not report.skipped:
        phase["strict_xpass"] = strict_xpass(report, error)
        phase["trace"] = clipped(report.longreprtext)
        phase["output"] = clipped("".join(f"--- {title}\n{text}" for title, text in report.sections))
    is_marked_xfail = phase["xfail"] is not None and not phase.get("called")
    if item and (is_marked_xfail or not place):
        path, line, _ = item.reportinfo()
        place = str(path), (line or 0) + 1
    return {**phase, "place": place and (str(place[0]), place[1])}


def fault_reports(nodeid: str, location: Any, fault: dict[str, Any]) -> list[pytest.TestReport]:
    """The reports that pytest would have made of a test, had its process lived."""
    setup = pytest.TestReport(nodeid, location, {}, "passed", None, "setup")
    call = pytest.TestReport(nodeid, location, {}, "failed", fault["text"], "call", duration=fault["seconds"])
    teardown = pytest.TestReport(nodeid, location, {}, "passed", None, "teardown")
    if fault["excuse"] is not None:
        call.outcome, call.wasxfail = "skipped", fault["excuse"]
    return [setup, call, teardown]
