"""Tells the gpumatrix agent what pytest does, and does what the agent answers.

The plugin decides nothing: rules, blame, retries and the order of work are the agent's.
`agent/src/harness/pytest/protocol.rs` defines the messages. Outside `gpumatrix run` it is inert,
unless a project sets `gpumatrix_rules`.

| Module | Job |
|---|---|
| `process` | Greets the agent, and sets the other parts up |
| `collection`, `ties` | Lists the tests, and which of them must stay together |
| `running`, `phases`, `context` | Reports each test as it runs |
| `variables` | Tells of the variables that are set, whose values may be secrets |
| `shutdown` | Hands the session over to a fresh process, or reports its exit status |
| `journal`, `coverage_data` | Keeps pytest's outputs whole across processes |
| `controller`, `worker`, `relay` | Lets the agent hand out the tests under xdist |

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator

import pytest

ADDRESS = "GPUMATRIX_AGENT"
# Set for an xdist worker: its controller's name and its own slot.
WORKER = "GPUMATRIX_WORKER"
# Set for a copy of the command that is to become a worker: where its controller listens.
CONTROLLER = "GPUMATRIX_CONTROLLER"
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
        connect(early_config)
    yield


def connect(config: pytest.Config) -> None:
    from .coverage_data import exclude_plugin

    exclude_plugin(config)
    if CONTROLLER in os.environ:
        from .relay import become_worker

        become_worker(config, os.environ.pop(CONTROLLER), os.environ[WORKER])
    worker = os.environ.pop(WORKER, None)
    hidden = hide_from_children()
    config.add_cleanup(lambda: os.environ.update(hidden))
    options = vars(config.known_args_namespace)
    if not any(options.get(option) for option in INQUIRIES.split()):
        from .process import Process

        config.pluginmanager.register(Process(config, hidden[ADDRESS], worker), "gpumatrix-process")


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
