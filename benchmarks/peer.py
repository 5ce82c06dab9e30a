"""The quickest way known to get a grid of statuses from JUnit files without gpumatrix. It keeps no message."""

import sys
from pathlib import Path

from lxml import etree

files = sorted(Path(sys.argv[1]).glob("*.xml"))


def statuses() -> dict[tuple[str, str], bytearray]:
    grid: dict[tuple[str, str], bytearray] = {}
    for row, file in enumerate(files):
        for _, case in etree.iterparse(str(file), tag="testcase"):
            test = case.get("classname"), case.get("name")
            if test not in grid:
                grid[test] = bytearray(len(files))
            grid[test][row] = len(case[0].tag) if len(case) else 1
            # A tree that stays small is faster to build.
            case.clear()
            if case.getprevious() is not None:
                del case.getparent()[0]
    return grid


print(len(statuses()))
