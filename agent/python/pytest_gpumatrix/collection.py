"""Lists the tests for the agent, and learns which of them are this process's to run."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .link import Link
from .phases import describe_phase
from .ties import find_ties

BUILT_IN_MARKERS = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings"}


def inner_name(node: Any) -> str:
    """The part of a node id after the file, without the group that xdist may have added."""
    name = str(node.nodeid).partition("::")[2]
    before, own, _ = name.rpartition(node.name)
    return before + own if own else name


def listing(config: pytest.Config, selected: list[pytest.Item], deselected: list[pytest.Item]) -> dict[str, Any]:
    files: dict[Any, int] = {}
    markers: dict[str, list[int]] = {}
    tests = []
    for position, item in enumerate(selected + deselected):
        repeat = getattr(getattr(item, "callspec", None), "params", {}).get("__pytest_repeat_step_number")
        tests.append((files.setdefault(item.path, len(files)), inner_name(item), repeat))
        for marker in {mark.name for mark in item.iter_markers()} - BUILT_IN_MARKERS:
            markers.setdefault(marker, []).append(position)
    return {
        "files": list(map(str, files)),
        "tests": tests,
        "selected": len(selected),
        "markers": markers,
        "ties": find_ties(config, selected, markers),
    }


class FileGuard:
    """Names each file before it is imported, and keeps out those that took an earlier process down."""

    def __init__(self, link: Link, avoided: dict[str, dict[str, Any]]) -> None:
        self.link, self.avoided = link, avoided
        self.current: str | None = None

    def enter(self, path: str | None) -> None:
        if path != self.current:
            self.current = path
            self.link.send(collecting=path)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, Any, None]:
        self.enter(None)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        is_in_a_file = isinstance(collector, (pytest.File, pytest.Class)) and not isinstance(collector, pytest.Package)
        path = str(collector.path)
        fault = self.avoided.get(path) if is_in_a_file else None
        if fault is None:
            self.enter(path if is_in_a_file else None)
            return None
        if fault["excuse"] is not None:
            return pytest.CollectReport(collector.nodeid, "skipped", (path, 0, f"Skipped: {fault['excuse']}"), [])
        collector.config.option.continue_on_collection_errors = True
        return pytest.CollectReport(collector.nodeid, "failed", fault["text"], [])


class Collection:
    def __init__(self, config: pytest.Config, link: Link) -> None:
        self.config, self.link = config, link
        self.collected: list[pytest.Item] = []
        self.last_selected: pytest.Item | None = None
        # The agent knows each item by its place in this list.
        self.items: list[pytest.Item] = []
        self.numbers: dict[pytest.Item, int] = {}
        self.rules: dict[int, dict[str, Any]] = {}
        # The agent's answer to the listing. An xdist controller collects nothing, and has none.
        self.assignment: dict[str, Any] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.passed:
            raised = getattr(getattr(report, "call", None), "excinfo", None)
            place = {"file": str(collector.path), "name": inner_name(collector)}
            phase = describe_phase(report, raised and raised.value)
            if excuse := self.link.ask(not_collected={**place, "phase": phase}):
                report.outcome, report.longrepr = "skipped", (place["file"], 0, f"Skipped: {excuse}")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collected.append(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, None]:
        chosen = set(session.items)
        self.last_selected = session.items[-1] if session.items else None
        self.assignment = self.announce(session.items, [item for item in self.collected if item not in chosen])
        replayed = [self.items[number] for number, _ in self.assignment["replay"]]
        if self.assignment["run"] is not None:
            session.items[:] = [self.items[number] for number in self.assignment["run"]]
            if others := chosen.difference(session.items, replayed):
                self.config.hook.pytest_deselected(items=list(others))
        # Plugins must see only the tests that run here: syrupy would take the others' snapshots for unused.
        yield
        session.items[:0] = replayed

    def number(self, item: pytest.Item) -> int:
        if item not in self.numbers:
            # A plugin runs an item that it never collected.
            self.announce([item], [])
        return self.numbers[item]

    def announce(self, selected: list[pytest.Item], deselected: list[pytest.Item]) -> dict[str, Any]:
        for item in selected + deselected:
            self.numbers[item] = len(self.items)
            self.items.append(item)
        assignment: dict[str, Any] = self.link.ask(collected=listing(self.config, selected, deselected))
        self.rules.update(assignment["rules"])
        return assignment
