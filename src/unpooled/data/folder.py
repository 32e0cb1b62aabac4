"""The files of a folder that make up its table."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from unpooled.errors import InputError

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


def table_files(folder: Path) -> list[Path]:
    """In natural order, part-2 before part-10, with each sub-folder's files in its place."""
    try:
        files = list(_walk(folder, {folder.resolve(): folder}))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not files:
        raise InputError(f"{folder} is a folder with no CSV or Parquet files. Check the path.")
    return files


def partition_of(file: Path, folder: Path) -> list[tuple[str, str]]:
    """The columns that Hive-style `key=value` sub-folders give all the rows of a file."""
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
