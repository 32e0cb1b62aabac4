"""The intervals that follow from Newton's last round. Nothing here is sent."""

import numpy as np

from unpooled.evidence import Estimate
from unpooled.models.linear.advice import column_names, cures
from unpooled.models.linear.design import Design
from unpooled.models.linear.inference import (
    check_clusters,
    cluster_freedom,
    estimate_table,
    in_original_units,
)
from unpooled.models.linear.task import Fit
from unpooled.models.penalised.intervals import why_none
from unpooled.schema.encode import Warn
from unpooled.text import listed


def newton_intervals(design: Design, fit: Fit, warn: Warn) -> tuple[Estimate, ...] | None:
    task, schema, optimum = design.task, design.schema, fit.optimum
    if optimum is None or (freedom := task.total_rows - len(optimum.free)) < 1:
        warn(f"There are no intervals. {_problem(design, fit)}")
        return None
    assert fit.weights is not None
    check_clusters(optimum.clusters)
    free, loss = np.array(optimum.free), task.objective.loss
    covariance = optimum.covariance[np.ix_(free, free)]
    by_student = loss.has_dispersion and task.study.errors == "model"
    covariance = covariance * (2 * optimum.loss / freedom if by_student else 1.0)
    values, errors = in_original_units(schema, free, fit.weights[0, free], covariance)

    rare, absent, aside = (np.isin(range(schema.width + 1), k) for k in (*task.scarce, fit.aside))
    hidden, references = rare | aside, {}
    if task.objective.absorbs_means:
        references = task.contrasts.names(schema, hidden, absent)
        stands_for_few = hidden[task.contrasts.references(hidden, absent)].any()
        hidden[-1] = stands_for_few or hidden[:-1].all()
    shown, degrees = ~hidden[free], freedom if by_student else cluster_freedom(optimum.clusters)
    return estimate_table(
        schema, free[shown], references, values[shown], errors[shown], degrees, loss.ratio
    )


def _problem(design: Design, fit: Fit) -> str:
    study = design.task.study
    if fit.refused_by:
        return (
            f"The guard at {listed(fit.refused_by, quote=False)} refused a sum that they need. "
            + cures(design.mpc_cure, "fewer columns")
        )
    if design.task.total_rows <= design.schema.width and (fit.optimum or fit.collinear):
        return why_none("rows", [], study)
    if fit.collinear:
        return why_none("collinearity", column_names(design.schema, fit.collinear), study)
    if fit.settled and fit.optimum is None:
        return why_none("separation", column_names(design.schema, fit.diverging), study)
    return why_none("rows" if fit.optimum else "unfinished", [], study)
