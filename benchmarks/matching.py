"""Seconds for two parties to join their tables by id, as a Markdown table.

Each party has one column, and half of its ids are shared. The join runs from the parsed files,
through the checks and the matching, until the holders have shares of the joined rows. The whole
`simulate` command also reads the files and fits least squares. Every role is in one process.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from timing import in_a_process

from unpooled.cli.parties import read_parties
from unpooled.models.registry import make_study
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.shares import RowInput
from unpooled.protocols.party import Party
from unpooled.protocols.secure import dismiss_helper, securely
from unpooled.protocols.split_columns import join_columns
from unpooled.runs.simulation import Simulation
from unpooled.schema.keyed import KeyedTable
from unpooled.tables.options import ReadOptions

CASES = [(50_000, False), (1_000_000, False), (50_000, True)]


class CountRows(Program, frozen=True):
    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        return Findings.public(len(inputs[0]["column"]))


async def joined_rows(party: Party[Any], keyed: KeyedTable) -> int:
    table, _, matched = (await join_columns(party, keyed)).training
    inputs = {"column": RowInput(table.column(table.names[0]).numbers()[:, np.newaxis])}
    rows = await securely(party, CountRows(), inputs, int, "a column", matched)
    dismiss_helper(party)
    return rows


def saved_tables(folder: Path, ids: int) -> list[Path]:
    random, people = np.random.default_rng(0), ids * 3 // 2
    joined = pd.DataFrame(random.normal(size=(people, 3)).round(4), columns=["u", "v", "y"])
    joined["y"] += joined.u + joined.v
    joined["id"] = [f"customer-{number}" for number in random.permutation(people)]
    paths = [folder / "bank.csv", folder / "insurer.csv"]
    joined[:ids].drop(columns="v").to_csv(paths[0], index=False)
    joined[-ids:][["id", "v"]].to_csv(paths[1], index=False)
    return paths


def join_seconds(files: list[Path], ids: int, reveals: bool) -> float:
    study = make_study(
        {"vertical": True, "id": "id", "label": "y", "model": "linear", "reveal_matches": reveals}
    )
    tables, start = read_parties(files, None, study, ReadOptions())[0], time.perf_counter()
    assert set(Simulation(tables, study).play(joined_rows).values()) == {ids // 2}
    return time.perf_counter() - start


def main() -> None:
    print("| Ids at each party | Matched by | The join, s | `simulate`, s | Its peak MB |")
    print("|--:|---|--:|--:|--:|")
    for ids, reveals in CASES:
        with TemporaryDirectory() as folder:
            files, flags = saved_tables(Path(folder), ids), ["--reveal-matches"] * reveals
            command = [sys.executable, "-m", "unpooled", "simulate", *files, "--vertical", *flags]
            join, start = join_seconds(files, ids, reveals), time.perf_counter()
            _, peak = in_a_process([*command, "--id", "id", "--label", "y", "--model", "linear"])
            seconds = time.perf_counter() - start
        way = "`--reveal-matches`" if reveals else "A helper"
        print(f"| {ids:,} | {way} | {join:.0f} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
