"""Agreement under differential privacy, where all that is not declared must be paid for.

Who sends what: column names, which are taken to be public. Then each party names the texts whose
noisy count passes a threshold; a column with such a text is a category. A masked sum of noisy
histograms gives bounds for the other columns. A step is skipped when --levels and --bounds leave
it nothing to do.

Who learns what: every party learns the named texts and the noisy sums.

Assumes: each party adds the full noise itself, so its guarantee rests on no other party. Its
cells are read one by one (`tables.cellwise`), so one row changes one encoded row.
"""

import math
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats
from unpooled.errors import PrivacyError
from unpooled.privacy.releases import ColumnTotals, Cost, LevelNames, Release
from unpooled.protocols.agreement import AgreedTable, agree_on_columns
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.schema import survey
from unpooled.schema.labels import join_classes
from unpooled.schema.levels import NamedLevels, join_levels
from unpooled.schema.matching import ColumnList
from unpooled.schema.party_table import PartyTable, among, declared, is_coded
from unpooled.schema.types import Block, Feature, Label, Number, Schema
from unpooled.system.shell import shell_word
from unpooled.tables.spelling import label_key
from unpooled.tables.table import Matrix
from unpooled.text import listed

_TEXTS_SHARE, _BOUNDS_SHARE = 0.08, 0.07
_ADVICE = "Declare it with --levels, or --bounds for a number, or raise --dp-epsilon."

Bounds = tuple[float, float]


@dataclass(frozen=True)
class _Found:
    texts: dict[str, dict[str, NamedLevels]]  # by column, then by party
    bounds: dict[str, Bounds]


async def agree_with_noise(party: Party[Any], party_table: PartyTable) -> AgreedTable:
    first = (await agree_on_columns(party, party_table))[party.first]
    texts = await _survey_texts(party, party_table, first)
    found = _Found(texts, await _survey_bounds(party, party_table, first, texts))
    schema = Schema(features=_features(party, first, found), label=_label(party, first, found))
    longest = found.bounds["row length"][1] if first.form != "table" else None
    return AgreedTable(schema, first.form, party_table, row_length=longest)


async def _survey_texts(
    party: Party[Any], party_table: PartyTable, first: ColumnList
) -> dict[str, dict[str, NamedLevels]]:
    study, settled = party.study, (*party.study.levels, *party.study.bounds)
    label = first.label if study.classifies and not study.positive else None
    names = [name for name in (*first.names, label) if name and not among(settled, name)]
    if not names:
        return {}

    def count() -> Release[dict[str, int]]:
        counts: dict[str, int] = {}
        for place, name in enumerate(names):
            column = party_table.label if name == label else party_table.column(name)
            assert column is not None
            counts |= {f"{place}:{text}": n for text, n in survey.texts(column).items()}
        return LevelNames(counts, cost=Cost("levels", math.sqrt(len(names)), _TEXTS_SHARE))

    named = sorted(party.opening.release("names", dict[str, int], count) or ())
    shown = ", ".join(text.partition(":")[2] for text in named) or "none"
    told = await party.opening.exchange(
        "names", list[str], named, f"levels that passed the noise: {shown}"
    )
    return {
        name: survey.levels_among(
            {
                sender: [t.partition(":")[2] for t in theirs if t.startswith(f"{place}:")]
                for sender, theirs in zip(party.names, told, strict=True)
            },
            name == label or is_coded(study, name),
        )
        for place, name in enumerate(names)
    }


async def _survey_bounds(
    party: Party[Any],
    party_table: PartyTable,
    first: ColumnList,
    texts: dict[str, dict[str, NamedLevels]],
) -> dict[str, Bounds]:
    study = party.study
    names = [
        name
        for name in first.names
        if not is_coded(study, name) and not any(n.keys for n in texts.get(name, {}).values())
    ]
    names += [first.label] if study.regresses and first.label else []
    bounds = {name: given for name in names if (given := declared(study.bounds, name))}
    names = [name for name in names if name not in bounds]
    names += {"sparse": ["row length"], "LIBSVM": ["row length", "last index"]}.get(first.form, [])
    if not names:
        return bounds
    cost = Cost("bounds", math.sqrt(len(names)), _BOUNDS_SHARE)

    def count() -> Release[Floats]:
        counts = [survey.magnitudes(_values(party_table, first, name)) for name in names]
        return ColumnTotals(np.concatenate(counts), cost=cost)

    total = await masked_sum(
        party.opening, "bounds", count, "a noisy histogram of each numeric column"
    )
    for name, counts in zip(names, total.reshape(len(names), -1), strict=True):
        if learnt := survey.bounds_from(counts, party.joint_noise(cost)):
            bounds[name] = learnt
    return bounds


def _values(party_table: PartyTable, first: ColumnList, name: str) -> Floats:
    if name == first.label and party_table.label is not None:
        return party_table.label.numbers()
    if not isinstance(party_table.table, Matrix):
        return party_table.column(name).numbers()
    table: Features = party_table.table.values
    if name == "row length":
        return np.sqrt(np.asarray(table.multiply(table).sum(axis=1), np.float64).ravel())
    return np.asarray(table.indices[table.indptr[1:][np.diff(table.indptr) > 0] - 1], np.float64)


def _features(party: Party[Any], first: ColumnList, found: _Found) -> tuple[Feature, ...]:
    if first.form != "table":
        if "row length" not in found.bounds or not (first.width or "last index" in found.bounds):
            raise PrivacyError("There are too few rows for this much noise. Raise --dp-epsilon.")
        if first.width:
            return (Block(width=first.width),)
        return (Block(width=int(found.bounds["last index"][1]) + 1, first_index=0),)
    features: list[Feature] = []
    for name in first.names:
        given = declared(party.study.levels, name)
        told = found.texts.get(name, {})
        if given:
            told = {party.first: NamedLevels.declared(given, party.study)}
        if any(named.keys for named in told.values()):
            category = join_levels(name, told, lambda text: None)
            features.append(msgspec.structs.replace(category, missing=True))
        elif name in found.bounds:
            features.append(Number(name=name, bounds=found.bounds[name]))
    kept = [feature.name for feature in features if not isinstance(feature, Block)]
    if lost := [name for name in first.names if name not in kept]:
        said = f"No level or range stood clear of the noise in {listed(lost)}"
        if not features:
            raise PrivacyError(f"{said}. {_ADVICE}")
        party.listener.warn(f"{said}, so each was left out. {_ADVICE}")
    return tuple(features)


def _label(party: Party[Any], first: ColumnList, found: _Found) -> Label:
    study, name = party.study, first.label
    if name is None:
        return Label(name=study.label)
    if study.regresses:
        if name not in found.bounds:
            raise PrivacyError(f"The label's range did not stand clear of the noise. {_ADVICE}")
        return Label(name=name, bounds=found.bounds[name])
    given = declared(study.levels, name)
    told = {party.first: NamedLevels.of(given)} if given else found.texts.get(name, {})
    told = {sender: NamedLevels.of(named.spellings, label_key) for sender, named in told.items()}
    if not study.positive and len({key for named in told.values() for key in named.keys}) < 2:
        raise PrivacyError(
            f"Fewer than two of the label's classes stood clear of the noise. Declare it with "
            f"--levels {shell_word(f'{name}=A,B')}, or raise --dp-epsilon."
        )
    return join_classes(name, told, study, party.listener.warn)
