"""Agreement on the statistics that scale the columns, under differential privacy.

Who sends what: one masked sum, of noisy class sizes and a noisy count, sum and spread of each
number within its bounds.

Who learns what: every party learns that sum.

Assumes: each party adds the full noise itself, so its guarantee rests on no other party.
"""

import math

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.design import Design, PooledStatistics
from unpooled.models.linear.objective import ObjectiveOf
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.privacy.releases import ColumnTotals, Cost, Release
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.schema.types import Number
from unpooled.stats.moments import Moments, with_scaling
from unpooled.text import counted

_SHARE = 0.10  # of the budget
_GRID = 1024.0


async def agree_on_noisy_statistics(
    party: Party[LinearStudy], table: AgreedTable, objective_of: ObjectiveOf
) -> Design:
    study, schema, warn = party.study, table.schema, party.listener.warn
    local, classes = UnscaledRows.of(table, study, warn), len(schema.label.classes)
    if classes and (unnamed := int((local.labels < 0).sum())):
        warn(
            f"{local.table.source}: left out {counted(unnamed, 'row')} whose class was too "
            "rare to name under noise. To keep them, declare the classes with --levels."
        )
        local = local.keep(local.labels >= 0)
    numbers = {span.start: f.bounds for f, span in schema.spans() if isinstance(f, Number)}
    places, label = list(numbers), [schema.label.bounds] if study.regresses else []
    ranges = np.array([*numbers.values(), *label]).reshape(-1, 2)
    cost = Cost("means and spreads", _GRID * math.sqrt(1 + 3 * len(ranges)), _SHARE)

    def add_up() -> Release[Floats]:
        sizes = local.class_sizes(classes) if classes else np.array([len(local.labels)])
        return ColumnTotals(np.append(_GRID * sizes, local.grid_sums(places, ranges, _GRID)), cost)

    about = "noisy class sizes, and a noisy count, sum and spread of each numeric column"
    total = await masked_sum(party.opening, "moments", add_up, about) / _GRID
    noise = party.joint_noise(cost) / _GRID
    sizes = np.maximum(total[: classes or 1], max(noise, 1.0))
    count, plain, squares = total[classes or 1 :].reshape(3, -1)
    count = np.clip(count, max(noise, 1.0), sizes.sum())
    mean = (plain / count).clip(-1, 1)
    # A spread too small to measure is taken to be as large as the noise: that errs towards calm.
    variance = np.maximum((squares / count + 1) / 2 - mean**2, 2 * noise / count).clip(max=1.0)
    middle, half = ranges.mean(axis=1), np.ptp(ranges, 1) / 2
    mean, variance = middle + half * mean, half**2 * variance

    joint = Moments(np.ones(schema.width), np.zeros(schema.width), np.zeros(schema.width))
    for feature, span in schema.spans():
        if not isinstance(feature, Number):
            length = 1.0 if table.row_length is None else 0.75 * table.row_length
            joint.variance[span] = length**2 / feature.width
    joint.mean[places], joint.variance[places] = mean[: len(places)], variance[: len(places)]
    if places:
        schema = with_scaling(schema, joint, study.standardize, study.standardize)
    label_moments = (mean[-1], variance[-1]) if study.regresses else (0.0, 1.0)
    rows = round(float(sizes.sum()))
    pooled = PooledStatistics(rows, sizes[:classes], joint, label_moments)
    return Design.of(study, schema, local, pooled, objective_of)
