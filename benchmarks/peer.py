"""The quickest way known to get a grid of statuses from JUnit files without gpumatrix. It keeps no message."""

import sys
from collections import defaultdict
from pathlib import Path

from lxml import etree

files = sorted(Path(sys.argv[1]).glob("*.xml"))
grid: defaultdict[tuple[str, str], bytearray] = defaultdict(lambda: bytearray(len(files)))
for row, file in enumerate(files):
    for _, case in etree.iterparse(str(file), tag="testcase"):
        grid[case.get("classname"), case.get("name")][row] = len(case[0].tag) if len(case) else 1
        case.clear()
print(len(grid))
