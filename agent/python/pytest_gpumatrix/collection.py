"""Lists the tests for the agent, and collects a file late or never where it says so."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .accounts import account, inner_name, is_in_force
from .link import Link

BUILT_IN_MARKERS = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings"}


def has_lasting_fixture(item: pytest.Item) -> bool:
    """Whether it sets up something of the project's that would still be there when a later file is imported."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    lasting = (fixture for found in definitions for fixture in found if fixture.scope in ("session", "package"))
    return any(not fixture.func.__module__.startswith(("_pytest", "xdist")) for fixture in lasting)


def count_excuses(item: pytest.Item) -> int:
    """How many of its skips and xfails are in force. If that differs from the leader's, so did the import."""
    marks = [mark for mark in item.iter_markers() if mark.name in ("skip", "skipif", "xfail")]
    owner = getattr(item, "cls", None)
    holders = owner, getattr(owner, getattr(item, "originalname", ""), None)
    skips = sum(bool(getattr(holder, "__unittest_skip__", False)) for holder in holders)
    return skips + sum(is_in_force(mark) for mark in marks)


def listing(items: list[pytest.Item], selected: int, with_excuses: bool = False) -> dict[str, Any]:
    files: dict[Any, int] = {}
    markers: dict[str, list[int]] = {}
    tests = []
    for position, item in enumerate(items):
        repeat = getattr(getattr(item, "callspec", None), "params", {}).get("__pytest_repeat_step_number")
        excuses = count_excuses(item) if with_excuses else 0
        tests.append((files.setdefault(item.path, len(files)), inner_name(item), repeat, excuses))
        for marker in {mark.name for mark in item.iter_markers()} - BUILT_IN_MARKERS:
            markers.setdefault(marker, []).append(position)
    return {"files": list(map(str, files)), "tests": tests, "selected": selected, "markers": markers}


class Collection:
    def __init__(self, config: pytest.Config, link: Link, welcome: dict[str, Any]) -> None:
        self.config, self.link, self.is_fed = config, link, welcome["fed"]
        self.deferring = welcome["defer"]
        self.needed_now = set(welcome["files"])
        self.avoided = set(welcome["avoid"])
        self.deferred: dict[str, list[pytest.Collector]] = {}
        self.fresh: list[pytest.Item] = []
        # The agent knows each item by its place in this list.
        self.items: list[pytest.Item] = []
        self.numbers: dict[pytest.Item, int] = {}
        self.orders: dict[int, dict[str, Any]] = {}
        self.must_ask = False

    def pytest_sessionstart(self) -> None:
        # pytest can only find what follows `::` in a file that it has collected.
        self.deferring = self.deferring and not any("::" in argument for argument in self.config.args)

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_defer_file(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        path = str(collector.path)
        if path in self.avoided:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if self.deferring and path not in self.needed_now:
            self.deferred.setdefault(path, []).append(collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        self.link.send(collecting=path)
        return None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.passed:
            raised = getattr(getattr(report, "call", None), "excinfo", None)
            told = account(report, raised and raised.value)
            place = {"file": str(collector.path), "name": inner_name(collector)}
            if excuse := self.link.ask(uncollected={**place, "account": told}):
                report.outcome, report.longrepr = "skipped", (place["file"], 0, f"Skipped: {excuse}")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.fresh.append(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        if self.deferring and self.is_fed and not self.needed_now:
            # While the leader collects, one file brings in the libraries that all of them import.
            items.extend(self.items_of(session, list(self.deferred)[:1]))
            hooks = self.config.hook.pytest_collection_finish.get_hookimpls()
            is_hooked = any(hook.plugin_name.endswith("conftest.py") for hook in hooks)
            if is_hooked or any(map(has_lasting_fixture, items)):
                items.extend(self.items_of(session, list(self.deferred)))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, Any, None]:
        keep = self.announce(session.items)
        if keep is not None:
            kept = [self.items[number] for number in keep]
            self.config.hook.pytest_deselected(items=list(set(session.items).difference(kept)))
            session.items[:] = kept
        yield

    def announce(self, selected: list[pytest.Item]) -> list[int] | None:
        """Numbers newly collected items for the agent, and learns what it wants done with them."""
        chosen = set(selected)
        batch = [*selected, *(item for item in self.fresh if item not in chosen)]
        for item in batch:
            self.numbers[item] = len(self.items)
            self.items.append(item)
        self.fresh = []
        answer = self.link.ask(collected=listing(batch, len(selected), self.is_fed))
        self.orders.update(answer["orders"])
        self.must_ask = answer["must_ask"]
        return answer["keep"]  # type: ignore[no-any-return]

    def items_of(self, session: pytest.Session, paths: list[str]) -> list[pytest.Item]:
        self.deferring = False
        collectors = [collector for path in paths for collector in self.deferred.pop(path, [])]
        return [item for collector in collectors for item in session.genitems(collector)]

    def collect_late(self, session: pytest.Session, path: str) -> None:
        items = self.items_of(session, [path])
        # Under plain pytest, no import comes after a fixture. This is the last chance to keep it so.
        if any(map(has_lasting_fixture, items)):
            items += self.items_of(session, list(self.deferred))
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        session.items.extend(items)
        self.announce(items)
