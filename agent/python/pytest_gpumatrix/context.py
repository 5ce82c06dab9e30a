"""Notices a CUDA context that a test has left unusable."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

if sys.platform == "win32":
    DRIVER = "nvcuda.dll"
    find_loaded = ctypes.WinDLL("kernel32").GetModuleHandleW
    ONLY_IF_LOADED: tuple[object, ...] = (DRIVER,)
else:
    DRIVER = "libcuda.so.1"
    find_loaded = ctypes.CDLL(None).dlopen
    ONLY_IF_LOADED = (DRIVER.encode(), os.RTLD_NOLOAD | os.RTLD_LAZY)
find_loaded.restype = ctypes.c_void_p


def initialize_for_sanitizer() -> None:
    """compute-sanitizer fails a process that never calls CUDA, such as one to which we gave no test."""
    if "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ:
        with contextlib.suppress(OSError):
            ctypes.CDLL(DRIVER).cuInit(0)


class ContextCheck:
    """Synchronises the current context, if the tests have made one. It never loads the driver."""

    def __init__(self) -> None:
        self.driver: ctypes.CDLL | None = None
        self.library_type = ctypes.CDLL

    def error(self) -> int:
        if self.driver is None:
            if not find_loaded(*ONLY_IF_LOADED):
                return 0
            self.driver = self.library_type(DRIVER)
        context = ctypes.c_void_p()
        with contextlib.suppress(AttributeError):
            if self.driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context:
                return int(self.driver.cuCtxSynchronize())
        return 0
