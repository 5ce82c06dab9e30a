"""The xdist controller: starts the workers that the agent asks for, and logs each test's last attempt.

xdist still starts the workers and carries their reports, so pytest's plugins see what they see under `-n`.
But its scheduler is replaced by one that hands out nothing, because each worker asks the agent.

With `--dist each`, a project's own scheduler or an xdist before 3.2, xdist keeps handing out the tests.
A worker then only asks the agent whether it may run each one.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pytest

from . import ADDRESS, WORKER
from .journal import suite_properties
from .link import Link
from .phases import fault_reports

REPLACEABLE = {
    "LoadScheduling",
    "LoadScopeScheduling",
    "LoadFileScheduling",
    "LoadGroupScheduling",
    "WorkStealingScheduling",
}
PRIVATE_NAMES = "_active_nodes", "_clone_node", "worker_errordown", "worker_unscheduled", "worker_testreport"


def start_together(group: Any, specs: list[Any]) -> None:
    """xdist waits for each worker's Python before it starts the next, which takes seconds for 16 of them."""
    make_one = group.makegateway
    unstarted = list(specs)
    started: dict[int, Any] = {}

    def makegateway(spec: Any) -> Any:
        if unstarted:
            with ThreadPoolExecutor(len(specs)) as pool:
                started.update(zip(map(id, unstarted), pool.map(make_one, unstarted)))
            unstarted.clear()
        return started.pop(id(spec), None) or make_one(spec)

    group.makegateway = makegateway


class Controller:
    def __init__(self, config: pytest.Config, link: Link, address: str, welcome: dict[str, Any]) -> None:
        self.config, self.link, self.address, self.welcome = config, link, address, welcome
        self.dsession: Any = config.pluginmanager.get_plugin("dsession")
        self.scheduler: Any = None
        self.nodes: list[Any] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        self.scheduler = self.config.hook.pytest_xdist_make_scheduler(config=self.config, log=self.dsession.log)
        kind = type(self.scheduler)
        is_replaceable = kind.__module__.startswith("xdist.") and kind.__name__ in REPLACEABLE
        # A worker on another machine cannot ask the agent.
        is_replaceable &= all(spec.popen for spec in specs)
        if is_replaceable and all(hasattr(self.dsession, name) for name in PRIVATE_NAMES):
            self.scheduler = Scheduler(self.dsession, self.link, specs)
        pulls, repeats = isinstance(self.scheduler, Scheduler), kind.__name__ == "EachScheduling"
        if self.welcome["relay"]:
            from .relay import accept_workers

            accept_workers(self.config, self.dsession.nodemanager.group, self.welcome["relay"], specs)
        else:
            for slot, spec in enumerate(specs):
                spec.env.update(self.variables(slot) if spec.popen else {})
            if pulls:
                start_together(self.dsession.nodemanager.group, specs)
        self.link.send(distributing={"workers": len(specs), "pulls": pulls, "repeats": repeats})

    def variables(self, slot: int) -> dict[str, str]:
        """A worker speaks to the agent itself, since it may not live to tell its controller."""
        plugins = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), __package__]))
        variables = {ADDRESS: self.address, WORKER: f"{self.welcome['name']}/{slot}", "PYTEST_PLUGINS": plugins}
        if gpus := self.welcome["gpus"]:
            variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
        return variables

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Any:
        return self.scheduler

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gpumatrix_pulls"] = isinstance(self.scheduler, Scheduler)
        self.nodes.append(node)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Waits for the workers that were let go early, which xdist no longer does."""
        for node in self.nodes:
            process = getattr(node.gateway._io, "popen", None)
            if process is None or not hasattr(node, "workeroutput"):
                continue
            node.gateway.exit()
            if not self.welcome["workers"]:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self.dsession.nodemanager.EXIT_TIMEOUT)
            elif process.wait() != 0 and node.workeroutput.get("gpumatrix_poisoned") is False:
                # xdist overlooks a worker that dies on its way out. Without `-j`, that would have been pytest.
                self.link.send(worker_exited=process.returncode)


class Scheduler:
    """Takes the place of xdist's scheduler, and of its handling of reports and of dead workers."""

    def __init__(self, dsession: Any, link: Link, specs: list[Any]) -> None:
        self.dsession, self.link, self.specs = dsession, link, specs
        self.config = dsession.config
        self.nodes: list[Any] = []
        self.has_pending = False
        self.uncollected = set(range(len(specs)))
        # The console announces the collection before any test, so what comes sooner waits here.
        self.early: list[Callable[[], object]] = []
        # Each worker's current test with its location, and its reports so far.
        self.started: dict[Any, tuple[str, Any]] = {}
        self.reports: dict[Any, list[Any]] = {}
        # The attempts that a retry is to replace, by node id. They are logged only if it never comes.
        self.superseded: dict[str, Callable[[], object]] = {}
        self.logged: set[int] = set()
        self.last_in_slot: dict[int, Any] = {}

        self.xdist_testreport, self.xdist_finished = dsession.worker_testreport, dsession.worker_workerfinished
        dsession.worker_logstart = self.on_start
        dsession.worker_testreport = self.on_report
        dsession.worker_logfinish = lambda **_: None
        dsession.worker_workerfinished = self.on_finished
        dsession.worker_errordown = self.on_lost

    def slot(self, node: Any) -> int:
        return next(slot for slot, spec in enumerate(self.specs) if spec is node.gateway.spec)

    def log(self, action: Callable[[], object]) -> None:
        self.early.append(action)
        if self.collection_is_completed:
            self.schedule()

    def on_start(self, node: Any, nodeid: str, location: Any) -> None:
        self.started[node] = nodeid, location
        self.log(partial(self.config.hook.pytest_runtest_logstart, nodeid=nodeid, location=location))

    def on_report(self, node: Any, rep: Any) -> None:
        for pair in getattr(rep, "gpumatrix_suite_properties", []):
            if pair not in suite_properties(self.config):
                suite_properties(self.config).append(pair)
        reports = self.reports.setdefault(node, [])
        if rep.when == "teardown" and reports and reports[-1].when == "teardown" and reports[-1].passed:
            # The worker finished the teardown later, and that part failed.
            rep.sections = reports.pop().sections
        reports.append(rep)

    def take_attempt(self, node: Any) -> tuple[str, Callable[[], object]]:
        """The node id of the worker's current test, and a function that logs its reports."""
        (nodeid, location), reports = self.started.pop(node, ("", None)), self.reports.pop(node, [])

        def log_reports() -> None:
            for report in reports:
                self.xdist_testreport(node, report)
            if nodeid:
                self.config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
            if self.dsession.shouldstop:
                self.link.send(halt=None)

        return nodeid, log_reports

    def on_finished(self, node: Any) -> None:
        self.xdist_finished(node)
        # After an interruption, xdist has called `on_lost` by itself.
        if node.workeroutput["exitstatus"] != pytest.ExitCode.INTERRUPTED:
            self.replace(node)

    def on_lost(self, node: Any, error: object) -> None:
        self.config.hook.pytest_testnodedown(node=node, error=error)
        self.remove_node(node)
        self.dsession._active_nodes.discard(node)
        self.replace(node)

    def replace(self, node: Any) -> None:
        """Lets a worker's process go, and asks the agent which workers are to start now."""
        slot = self.slot(node)
        self.last_in_slot[slot] = node
        self.uncollected.discard(slot)
        node.gateway.exit()
        if self.dsession.shouldstop:
            self.link.send(halt=None)
        answer = self.link.ask(worker_down=slot)
        if answer["fault"] and node in self.started:
            self.reports[node] = fault_reports(*self.started[node], answer["fault"])
            for report in self.reports[node]:
                report.worker_id = node.gateway.id
        self.mark_test_complete(node)
        for vacant in answer["start"]:
            self.dsession._clone_node(self.last_in_slot[vacant])
        while self.tests_finished and self.superseded:
            self.log(self.superseded.popitem()[1])

    # The rest is what xdist expects of a scheduler.

    @property
    def collection_is_completed(self) -> bool:
        return not self.uncollected

    @property
    def tests_finished(self) -> bool:
        return not self.dsession._active_nodes

    def add_node(self, node: Any) -> None:
        self.nodes.append(node)

    def add_node_collection(self, node: Any, *_: object) -> None:
        self.uncollected.discard(self.slot(node))

    def schedule(self) -> None:
        self.has_pending = True
        early, self.early = self.early, []
        for action in early:
            action()

    def mark_test_complete(self, node: Any, position: int | None = None, _duration: float = 0) -> None:
        reports = self.reports.get(node)
        if reports and position is not None:
            if position in self.logged and not any(report.failed for report in reports):
                # It ran again only for the sake of its launcher's exit code.
                reports.clear()
            self.logged.add(position)
        nodeid, log_reports = self.take_attempt(node)
        self.superseded.pop(nodeid, None)
        self.log(log_reports)

    def remove_pending_tests_from_node(self, node: Any, _: object) -> None:
        nodeid, log_reports = self.take_attempt(node)
        self.superseded[nodeid] = log_reports

    def remove_node(self, node: Any) -> None:
        if node in self.nodes:
            self.nodes.remove(node)
