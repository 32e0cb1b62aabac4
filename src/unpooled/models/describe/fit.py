"""From a party's table to the rows that it sums, and from the joint sums to the table."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Training
from unpooled.models.describe.options import MAX_CELLS, MAX_GROUPS, MAX_SUMMARIES, DescribeStudy
from unpooled.models.describe.protocol import FoundQuartiles, LocalRows, summarise
from unpooled.models.describe.summary import Summary
from unpooled.models.describe.survey import Levels
from unpooled.models.describe.table import Description, Group, Line
from unpooled.models.family import FittedModel
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.levels import matcher
from unpooled.schema.ordinal import columns_of, ordinal, with_every_level
from unpooled.schema.party_table import among, declared
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Category, Number, Schema
from unpooled.stats.own_columns import check_range
from unpooled.study.base import PARTY
from unpooled.tables.spelling import level_key
from unpooled.text import counted, quoted, roughly

_DIGITS, _FINEST = 6, 1e-9  # of a spread; and the least spread, as a share of the mean
_OWN_SHARE = 0.6  # of a party's own squares, which a value that dominates exceeds
_FENCE = 2  # interquartile ranges from the median, beyond which it lies


async def describe(party: Party[DescribeStudy], table: AgreedTable) -> FittedModel:
    study, schema = party.study, with_every_level(table.schema)
    values, every = ordinal(table.local.table, schema, party.listener.warn), columns_of(schema)
    check_range(values, [column.name for column in every], table.local.table.source)
    is_group = np.array([among(study.grouping, column.name) for column in every])
    columns = [column for column, grouping in zip(every, is_group, strict=True) if not grouping]
    if not columns:
        raise InputError("There is no column to describe besides that of --by. Name some.")

    names, groups = [""], np.zeros(len(values), np.intp)
    group_levels = Levels(1, named=1)
    if table.local.named_party and among(study.grouping, PARTY):
        names, groups = list(party.names), groups + party.index
        group_levels = Levels(len(names), named=len(names))
    elif study.by is not None:
        by = every[int(is_group.argmax())]
        assert isinstance(by, Category) and is_group.any()
        names, groups = _places(by, values[:, is_group.argmax()], study)
        group_levels = _levels(by, table.schema)
    values = values[:, ~is_group]
    levels, places = zip(
        *(_places(c, values[:, k], study) for k, c in enumerate(columns)), strict=True
    )
    numbers = [k for k, column in enumerate(columns) if isinstance(column, Number)]
    ranges = [column.bounds for column in columns if isinstance(column, Number)]
    _check_size(len(names), len(numbers), sum(map(len, levels)))

    shapes = [_levels(column, table.schema) for column in columns]
    rows = LocalRows(groups, group_levels, [*places], shapes, values[:, numbers], numbers, ranges)
    if (found := await summarise(party, rows)) is None:
        remedy = "Widen --where" if study.where else "Add rows"
        raise InputError(
            f"The parties have under {counted(study.min_count, 'row')} in all, too few to "
            f"describe. {remedy}, or lower --min-count."
        )
    summary, quartiles = found
    for number, value in _dominant_values(rows, summary, quartiles).items():
        party.listener.warn(
            f"{table.local.table.source}, column {quoted(columns[numbers[number]].name)}: the "
            f"value {value:.10g} lies far from the rest. A mean and standard deviation of this "
            "column are suppressed, because one value dominates them. If it is an error or a code "
            "for a missing cell, correct it or empty the cell."
        )
    titles = {0: None} | {
        k: name for k, name in enumerate(names, 1) if study.by and summary.sizes[k]
    }
    description = Description(
        schema=schema,
        groups=tuple(Group(name, _whole(summary.sizes[k])) for k, name in titles.items()),
        table=tuple(_lines(columns, levels, titles, summary, _figures(summary, quartiles))),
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


def _levels(column: Number | Category, agreed: Schema) -> Levels:
    if isinstance(column, Number):
        return Levels(2, named=1)
    (own,) = (own for own in agreed.columns if own.name == column.name)
    return Levels(
        len(column.keys) + 2, len(column.keys), isinstance(own, Category) and not own.other
    )


def _figures(summary: Summary, quartiles: FoundQuartiles) -> dict[int, dict[str, Any]]:
    """Collect the rounded means, spreads and quartiles of each sample."""
    found = defaultdict[int, dict[str, Any]](dict)
    for place, sample in enumerate(summary.described):
        assert summary.moments is not None
        mean, variance = summary.moments[:, place].tolist()
        if summary.steps is None:
            found[sample] = _exact_moments(mean, math.sqrt(variance))
        else:
            found[sample] = _rounded_moments(mean, variance, *summary.steps[:, place].tolist())
    for sample, figures in quartiles.items():
        shown = zip(("q1", "median", "q3", "grid"), figures, strict=False)
        has_all = summary.detail[sample] > 2
        found[sample] |= {name: x for name, x in shown if has_all or name in ("median", "grid")}
    return found


def _exact_moments(mean: float, sd: float) -> dict[str, float]:
    unit = max(sd * 10.0 ** (1 - _DIGITS), _resolution(mean))
    return {"mean": _resolving(mean, unit), "sd": _resolving(sd, unit)}


def _rounded_moments(
    mean: float, variance: float, mean_step: float, variance_step: float
) -> dict[str, float]:
    """Return a mean and a spread that the check has rounded, each with its step."""
    sd = math.sqrt(variance)
    sd_step = sd - math.sqrt(variance - variance_step) if variance else math.sqrt(variance_step)
    mean_step, sd_step = (max(step, _resolution(mean)) for step in (mean_step, sd_step))
    return {
        "mean": _resolving(mean, mean_step),
        "sd": _resolving(sd, sd_step),
        "mean_grid": mean_step,
        "sd_grid": float(roughly(sd_step, 3)),
    }


def _resolution(mean: float) -> float:
    """Return the least difference that the engine holds beside this mean."""
    return max(abs(mean) * _FINEST, 1e-28)


def _resolving(value: float, step: float) -> float:
    """Round to the fewest decimals that tell one step from the next."""
    return round(value, -math.floor(math.log10(step))) + 0.0


def _dominant_values(
    rows: LocalRows, summary: Summary, quartiles: FoundQuartiles
) -> dict[int, float]:
    """Find, by number, a value of this party that is likely to be the one that dominates.

    Nobody is told whose it is. So each party looks whether one of its own values dominates its own
    squares, and lies well beyond the joint quartiles if those are shown.
    """
    found: dict[int, float] = {}
    for sample in summary.dominated:
        number, place = divmod(sample, 1 + rows.group_levels.count)
        values = rows.numbers[rows.groups == place - 1 if place else slice(None), number]
        values = values[~np.isnan(values)]
        joint = quartiles.get(sample) if summary.detail[sample] > 2 else None
        if len(values) < (1 if joint else 3):
            continue
        low, middle, high = joint[:3] if joint else [np.median(values)] * 3
        squares = np.square(values - middle)
        if squares.max() > max(_OWN_SHARE * squares.sum(), (_FENCE * (high - low)) ** 2):
            found.setdefault(number, float(values[squares.argmax()]))
    return found


def _lines(
    columns: list[Number | Category],
    levels: tuple[list[str], ...],
    titles: dict[int, str | None],
    summary: Summary,
    figures: dict[int, dict[str, Any]],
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
                    **(figures.get(number * len(by_group) + place, {}) if is_number else {}),
                )


def _whole(count: float) -> int | None:
    return None if count < 0 else round(count)
