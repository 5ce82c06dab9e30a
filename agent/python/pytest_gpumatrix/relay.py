"""Connects xdist to workers that run behind a launcher, such as `compute-sanitizer`.

xdist talks to a worker through its standard output, where a launcher prints too, and a launcher may not
follow its target's children. So the agent starts the whole command once more for each worker. The pytest
in such a copy goes no further than loading this plugin, connects to the controller, and serves it.
"""

from __future__ import annotations

import contextlib
import os
import sys
from multiprocessing.connection import Client, Listener
from typing import Any, NoReturn

import execnet
import pytest


class Channel:
    """The stream of bytes that execnet expects, over a Unix socket or a named pipe. An empty message ends it."""

    def __init__(self, connection: Any, model: str) -> None:
        self.infile = self.outfile = connection
        self.execmodel = execnet.gateway_base.get_execmodel(model)
        self.unread = b""

    def read(self, count: int) -> bytes:
        while len(self.unread) < count:
            try:
                received = self.infile.recv_bytes()
            except OSError as error:
                raise EOFError(error) from None
            if not received:
                raise EOFError
            self.unread += received
        data, self.unread = self.unread[:count], self.unread[count:]
        return data

    def write(self, data: bytes) -> None:
        self.outfile.send_bytes(data)

    def close_write(self) -> None:
        with contextlib.suppress(OSError):
            self.write(b"")

    def close_read(self) -> None:
        pass

    # The process is the agent's to wait for, and to end.
    wait = kill = close_read


def accept_workers(config: pytest.Config, group: Any, address: str, specs: list[Any]) -> None:
    """Makes `group` wait for the copy in a spec's slot, where it would have started a process."""
    listener = Listener(address, backlog=len(specs))
    config.add_cleanup(listener.close)
    waiting: dict[int, Any] = {}

    def makegateway(spec: Any) -> Any:
        slot = next(slot for slot, known in enumerate(specs) if known is spec)
        while slot not in waiting:
            connection = listener.accept()
            waiting[int(connection.recv_bytes().rpartition(b"/")[2])] = connection
        connection, model = waiting.pop(slot), spec.execmodel or "thread"
        connection.send_bytes(model.encode())
        gateway = execnet.gateway.Gateway(Channel(connection, model), spec)
        group._register(gateway)
        return gateway

    group.makegateway = makegateway


def become_worker(config: pytest.Config, address: str, name: str) -> NoReturn:
    # xdist makes a config of its own in this process.
    config._ensure_unconfigure()
    # As in a worker that xdist starts. The launcher's own output still reaches the console.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    connection = Client(address)
    connection.send_bytes(name.encode())
    execnet.gateway_base.serve(Channel(connection, connection.recv_bytes().decode()), name)
    sys.exit(0)
