"""Newton's method over masked sums.

Who sends what: in each round the first party proposes weights, and every party answers with its
loss, gradient and Hessian in a masked sum. The first may add each level's number of events. For
robust errors a last sum holds the products of the rows' or the clusters' gradients.
With weights and no choice of errors, a sum before all that counts the parties that hold a weight
which is not a whole number.

Who learns what: every party learns each round's weights and sums. A Hessian tells far more than a
gradient; see `intervals.py`.

Assumes: parties follow the protocol. The guard judges the rows' weights in each Hessian as it does
those in a gradient, and lets none out from a party that holds a rare level.
"""

from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import Stopped
from unpooled.listener import Progress
from unpooled.models.linear.extras import has_fractions
from unpooled.models.linear.likelihood import (
    Curve,
    Likelihood,
    RowLikelihood,
    symmetric,
    with_ones,
)
from unpooled.models.linear.newton_steps import NewtonSteps
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import rare_here
from unpooled.models.linear.task import Fit, Optimum, Task
from unpooled.privacy.guard.leverage import weighted_leverage
from unpooled.privacy.releases import ColumnTotals, NewtonTerms, Release
from unpooled.protocols.masked_sum import Gathered, gather, masked_sum
from unpooled.protocols.party import Party
from unpooled.schema.party_table import PartyTable
from unpooled.stats.base import SmoothLoss
from unpooled.stats.contrasts import ASIDE_SCORE


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """The first party's word between rounds."""

    total: Floats | None = None  # of the round just ended
    objective: float | None = None
    aside: tuple[int, ...] = ()  # the levels whose rows weigh nothing from now on
    weights: Floats | None = None  # None: start from the labels
    fit: Fit | None = None


def likelihood_of(task: Task) -> RowLikelihood:
    loss = task.objective.loss
    assert isinstance(loss, SmoothLoss)
    return RowLikelihood(task.rows, loss, task.statistics.label_mean)


async def settle_errors(party: Party[LinearStudy], table: PartyTable) -> LinearStudy:
    """Choose robust errors unless every party's weights are whole numbers, which count rows."""
    here = ColumnTotals(np.array([has_fractions(table.weights)], float))
    about = "whether any weight is not a whole number"
    (parties,) = await masked_sum(party.opening, "fractional-weights", lambda: here, about)
    return msgspec.structs.replace(party.study, errors="robust" if parties > 0.5 else "model")


async def newton(party: Party[LinearStudy], task: Task, whole: Likelihood) -> Fit:
    leader, step, likelihood = _Leader(task), Step(), whole
    for number, scope in party.rounds():
        counts = step.weights is None and leader.looks_at_levels
        answer = partial(_answer, task, likelihood, step.weights, counts, party.gate.withholds)
        about = "the loss, its gradient and its Hessian" + (", and events" if counts else "")
        gathered = await gather(scope, "newton", answer, about)
        decided = leader.decide(gathered, number) if party.leads else None
        step = await scope.announce("step", Step, decided, f"the sums of {about}, and new weights")
        if step.total is not None:
            party.report(Progress(number, step.objective, None))
        if step.aside and step.weights is None:
            likelihood = whole.without(np.isin(np.arange(task.rows.features.shape[1]), step.aside))
        if (fit := step.fit) is not None:
            robust = fit.optimum is not None and task.study.errors == "robust"
            return await _sandwich(party, task, likelihood, fit) if robust else fit
    raise AssertionError("the rounds have no end")


def _answer(
    task: Task, likelihood: Likelihood, weights: Floats | None, counts: bool, guarded: bool
) -> Release[Floats]:
    if guarded and len(rare_here(task)):
        return NewtonTerms(np.zeros(1))
    rows, total = likelihood.rows, likelihood.curve(weights).flatten()
    outcomes = likelihood.outcomes() if counts else np.empty((0, len(rows)))
    if counts:
        total = np.append(total, rows.weighted_sum(outcomes, True))
    if not guarded:
        return NewtonTerms(total)
    row_weights = likelihood.row_weights(weights)

    def tables() -> Iterator[Floats]:
        start = 0
        for part in rows.in_chunks(2 * rows.width + 8):
            curvatures = row_weights[1, start : (start := start + len(part))]
            yield with_ones(part) * np.sqrt(curvatures.clip(min=0))[:, np.newaxis]

    leverage = np.concatenate(list(weighted_leverage(tables)))
    judged = task.among_all(np.vstack([row_weights, outcomes, leverage]))
    return NewtonTerms(total, row_weights=judged)


class _Leader:
    def __init__(self, task: Task) -> None:
        self._task, self._size = task, len(task.statistics.mean) + 1
        self._levels = task.contrasts.levels(self._size)
        self._rare, self._absent = (np.isin(np.arange(self._size), own) for own in task.scarce)
        self._signs = np.zeros(self._size)  # of the infinite weights of the levels set aside
        self._steps: NewtonSteps | None = None
        self._measures = not task.study.alpha and task.objective.absorbs_means
        sets_aside = task.study.sets_levels_aside and not task.study.alpha
        self.looks_at_levels = sets_aside and bool(self._levels.any())

    def decide(self, gathered: Gathered, rounds: int) -> Step:
        (total, refused_by), study, steps = gathered, self._task.study, self._steps
        if total is None:
            return self._ending(None, rounds - 1, refused_by)
        curve = Curve.unflatten(total, self._size)
        if steps is not None:
            steps.observe(curve, 0.0 if study.intervals else study.tol)
        elif self.looks_at_levels and self._sets_aside(total[-2 * self._size :]):
            return Step(total=total, aside=_places(self._signs != 0))
        elif self._measures and (unfit := self._task.contrasts.unfit(self._hidden)).any():
            fit = Fit(weights=None, rounds=rounds, stopped="max_rounds", unfit=_places(unfit))
            return Step(total=total, fit=fit)
        else:
            steps = self._steps = self._start(curve)
        if (steps.finished and study.tol) or rounds >= study.max_rounds:
            return self._ending(total, rounds, ())
        return Step(total=total, objective=steps.objective, weights=steps.proposal)

    @property
    def _hidden(self) -> Flags:
        return np.asarray(self._rare | self._task.contrasts.with_nested(self._signs != 0))

    def _sets_aside(self, counts: Floats) -> bool:
        events, others = counts.reshape(2, -1)
        signs = np.where(events < 0.5, -1.0, (others < 0.5) * float(self._task.study.classifies))
        found = self._task.contrasts.aside(signs != 0, self._absent) & (self._signs == 0)
        self._signs[found] = signs[found]
        return bool(found.any())

    def _start(self, curve: Curve) -> NewtonSteps:
        task, (mean, variance) = (
            self._task,
            (self._task.statistics.mean, self._task.statistics.variance),
        )
        self._free = ~self._absent & ~task.contrasts.with_nested(self._signs != 0)
        self._free[-1] = task.objective.has_intercept
        if self._measures:
            self._free[task.contrasts.references(self._hidden, self._absent)] = False
        sizes = np.append(np.sqrt(variance + mean**2), 1.0)
        ridges = task.objective.ridges(sizes[np.newaxis])[0]
        rare = self._rare & (not task.study.alpha)
        dispersion = task.objective.loss.has_dispersion
        return NewtonSteps(curve, task.total_rows, sizes, self._free, rare, ridges, dispersion)

    def _ending(self, total: Floats | None, rounds: int, refused_by: tuple[str, ...]) -> Step:
        steps, study = self._steps, self._task.study
        if steps is None:
            return Step(fit=Fit(weights=None, rounds=0, stopped="guard", refused_by=refused_by))
        stopped: Stopped = "guard" if refused_by else "max_rounds"
        weights = steps.proposal if steps.objective is None else steps.weights
        optimum = None
        if study.intervals and steps.converged and not steps.collinear.any():
            optimum = Optimum(steps.loss, steps.inverse_hessian, _places(self._free))
        fit = Fit(
            weights=(weights + ASIDE_SCORE * self._signs)[np.newaxis],
            rounds=rounds,
            stopped="converged" if steps.finished and study.tol else stopped,
            objective=steps.objective,
            refused_by=refused_by,
            settled=steps.finished,
            diverging=_places(steps.diverging[:-1]),
            collinear=_places(steps.collinear[:-1]),
            aside=_places(self._signs != 0),
            optimum=optimum,
        )
        return Step(total=total, objective=steps.objective, fit=fit)


async def _sandwich(party: Party[LinearStudy], task: Task, likelihood: Likelihood, fit: Fit) -> Fit:
    """Huber's and White's covariance, or with clusters Liang's and Zeger's."""
    assert fit.weights is not None and fit.optimum is not None
    weights, clusters = fit.weights[0], task.extras.get("cluster")

    def answer() -> Release[Floats]:
        parts = partial(likelihood.score_residuals, weights)
        if clusters is not None:
            sums = likelihood.cluster_sums(weights, owners := np.unique_inverse(clusters)[1])
            parts = partial(iter, [sums])
        meat = sum((part.T @ part for part in parts()), np.zeros((len(weights),) * 2))
        total = np.append(meat[np.triu_indices(len(meat))], 0 if clusters is None else len(sums))
        if not party.gate.withholds:
            return NewtonTerms(total)
        first = likelihood.row_weights(weights)[0]
        leverage = np.concatenate(list(weighted_leverage(parts)))
        if clusters is None:
            return NewtonTerms(total, row_weights=np.vstack([first**2, leverage]))
        paired = first * np.bincount(owners, first)[owners]
        return NewtonTerms(total, row_weights=np.vstack([paired, leverage[owners]]))

    scope, about = party.next_round(), "the products of the gradients, for robust errors"
    total, refused_by = await gather(scope, "meat", answer, about)
    decided = msgspec.structs.replace(fit, optimum=None, refused_by=refused_by)
    if total is not None:
        bread = fit.optimum.covariance
        optimum = msgspec.structs.replace(
            fit.optimum,
            covariance=bread @ symmetric(total, len(bread)) @ bread,
            clusters=None if clusters is None else round(total[-1]),
        )
        decided = msgspec.structs.replace(fit, optimum=optimum)
    step = await scope.announce("step", Step, Step(total=total, fit=decided), f"the sum of {about}")
    assert step.fit is not None
    return step.fit


def _places(columns: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(columns).tolist())
