"""A party's own data, as a file, a folder or a frame, and how to tell whether it has changed."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fsencode
from pathlib import Path

import numpy as np

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.errors import InputError
from unpooled.privacy.dp.ledger import UNNAMED_FRAME
from unpooled.schema.mapping import mapped
from unpooled.schema.party_table import read_for_study
from unpooled.schema.split import named_path
from unpooled.study.base import Study
from unpooled.study.mapping import NO_MAPPING, SiteMapping
from unpooled.tables.folder import table_files
from unpooled.tables.frames import from_frame, is_frame
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix, Table


@dataclass(frozen=True)
class Source:
    data: object
    reading: ReadOptions
    given_name: str | None = None
    mapping: SiteMapping = NO_MAPPING

    def __post_init__(self) -> None:
        if self.given_name is not None and not (
            isinstance(self.given_name, str) and self.given_name
        ):
            raise InputError('name must be text, such as "visits".')
        if self.path is None and not is_frame(self.data):
            raise InputError(
                "data must be a path, or a pandas, polars or Arrow table with its label."
            )

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | PathLike) else None

    @property
    def name(self) -> str:
        return self.given_name or (named_path(self.path).name if self.path else UNNAMED_FRAME)

    @property
    def settings(self) -> str:
        """The options for reading that were given."""
        return ", ".join(f"{k} {value}" for k, value in sorted(vars(self.reading).items()) if value)

    def read(self, study: Study, storage: Storage = MEMORY) -> Table | Matrix:
        if self.path:
            return read_for_study(self.path, study, self.reading, storage, self.mapping)
        table = from_frame(self.data, self.name, self.reading, study.vertical)
        return mapped(table, self.mapping, study.dictionary)

    @cached_property
    def digest(self) -> str:
        """A hash of the data without its mapping, so that no mapping can renew a budget."""
        if self.path is None:
            return _table_digest(from_frame(self.data, self.name, self.reading, partial=True))
        try:
            return _folder_digest(self.path) if self.path.is_dir() else _file_digest(self.path)
        except OSError as error:
            path = error.filename or self.path
            raise InputError(f"Cannot read {path}: {error.strerror}. Check --data.") from None


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _folder_digest(folder: Path) -> str:
    """Names count, since they set the order of the rows and can hold columns."""
    digest = hashlib.sha256()
    for path in table_files(folder):
        name = fsencode(path.relative_to(folder).as_posix())
        digest.update(name + b"\0" + _file_digest(path).encode())
    return digest.hexdigest()


def _table_digest(table: Table) -> str:
    digest = hashlib.sha256(repr(table.names).encode())
    for column in filter(None, map(table.find, table.names)):
        try:
            if column.kind() == "number":
                digest.update(np.nan_to_num(column.numbers(), nan=np.inf).tobytes())
                continue
        except InputError:
            pass
        try:
            levels = column.levels()
        except InputError:  # no study can use this column
            continue
        digest.update(repr(levels.keys).encode() + levels.codes.tobytes())
    return digest.hexdigest()
