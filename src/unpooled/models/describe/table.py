"""The baseline table as it is stored, and as it stands in a paper."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.naming import Naming
from unpooled.models.predictor import NO_PREDICTIONS, GroupSize, ModelRecord, Predictor, ResultTable
from unpooled.schema.encode import Warn
from unpooled.schema.types import MISSING_LEVEL, OTHER_LEVEL, Number
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted

_HIDDEN, _MEDIANS = "*", "  median [Q1; Q3]"
_NO_GROUP = (None, OTHER_LEVEL, MISSING_LEVEL)


class Group(msgspec.Struct, frozen=True):
    group: str | None  # None: all rows
    n: int | None


class Line(msgspec.Struct, frozen=True, kw_only=True):
    """One number, or one level of a category, in one group. A suppressed figure is None."""

    column: str
    level: str | None
    group: str | None
    n: int | None
    missing: int | None
    mean: float | None = None
    sd: float | None = None
    q1: float | None = None
    median: float | None = None
    q3: float | None = None
    grid: float | None = None  # the step to which the quartiles are rounded; 0 if they are exact
    # The steps to which the disclosure check has rounded the mean and the standard deviation.
    mean_grid: float | None = None
    sd_grid: float | None = None


class Description(Predictor, frozen=True, kw_only=True):
    groups: tuple[Group, ...]
    table: tuple[Line, ...]  # for each column and level, one for each of the groups
    predicts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        names = [group.group for group in self.groups]
        if not names or [line.group for line in self.table] != names * (
            len(self.table) // len(names)
        ):
            raise ValueError("its lines do not match its groups")

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        raise InputError(NO_PREDICTIONS)

    def figures(self, model: ModelRecord) -> dict[str, Any]:
        found = dict(msgspec.to_builtins({"groups": self.groups, "table": self.table}))
        for line in found["table"] if (differences := self._differences()) else ():
            line["smd"] = differences[line["column"], line["level"]]
        return found

    def _differences(self) -> dict[tuple[str, str | None], float | None]:
        """Return the standardised difference of each number and level, if there are two groups."""
        places = [k for k, own in enumerate(self.groups) if own.group not in _NO_GROUP]
        if len(places) != 2:
            return {}
        starts, sizes = (
            range(0, len(self.table), len(self.groups)),
            [self.groups[k].n for k in places],
        )
        pairs = ([self.table[start + place] for place in places] for start in starts)
        return {(pair[0].column, pair[0].level): _difference(pair, sizes) for pair in pairs}

    def group_sizes(self) -> list[GroupSize]:
        return [GroupSize(own.group, own.n) for own in self.groups if own.group is not None]

    def tables(self, model: ModelRecord) -> list[ResultTable]:
        naming = model.naming
        heads = ["", *("All" if group.group is None else group.group for group in self.groups)]
        sizes = [_count(group.n) for group in self.groups]
        rows = [[naming.rows.capitalize(), *sizes], *self._rows(naming)]
        if is_weighted := model.evidence.weighting is not None:
            rows = [row for row in rows if row[0] != _MEDIANS]
        if differences := self._differences():
            heads.append("SMD")
            rows = [[*row, ""][: len(heads)] for row in rows]
        steps: dict[str, list[float]] = {}
        for line in self.table:
            if line.grid:
                steps.setdefault(naming.label(line.column), []).append(line.grid)
        has_levels = any(line.level for line in self.table)
        legend = f"Percentages are of all {naming.rows} in the group. " * has_levels
        if is_weighted:
            legend += (
                f"All is weighted but the numbers of {naming.rows} and of missing cells; a count "
                f"is a weighted share of the {naming.rows}. "
            )
        if steps:
            grids = ", ".join(f"{name} {_span(sizes)}" for name, sizes in steps.items())
            legend += f"Quartiles are rounded to these steps: {grids}. "
        if any(line.mean_grid for line in self.table):
            legend += "Means and standard deviations are rounded to about their last digit. "
        if differences:
            first, second = (own.group for own in self.groups if own.group not in _NO_GROUP)
            legend += f"SMD: the standardised difference, {second} less {first}. "
        if any(_HIDDEN in cell for row in rows for cell in row[1 : 1 + len(self.groups)]):
            legend += _why_suppressed(model)
        by = getattr(model.study, "by", None)
        records = self.figures(model)["table"]
        title = f"Baseline table, by {naming.label(by)}" if by else "Baseline table"
        title += ", weighted" * is_weighted
        return [ResultTable(title, heads, rows, legend.strip(), records=records)]

    def _rows(self, naming: Naming) -> Iterator[list[str]]:
        count, dates = (
            len(self.groups),
            {n.name for n in self.schema.columns if isinstance(n, Number) and n.date},
        )
        differences = self._differences()
        across = [self.table[k : k + count] for k in range(0, len(self.table), count)]
        for column in dict.fromkeys(line.column for line in self.table):
            of_column = [lines for lines in across if lines[0].column == column]
            yield [naming.column(column), *[""] * count]
            last = of_column[-1][0]
            is_joined = last.level == OTHER_LEVEL and last.n is None and last.missing is None
            of_column = of_column[:-1] if is_joined else of_column
            for lines in of_column:
                difference = differences.get((column, level := lines[0].level))
                smd = ["-" if difference is None else f"{difference:z.2f}"] * bool(differences)
                if level is None:
                    means, medians = _number_rows(lines, column in dates)
                    yield from ([*means, *smd], medians)
                else:
                    yield [f"  {level}", *map(_share, (n.n for n in lines), self.groups), *smd]
            if is_joined:
                yield ["  other or missing", *map(_share, self._unnamed(of_column), self.groups)]
            elif any(
                line.missing != 0 and group.n
                for line, group in zip(of_column[0], self.groups, strict=True)
            ):
                yield ["  missing", *map(_share, (n.missing for n in of_column[0]), self.groups)]

    def _unnamed(self, named: list[tuple[Line, ...]]) -> Iterator[int | None]:
        """Yield each group's rows that have none of these levels, where subtraction gives them."""
        for place, group in enumerate(self.groups):
            counts = [lines[place].n for lines in named]
            yield None if group.n is None or None in counts else group.n - sum(filter(None, counts))


def is_checked(model: ModelRecord) -> bool:
    """Tell whether the table was judged on outside rows. A party that is alone has none."""
    return model.training.checked and len(model.training.parties) > 1


def _difference(lines: list[Line], sizes: list[int | None]) -> float | None:
    """Divide the second mean or share less the first by the root of their mean variance.

    That is Austin's (2009) standardised difference. It follows from figures that are shown.
    """
    moments: list[tuple[float, float]] = []
    for line, size in zip(lines, sizes, strict=True):
        if line.level is None and line.mean is not None:
            moments.append((line.mean, (line.sd or 0.0) ** 2))
        elif line.level is not None and line.n is not None and size:
            moments.append((share := line.n / size, share * (1 - share)))
    if len(moments) < 2:
        return None
    gap, variance = moments[1][0] - moments[0][0], (moments[0][1] + moments[1][1]) / 2
    return round(gap / math.sqrt(variance), 4) if variance else None if gap else 0.0


def _why_suppressed(model: ModelRecord) -> str:
    fewest, rows = model.study.min_count, model.naming.rows
    if is_checked(model):
        return (
            f"{_HIDDEN} Suppressed: it may rest on under {fewest} {rows}, or on none, once a party "
            "takes its own off; or one value dominates it; or it would give such a figure away by "
            "subtraction. One rare level or missing cell can so hide a common level."
        )
    return (
        f"{_HIDDEN} Suppressed: it rests on too few {rows} (under {fewest} for a count), or would "
        "give such a figure away by subtraction. One rare level or missing cell can so hide a "
        "common level; merge it, or leave it out with --where."
    )


def _number_rows(lines: tuple[Line, ...], date: bool) -> Iterator[list[str]]:
    size = next((line.sd for line in lines if line.sd is not None), 0.0)
    places = max(2 - math.floor(math.log10(size)), 0) if size else None

    def figure(value: float | None, places: int | None = None) -> str:
        if value is None:
            return _HIDDEN
        if date and abs(value) < 2e6:
            return str(np.datetime64(round(value), "D"))
        if places is None:
            return f"{value:z,.10g}"
        return f"{round(value, places):z,.{max(places, 0)}f}"

    def rounded(value: float, step: float | None) -> str:
        """Write no digit that the rounding can have moved by more than one."""
        if not step:
            return figure(value, places)
        sound = -math.ceil(math.log10(step / 2) - 1e-9)
        return figure(value, sound if places is None else min(sound, places))

    def moments(line: Line) -> str:
        if line.mean is None:
            return _HIDDEN
        sd = line.sd or 0.0
        spread = counted(round(sd), "day") if date else rounded(sd, line.sd_grid)
        return f"{rounded(line.mean, line.mean_grid)} ({spread})"

    yield ["  mean (SD)", *map(moments, lines)]
    medians = (
        _HIDDEN if n.median is None else f"{figure(n.median)} [{figure(n.q1)}; {figure(n.q3)}]"
        for n in lines
    )
    yield [_MEDIANS, *medians]


def _span(steps: list[float]) -> str:
    least, most = min(steps), max(steps)
    return f"{least:g}" if least == most else f"{least:g} to {most:g} by group"


def _count(count: int | None) -> str:
    return _HIDDEN if count is None else f"{count:,}"


def _share(count: int | None, group: Group) -> str:
    return f"{count:,} ({count / group.n:.1%})" if count and group.n else _count(count)
