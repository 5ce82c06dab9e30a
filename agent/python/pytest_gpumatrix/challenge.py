"""Lifts the skips that the agent names, for `run --challenge-skips`."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from .link import Link


def turn_unittest_skips_into_marks() -> None:
    """unittest's decorators replace the test, so this must come before any test module is imported."""
    original = unittest.case.skip

    def skip(reason: Any) -> Any:
        def decorate(target: Callable[..., object]) -> object:
            is_test = isinstance(target, type) or getattr(target, "__name__", "").startswith("test")
            return pytest.mark.skip(reason=reason)(target) if is_test else original(reason)(target)

        return skip("")(reason) if callable(reason) else decorate

    unittest.skip = unittest.case.skip = skip


class Challenge:
    def __init__(self, link: Link) -> None:
        self.link = link
        turn_unittest_skips_into_marks()

    def is_lifted(self, mark: pytest.Mark) -> bool:
        given = mark.args[0] if mark.name == "skip" and mark.args else ""
        return mark.name in ("skip", "skipif") and self.link.ask(may_lift=str(mark.kwargs.get("reason", given)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, None]:
        # A class or module shares its marks among its tests, so they are hidden and not removed.
        marks = [mark for mark in item.iter_markers() if not self.is_lifted(mark)]

        def iter_markers(name: str | None = None) -> Iterator[pytest.Mark]:
            return (mark for mark in marks if name in (None, mark.name))

        vars(item)["iter_markers"] = iter_markers
        yield
        del vars(item)["iter_markers"]
