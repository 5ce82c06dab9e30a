"""Describes this interpreter to the gpumatrix agent, which works out the rest."""

import json
import os
import sys
import sysconfig

# Bound now, since a test may mock the json module.
to_json = json.JSONEncoder(ensure_ascii=False).encode
from_json = json.JSONDecoder().decode


def describe() -> "dict[str, object]":
    return {
        "version": ".".join(map(str, sys.version_info[:3])),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "path": [os.path.abspath(entry) for entry in sys.path],
        "environment": dict(os.environ),
    }


def encode(message: object) -> bytes:
    """One line of JSON. Text that is not valid Unicode is replaced, not refused."""
    return (to_json(message) + "\n").encode(errors="replace")


if __name__ == "__main__":
    sys.stdout.buffer.write(encode(describe()))
