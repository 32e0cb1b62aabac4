"""Two parties alone on public tables, each a process of its own, beside the same with a helper.

    UNPOOLED_DATA_DIR=... python benchmarks/pair.py [MODEL...]

Traffic and CPU time are those of one party. The distance is the largest difference between any
number of the two model files.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from pairs import STUDIES, distance_from_helper, public_pair, sent_by


def row(model: str) -> str:
    with TemporaryDirectory() as folder:
        pair = public_pair(Path(folder), Path(os.environ["UNPOOLED_DATA_DIR"]), model)
        start = sum(os.times()[2:4])
        for process in [pair.start(name, "--timeout", 3600) for name in "ab"]:
            said = process.communicate()[1]
            assert process.returncode == 0, said
        seconds = (sum(os.times()[2:4]) - start) / 2
        sent = max(sent_by(pair, name) for name in "ab")
        return (
            f"| `{model}` | {sent / 1e6:,.0f} | {seconds:.0f} | {distance_from_helper(pair):.0e} |"
        )


if __name__ == "__main__":
    print("| Model | MB sent | CPU seconds | Distance |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or STUDIES:
        print(row(name), flush=True)
