"""Print the seconds that it takes to read a CSV, `ours` or `pyarrow`'s way, imports aside."""

import sys
import time


def main(way: str, path: str) -> None:
    if way == "ours":
        from unpooled.data.holding import read_for_study
        from unpooled.data.reading import Reading
        from unpooled.protocols.run import prepare
        from unpooled.runtime.simulation import Simulation
        from unpooled.study import make_study

        start, study = time.perf_counter(), make_study({"label": "y"})
        Simulation({"a": read_for_study(path, study, Reading())}, study).play(prepare)
    else:
        from pyarrow import csv

        start = time.perf_counter()
        csv.read_csv(path)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
