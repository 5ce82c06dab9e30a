"""Notices the variables that this process sets, so that the agent can mask the secrets among them."""

from __future__ import annotations

import os
from typing import Any

# Set and not yet sent. A test may well unset one again before it fails.
unsent: list[tuple[str, str]] = []
original = os.putenv
# pytest sets this three times for each test.
CURRENT_TEST = os.environ.encodekey("PYTEST_CURRENT_TEST")


def putenv(name: Any, value: Any, /) -> None:
    original(name, value)
    if type(name) is not type(CURRENT_TEST) or name != CURRENT_TEST:
        unsent.append((os.fsdecode(name), os.fsdecode(value)))


def watch() -> None:
    """`os.environ` looks `putenv` up at each change."""
    os.putenv = putenv


def take() -> list[tuple[str, str]]:
    taken = unsent[:]
    # Another thread may have added more.
    del unsent[: len(taken)]
    return taken
