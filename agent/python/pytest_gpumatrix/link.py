"""The connection to the agent."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any

import pytest

from . import variables
from .interpreter import encode, from_json


class Link:
    """It uses only its own file object, which no test can mock."""

    def __init__(self, address: str) -> None:
        if sys.platform == "win32":
            descriptor = open_pipe(address)
        else:
            import socket

            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(True)
            try:
                connection.connect(address)
            except OSError as error:
                connection.close()
                raise pytest.UsageError(f"no gpumatrix agent answers at GPUMATRIX_AGENT={address}: {error}") from None
            descriptor = connection.detach()
            # A forked child must neither speak for this process nor keep its line open.
            os.register_at_fork(after_in_child=self.close)
        self.descriptor: int | None = descriptor
        self.is_greeted = False
        self.file = open(descriptor, "r+b", buffering=0, closefd=False)  # noqa: SIM115

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def write(self, line: bytes) -> None:
        if variables.unsent and self.is_greeted:
            line = encode({"variables": variables.take()}) + line
        try:
            while line and self.descriptor is not None:
                line = line[self.file.write(line) :]
        except OSError:
            self.give_up()

    def send(self, **message: object) -> None:
        self.write(encode(message))

    def ask(self, **message: object) -> Any:
        self.send(**message)
        answer = bytearray()
        while self.descriptor is not None and not answer.endswith(b"\n"):
            with contextlib.suppress(OSError):
                if received := self.file.read(1 << 16):
                    answer += received
                    continue
            self.give_up()
        return from_json(answer.decode() or "null")

    def give_up(self) -> None:
        self.descriptor = None
        pytest.exit("the gpumatrix agent is gone")


def open_pipe(address: str) -> int:
    """The pipe is busy for a moment after each connection, until the agent offers the next."""
    for _ in range(1000):
        with contextlib.suppress(OSError):
            return os.open(address, os.O_RDWR | getattr(os, "O_BINARY", 0))
        time.sleep(0.01)
    raise pytest.UsageError("the gpumatrix agent does not answer")
