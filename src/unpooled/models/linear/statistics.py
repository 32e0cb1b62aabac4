"""Agreement on the statistics by which a linear model scales its columns.

Who sends what: two masked sums. The first holds the number of rows, the class sizes, each encoded
column's count and sum, and how many rows and cells the guard withholds; the second, each column's
spread about the joint mean. A formula's terms add a third, with the rows in which each is not 0.

Who learns what: every party learns those sums. What the guard withholds is in none of the others.

Assumes: parties follow the protocol.
"""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.models.linear.design import Design, PooledStatistics
from unpooled.models.linear.messages import NO_EVENTS
from unpooled.models.linear.objective import ObjectiveOf
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import rare_in_all
from unpooled.models.linear.unscaled import UnscaledRows, drift_warnings
from unpooled.privacy.guard.screening import screen
from unpooled.privacy.releases import ColumnTotals, Release
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.schema.encode import Warn
from unpooled.schema.types import Category, Number, Schema, Term
from unpooled.stats import moments
from unpooled.stats.links import LOG
from unpooled.text import counted, quoted


async def agree_on_statistics(
    party: Party[LinearStudy], table: AgreedTable, objective_of: ObjectiveOf
) -> Design:
    study, schema, warn = party.study, table.schema, party.listener.warn
    local = screen(party.gate, UnscaledRows.of(table, study, warn), schema, study, warn)
    scope, classes, features = party.opening, len(schema.label.classes), local.features
    tables = [features, local.labels[:, np.newaxis]] if study.regresses else [features]
    width = schema.width + study.regresses

    def counts() -> Release[Floats]:
        sums = np.hstack([local.sums, *map(moments.plain_sums, tables[1:])])
        sizes = local.class_sizes(classes)
        withheld = [local.withheld, local.withheld_cells]
        return ColumnTotals(np.concatenate([[len(local.labels)], sizes, sums.ravel(), withheld]))

    about = "the number of rows, the class sizes, and each encoded column's count and sum"
    about += "; how many rows and cells the guard withholds" if party.gate.withholds else ""
    total = await masked_sum(scope, "means", counts, about)
    rows, sizes = round(total[0]), total[1 : 1 + classes]
    count, plain = total[1 + classes : -2].reshape(2, width)
    withheld, withheld_cells = map(round, total[-2:])
    origin = plain / np.maximum(count, 1.0)

    sums = np.hstack(list(map(moments.sums_about, tables, np.split(origin, [schema.width]))))
    spreads = partial(ColumnTotals, sums[1:].ravel())
    total = await masked_sum(scope, "spreads", spreads, "each encoded column's spread")
    joint = moments.moments_from(np.vstack([count, total.reshape(2, width)]), origin)
    label = (joint.mean[-1], joint.variance[-1]) if study.regresses else (0, 1)
    for warning in drift_warnings(local, schema, moments.moments_from(sums, origin), joint):
        warn(warning)

    if study.where and rows < study.min_count:
        raise InputError(f"--where leaves {counted(rows, 'row')} in all, too few. Widen it.")
    if study.regresses and objective_of(study, 1).loss.link is LOG and not label[0]:
        raise InputError(NO_EVENTS)
    nonzero = await _nonzero_terms(party, schema, local)
    schema, used = _without_empty_columns(schema, joint, nonzero, warn)
    local = local.only_columns(used)
    joint = moments.Moments(*(part[used] for part in joint))
    scales = study.standardize and table.form != "LIBSVM"
    if scales:
        moments.refuse_fine_spreads(local.features, joint, schema, local.table.source)
    schema = moments.with_scaling(
        schema, joint, scales and study.centres and table.form != "sparse", scales
    )
    joint = joint._replace(variance=joint.variance * joint.present / rows)
    design = Design.of(
        study, schema, local, PooledStatistics(rows, sizes, joint, label), objective_of
    )
    support = np.where(schema.one_hot(), np.rint(joint.mean * rows), joint.present)
    design = replace(design, support=support, withheld=withheld, withheld_cells=withheld_cells)
    rare = rare_in_all(design, nonzero[used])
    task = replace(design.task, scarce=(rare, np.flatnonzero(support == 0).tolist()))
    return replace(design, task=task, rare=rare)


async def _nonzero_terms(party: Party[LinearStudy], schema: Schema, local: UnscaledRows) -> Floats:
    """Count the pooled rows in which each term of a formula is not 0; other columns get inf."""
    found = np.full(schema.width, np.inf)
    if places := [span.start for feature, span in schema.spans() if isinstance(feature, Term)]:
        counts = [np.count_nonzero(np.nan_to_num(local.features[:, k])) for k in places]
        release, about = ColumnTotals(np.array(counts, float)), "each term's count of nonzero rows"
        found[places] = await masked_sum(party.opening, "terms", lambda: release, about)
    return found


def _without_empty_columns(
    schema: Schema, joint: moments.Moments, nonzero: Floats, warn: Warn
) -> tuple[Schema, list[int]]:
    """Drop the numbers, terms and "(other)" levels that no row holds; list the columns left."""
    features = []
    used: list[int] = []
    for feature, span in schema.spans():
        if isinstance(feature, Number) and not joint.present[span.start]:
            warn(f"No row that takes part has a value in {quoted(feature.name)}; it was left out.")
            continue
        if isinstance(feature, Term) and feature.levels and not nonzero[span.start]:
            continue
        if isinstance(feature, Category) and joint.mean[span.stop - 1] == 0:
            feature = msgspec.structs.replace(feature, other=False)
        features.append(feature)
        used += range(span.start, span.start + feature.width)
    if not features:
        raise InputError("No column has a value in the rows that take part. Use other columns.")
    return msgspec.structs.replace(schema, features=tuple(features)), used
