"""Print the seconds that it takes to read a CSV, `ours` or `pyarrow`'s way, imports aside."""

import sys
import time
from typing import Any


def main(way: str, path: str) -> None:
    if way == "ours":
        from unpooled.models.linear.fit import prepare
        from unpooled.models.penalised.support_vectors import SVM
        from unpooled.models.registry import make_study
        from unpooled.runs.protocol import begin
        from unpooled.runs.simulation import Simulation
        from unpooled.schema.party_table import read_for_study
        from unpooled.tables.options import ReadOptions

        async def encode(party: Any, table: Any) -> None:
            await prepare(party, SVM, await begin(party, table))

        start, study = time.perf_counter(), make_study({"label": "y"})
        Simulation({"a": read_for_study(path, study, ReadOptions())}, study).play(encode)
    else:
        from pyarrow import csv

        start = time.perf_counter()
        csv.read_csv(path)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
