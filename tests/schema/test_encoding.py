"""Under a memory limit, a table stays on disk and is checked and encoded as in memory."""

import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from unpooled.arrays import chunks as tall
from unpooled.arrays.storage import MEMORY, storage_of
from unpooled.errors import InputError
from unpooled.evaluation.inspection import inspect
from unpooled.listener import Listener
from unpooled.models.registry import make_study
from unpooled.schema.checks import make_party_table
from unpooled.schema.encode import unscaled
from unpooled.schema.party_table import read_for_study
from unpooled.schema.split import split_by
from unpooled.schema.types import Category, Label, Number, Schema
from unpooled.tables import limits
from unpooled.tables.frames import column_from_values
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table

SCHEMA = Schema(
    features=(
        Number(name="dose", bounds=(-1.0, 1.0)),
        Number(name="amount"),
        Category(name="site", keys=("a", "b"), levels=("a", "b"), missing=True, other=True),
        Number(name="seen", date=True),
    ),
    label=Label(),
)
STUDY = make_study({"label": "y", "drop": ["id"], "privacy": "basic"})


def patients(n_rows):
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "id": [f"P{n}" for n in range(n_rows)],
            "dose": pa.array(rng.normal(size=n_rows), mask=rng.random(n_rows) < 0.1),
            "amount": pa.array(rng.integers(-5, 10**6, n_rows), mask=rng.random(n_rows) < 0.1),
            "site": rng.choice(["a", "b", "c", ""], n_rows),
            "seen": rng.integers(0, 20_000, n_rows).astype("datetime64[D]"),
            "y": pa.array(rng.integers(0, 3, n_rows), mask=rng.random(n_rows) < 0.1),
        }
    )


@pytest.fixture(params=["csv", "parquet", "parquet.gz"])
def path(request, tmp_path, small_pieces):
    path = tmp_path / f"bern.{request.param}"
    (csv.write_csv if request.param == "csv" else parquet.write_table)(patients(300), path)
    if request.param.endswith("gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def test_encoding_gives_the_same_bits_and_each_warning_once(path, disk):
    def encoded(storage):
        said = []
        party_table = make_party_table(
            read_for_study(path, STUDY, ReadOptions(), storage), STUDY, said.append
        )
        kept = party_table.keep(np.arange(party_table.n_rows) % 5 > 0)
        return unscaled(kept.table, SCHEMA, said.append), said

    (expected, warnings), (found, said) = encoded(MEMORY), encoded(disk)
    assert storage_of(found) is disk
    assert found.tobytes() == expected.tobytes()
    assert said == warnings

    rows = patients(300).to_pandas().dropna(subset="y")
    rows = rows[np.arange(len(rows)) % 5 > 0]
    levels = [rows.site == level for level in ("a", "b", "", "c")]
    days = rows.seen.to_numpy().astype("datetime64[D]").astype(float)
    by_hand = np.column_stack([rows.dose.clip(-1, 1), rows.amount, *levels, days])
    np.testing.assert_array_equal(found, by_hand)
    assert len(said) == 3
    assert f"{levels[3].sum()} rows with a rare" in said[1]
    assert f"{(rows.dose.abs() > 1).sum()} values clipped" in said[2]


def test_rows_are_copied_across_slabs_as_in_memory(small_pieces, disk):
    rows = np.flatnonzero(np.arange(900) % 7 > 2)
    table = disk.array((900, 3))
    table[:] = np.arange(2700).reshape(900, 3)
    assert len(list(tall._runs(rows, 3, disk))) > 20
    np.testing.assert_array_equal(tall.taken(table, rows), table[rows])


def test_check_and_split(path, disk, answers):
    expected, found = read_table(path), read_table(path, storage=disk)
    assert inspect(found, STUDY, Listener()) == inspect(expected, STUDY, Listener())
    labelled = np.flatnonzero(~expected.find("y").missing())
    parts, oracle = (split_by(table.take(labelled), "y") for table in (found, expected))
    assert list(parts) == ["0", "1", "2"]
    assert answers(parts["1"]) == answers(oracle["1"])
    extended = parts["1"].with_column(column_from_values(np.arange(parts["1"].n_rows), "n", "n"))
    assert extended.storage is disk
    assert extended.take(np.array([4, 2])).find("n").numbers().tolist() == [4, 2]


def test_more_values_than_can_be_listed(path, disk, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAMED_VALUES", 50)
    table = read_table(path, storage=disk)
    with pytest.raises(InputError, match=r'column "id" has too many different values.*--drop'):
        make_party_table(table, make_study({"label": "y"}), print)
    with pytest.raises(InputError, match='the label "dose" has very many different values'):
        make_party_table(table, make_study({"label": "dose", "drop": ["id"]}), print)

    study = make_study({"label": "y", "levels": {"id": ["P7"]}, "privacy": "basic"})
    assert not inspect(table, study, Listener()).refusals
    schema = Schema(features=(Category(name="id", keys=("p7",), levels=("P7",)),), label=Label())
    assert np.flatnonzero(unscaled(table, schema, print)).tolist() == [7]
