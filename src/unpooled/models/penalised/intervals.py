"""Confidence intervals after summed gradients, from one masked Hessian.

Who sends what: every party adds its loss, gradient and Hessian at the final weights to a masked
sum, and the first party tells everyone the sum and the intervals.

Who learns what: the Hessian over all rows. It is a weighted table of every column against every
other, so it tells far more than a gradient: the entries of a level that one row holds are that row,
and that of a level with two rows can be taken apart. So a guard lets it out only once training has
finished, and only if its party holds no rows or `min_count` rows of every level.

Assumes: parties follow the protocol, and chose this in the plan.
"""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import InputError
from unpooled.evidence import Estimate, Stopped
from unpooled.models.linear.design import Design
from unpooled.models.linear.estimates import MOST_COLUMNS, check_classes, estimates_at
from unpooled.models.linear.likelihood import RowLikelihood
from unpooled.models.linear.messages import column_names, why_no_intervals
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import rare_here, warn_of_rare_columns
from unpooled.models.linear.task import Fit, Optimum, places_of
from unpooled.privacy.guard.advice import refused_hessian, what_would_work
from unpooled.privacy.guard.hessians import hessian_leverage
from unpooled.privacy.releases import Hessian, Release
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.stats.clear_newton import Sums, whitening
from unpooled.stats.contrasts import reference_error
from unpooled.stats.inference import Covariance
from unpooled.stats.links import ProbabilityLink

_COLLINEAR = 1e-13  # an eigenvalue of the Hessian, scaled to a unit diagonal
_LAST_STEP = 0.01  # the most that the finishing step may measure, in squared standard errors
_SEPARATED = (
    " If a column separates the classes, no --privacy gives intervals; `unpooled simulate` on your "
    "own file alone names such a column."
)


class Inference(msgspec.Struct, frozen=True):
    total: Floats | None = None
    estimates: tuple[Estimate, ...] | None = None
    problem: str = ""
    weights: Floats | None = None  # those of the estimates
    unfinished: bool = False


@dataclass
class _NoIntervals(Exception):
    cause: str
    columns: Flags | None = None  # those at fault


def check_intervals(party: Party[LinearStudy], design: Design) -> None:
    """Refuse before training what could not be done after it."""
    schema = design.schema
    check_classes(schema)
    if (unfit := design.task.contrasts.unfit(np.isin(range(schema.width), design.rare))).any():
        raise reference_error(schema, unfit, party.study.min_count)
    if schema.width > MOST_COLUMNS:
        raise InputError(f"--intervals serves at most {MOST_COLUMNS:,} encoded columns. Use fewer.")
    warn_of_rare_columns(party, design, "intervals")


async def find_intervals(
    party: Party[LinearStudy], design: Design, fit: Fit
) -> tuple[Fit, tuple[Estimate, ...] | None]:
    """Return the fit after one Newton step and its intervals, or mark it unconverged."""
    assert fit.weights is not None
    task, weights = design.task, fit.weights[0]
    if party.gate.withholds and not fit.settled:
        remedy = "They will follow once it converges."
        if fit.stopped == "guard":
            remedy = what_would_work(design.mpc_advice, "fewer columns")
            remedy += _SEPARATED if task.study.classifies else ""
        party.listener.warn(
            "There are no intervals. Training is unfinished, so they would not be valid, and the "
            f"guard lets no Hessian out. {remedy}"
        )
        return fit, None

    def answer() -> Release[Floats]:
        if party.gate.withholds and len(rare_here(task)):
            return Hessian(np.zeros(1))
        # Chunk by chunk, so that the model has the same bits in memory and from disk.
        likelihood, chunks = RowLikelihood.of(task), task.rows.in_chunks(len(weights) + 8)
        parts = (replace(likelihood, rows=rows).sums(weights).flatten() for rows in chunks)
        total = sum(parts, Sums.flat_zeros(len(weights)))
        if not party.gate.withholds:
            return Hessian(total)
        # The gradient at these weights has left already, so only the Hessian is new.
        leverage = hessian_leverage(task.rows, likelihood.row_weights(weights)[1])
        return Hessian(total, row_weights=leverage)

    scope = party.next_round()
    total, refused_by = await gather(scope, "hessian", answer, "the Hessian of the loss")
    decided = Inference(problem=refused_hessian(refused_by, design.mpc_advice))
    if total is not None:
        decided = _infer(design, fit, total)
    about = "the Hessian added over all parties, and the confidence intervals"
    inference = await scope.announce("intervals", Inference, decided, about)
    if inference.estimates is None:
        party.listener.warn(f"There are no intervals. {inference.problem}")
    if inference.weights is not None:
        fit = msgspec.structs.replace(fit, weights=inference.weights, settled=True)
    elif inference.unfinished and (fit.refused_by or fit.rounds == task.study.max_rounds):
        stopped: Stopped = "guard" if fit.refused_by else "max_rounds"
        fit = msgspec.structs.replace(fit, stopped=stopped, settled=False)
    return fit, inference.estimates


def _infer(design: Design, fit: Fit, total: Floats) -> Inference:
    assert fit.weights is not None
    task, weights = design.task, fit.weights[0]
    rare, absent = (np.isin(range(len(weights)), places) for places in task.scarce)
    references, free = task.contrasts.references(rare, absent), ~absent
    free[references] = False
    try:
        step, optimum = _last_step(design, weights, Sums.unflatten(total, len(weights)), free, rare)
    except _NoIntervals as fault:
        places = [] if fault.columns is None else np.flatnonzero(fault.columns).tolist()
        names = [*design.schema.encoded_names(), "(intercept)"]
        named = [names[k] for k in places] or column_names(design.schema, fit.diverging)
        said = why_no_intervals(fault.cause, named, task.study)
        unfinished = fault.cause == "unfinished"
        said += " Or lower --tol." * unfinished
        return Inference(total, problem=said, unfinished=unfinished)
    measured = weights + step  # every level has a weight, so the references' go to the intercept
    for levels, reference in zip(task.contrasts.categories, references, strict=True):
        measured[-1] += measured[reference]
        measured[levels.start : levels.stop] -= measured[reference]
    estimates = estimates_at(design, measured, optimum)
    return Inference(total, estimates, weights=(weights + step)[np.newaxis])


def _last_step(
    design: Design, weights: Floats, sums: Sums, free: Flags, rare: Flags
) -> tuple[Floats, Optimum]:
    """Take one Newton step, and check that it ends at the optimum."""
    loss, rows = design.task.objective.loss, design.task.total_rows
    if (freedom := rows - int(free.sum())) < 1:
        raise _NoIntervals("rows")
    if isinstance(loss.link, ProbabilityLink) and sums.loss < 1e-6 * rows:
        raise _NoIntervals("separation")
    sizes = np.sqrt(np.diag(sums.hessian))
    sizes = np.where(sizes > 1e-10 * sizes.max(), sizes, np.inf)
    basis, collinear = whitening(sums.hessian, sizes, free, _COLLINEAR)
    if collinear.any():
        raise _NoIntervals("collinearity", collinear)
    covariance = Covariance(basis, np.eye(basis.shape[1]))
    step = -basis @ (basis.T @ sums.gradient)
    if not loss.has_scale:
        # Towards a separation the Newton steps do not shrink, and the errors explode.
        variances = np.where(design.schema.one_hot(), 1.0, design.task.statistics.variance)
        variances = np.append(variances, 1.0)
        runaway = ~rare & (step**2 * variances > 1e-4) & (covariance.variances() * variances > 25)
        if runaway.any():
            raise _NoIntervals("separation", runaway[:-1])
    decrement = float(-step @ sums.gradient)
    least_loss = max(float(sums.loss) - decrement / 2, 0.0)
    scale = 2 * least_loss / freedom if loss.has_scale else 1.0
    if decrement > _LAST_STEP * max(scale, 1e-12 * float(weights @ weights)):
        raise _NoIntervals("unfinished")
    return step, Optimum(least_loss, covariance, places_of(free))
