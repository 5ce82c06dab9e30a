"""Tells the gpumatrix agent what pytest does, and does what the agent answers.

It holds no rule logic. `agent/src/harness/pytest/protocol.rs` defines the messages.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator

import pytest

ADDRESS = "GPUMATRIX_AGENT"
WORKER_OF = "GPUMATRIX_WORKER_OF"
HOME = os.path.dirname(os.path.dirname(__file__))
# With any of these options, pytest runs no test.
INQUIRIES = "help version markers collectonly showfixtures show_fixtures_per_test cacheshow setuponly setupplan"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("gpumatrix_rules", "apply gpumatrix.yml's skips and xfails outside `gpumatrix run`", type="bool")


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.getini("gpumatrix_rules") and not config.pluginmanager.has_plugin("gpumatrix-process"):
        from .advice import Advice

        config.pluginmanager.register(Advice(config), "gpumatrix-advice")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, None]:
    # The header of the console lists installed plugins, and it stays as it was.
    listed = getattr(early_config.pluginmanager, "_plugin_distinfo", [])
    listed[:] = [entry for entry in listed if entry[0] is not sys.modules[__name__]]
    if os.environ.get(ADDRESS):
        worker_of = os.environ.pop(WORKER_OF, None)
        hidden = hide_from_children()
        early_config.add_cleanup(lambda: os.environ.update(hidden))
        options = vars(early_config.known_args_namespace)
        if not any(options.get(option) for option in INQUIRIES.split()):
            from .process import Process

            process = Process(early_config, hidden[ADDRESS], worker_of)
            early_config.pluginmanager.register(process, "gpumatrix-process")
    yield


def hide_from_children() -> dict[str, str]:
    """Takes the agent out of the environment, so that a pytest which a test starts is not recorded."""
    hidden = {ADDRESS: os.environ.pop(ADDRESS)}
    for name, separator, ours in ("PYTEST_PLUGINS", ",", __name__), ("PYTHONPATH", os.pathsep, HOME):
        entries = os.environ.get(name, "").split(separator)
        if ours in entries:
            hidden[name] = os.environ.pop(name)
            entries.remove(ours)
            if entries:
                os.environ[name] = separator.join(entries)
    return hidden
