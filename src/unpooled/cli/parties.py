"""The parties' tables, for the commands that play them all on one machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.errors import InputError
from unpooled.schema import split
from unpooled.schema.party_table import among, read_for_study
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix, Table


def read_parties(
    files: Sequence[Path],
    split_by: str | None,
    study: Study,
    reading: ReadOptions,
    storage: Storage = MEMORY,
) -> tuple[dict[str, Table | Matrix], Study]:
    if split_by is not None and study.vertical:
        raise InputError("--vertical needs a file for each party, not --split-by.")
    return _read(files, split_by, study, reading, storage), _without(study, split_by)


def read_study_parties(
    files: Sequence[Path],
    split_by: str | None,
    study_file: StudyFile,
    reading: ReadOptions,
    storage: Storage = MEMORY,
) -> tuple[dict[str, Table | Matrix], StudyFile]:
    analyses = {name: _without(study, split_by) for name, study in study_file.analyses.items()}
    tables = _read(files, split_by, study_file.overall, reading, storage)
    return tables, replace(study_file, analyses=analyses)


def _read(
    files: Sequence[Path],
    split_by: str | None,
    study: Study,
    reading: ReadOptions,
    storage: Storage,
) -> dict[str, Table | Matrix]:
    if split_by is None:
        names = split.party_names(files)
        tables = [read_for_study(path, study, reading, storage) for path in files]
        return dict(zip(names, tables, strict=True))
    if len(files) > 1:
        raise InputError("--split-by divides one file. Give one file, or one for each party.")
    return split.split_by(read_for_study(files[0], study, reading, storage), split_by)


def _without(study: Study, split_by: str | None) -> Study:
    """The column that names the parties is a feature only if the study asks for it."""
    named = (*study.features, *study.drop, *study.grouping)
    if split_by is None or study.formula or among(named, split_by):
        return study
    return msgspec.structs.replace(study, drop=(*study.drop, split_by))
