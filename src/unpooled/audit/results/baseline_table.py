"""A baseline table less the attacker's own rows, and one such table less another.

What is left are the counts and sums of the others' rows in each group. Margins fill in suppressed
counts, and so can a mean's digits: times the right count it is a sum of cells with few decimals.
Where a group, or the difference of two, holds one or two of the others, its sums are their cells.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from typing import Any, cast

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.audit.attempt import Allowance
from unpooled.audit.results.claims import Claim, Found, Statement, Truth, Who, cell_of
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Cells, Sites, filled
from unpooled.models.describe.options import DescribeStudy
from unpooled.models.describe.table import Description, Line
from unpooled.schema.types import MISSING_LEVEL
from unpooled.text import listed

_FILLED = "(filled)"  # stands for a level, in a column of numbers
_CHANCE = 0.05  # the most that a wrong count may have of fitting a mean's digits


@dataclass(frozen=True)
class Portion:
    """What is known of one column in some of the others' rows. NaN stands for not known."""

    analysis: str
    who: Who
    size: float
    counts: dict[str, float]  # by level
    sums: Floats  # of a number's cells, and of their squares
    errors: Floats  # the most by which those can be off

    def less(self, other: "Portion") -> "Portion":
        def who(truth: Truth) -> Flags:
            inside = truth[other.analysis].people[other.who(truth)]
            return self.who(truth) & ~np.isin(truth[self.analysis].people, inside)

        counts = {k: n - other.counts.get(k, math.nan) for k, n in self.counts.items()}
        sums, errors = self.sums - other.sums, self.errors + other.errors
        return Portion(self.analysis, who, self.size - other.size, counts, sums, errors)


def from_table_cells(seen: Seen, allowance: Allowance) -> Found:
    for column, portions in _portions(seen).items():
        total, *groups = portions.values()
        rest = reduce(Portion.less, [own for own in groups if not np.isnan(own.sums[0])], total)
        for portion in (total, *groups, rest):
            yield from _cells(seen, column, portion)


def from_table_counts(seen: Seen, allowance: Allowance) -> Found:
    outside = listed([site.party for site in seen.own.each], quote=False)
    for number, (column, portions) in enumerate(_portions(seen).items()):
        for group, portion in portions.items():
            ours = _in_group(seen, seen.own, group)
            among = f"rows outside {outside}" + ("" if group is None else f" in the group {group}")
            if not number and 0 < portion.size < seen.few:
                blind = round(ours.sum() * seen.outsiders / max(len(ours), 1))
                yield Statement(among, round(portion.size), blind, _counter(portion, column, None))
            for level, count in portion.counts.items():
                if 0 < count < seen.few:
                    held = _holds(seen.own.cells(column), level)[ours]
                    share = held.sum() / max(len(held), 1)
                    blind = round(share * np.nan_to_num(portion.size))
                    true = _counter(portion, column, level)
                    yield Statement(f"{among} whose {column} is {level}", round(count), blind, true)


def from_table_differences(every: Sequence[Seen], allowance: Allowance) -> Found:
    tables = [(seen, _portions(seen)) for seen in every]
    for (seen, larger), (other, smaller) in permutations(tables, 2):
        for column in larger.keys() & smaller.keys():
            groups = larger[column].keys() & smaller[column].keys()
            same_groups = _grouping(seen) == _grouping(other)
            for group in groups if same_groups else groups & {None}:
                difference = larger[column][group].less(smaller[column][group])
                if not any(n < 0 or n > difference.size for n in difference.counts.values()):
                    yield from _cells(seen, column, difference)


def _cells(seen: Seen, column: str, portion: Portion) -> Iterator[Claim]:
    """Claim the cells of a portion of one or two rows, or of one or two that fill a number."""
    columns = {line.column for line in cast(Description, seen.model.predictor).table}
    whole = frozenset(columns if portion.size == 1 else ())
    values: list[Any] = []
    if portion.size in (1, 2):
        for level, count in portion.counts.items():
            values += [level] * (round(count) if level != _FILLED and count in (1, 2) else 0)
    if (count := portion.counts.get(_FILLED, 0)) in (1, 2):
        scale, (mean, square) = seen.scale(column), portion.sums / count
        error, square_error = portion.errors / count
        doubt = square_error + 2 * abs(mean) * error + error**2
        least, most = np.sqrt(np.maximum(square - mean**2 + np.array([-doubt, doubt]), 0))
        if error + (count - 1) * (most - least) / 2 <= scale.margin:
            gaps = [0.0] if count == 1 else [-(least + most) / 2, (least + most) / 2]
            values += [mean + gap for gap in gaps]
    for value in values:
        yield Claim(seen.name, portion.who, [cell_of(seen, column, value)], whole)


def _portions(seen: Seen) -> dict[str, dict[str | None, Portion]]:
    """Take the attacker's rows out of a table, by column and group. All rows come first."""
    if not isinstance(table := seen.model.predictor, Description):
        return {}
    names = [group.group for group in table.groups]
    ours = np.array([_in_group(seen, seen.own, name) for name in names])
    sizes = np.array([group.n for group in table.groups], np.float64) - ours.sum(axis=1)
    found = {}
    for column in dict.fromkeys(line.column for line in table.table):
        lines = [line for line in table.table if line.column == column]
        cells, first = seen.own.cells(column), lines[: len(names)]
        levels = [line.level or _FILLED for line in lines[:: len(names)]] + [MISSING_LEVEL]
        shown = np.array([line.n for line in lines] + [line.missing for line in first], np.float64)
        own = np.array([(ours & _holds(cells, level)).sum(axis=1) for level in levels])
        counts = _by_margins(np.vstack([sizes, shown.reshape(own.shape) - own]))
        for place, line in enumerate(first):
            if line.mean is not None and np.isnan(counts[1, place]):
                counts[1, place] = _by_digits(seen, line, counts[0, place], own[0, place])
        counts = _by_margins(counts)
        found[column] = {
            name: Portion(
                seen.name,
                _group_of(seen, name),
                counts[0, place],
                dict(zip(levels, counts[1:, place].tolist(), strict=True)),
                *_sums(first[place], counts[1, place], cells[ours[place]]),
            )
            for place, name in enumerate(names)
        }
    return found


def _by_margins(counts: Floats) -> Floats:
    """Fill in each count that the margins fix. The first row and column are those of the totals."""
    low, high = np.nan_to_num(counts), np.where(np.isnan(counts), np.nanmax(counts), counts)
    sides = [(low, high)]
    if counts.shape[1] > 1 and (np.isnan(counts[0]).any() or counts[0, 1:].sum() == counts[0, 0]):
        sides.append((low.T, high.T))  # the groups that are listed hold every row
    for _ in range(counts.size):
        before = (high - low).sum()
        for least, most in sides:
            lows, highs = least[1:].sum(axis=0), most[1:].sum(axis=0)
            least[0], most[0] = np.maximum(least[0], lows), np.minimum(most[0], highs)
            raised, lowered = least[0] - highs + most[1:], most[0] - lows + least[1:]
            least[1:], most[1:] = np.maximum(least[1:], raised), np.minimum(most[1:], lowered)
        if (high - low).sum() == before or (low > high).any():
            break
    return np.where(np.isnan(counts) & (low == high), low, counts)


def _by_digits(seen: Seen, line: Line, size: float, own: int) -> float:
    """Return how many of the others fill a number, if few do not and only one count fits."""
    step, error = seen.scale(line.column).step, _rounding(line)
    if np.isnan(size) or not step or line.mean is None:
        return math.nan
    counts = own + np.arange(max(size - seen.few + 1, 0), size + 1)
    sums = line.mean * counts / step
    fitting = counts[np.abs(sums - np.rint(sums)) <= counts * error / step]
    is_telling = 2 * counts.max() * error / step < _CHANCE
    return float(fitting[0] - own) if is_telling and len(fitting) == 1 else math.nan


def _sums(line: Line, outsiders: float, own: Cells) -> tuple[Floats, Floats]:
    if line.mean is None:
        return np.full(2, np.nan), np.full(2, np.nan)
    error = _rounding(line)
    ours, mean, sd = filled(own), line.mean, math.nan if line.sd is None else line.sd
    count = outsiders + len(ours)
    sums = np.array(
        [count * mean - ours.sum(), (count - 1) * sd**2 + count * mean**2 - ours @ ours]
    )
    return sums, count * error * np.array([1, 2 * (sd + abs(mean) + error)])


def _rounding(line: Line) -> float:
    """Return the most by which a line's mean and spread were rounded."""
    if line.mean_grid:  # to a step, and then to a decimal that is no coarser
        step = max(line.mean_grid, line.sd_grid or 0.0)
        return (step + 10.0 ** math.floor(math.log10(step))) / 2
    step = max(1e-5 * (line.sd or 0.0), 1e-9 * abs(line.mean or 0.0), 1e-28)
    return 0.55 * 10.0 ** math.floor(math.log10(step))


def _grouping(seen: Seen) -> str | None:
    return cast(DescribeStudy, seen.model.study).by


def _in_group(seen: Seen, sites: Sites, group: str | None) -> Flags:
    if group is None:
        return np.ones(len(sites), bool)
    return np.asarray(sites.cells(cast(str, _grouping(seen))) == group)


def _group_of(seen: Seen, group: str | None) -> Who:
    return lambda truth: _in_group(seen, truth[seen.name], group)


def _holds(cells: Cells, level: str) -> Flags:
    if cells.dtype == object:
        return np.asarray(cells == level)
    return np.asarray(np.isnan(cells) == (level == MISSING_LEVEL))


def _counter(portion: Portion, column: str, level: str | None) -> Any:
    def count(truth: Truth) -> int:
        holds = level is None or _holds(truth[portion.analysis].cells(column), level)
        return int((portion.who(truth) & holds).sum())

    return count
