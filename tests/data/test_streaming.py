"""Under a memory limit, a table stays on disk and is held, checked and encoded as in memory."""

import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from unpooled.data import limits
from unpooled.data.encode import unscaled
from unpooled.data.holding import hold, read_for_study
from unpooled.data.read import column_from_values, read_table
from unpooled.data.reading import Reading
from unpooled.data.split import split_by
from unpooled.errors import InputError
from unpooled.evaluation.inspection import inspect
from unpooled.listener import Listener
from unpooled.room import MEMORY, DiskRoom, room_of
from unpooled.schema import Category, Label, Number, Schema
from unpooled.study import make_study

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
    def encoded(room):
        said = []
        holding = hold(read_for_study(path, STUDY, Reading(), room), STUDY, said.append)
        kept = holding.keep(np.arange(holding.n_rows) % 5 > 0)
        return unscaled(kept.table, SCHEMA, said.append), said

    (expected, warnings), (found, said) = encoded(MEMORY), encoded(disk)
    assert room_of(found) is disk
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


def test_check_and_split(path, disk, answers):
    expected, found = read_table(path), read_table(path, room=disk)
    assert inspect(found, STUDY, Listener()) == inspect(expected, STUDY, Listener())
    labelled = np.flatnonzero(~expected.find("y").missing())
    parts, oracle = (split_by(table.take(labelled), "y") for table in (found, expected))
    assert list(parts) == ["0", "1", "2"]
    assert answers(parts["1"]) == answers(oracle["1"])
    extended = parts["1"].with_column(column_from_values(np.arange(parts["1"].n_rows), "n", "n"))
    assert extended.room is disk
    assert extended.take(np.array([4, 2])).find("n").numbers().tolist() == [4, 2]


def test_more_values_than_can_be_listed(path, disk, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAMED_VALUES", 50)
    table = read_table(path, room=disk)
    with pytest.raises(InputError, match=r'column "id" has too many different values.*--drop'):
        hold(table, make_study({"label": "y"}), print)
    with pytest.raises(InputError, match='the label "dose" has very many different values'):
        hold(table, make_study({"label": "dose", "drop": ["id"]}), print)

    study = make_study({"label": "y", "levels": {"id": ["P7"]}, "privacy": "basic"})
    assert not inspect(table, study, Listener()).refusals
    schema = Schema(features=(Category(name="id", keys=("p7",), levels=("P7",)),), label=Label())
    assert np.flatnonzero(unscaled(table, schema, print)).tolist() == [7]


def test_rows_are_admitted_once(tmp_path):
    def room(rows):
        return DiskRoom(400_000_000 + 20 * rows, tmp_path, row_bytes=20)

    (folder := tmp_path / "bern").mkdir()
    (folder / "a.csv").write_bytes("x,site\n1,Zürich\n2,Thun\n".encode("cp1252"))
    parquet.write_table(pa.table({"x": [3], "site": ["Biel"]}), folder / "b.parquet")
    assert read_table(folder, room=room(3)).n_rows == 3
    with pytest.raises(InputError, match="bern has too many rows for --memory"):
        read_table(folder, room=room(2))


def test_formats_that_are_not_streamed(tmp_path, disk, monkeypatch):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.svm").write_text("1 1:0.5\n" * 2000)
    assert read_table(tmp_path / "a.xlsx", room=disk).room is disk
    assert read_table(tmp_path / "a.svm", room=disk).n_rows == 2000
    monkeypatch.setattr(limits, "MAX_UNSTREAMED_BYTES", 8000)
    for name in "a.xlsx", "a.svm":
        with pytest.raises(InputError, match="which --memory cannot stream"):
            read_table(tmp_path / name, room=disk)


PROGRAM = """
import resource, sys
from pathlib import Path
from unpooled.data.encode import unscaled
from unpooled.data.read import read_table
from unpooled.room import DiskRoom
from unpooled.schema import Label, Number, Schema

resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
table = read_table(sys.argv[1], room=DiskRoom(10**9, Path(sys.argv[2])))
schema = Schema(features=tuple(Number(name=name) for name in table.names), label=Label())
encoded = unscaled(table, schema, print)
print(encoded.nbytes, encoded[-1, -1], Path("/proc/self/status").read_text().split("VmHWM:")[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_peak_stays_far_below_the_table(tmp_path):
    (folder := tmp_path / "bern").mkdir()
    values = np.arange(40_000) % 7 + 0.5
    parquet.write_table(pa.table({f"x{n}": values for n in range(40)}), folder / "0.parquet")
    for n in range(1, 32):
        (folder / f"{n}.parquet").write_bytes((folder / "0.parquet").read_bytes())
    command = [sys.executable, "-c", PROGRAM, folder, tmp_path]
    size, last, peak = subprocess.check_output(command, text=True).split()[:3]
    assert (int(size), float(last)) == (409_600_000, values[-1])
    assert int(peak) * 1024 < 250_000_000
