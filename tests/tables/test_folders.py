"""A folder of files is one table."""

import datetime as dt
import gzip
import hashlib
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from unpooled.errors import InputError
from unpooled.models.registry import make_study
from unpooled.runs.source import Source
from unpooled.schema.split import party_names
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Write text, bytes or Parquet columns to files in the folder bern."""
    monkeypatch.chdir(tmp_path)

    def folder(files):
        Path("bern").mkdir(exist_ok=True)
        for name, content in files.items():
            path = Path("bern", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                parquet.write_table(pa.table(content), path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Path("bern")

    return folder


def test_files_come_in_natural_order_without_the_markers(folder, storage, contents):
    files = {
        "part-10.csv": "x,y\n4,d\n",
        "part-2.tsv.gz": gzip.compress(b"Y\tx\nb\t2\n"),
        "part-1.csv": "x,y\n",
        "part-3/a.parquet": {"y": ["c"], "x": [3]},
        "_0.csv": "x,y\n1,a\n",
        **dict.fromkeys(["_SUCCESS", "_metadata", ".part-1.csv.crc", ".git/config"], "\0"),
    }
    table = read_table(folder(files), storage=storage)
    assert contents(table) == {"x": [1, 2, 3, 4], "y": list("abcd")}
    assert table.storage is storage
    assert [table.where(row) for row in (1, 2)] == [
        "line 2 of part-2.tsv.gz",
        "row 1 of part-3/a.parquet",
    ]
    assert table.take(np.array([3])).find("x").where(0) == 'bern/part-10.csv, line 2, column "x"'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x\n1\n", r'bern/b lacks "y", unlike bern/a\.csv'),
        ({"x": [1], "y": [2], "z": [3]}, r'bern/b has "z", unlike bern/a\.csv'),
        ("About\nThese are our patients\n", 'bern/b lacks "x" and "y"'),
        ("3,4\n5,6\n", "bern/b, line 1 looks like data"),
        ("x,y\n1,2\n3\n", "bern/b, line 3: 1 field where 2"),
        ('{"x": 1}', "bern/b is JSON"),
        ("1 1:2\n", "bern/b is LIBSVM"),
        ("", "bern/b is empty"),
        (b"PAR1\x15\x00 cut off", "bern/b is a damaged or incomplete Parquet"),
    ],
)
def test_a_file_that_does_not_belong(content, message, folder, storage):
    with pytest.raises(InputError, match=message):
        read_table(folder({"a.csv": "x,y\n1,2\n", "b": content}), storage=storage)


def test_folders_that_are_no_table(folder):
    with pytest.raises(InputError, match="bern is a folder with no CSV or Parquet files"):
        read_table(folder({"_SUCCESS": ""}))
    (folder({"a.csv": "x,y\n1,2\n"}) / "b").symlink_to(".")
    with pytest.raises(InputError, match="would count twice"):
        read_table("bern")
    Path("bern/b").unlink()
    openpyxl.Workbook().save("bern/c.xlsx")
    with pytest.raises(InputError, match=r"c\.xlsx is a ZIP archive or a workbook"):
        read_table("bern")
    with pytest.raises(InputError, match="a Delta table"):
        read_table(folder({"_delta_log/0.json": "{}"}))


def test_folder_names_become_columns(folder, storage, contents):
    files = {
        "year=2020/site=St%20Gallen/a.parquet": {"x": [1, 2]},
        "year=2021/site=__HIVE_DEFAULT_PARTITION__/a.parquet": {"x": [3]},
        "year=2022/site=Thun/a.parquet": {"x": [4], "year": [2022], "site": ["Biel"]},
    }
    table = read_table(folder(files), storage=storage)
    assert contents(table) == {
        "x": [1, 2, 3, 4],
        "year": [2020, 2020, 2021, 2022],
        "site": ["St Gallen", "St Gallen", None, "Biel"],
    }
    assert ['"Biel" where its folder\'s name says "Thun"' in w for w in table.warnings] == [True]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, None], [2.5], [1, None, 2.5]),
        ([None, None], [7], [None, None, 7]),
        (pa.array([None], pa.string()), [0.1], [None, 0.1]),
        (pa.array([None], pa.float64()), ["a"], [None, "a"]),
        (pa.array([None], pa.int64()), [dt.date(1970, 1, 3)], [None, 2]),
        ([0.1 + 0.2, 1e-300, None], ["2", "NA"], [0.1 + 0.2, 1e-300, None, 2, None]),
        ([1.234], ["1.234", "2,5"], [1.234, 1234, 2.5]),
        ([Decimal("1.234")], ["1.234", "2,5"], [1.234, 1234, 2.5]),
        ([dt.date(1970, 1, 3)], ["13/01/1970"], [2, 12]),
        ([7], ["a", "b"], ["7", "a", "b"]),
        ([True], ["no"], ["True", "no"]),
        (pa.array([2**63], pa.uint64()), [-1], [2**63, -1]),
        (pa.array(["a"]).dictionary_encode(), ["b"], ["a", "b"]),
    ],
)
def test_parquet_files_that_disagree_on_a_type(first, second, expected, folder, storage, contents):
    table = read_table(folder({"1": {"x": first}, "2": {"x": second}}), storage=storage)
    assert contents(table) == {"x": expected}


def test_types_that_cannot_be_united(folder, storage):
    files = {"1": {"x": [1, 2], "y": [1, 2]}, "2": {"x": [dt.date(2020, 3, 4)], "y": [[1]]}}
    table = read_table(folder(files), storage=storage)
    with pytest.raises(InputError, match='bern/2, row 1, column "x": "2020-03-04" is not a number'):
        table.find("x").kind()
    with pytest.raises(InputError, match='column "y" holds values of type list'):
        table.find("y").kind()


def test_one_file_settles_the_conventions_of_another(folder, storage, contents):
    files = {"1": "x;on;z\n1.234;02/01/1970;1.500\n", "2": "x;on;z\n2,5;01/13/1970;2\n"}
    expected = {"x": [1234, 2.5], "on": [31, 12], "z": [1500, 2]}
    assert contents(read_table(folder(files), storage=storage)) == expected


def test_each_file_is_tidied_and_like_warnings_are_counted(folder, storage, contents):
    files = {f"{n}.csv": f"x,site\n{n},Zürich\nSource: lab {n},\n" for n in range(6)}
    files["6.csv"] = "Export\n\nx,site\n6,Zürich\n".encode("cp1252")
    table = read_table(folder(files), storage=storage)
    assert contents(table) == {"x": list(range(7)), "site": ["Zürich"] * 7}
    assert table.warnings[0].startswith("bern/0.csv: skipped line 3, which holds a note")
    assert table.warnings[3].startswith("bern/6.csv: not UTF-8")
    assert table.warnings[4].startswith("bern: 3 more warnings like this: 3.csv: skipped line 3")


def test_files_without_a_header(folder, storage, contents):
    table = read_table(folder({"a": "1,u\n", "b": "2,v\n"}), columns=["x", "y"], storage=storage)
    assert contents(table) == {"x": [1, 2], "y": ["u", "v"]}


def test_the_names_of_parties(folder, monkeypatch):
    folder({"st.gallen/a.csv": "", "thun/a.csv": ""})
    assert party_names([Path("bern/st.gallen"), Path("biel.csv")]) == ["st.gallen", "biel"]
    with pytest.raises(InputError, match="two parties would hold its rows"):
        party_names([Path("bern"), Path("bern/thun/a.csv")])
    monkeypatch.chdir("bern/thun")
    assert party_names([Path(), Path("../st.gallen")]) == ["thun", "st.gallen"]
    assert [Source(path, ReadOptions()).name for path in (".", "..", "a/")] == ["thun", "bern", "a"]


def test_the_digest_covers_names_and_contents(folder, disk):
    def digest(path="bern"):
        return Source(path, ReadOptions()).digest

    folder({"a.csv": "x,y\n1,2\n", "b/c.csv": "x,y\n3,4\n"})
    assert digest("bern/a.csv") == hashlib.sha256(b"x,y\n1,2\n").hexdigest()
    assert Source("bern", ReadOptions()).read(make_study({"label": "y"}), disk).storage is disk
    first = digest()
    assert digest(folder({"_SUCCESS": ""}).resolve()) == first
    second = digest(folder({"b/c.csv": "x,y\n3,5\n"}))
    Path("bern/b/c.csv").rename("bern/b/d.csv")
    assert len({first, second, digest()}) == 3


def test_gaps_are_counted_within_each_file(folder, storage):
    files = {"a": "x,y\n1,2\n\n3,4\n", "b": "x,y\n", "c": "x,y\n5,6\n\n\n7,8\n"}
    assert read_table(folder(files), storage=storage).gaps == 3


def test_a_last_row_that_is_a_sum_by_chance_stays(folder, storage):
    signs = "x,y\n" + "1,-1\n-1,1\n" * 3 + "1,1\n1,1\n"
    table = read_table(folder({"a": signs, "b": signs}), storage=storage)
    assert (table.n_rows, table.warnings) == (16, [])
