"""Finds the tests that must run in one process, in pytest's order.

A tie is a list of positions among the selected items. Ties may overlap, and the agent joins those that do.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

# Of pytest-dependency and pytest-depends.
DEPENDENCY_MARKS = {"dependency", "depends"}
# Of pytest-order and pytest-ordering.
ORDER_MARKS = {"order", "run", "first", "second", "second_to_last", "last"}
# The arguments in which those marks name other tests.
REFERENCES = "depends", "on", "before", "after"


def find_ties(config: pytest.Config, items: list[pytest.Item], markers: dict[str, list[int]]) -> list[list[int]]:
    """`markers` has the positions that carry each marker."""
    marked = {position for name in DEPENDENCY_MARKS | ORDER_MARKS for position in markers.get(name, [])}
    grouped = [position for position in markers.get("xdist_group", []) if position < len(items)]
    return [
        *by_dist_mode(config, items),
        *by_xdist_group(items, grouped),
        *by_marks(items, [items[position] for position in marked if position < len(items)]),
    ]


def by_dist_mode(config: pytest.Config, items: list[pytest.Item]) -> list[list[int]]:
    mode = getattr(config.known_args_namespace, "dist", "no")
    if mode not in ("loadfile", "loadscope"):
        return []
    scopes = defaultdict(list)
    for position, item in enumerate(items):
        scopes[item.path if mode == "loadfile" else item.parent].append(position)
    return list(scopes.values())


def by_xdist_group(items: list[pytest.Item], positions: list[int]) -> list[list[int]]:
    groups = defaultdict(list)
    for position in positions:
        for mark in items[position].iter_markers("xdist_group"):
            groups[str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))].append(position)
    return list(groups.values())


def by_marks(items: list[pytest.Item], marked: list[pytest.Item]) -> list[list[int]]:
    """A mark ties its whole file, since unmarked tests come before or after it too. Some marks reach further."""
    if not marked:
        return []
    files: defaultdict[Path, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        files[item.path].append(position)
    reaches_far = False
    named: set[str] = set()
    for item in marked:
        for mark in item.iter_markers():
            if mark.name in DEPENDENCY_MARKS | ORDER_MARKS and reaches_other_files(mark):
                reaches_far = True
                named.update(Path(name.partition("::")[0]).name for name in references(mark))
    marked_files = {item.path for item in marked}
    # A dependency may go by an alias, which any marked test can have.
    joined = (marked_files | {path for path in files if path.name in named}) if reaches_far else set()
    separate = [files[path] for path in marked_files - joined]
    return [*separate, [position for path in joined for position in files[path]]]


def references(mark: pytest.Mark) -> list[str]:
    values = [mark.kwargs[name] for name in REFERENCES if name in mark.kwargs]
    return [str(name) for value in values for name in (value if isinstance(value, (list, tuple, set)) else [value])]


def reaches_other_files(mark: pytest.Mark) -> bool:
    is_ordinal = mark.name in ORDER_MARKS and (bool(mark.args) or "index" in mark.kwargs or not references(mark))
    names_a_file = any(".py" in name for name in references(mark))
    return is_ordinal or names_a_file or mark.name == "depends" or mark.kwargs.get("scope") in ("session", "package")


def note_passed(item: pytest.Item) -> None:
    """Tells pytest-dependency of a test that passed in another process. Its dependants would skip otherwise."""
    manager: Any = getattr(sys.modules.get("pytest_dependency"), "DependencyManager", None)
    if manager is None:
        return
    mark = item.get_closest_marker("dependency")
    for scope in manager.ScopeCls:
        results = manager.getManager(item, scope=scope)
        if results is not None:
            for when in "setup", "call", "teardown":
                report = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, when)
                results.addResult(item, mark and mark.kwargs.get("name"), report)
