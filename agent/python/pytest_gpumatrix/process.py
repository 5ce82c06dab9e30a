"""One pytest process: greets the agent, and sets up the parts of the plugin that its answer calls for."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from . import variables
from .collection import Collection, FileGuard
from .coverage_data import CoverageData, uses_pytest_cov
from .interpreter import describe
from .journal import Journal
from .link import Link
from .running import DeclinedTests, Running
from .shutdown import Shutdown

PROTOCOL = 2


def is_pytest_itself(program: str) -> bool:
    """False where a script calls `pytest.main`, and goes on afterwards."""
    is_module = program.endswith(os.path.join("pytest", "__main__.py"))
    return is_module or os.path.basename(program).lower() in {"pytest", "py.test", "pytest.exe"}


def hello(config: pytest.Config, worker: str | None) -> dict[str, Any]:
    options = vars(config.known_args_namespace)
    return {
        "protocol": PROTOCOL,
        "pid": os.getpid(),
        "worker": worker,
        "program": sys.argv[0],
        "arguments": [str(argument) for argument in config.invocation_params.args],
        "folder": str(config.invocation_params.dir),
        "rootdir": str(config.rootpath),
        "interpreter": describe(),
        "max_failures": options.get("maxfail") or None,
        "junit": options.get("xmlpath"),
        "has_xdist": "numprocesses" in options,
        "asks_for_workers": bool(options.get("numprocesses") or options.get("tx")),
        "debugging": bool(options.get("usepdb") or options.get("trace")),
    }


class Process:
    def __init__(self, config: pytest.Config, address: str, worker: str | None) -> None:
        self.config, self.address, self.link = config, address, Link(address)
        self.is_worker = worker is not None
        self.welcome: dict[str, Any] = self.link.ask(hello=hello(config, worker))
        if self.welcome is None:
            raise pytest.UsageError("gpumatrix cannot run this pytest; it says why below")
        self.link.is_greeted = True
        variables.watch()
        if self.welcome["workers"]:
            # pytest-cov reads this before the options are final.
            config.known_args_namespace.numprocesses = self.welcome["workers"]
        if self.welcome["challenge"]:
            config.known_args_namespace.cov_source = []
        if self.welcome["mark"]:
            os.environ[self.welcome["mark"]] = "1"
        self.stacks = os.open(self.welcome["stacks"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.catch_crashes()
        self.dump_stacks_on_request()

        self.collection = Collection(config, self.link)
        self.running = Running(self.link, self.collection, self.welcome["timeout"], self.stacks)
        owns_process = self.is_worker or is_pytest_itself(sys.argv[0])
        if self.welcome["challenge"]:
            from .challenge import Challenge

            self.register(Challenge(self.link))
        self.register(FileGuard(self.link, dict(self.welcome["avoid"])))
        self.register(self.collection)
        self.register(self.running)
        self.register(DeclinedTests(self.running))
        self.shutdown = Shutdown(config, self.link, self.running, owns_process)
        self.register(self.shutdown)
        if "coverage" in sys.modules or uses_pytest_cov(config):
            self.register(CoverageData(config, self.welcome, self.is_worker))

    def register(self, plugin: object) -> None:
        self.config.pluginmanager.register(plugin, f"gpumatrix-{type(plugin).__name__.lower()}")

    def catch_crashes(self) -> None:
        if self.config.pluginmanager.has_plugin("faulthandler"):
            faulthandler.enable(self.stacks)

    def dump_stacks_on_request(self) -> None:
        if sys.platform != "win32":
            # The signal may wake a hung test. It must then wait for its end, and not go on unseen.
            with contextlib.suppress(ValueError):
                signal.signal(self.welcome["dump_signal"], lambda *_: threading.Event().wait())
            is_handled = callable(signal.getsignal(self.welcome["dump_signal"]))
            faulthandler.register(self.welcome["dump_signal"], self.stacks, chain=is_handled)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        option = config.option
        if self.welcome["workers"] and self.is_worker:
            option.log_file_mode = "a"
        elif self.welcome["workers"]:
            option.numprocesses = self.welcome["workers"]
            if getattr(option, "benchmark_compare_fail", None):
                raise pytest.UsageError("under -j, pytest-benchmark is off and --benchmark-compare-fail cannot fail")
        if getattr(option, "randomly_seed", None) == "default":
            option.randomly_seed = self.welcome["seed"]
        if self.welcome["challenge"]:
            # The outputs are those of the real run.
            option.xmlpath = option.htmlpath = None
        if (self.welcome["is_resumed"] or self.welcome["challenge"]) and not self.is_worker:
            option.log_file_mode, option.cacheclear = "a", False
            if option.basetemp:
                # pytest empties this folder.
                os.makedirs(option.basetemp, exist_ok=True)
                option.basetemp = os.path.join(option.basetemp, f"process-{os.getpid()}")
        outcome = yield
        if self.is_worker and outcome.excinfo:
            self.shutdown.report_exception(outcome.excinfo[1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # pytest has pointed faulthandler at the console by now.
        self.catch_crashes()
        if self.is_worker:
            from .worker import set_up_worker

            set_up_worker(self.config, self.link, self.collection, self.running)
        elif self.config.pluginmanager.has_plugin("dsession"):
            from .controller import Controller

            self.register(Controller(self.config, self.link, self.address, self.welcome))
        elif self.welcome["journal"]:
            self.register(Journal(self.config, self.collection, self.welcome["journal"]))
        if "faulthandler_exit_on_timeout" in self.config._parser._inidict:
            limit = float(self.config.getini("faulthandler_timeout") or 0)
            if limit and self.config.getini("faulthandler_exit_on_timeout"):
                self.link.send(each_exits_after=limit)
