"""One pytest process, from its hello to its goodbye."""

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

from . import ADDRESS, WORKER_OF
from .collection import Collection
from .interpreter import describe
from .link import Link
from .running import Running

PROTOCOL = 1


def is_pytest_itself(program: str) -> bool:
    """False where a script calls `pytest.main`, and goes on afterwards."""
    is_module = program.endswith(os.path.join("pytest", "__main__.py"))
    return is_module or os.path.basename(program).lower() in {"pytest", "py.test", "pytest.exe"}


class Process:
    def __init__(self, config: pytest.Config, address: str, worker_of: str | None) -> None:
        self.config, self.address, self.link = config, address, Link(address)
        options = vars(config.known_args_namespace)
        self.welcome = self.link.ask(
            hello={
                "protocol": PROTOCOL,
                "pid": os.getpid(),
                "worker_of": worker_of and int(worker_of),
                "arguments": [str(argument) for argument in config.invocation_params.args],
                "folder": str(config.invocation_params.dir),
                "rootdir": str(config.rootpath),
                "interpreter": describe(),
                "max_failures": options.get("maxfail") or None,
                "junit": options.get("xmlpath"),
                "distributed": bool(options.get("numprocesses") or options.get("tx")),
                "runs_all_on_each": options.get("dist") == "each",
                "debugging": bool(options.get("usepdb") or options.get("trace")),
            }
        )
        if self.welcome is None:
            raise pytest.UsageError("gpumatrix cannot run this pytest; it says why below")
        self.session: pytest.Session | None = None
        owns_process = worker_of is not None or is_pytest_itself(sys.argv[0])
        config.add_cleanup(lambda: self.say_goodbye(owns_process))

        self.stacks = os.open(self.welcome["stacks"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.catch_crashes()
        if sys.platform != "win32":
            # The signal may wake a hung test. It must then wait for its end, and not go on unseen.
            with contextlib.suppress(ValueError):
                signal.signal(self.welcome["dump_signal"], lambda *_: threading.Event().wait())
            is_handled = callable(signal.getsignal(self.welcome["dump_signal"]))
            faulthandler.register(self.welcome["dump_signal"], self.stacks, chain=is_handled)
        if self.welcome["challenge"]:
            from .challenge import Challenge

            config.pluginmanager.register(Challenge(self.link), "gpumatrix-challenge")
        collection = Collection(config, self.link, self.welcome)
        config.pluginmanager.register(collection, "gpumatrix-collection")
        config.pluginmanager.register(Running(self.link, collection, self.welcome, self.stacks), "gpumatrix-running")

    def say_goodbye(self, owns_process: bool) -> None:
        self.link.send(end=self.session and int(self.session.exitstatus))
        # Otherwise the line stays open to the last, so that a hang on the way out is seen.
        if not owns_process:
            self.link.close()

    def catch_crashes(self) -> None:
        if self.config.pluginmanager.has_plugin("faulthandler"):
            faulthandler.enable(self.stacks)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, None]:
        if self.welcome["shares_session"]:
            # The agent writes the JUnit file and counts the failures of all processes.
            config.option.xmlpath, config.option.maxfail = None, 0
            if config.option.basetemp and not hasattr(config, "workerinput"):
                os.makedirs(config.option.basetemp, exist_ok=True)
                config.option.basetemp = os.path.join(config.option.basetemp, f"process-{os.getpid()}")
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session
        self.catch_crashes()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """An xdist worker speaks to the agent itself, since it may not live to tell its controller."""
        if gateway.spec.popen:
            plugins = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), __package__]))
            variables = {ADDRESS: self.address, WORKER_OF: str(self.welcome["number"]), "PYTEST_PLUGINS": plugins}
            gateway.remote_exec(f"import os; os.environ.update({variables!r})").waitclose()
