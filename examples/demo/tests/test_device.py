"""Tests of a make-believe GPU library, which behaves as the row's declared machine would."""

import json
import os
from pathlib import Path

import pytest

ROW = os.environ.get("GPUMATRIX_ROW", "h100")
MACHINE = json.loads((Path(__file__).parent.parent / "facts" / f"{ROW}.json").read_text())["facts"]


def use(feature):
    if not MACHINE[feature]:
        raise RuntimeError("CUDA_ERROR_NOT_SUPPORTED")


def test_vector_add():
    assert [a + b for a, b in [(1, 3), (2, 4)]] == [4, 6]


def test_tensor_map():
    use("gpu.tma")


def test_peer_copy():
    use("gpu.p2p")


def test_memory_pool():
    use("gpu.mempool")


@pytest.mark.ipc
def test_share_array():
    use("gpu.ipc.memory")


def test_grow_mapping():
    # The rule blames all of Windows, but only WDDM has the bug.
    if MACHINE["gpu.driver_model"] == "wddm":
        raise RuntimeError("CUDA_ERROR_UNKNOWN")
