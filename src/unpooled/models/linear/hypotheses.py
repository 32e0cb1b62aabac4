"""The combinations of coefficients that a regression reports: joint tests and splines' curves."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import SplineCurve, SplinePoint
from unpooled.formula.nodes import Spline, Variable, evaluate
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Number, Schema, Term
from unpooled.stats.inference import Sampling, wald_table
from unpooled.stats.terms import term_columns, term_name

_CURVE_STEPS = 24


class Hypothesis(msgspec.Struct, frozen=True, array_like=True):
    """That some coefficients are all 0, or that those of each set are all alike."""

    sets: list[list[int]]  # of encoded columns
    alike: bool = False

    def contrasts(self, shown: Flags) -> Floats:
        """Return a row for each combination of `shown` columns that it takes to be 0."""
        units = [np.eye(len(shown))[[k for k in columns if shown[k]]] for columns in self.sets]
        rows = np.vstack([np.diff(own, axis=0) if self.alike else own for own in units])
        return rows if self.alike or len(rows) > 1 else rows[:0]  # one column has its own p-value


class SplineGrid(NamedTuple):
    """The values at which a spline's curve is reported, against that at its middle knot."""

    term: str
    column: str
    reference: float
    values: Floats
    contrasts: Floats  # a row for each value, and a column for each encoded one

    def curve(self, estimates: Floats, variances: Floats, sampling: Sampling) -> SplineCurve:
        """Put the curve together from all coefficients, and the variance at each value."""
        table = wald_table(self.contrasts @ estimates, variances, sampling)[:, :4]
        points = (SplinePoint(*row) for row in np.column_stack([self.values, table]).tolist())
        return SplineCurve(self.term, self.column, self.reference, tuple(points))


def hypotheses(study: LinearStudy, schema: Schema) -> dict[str, Hypothesis]:
    """Name the tests of a model: each term of several columns, or the interaction of a subgroup."""
    if not study.intervals:
        return {}
    terms = term_columns(study.parsed_formula, schema)
    if study.within is None:
        return {name: Hypothesis([own]) for name, own in terms.items() if len(own) > 1}
    assert study.parsed_formula is not None
    effects: dict[str, list[int]] = {}
    for place, (_, effect) in subgroup_columns(study, schema).items():
        effects.setdefault(effect, []).append(place)
    name = term_name(reversed(study.parsed_formula.terms[-1]))
    return {name: Hypothesis(list(effects.values()), alike=True)} if effects else {}


def hazard_test_name(term: str | None) -> str:
    """Name the test of proportional hazards of a term, or with None that of all terms."""
    return "proportional hazards" + ("" if term is None else f": {term}")


def subgroup_columns(study: LinearStudy, schema: Schema) -> dict[int, tuple[str, str]]:
    """Map each column that holds an effect within a subgroup to that level and the effect."""
    assert study.parsed_formula is not None
    columns = term_columns(study.parsed_formula, schema)
    wanted, found = columns.get(term_name(study.parsed_formula.terms[-1]), []), {}
    named = {own.name: own.encoded_names() for own in schema.columns}
    for feature, span in schema.spans():
        if span.start in wanted and isinstance(feature, Term):
            group = feature.levels[0]
            level = named[group.name][group.place]
            found[span.start] = level[len(group.name) + 1 :], feature.name[len(level) + 1 :]
    return found


def spline_grids(study: LinearStudy, schema: Schema) -> Iterator[SplineGrid]:
    """Yield the grid of each term that is a spline of one column, and nothing more."""
    if not study.intervals or study.within is not None:
        return
    bases = {
        span.start: own.expression
        for own, span in schema.spans()
        if isinstance(own, Term) and isinstance(own.expression, Spline)
    }
    for name, columns in term_columns(study.parsed_formula, schema).items():
        if not (set(columns) <= bases.keys() and columns):
            continue
        first = bases[columns[0]]
        if not isinstance(first.operand, Variable) or len(first.breaks) < 2:
            continue
        knots = first.breaks[1:]
        values = _values_around(first.breaks, _bounds_of(schema, first.operand.name))
        points = np.append(values, reference := knots[(len(knots) - 1) // 2])
        contrasts = np.zeros((len(points), schema.width))
        for column in columns:
            contrasts[:, column] = evaluate(bases[column], lambda leaf: points)  # noqa: B023
        yield SplineGrid(
            name, first.operand.name, reference, values, contrasts[:-1] - contrasts[-1]
        )


def _values_around(breaks: Sequence[float], bounds: tuple[float, float]) -> Floats:
    """Spread round values over the knots and half a gap beyond, not below 0 unless a knot is."""
    knots = np.array(breaks[1:])
    gaps = [high - low for low, high in itertools.pairwise(breaks)]
    low, high = knots[0] - min(gaps[:2]) / 2, knots[-1] + gaps[-1] / 2
    low = max(low, 0.0) if knots[0] >= 0 else low
    ends = [max(low, min(bounds[0], knots[0])), *knots, min(high, max(bounds[1], knots[-1]))]
    parts = -(-_CURVE_STEPS // (len(ends) - 1))
    inner = [
        np.linspace(a, b, parts + 1)[1:-1].round(1 - math.floor(math.log10(b - a)))
        for a, b in itertools.pairwise(ends)
        if a < b
    ]
    return np.unique([float(f"{value:.12g}") for value in np.concatenate([ends, *inner])])


def _bounds_of(schema: Schema, name: str) -> tuple[float, float]:
    numbers = (own for own in schema.columns if isinstance(own, Number) and own.name == name)
    return next((own.bounds for own in numbers if own.bounds), (-np.inf, np.inf))
