"""The parties' tables, for the commands that play them all on one machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from unpooled.arrays.storage import MEMORY, Storage
from unpooled.errors import InputError
from unpooled.schema import split
from unpooled.schema.mapping import mapped
from unpooled.schema.party_table import among, read_for_study
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.study.mapping import SiteMapping, read_mapping
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix, Table
from unpooled.text import listed, quoted


def read_parties(
    files: Sequence[Path],
    split_by: str | None,
    study: Study,
    reading: ReadOptions,
    storage: Storage = MEMORY,
    mappings: Sequence[str] = (),
) -> tuple[dict[str, Table | Matrix], Study]:
    if split_by is not None and study.vertical:
        raise InputError("--vertical needs a file for each party, not --split-by.")
    return _read(files, split_by, study, reading, storage, mappings), _without(study, split_by)


def read_study_parties(
    files: Sequence[Path],
    split_by: str | None,
    study_file: StudyFile,
    reading: ReadOptions,
    storage: Storage = MEMORY,
    mappings: Sequence[str] = (),
) -> tuple[dict[str, Table | Matrix], StudyFile]:
    analyses = {name: _without(study, split_by) for name, study in study_file.analyses.items()}
    tables = _read(files, split_by, study_file.overall, reading, storage, mappings)
    return tables, replace(study_file, analyses=analyses)


def mapping_paths(given: Sequence[str]) -> dict[str, Path]:
    """Parse each `--mapping PARTY=FILE`."""
    paths: dict[str, Path] = {}
    for text in given:
        party, _, path = text.partition("=")
        if not (party and path) or party in paths:
            raise InputError(
                f"--mapping takes PARTY=FILE here, once for each party, not {quoted(text)}. A "
                "party is named after its file, as in --mapping bern=bern.toml for bern.csv."
            )
        paths[party] = Path(path).expanduser()
    return paths


def _read(
    files: Sequence[Path],
    split_by: str | None,
    study: Study,
    reading: ReadOptions,
    storage: Storage,
    mappings: Sequence[str],
) -> dict[str, Table | Matrix]:
    if split_by is None:
        by_party = _mappings_of(split.party_names(files), mappings)
        return {
            name: read_for_study(path, study, reading, storage, mapping)
            for path, (name, mapping) in zip(files, by_party.items(), strict=True)
        }
    if len(files) > 1:
        raise InputError("--split-by divides one file. Give one file, or one for each party.")
    tables = split.split_by(read_for_study(files[0], study, reading, storage), split_by)
    by_party = _mappings_of(list(tables), mappings)
    return {name: mapped(tables[name], by_party[name], study.dictionary) for name in tables}


def _mappings_of(parties: Sequence[str], given: Sequence[str]) -> dict[str, SiteMapping]:
    paths = mapping_paths(given)
    if unknown := [name for name in paths if name not in parties]:
        raise InputError(
            f"--mapping names the party {quoted(unknown[0])}, and the parties are "
            f"{listed(parties)}. Use one of those."
        )
    return {name: read_mapping(paths.get(name)) for name in parties}


def _without(study: Study, split_by: str | None) -> Study:
    """The column that names the parties is a feature only if the study asks for it."""
    named = (*study.features, *study.drop, *study.grouping)
    if split_by is None or study.formula or among(named, split_by):
        return study
    return msgspec.structs.replace(study, drop=(*study.drop, split_by))
