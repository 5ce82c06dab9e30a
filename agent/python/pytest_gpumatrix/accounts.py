"""Puts pytest's reports into words for the agent."""

from __future__ import annotations

from traceback import format_exception_only, walk_tb
from typing import Any

import pytest

# The agent keeps far less of either end, and cuts only after it has redacted.
KEPT_AT_EACH_END = 1 << 19
# pytest runs these as part of a test's body, but they are its fixtures.
UNITTEST_PHASES = {"_callSetUp": "setup", "_callTearDown": "teardown", "_callCleanup": "teardown"}


def clipped(text: str) -> str:
    if len(text) <= 2 * KEPT_AT_EACH_END:
        return text
    return text[:KEPT_AT_EACH_END] + "\n" + text[-KEPT_AT_EACH_END:]


def raised_at(error: BaseException) -> tuple[str, int] | None:
    """The innermost place outside pytest and unittest."""
    place, traceback = None, error.__traceback__
    while traceback:
        module = traceback.tb_frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in {"_pytest", "pluggy", "unittest", __package__}:
            place = traceback.tb_frame.f_code.co_filename, traceback.tb_lineno
        traceback = traceback.tb_next
    return place


def account(report: Any, error: BaseException | None = None, item: pytest.Item | None = None) -> dict[str, Any]:
    """What the agent needs to know of a phase that was not a plain pass."""
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error
    told = {"phase": report.when, "outcome": report.outcome, "xfail": getattr(report, "wasxfail", None)}
    place = raised_at(error) if error is not None else None
    if isinstance(error, pytest.xfail.Exception):
        told["called"] = place is not None
    elif report.skipped and isinstance(report.longrepr, tuple):
        place, told["message"] = report.longrepr[:2], report.longrepr[2]
    elif error is not None:
        for frame, _ in walk_tb(error.__traceback__):
            told["phase"] = UNITTEST_PHASES.get(frame.f_code.co_name, told["phase"])
        # Indented parts quote the source of a syntax error.
        parts = format_exception_only(type(error), error)
        told["message"] = clipped("".join(part for part in parts if not part.startswith(" ")))
    if not report.passed and not report.skipped:
        told["trace"] = clipped(report.longreprtext)
        told["output"] = clipped("".join(f"--- {title}\n{text}" for title, text in report.sections))
    is_marked_xfail = told["xfail"] is not None and not told.get("called")
    if item and (is_marked_xfail or not place):
        path, line, _ = item.reportinfo()
        place = str(path), (line or 0) + 1
    return {**told, "place": place and (str(place[0]), place[1])}


def is_in_force(mark: pytest.Mark) -> bool:
    """A condition that is a string, or has no truth value, counts as true."""
    conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
    try:
        return mark.name == "skip" or not conditions or any(conditions)
    except Exception:
        return True


def inner_name(node: Any) -> str:
    """The part of a node id after the file, without the group that xdist may have added."""
    name = str(node.nodeid).partition("::")[2]
    before, own, _ = name.rpartition(node.name)
    return before + own if own else name
