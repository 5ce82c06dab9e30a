"""An xdist worker that asks the agent for each test, in place of waiting for xdist to send it.

It tells its controller of each test that is over with two of xdist's own events. `runtest_protocol_complete`
means that the reports are final, and `unscheduled` that a fresh worker will try the test again.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import execnet
import pytest
from _pytest.junitxml import LogXML, xml_key

from .collection import Collection
from .link import Link
from .running import Running
from .ties import note_passed


def set_up_worker(config: Any, link: Link, collection: Collection, running: Running) -> None:
    plugins = config.pluginmanager.get_plugins()
    interactor = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")
    if sys.platform != "win32":
        # The controller learns of a crash when this channel closes, which a forked child would put off.
        channel = interactor.channel.gateway._io
        descriptors = [channel.infile.fileno(), channel.outfile.fileno()]
        os.register_at_fork(after_in_child=lambda: disconnect(descriptors))
    if config.workerinput.get("gpumatrix_pulls"):
        # The agent counts the failures of all workers, and knows which of them a retry may clear.
        config.option.maxfail = 0
        config.pluginmanager.register(Worker(link, collection, running, interactor), "gpumatrix-worker")


def disconnect(descriptors: list[int]) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    while descriptors:
        os.dup2(nowhere, descriptors.pop())
    os.close(nowhere)


class Worker:
    def __init__(self, link: Link, collection: Collection, running: Running, interactor: Any) -> None:
        self.link, self.collection, self.running, self.interactor = link, collection, running, interactor
        # `record_testsuite_property` does nothing in a worker, unless it finds this.
        self.junit = LogXML(os.devnull, None)
        self.stand_ins: dict[object, pytest.Item] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        # pytest would take it for its own plugin.
        if xml_key in config.stash:
            del config.stash[xml_key]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.config.getoption("xmlpath", None):
            session.config.stash[xml_key] = self.junit
        items = self.collection.items
        positions = {item: position for position, item in enumerate(session.items)}
        last = None
        while True:
            is_stopping = session.shouldstop or session.shouldfail
            answer: Any = {"run": None, "retries_last": False} if is_stopping else self.link.ask(ready=None)
            item = items[answer["run"][0]] if answer["run"] else None
            if last is not None:
                self.close(last, item, answer["retries_last"])
            if item is None:
                session.config.workeroutput["gpumatrix_poisoned"] = self.running.poison is not None  # type: ignore[attr-defined]
                return True
            _, following, passed_elsewhere = answer["run"]
            for number in passed_elsewhere:
                note_passed(items[number])
            self.interactor.item_index, last = positions[item], item
            session.config.hook.pytest_runtest_protocol(
                item=item, nextitem=self.stand_in_for_next(item) if following is None else items[following]
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """xdist can carry only plain data, while plain pytest takes any object for a property and writes its text."""
        if self.junit.global_properties:
            report.gpumatrix_suite_properties, self.junit.global_properties = self.junit.global_properties, []  # type: ignore[attr-defined]
        for position, (name, value) in enumerate(report.user_properties):
            try:
                execnet.dumps(value)
            except execnet.DumpError:
                report.user_properties[position] = name, str(value)

    def close(self, last: pytest.Item, item: pytest.Item | None, is_retried: bool) -> None:
        """Finishes the teardown of `last`, now that the next item is certain, and lets its reports go."""
        needed = item.listchain() if item else []
        has_leftovers = any(node not in needed for node in last.session._setupstate.stack)
        if has_leftovers and self.running.poison is None:
            report = self.running.resume_teardown(last, item)
            if not report.passed:
                is_retried = False
                self.interactor.pytest_runtest_logreport(report)
        if is_retried:
            self.interactor.sendevent("unscheduled", indices=[self.interactor.item_index])
        else:
            self.interactor.sendevent("runtest_protocol_complete", item_index=self.interactor.item_index, duration=0)

    def stand_in_for_next(self, item: pytest.Item) -> pytest.Item:
        """As the next item, it keeps the fixtures of the module, whose other classes may follow."""
        module = item.getparent(pytest.Module) or item.session
        if module not in self.stand_ins:
            self.stand_ins[module] = pytest.Function.from_parent(module, name="next", callobj=lambda: None)
        return self.stand_ins[module]
