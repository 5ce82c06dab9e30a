"""Keeps coverage.py's data whole across processes, and this plugin out of it.

It serves both pytest-cov and `coverage run -m pytest`. coverage.py has no public way to do either from
inside a measurement, so this module is the only one that uses its private names.
"""

from __future__ import annotations

import contextlib
import glob
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

PLUGIN_FOLDER = os.path.dirname(os.path.realpath(__file__)) + os.sep


def uses_pytest_cov(config: pytest.Config) -> bool:
    return bool(getattr(config.known_args_namespace, "cov_source", None))


def exclude_plugin(config: pytest.Config) -> None:
    """Applies to the measurements that are running, and to all that start later."""
    if "coverage" not in sys.modules and not uses_pytest_cov(config):
        return
    from coverage.collector import Collector
    from coverage.inorout import InOrOut

    def is_ours(path: object) -> bool:
        return os.path.normcase(os.path.realpath(str(path))).startswith(os.path.normcase(PLUGIN_FOLDER))

    def should_trace(self: Any, filename: str, *frame: Any) -> Any:
        # coverage.py passes over a name in angle brackets.
        return original(self, "<gpumatrix>", None) if is_ours(filename) else original(self, filename, *frame)

    original = InOrOut.should_trace
    setattr(InOrOut, "should_trace", should_trace)  # noqa: B010
    for collector in Collector._collectors:
        for known in collector.should_trace_cache, collector.data:
            for path in list(filter(is_ours, list(known))):
                del known[path]


def suspend_gate(config: pytest.Config) -> None:
    """Leaves pytest-cov's reports and `--cov-fail-under` to the process that will have all the data."""
    plugin = config.pluginmanager.get_plugin("_cov")
    if plugin is not None:
        plugin.options.cov_report, plugin.options.cov_fail_under = {}, None


def waive_gate(config: pytest.Config) -> None:
    """The coverage of a share says nothing of the suite's, so `--cov-fail-under` is left to full runs."""
    plugin = config.pluginmanager.get_plugin("_cov")
    if plugin is not None and plugin.options.cov_fail_under:
        plugin.options.cov_fail_under = None
        console = config.pluginmanager.get_plugin("terminalreporter")
        if console is not None:
            console.write_line("\ngpumatrix: the coverage gate is not applied, since the plan spared some tests")


def current() -> Any:
    coverage = sys.modules.get("coverage")
    return coverage and coverage.Coverage.current()


class CoverageData:
    """Writes the data out after each test, so that a crash loses only that of its own test."""

    def __init__(self, config: pytest.Config, welcome: dict[str, Any], is_worker: bool) -> None:
        if welcome["is_resumed"] or is_worker:
            config.known_args_namespace.cov_append = True
        # pytest-cov has yet to start, so what measures now is `coverage run`. It has one file for all processes.
        self.outer = current()
        self.worker_files = os.path.join(welcome["scratch"], "coverage")
        if self.outer is None or self.outer.config.parallel:
            self.outer = None
        elif is_worker or welcome["challenge"]:
            self.outer._data = type(self.outer._data)(self.worker_files, suffix=True)
            self.outer._collector.use_data(self.outer._data, self.outer.config.context)
            self.outer = None
        elif welcome["is_resumed"]:
            self.outer._data.read()
        elif not self.outer._data._have_used:
            # Otherwise a crash in the first test would leave the next process the data of another day.
            self.outer._data.erase()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        yield
        measurement = current()
        if measurement is not None:
            # A fixture may have mocked the file system. The data then waits for the next chance.
            with contextlib.suppress(Exception):
                measurement._collector.flush_data()

    def pytest_unconfigure(self) -> None:
        if self.outer is not None:
            for path in glob.glob(glob.escape(self.worker_files) + ".*"):
                data = type(self.outer._data)(path)
                data.read()
                self.outer._data.update(data)
