"""The files of a folder that make up its table, and their rows put end to end."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from unpooled.errors import InputError
from unpooled.tables import arrow, cells
from unpooled.tables.cells import Cells
from unpooled.tables.file import ReadJob
from unpooled.tables.locations import FileRows, RowLocations
from unpooled.tables.spelling import level_key, name_key
from unpooled.tables.table import RawTable, Remarks, Table, make_table
from unpooled.text import counted, listed, quoted

# What Spark, Hadoop, Dask and desktops leave beside the data. Another name with "_" may be data.
_MARKER = re.compile(
    r"\..*|.*\.crc|_SUCCESS|_(?:common_)?metadata|_(?:committed|started)_\w+|.*_\$folder\$"
    r"|__MACOSX|Thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)
# Beside these, the files are not simply the table's rows.
_UNSAFE = {
    "_temporary": "an export that has not finished",
    "_delta_log": "a Delta table, whose files include deleted rows",
    "_spark_metadata": "a Spark stream, whose files may include rows that were not committed",
    ".hoodie": "a Hudi table, whose files include old versions of rows",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTICULARS = re.compile(r'".*"|[0-9][0-9,]*')
_MOST_ALIKE = 3


def table_files(folder: Path) -> list[Path]:
    """List the files in natural order, part-2 before part-10, going into sub-folders."""
    try:
        files = list(_walk(folder, {folder.resolve(): folder}))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not files:
        raise InputError(f"{folder} is a folder with no CSV or Parquet files. Check the path.")
    return files


class Concatenation:
    """The tables of a folder's files, with their columns matched by name."""

    def __init__(self, folder: Path, job: ReadJob) -> None:
        self._folder, self._job = folder, job
        self._remarks = Remarks(str(folder))
        self._names: dict[str, str] = {}  # by key, as the first file has them
        self._columns: dict[str, Cells] = {}
        self._files: list[FileRows] = []
        self._first = ""
        self._said: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._unsaid: Counter[str] = Counter()

    def add(self, path: Path, part: RawTable, remarks: Remarks) -> None:
        for key, value in _partition_of(path, self._folder):
            self._add_constant(part, key, value, remarks)
        names = {name_key(name): name for name in part.columns}
        if not self._files:
            self._names, self._first = names, remarks.source
            self._columns = {key: Cells(self._job.spill) for key in names}
        self._match(names, remarks.source)
        for key, column in self._columns.items():
            column.extend(part.columns[names[key]])
        name = path.relative_to(self._folder).as_posix()
        start = len(RowLocations(self._files)) if self._files else 0
        self._files.append(part.rows._replace(name=name, start=start))
        self._repeat(name, remarks)

    def table(self) -> Table:
        remarks, job = self._remarks, self._job
        remarks.notes.insert(0, f"a folder of {counted(len(self._files), 'file')}")
        for example, count in self._unsaid.items():
            remarks.warn(f"{counted(count, 'more warning')} like this: {example}")
        columns = {name: self._columns[key] for key, name in self._names.items()}
        rows = RowLocations(self._files)
        return make_table(columns, rows, remarks, job.options, job.storage, job.hints)

    def _match(self, names: dict[str, str], source: str) -> None:
        lacking = [name for key, name in self._names.items() if key not in names]
        extra = [name for key, name in names.items() if key not in self._names]
        faults = [f"lacks {listed(lacking)}"] if lacking else []
        faults += [f"has {listed(extra)}"] if extra else []
        if faults:
            raise InputError(
                f"{source} {' and '.join(faults)}, unlike {self._first}. Give all files in the "
                "folder the same columns, and move away any that is no part of the table."
            )

    def _add_constant(self, part: RawTable, name: str, value: str, remarks: Remarks) -> None:
        n_rows = len(part.rows.numbers)
        held = next((c for n, c in part.columns.items() if name_key(n) == name_key(name)), None)
        if held is None:
            part.columns[name] = column = Cells(self._job.spill)
            cell = arrow.from_strings([value])[0]
            for start in range(0, n_rows, cells.RUN_ROWS):
                column.append(pa.repeat(cell, min(cells.RUN_ROWS, n_rows - start)))
            remarks.note(f"column {quoted(name)} from the names of sub-folders")
        elif len(held) and level_key(first := held.cell(0)) != level_key(value):
            remarks.warn(
                f"used the file's own column {quoted(name)}, which starts with "
                f"{quoted(first)} where its folder's name says {quoted(value)}"
            )

    def _repeat(self, name: str, remarks: Remarks) -> None:
        """Pass on what was said of a file, without saying the same of thousands."""
        for text in remarks.notes:
            warning = f"{remarks.source}: {text}."
            if warning not in remarks.warnings:
                self._said[text] += 1
                if self._said[text] == 1:
                    self._remarks.note(text)
                continue
            self._said[kind := _PARTICULARS.sub("", text) + "!"] += 1
            if self._said[kind] <= _MOST_ALIKE:
                self._remarks.notes.append(f"{name}: {text}")
                self._remarks.warnings.append(warning)
            else:
                self._unsaid[self._examples.setdefault(kind, f"{name}: {text}")] += 1


def _partition_of(file: Path, folder: Path) -> list[tuple[str, str]]:
    """Return the columns that Hive-style `key=value` sub-folders give all the rows of a file."""
    pairs = [name.partition("=") for name in file.relative_to(folder).parts[:-1]]
    return [
        (unquote(key), "" if value == _HIVE_NULL else unquote(value))
        for key, sign, value in pairs
        if sign and key.strip()
    ]


def _walk(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name in _UNSAFE:
            raise InputError(
                f"{path} marks {_UNSAFE[path.name]}. Export the table to a folder of its own."
            )
        if _MARKER.fullmatch(path.name):
            continue
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path} is a broken link, or is no ordinary file. Move it away.")
        if (first := seen.setdefault(path.resolve(), path)) != path:
            raise InputError(
                f"{path} and {first} are linked, so their rows would count twice. Remove the link."
            )
        yield from _walk(path, seen) if path.is_dir() else [path]


def _natural(path: Path) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
