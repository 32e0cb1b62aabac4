"""From a party's table to the rows that it sums, and from the joint sums to the table."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Training
from unpooled.models.describe.options import MAX_CELLS, MAX_GROUPS, MAX_SUMMARIES, DescribeStudy
from unpooled.models.describe.protocol import LocalRows, Summary, summarise
from unpooled.models.describe.table import Description, Group, Line
from unpooled.models.family import FittedModel
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.levels import matcher
from unpooled.schema.ordinal import columns_of, ordinal, with_every_level
from unpooled.schema.party_table import among, declared
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Number
from unpooled.stats.secure_moments import check_range
from unpooled.study.base import PARTY
from unpooled.tables.spelling import level_key
from unpooled.text import counted

_DIGITS, _FINEST = 6, 1e-9  # of a spread; and the least spread, as a share of the mean


async def describe(party: Party[DescribeStudy], table: AgreedTable) -> FittedModel:
    study, schema = party.study, with_every_level(table.schema)
    values, every = ordinal(table.local.table, schema, party.listener.warn), columns_of(schema)
    check_range(values, [column.name for column in every], table.local.table.source)
    is_group = np.array([among(study.grouping, column.name) for column in every])
    columns = [column for column, grouping in zip(every, is_group, strict=True) if not grouping]
    if not columns:
        raise InputError("There is no column to describe besides that of --by. Name some.")

    names, groups = [""], np.zeros(len(values), np.intp)
    if table.local.named_party and among(study.grouping, PARTY):
        names, groups = list(party.names), groups + party.index
    elif study.by is not None:
        by = every[int(is_group.argmax())]
        assert isinstance(by, Category) and is_group.any()
        names, groups = _places(by, values[:, is_group.argmax()], study)
    values = values[:, ~is_group]
    levels, places = zip(
        *(_places(c, values[:, k], study) for k, c in enumerate(columns)), strict=True
    )
    numbers = [k for k, column in enumerate(columns) if isinstance(column, Number)]
    ranges = [column.bounds for column in columns if isinstance(column, Number)]
    counts = list(map(len, levels))
    _check_size(len(names), len(numbers), sum(counts))

    rows = LocalRows(groups, len(names), list(places), counts, values[:, numbers], numbers, ranges)
    summary = await summarise(party, rows)
    if summary is None:
        remedy = "Widen --where" if study.where else "Add rows"
        raise InputError(
            f"The parties have under {counted(study.min_count, 'row')} in all, too few to "
            f"describe. {remedy}, or lower --min-count."
        )
    titles = {0: None} | {
        k: name for k, name in enumerate(names, 1) if study.by and summary.sizes[k]
    }
    description = Description(
        schema=schema,
        groups=tuple(Group(name, _whole(summary.sizes[k])) for k, name in titles.items()),
        table=tuple(_lines(columns, levels, titles, summary, _figures(summary))),
    )
    return FittedModel(description, Training(rows=round(summary.sizes[0])))


def _places(
    column: Number | Category, cells: Floats, study: DescribeStudy
) -> tuple[list[str], Indices]:
    """Return a column's levels in declared order, missing last, and each row's place in them."""
    if isinstance(column, Number):
        return ["", MISSING_LEVEL], np.isnan(cells).astype(np.intp)
    match = matcher(column.yes_no)
    given = [match(level_key(level)) for level in declared(study.levels, column.name) or ()]
    order = np.argsort([[*given, key].index(key) for key in column.keys], kind="stable")
    places = np.append(order.argsort(), [len(order), len(order) + 1])
    names = [*(column.levels[k] for k in order), OTHER_LEVEL, MISSING_LEVEL]
    return names, places[np.nan_to_num(cells, nan=-1).astype(np.intp)]


def _check_size(groups: int, numbers: int, levels: int) -> None:
    if groups > MAX_GROUPS + 2 or groups * numbers > MAX_SUMMARIES or groups * levels > MAX_CELLS:
        raise InputError(
            f"describe takes {MAX_GROUPS} groups, {MAX_SUMMARIES:,} numbers times groups and "
            f"{MAX_CELLS:,} levels times groups. Name fewer --features, or another --by."
        )


def _figures(summary: Summary) -> dict[tuple[int, int], dict[str, Any]]:
    """Collect the rounded means, spreads and quartiles, keyed by number and group."""
    detail, found = np.array(summary.detail), dict[tuple[int, int], dict[str, Any]]()
    if summary.moments is not None:
        for at, (mean, variance) in zip(
            np.argwhere(detail).tolist(), summary.moments.T.tolist(), strict=True
        ):
            unit = max(math.sqrt(variance) * 10.0 ** (1 - _DIGITS), abs(mean) * _FINEST, 1e-28)
            places = -math.floor(math.log10(unit))
            found[at[0], at[1]] = {
                "mean": round(mean, places) + 0.0,
                "sd": round(variance**0.5, places),
            }
    if summary.quartiles is not None:
        for at, (q1, median, q3, step) in zip(
            np.argwhere(detail > 1).tolist(), summary.quartiles.tolist(), strict=True
        ):
            figures = found[at[0], at[1]]
            figures |= {"median": median, "grid": step}
            figures |= {"q1": q1, "q3": q3} if detail[at[0], at[1]] > 2 else {}
    return found


def _lines(
    columns: list[Number | Category],
    levels: tuple[list[str], ...],
    titles: dict[int, str | None],
    summary: Summary,
    figures: dict[tuple[int, int], dict[str, Any]],
) -> Iterator[Line]:
    parts, number = np.split(summary.counts, np.cumsum(list(map(len, levels)))), -1
    for column, names, counts in zip(columns, levels, parts, strict=False):
        number += (is_number := isinstance(column, Number))
        for level, by_group in zip(names[:-1], counts, strict=False):
            if level == OTHER_LEVEL and by_group[0] == 0 and len(names) > 2:
                continue
            for place, group in titles.items():
                yield Line(
                    column=column.name,
                    level=None if is_number else level,
                    group=group,
                    n=_whole(by_group[place]),
                    missing=_whole(counts[-1, place]),
                    **(figures.get((number, place), {}) if is_number else {}),
                )


def _whole(count: float) -> int | None:
    return None if count < 0 else round(count)
