import numpy as np
import pytest

from unpooled.data import source, stored
from unpooled.data.read import read_table
from unpooled.data.reading import Reading
from unpooled.errors import InputError
from unpooled.room import MEMORY, DiskRoom


@pytest.fixture
def disk(tmp_path_factory):
    return DiskRoom(10**9, tmp_path_factory.mktemp("scratch"))


@pytest.fixture(params=["memory", "disk"])
def room(request, disk):
    return MEMORY if request.param == "memory" else disk


@pytest.fixture
def small_pieces(monkeypatch):
    """Small files cross many blocks, runs and slabs."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 900)
    monkeypatch.setattr(stored, "RUN_ROWS", 23)
    monkeypatch.setattr("unpooled.room.SLAB_CELLS", 100)


@pytest.fixture
def answers():
    """All that the columns of a table say, in a form that compares bit for bit."""

    def plain(value):
        if isinstance(value, tuple):
            return [plain(part) for part in value]
        return (value.dtype, repr(value.tolist())) if isinstance(value, np.ndarray) else value

    def answer(column, question):
        try:
            return plain(getattr(column, question)())
        except InputError as error:
            place, _, problem = str(error).partition(": ")
            rows = [row for row in range(len(column)) if column.where(row) == place]
            return rows, problem

    def answers(table, questions=("kind", "missing", "numbers", "dates", "levels", "notes")):
        return {(n, q): answer(table.find(n), q) for n in table.names for q in questions}

    return answers


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Write text or bytes to bern.csv and read it. Keywords are hints or fields of Reading."""
    monkeypatch.chdir(tmp_path)

    def read(content, *, columns=(), expect=(), optional=None, **options):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "bern.csv").write_bytes(data)
        reading = Reading(**options)
        return read_table("bern.csv", reading, columns=columns, expect=expect, optional=optional)

    return read


@pytest.fixture
def column(read):
    """The column "x" of a tab-separated file with these cells, from line 2 on."""

    def column(*cells, **options):
        rows = "".join(f"{cell}\tsite\n" for cell in cells)
        return read("x\tother\n" + rows, expect=["x", "other"], **options).find("x")

    return column


@pytest.fixture
def contents():
    """A table as lists by name: numbers, days or spellings, and None where missing."""

    def cells(column):
        if column.kind() in ("number", "date"):
            values = column.numbers() if column.kind() == "number" else column.dates()
            return [None if value != value else value for value in values.tolist()]
        levels = column.levels()
        return [None if code < 0 else levels.spellings[code] for code in levels.codes]

    return lambda table: {name: cells(table.find(name)) for name in table.names}
