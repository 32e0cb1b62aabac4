"""A baseline table in which the rows are weighted by the inverse probability of treatment.

Who sends what: beside the sums of the plain table, each party hands in shares of its rows.
Who learns what: the plain table, and a weighted mean, spread or share wherever that one shows its
own. The plain table's check so judges both.
What is assumed: as for `protocols.secure`.
"""

import math
from typing import Any, cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.models.describe.fit import describe
from unpooled.models.describe.options import DescribeStudy
from unpooled.models.describe.table import Description, Line
from unpooled.models.family import FittedModel
from unpooled.models.regression.propensity.weighting import Propensities, WeightedRun
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.functions import sqrt
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import Opening, Rule
from unpooled.mpc.secret import PRODUCT_BITS, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.protocols.waves import side_by_side
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import among
from unpooled.schema.types import Category, Number
from unpooled.stats.numbers import divisors

WEIGHTED_TABLE = Opening(
    "weighted table",
    "For `describe` with `--propensity`, each group's weighted means, spreads and shares.",
    Rule(
        "Opened only where the baseline table shows the plain figure, and rounded so that about "
        "two rows' worth is lost.",
        hides=True,
        rounds=True,
    ),
)
_WIDE_BITS, _ROWS_LOST, _FINEST_STEP = 60, 4, 2.0**-20
_NO_FIGURES = dict.fromkeys(("mean", "sd", "q1", "median", "q3", "grid", "mean_grid", "sd_grid"))

Key = tuple[str, str | None]  # a column, and any level


class WeightedMoments(Program, frozen=True, kw_only=True):
    """Finds each column's weighted mean and spread, in all rows and in each group."""

    centres: list[float]  # a column is taken less this,
    exponents: list[int]  # and in units of 2 to this power
    steps: list[list[float]]  # for each group and column, in those units; 0 if it is hidden
    are_levels: list[bool]

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        names = ("values", "present", "groups", "weights")
        values, present, groups, weights = (concatenate([own[k] for own in inputs]) for k in names)
        steps = np.array(self.steps)
        scaled = [
            values[:, k].scaled(-exponent).rounded() * int(steps[:, k].any())
            for k, exponent in enumerate(self.exponents)
        ]
        centres = np.ldexp(self.centres, np.negative(self.exponents))
        table = (stack(scaled, axis=1) - present * centres).as_factor()
        weights = (groups * weights).as_factor().T
        (totals,) = divisors(weights @ present, least=2.0**-20)
        sums = stack([weights @ table, weights @ (table * table)]).rounded()
        means = (sums * (1 / totals).unbounded).as_factor()
        spreads = sqrt(abs(means[1] - means[0] * means[0]))
        # A level's spread would repeat its share with more digits.
        hidden = np.array([steps == 0, (steps == 0) | self.are_levels])
        squares = engine.constant(np.broadcast_to(steps**2, hidden.shape), PRODUCT_BITS)
        figure = Figure(WEIGHTED_TABLE, stack([means[0], spreads]), None, hidden, squares)
        return Findings.of(figure, np.nan_to_num)


async def describe_weighted(
    party: Party[DescribeStudy], table: AgreedTable, model: Propensities
) -> FittedModel:
    keys, inputs = _inputs(table, model.treatment)
    run, groups = WeightedRun(party, table.local, model), [None, *model.treatment.levels]

    async def weigh(plain: Description | None) -> Floats:
        program = _program(plain, keys, groups, party.study)
        about = "secret shares of each row's cells"
        opened = await run.securely(
            program, inputs, np.ndarray, about, np.arange(table.local.n_rows)
        )
        return cast(Floats, opened)

    has_ranges = all(own.bounds for own in table.schema.columns if isinstance(own, Number))
    if party.name in party.online or not has_ranges:
        fitted = await describe(party, table)
        opened = await weigh(cast(Description, fitted.predictor))
    else:  # it hands in for both before it waits, so that one trip is enough
        parts: dict[str, Any] = {"plain": describe(party, table), "weighted": weigh(None)}
        fitted, opened = (await side_by_side(parts)).values()
    plain = cast(Description, fitted.predictor)
    program, sizes = (
        _program(plain, keys, groups, party.study),
        {g.group: g.n for g in plain.groups},
    )

    def weighted(line: Line) -> Line:
        key, changes = (line.column, line.level), dict[str, Any](_NO_FIGURES)
        changes["n"] = None if line.level is not None and line.n else line.n
        if key in keys and line.group in groups:
            group, column = groups.index(line.group), keys.index(key)
            if step := program.steps[group][column]:
                figures = np.ldexp([*opened[:, group, column], step], program.exponents[column])
                changes |= _figures(line, figures, program.centres[column], sizes[line.group] or 0)
        return msgspec.structs.replace(line, **changes)

    predictor = msgspec.structs.replace(plain, table=tuple(map(weighted, plain.table)))
    return run.with_balance(fitted._replace(predictor=predictor))


def _figures(line: Line, figures: Floats, centre: float, size: int) -> dict[str, Any]:
    """Return a line's weighted figures. A level's count is its share of the group's rows."""
    mean, sd, step = figures.tolist()
    if line.level is not None:
        return {"n": round(mean * size)}
    places = 1 - math.floor(math.log10(step))
    moments = {"mean": round(centre + mean, places), "sd": round(sd, places)}
    return moments | dict.fromkeys(("mean_grid", "sd_grid"), float(f"{step:.3g}"))


def _inputs(table: AgreedTable, treatment: Category) -> tuple[list[Key], dict[str, Input]]:
    """Return each number and level, and this party's rows of them and of the groups."""
    cells = ordinal(table.local.table, table.schema, lambda text: None)
    columns: dict[Key, Floats] = {}
    for own, values in zip(table.schema.columns, cells.T, strict=True):
        if among([treatment.name], own.name):
            groups = np.column_stack([values >= 0, values == 0, values == 1])
        elif isinstance(own, Number):
            columns[own.name, None] = values
        else:
            columns |= {
                (own.name, level): 1.0 * (values == k) for k, level in enumerate(own.levels)
            }
    rows = np.array(list(columns.values())).reshape(len(columns), len(cells)).T
    return list(columns), {
        "values": Input(np.nan_to_num(rows), _WIDE_BITS),
        "present": Input(1.0 * ~np.isnan(rows), 0),
        "groups": Input(1.0 * groups, 0),
    }


def _program(
    plain: Description | None, keys: list[Key], groups: list[str | None], study: DescribeStudy
) -> WeightedMoments:
    """Scale each column by the plain table, and hide what that hides. Only the engine needs it."""
    lines = {(own.column, own.level, own.group): own for own in plain.table} if plain else {}
    sizes = {own.group: own.n for own in plain.groups} if plain else {}
    centres, exponents, steps = [], [], np.zeros((len(groups), len(keys)))
    for place, key in enumerate(keys):
        found = [lines.get((*key, group)) for group in groups]
        first = next((line for line in found if line and line.mean is not None), None)
        centres.append(first.mean or 0.0 if first else 0.0)
        exponents.append(math.frexp(first.sd or centres[-1] or 1.0)[1] if first else 0)
        for row, line in enumerate(found):
            if line and line.n and (line.mean is not None or line.level is not None):
                rows = line.n if line.level is None else sizes[line.group]
                step = _ROWS_LOST / rows if study.checks_disclosure and rows else _FINEST_STEP
                steps[row, place] = step if rows else 0.0
    are_levels = [level is not None for _, level in keys]
    return WeightedMoments(
        centres=centres, exponents=exponents, steps=steps.tolist(), are_levels=are_levels
    )
