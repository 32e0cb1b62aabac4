"""A site's mapping from its own names, codes and units to those of a study. It never leaves."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unpooled.errors import InputError
from unpooled.study.dictionary import refuse_unknown, texts
from unpooled.study.file import check_version, read_handwritten, toml_pair
from unpooled.system.files import save_file
from unpooled.text import quoted

FORMAT = "unpooled-mapping"
VERSION = 1

_EXAMPLE = 'age = { from = "Alter" }'
_LARGEST = 1e30


@dataclass(frozen=True)
class MappedColumn:
    """How one of the study's columns is made from one of the site's."""

    source: str  # the column's name in the site's file
    levels: Mapping[str, str] = field(default_factory=dict)  # the study's level for each code
    times: float = 1.0
    plus: float = 0.0  # added after the multiplication
    missing: tuple[str, ...] | None = None  # the site's codes for a missing cell, if it has said

    @property
    def changes_unit(self) -> bool:
        return (self.times, self.plus) != (1, 0)

    def written(self) -> dict[str, Any]:
        """Return the keys and values of its line in the file."""
        values = {
            "from": self.source,
            "levels": dict(self.levels) or None,
            "times": None if self.times == 1 else self.times,
            "plus": self.plus or None,
            "missing": self.missing,
        }
        return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class SiteMapping:
    """The mapped columns, by their names in the study. Any other column is read as it stands."""

    columns: Mapping[str, MappedColumn] = field(default_factory=dict)
    name: str = field(default="the mapping", compare=False)  # by which messages refer to it

    @property
    def digest(self) -> str:
        """A hash of its values, which is empty if it maps nothing."""
        return hashlib.sha256(mapping_text(self).encode()).hexdigest() if self.columns else ""


NO_MAPPING = SiteMapping()


def read_mapping(path: str | Path | None) -> SiteMapping:
    """Read and check a mapping's file. With no path, nothing is mapped."""
    if path is None:
        return NO_MAPPING
    values = read_handwritten(path, "mapping")
    if values.get("format") != FORMAT or not isinstance(values.get("version"), int):
        raise InputError(
            f'{path} is not a mapping, which begins with the lines format = "{FORMAT}" and '
            f"version = {VERSION}."
        )
    check_version(path, values["version"], VERSION)
    given, columns = values.get("columns"), {}
    if not (isinstance(given, dict) and given):
        raise InputError(
            f"{path} maps no column. Add the line [columns], and under it one for each column "
            f"that differs from the study's, as in {_EXAMPLE}."
        )
    if stray := values.keys() - {"format", "version", "columns"}:
        raise InputError(f"{path} has {quoted(min(stray))} outside [columns]. Move or delete it.")
    for name, entry in given.items():
        try:
            columns[name] = _column(name, entry)
        except InputError as error:
            raise InputError(f"{path}, {quoted(name)}: {error}") from None
    return SiteMapping(columns, str(path))


def write_mapping(mapping: SiteMapping, path: str | Path) -> None:
    """Write a file that `read_mapping` reads back as this mapping."""
    save_file(path, mapping_text(mapping).encode())


def mapping_text(mapping: SiteMapping) -> str:
    head = [toml_pair("format", FORMAT), toml_pair("version", VERSION), "", "[columns]"]
    lines = (toml_pair(name, column.written()) for name, column in mapping.columns.items())
    return "\n".join([*head, *lines, ""])


def _column(name: str, given: Any) -> MappedColumn:
    if not isinstance(given, dict):
        raise InputError(f"Give the study's name, and then this site's, as in {_EXAMPLE}.")
    if any(isinstance(value, dict) and "from" in value for value in given.values()):
        raise InputError('A name with a full stop goes in quotes, as in "ph.ecog" = { ... }.')
    refuse_unknown(given, ["from", "levels", "times", "plus", "missing"])
    source = given.get("from", name)
    if not (isinstance(source, str) and source.strip() and name.strip()):
        raise InputError(f"It needs a name on each side, as in {_EXAMPLE}.")
    column = MappedColumn(
        source,
        _levels(given["levels"]) if "levels" in given else {},
        _number(given.get("times", 1), "times"),
        _number(given.get("plus", 0), "plus"),
        texts(given["missing"], "missing") if "missing" in given else None,
    )
    if not column.times:
        raise InputError("times is 0, which would erase the column. Give the factor between units.")
    if column.levels and column.changes_unit:
        raise InputError("levels is for codes, and times and plus are for numbers. Keep one kind.")
    return column


def _levels(given: Any) -> dict[str, str]:
    is_table = isinstance(given, dict) and given
    if not (is_table and all(isinstance(level, str | int | float) for level in given.values())):
        raise InputError(
            "levels gives the study's level for each of this site's codes, as in levels = "
            '{ w = "female", m = "male" }. A code with a full stop or a space goes in quotes.'
        )
    levels = dict(zip(given, texts(list(given.values()), "levels"), strict=True))
    if not all(code.strip() and level.strip() not in ("", "nan") for code, level in levels.items()):
        raise InputError(
            "A code or a level is empty. An empty cell stays missing; to make a code missing too, "
            'list it as in missing = ["9"].'
        )
    return levels


def _number(given: Any, key: str) -> float:
    if isinstance(given, bool) or not (isinstance(given, int | float) and abs(given) < _LARGEST):
        raise InputError(f"{key} must be a number with no quotes, such as 30.4375.")
    return float(given)
