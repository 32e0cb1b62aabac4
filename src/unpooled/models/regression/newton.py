"""Newton's method over masked sums.

Who sends what: in each round the first party proposes weights, and every party answers with its
loss, gradient and Hessian in a masked sum. The first may add each level's number of events. For
robust errors a last sum holds the products of the rows' or the clusters' gradients.

Who learns what: every party learns each round's weights and sums. A Hessian tells far more than a
gradient; see `penalised/intervals.py`.

Assumes: parties follow the protocol. The guard judges the rows' weights in each Hessian as it does
those in a gradient, and lets none out from a party that holds a rare level.
"""

from functools import partial

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import Stopped
from unpooled.listener import Progress
from unpooled.models.linear.likelihood import TableLikelihood
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import rare_here
from unpooled.models.linear.task import Fit, Optimum, Task, places_of
from unpooled.privacy.guard.hessians import hessian_leverage, weights_in_products
from unpooled.privacy.releases import NewtonTerms, Release
from unpooled.protocols.masked_sum import Gathered, gather
from unpooled.protocols.party import Party
from unpooled.stats.base import DispersedLikelihood
from unpooled.stats.clear_newton import ClearNewton, Columns, Sums, symmetric
from unpooled.stats.contrasts import ASIDE_SCORE


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """What the first party announces between rounds."""

    total: Floats | None = None  # of the round just ended
    objective: float | None = None
    aside: tuple[int, ...] = ()  # the levels whose rows weigh nothing from now on
    weights: Floats | None = None  # with any further parameter last; None: start from the labels
    fit: Fit | None = None


async def newton(party: Party[LinearStudy], task: Task, whole: TableLikelihood) -> Fit:
    leader, step, likelihood = _Leader(task, whole), Step(), whole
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
        if step.fit is not None:
            break
    assert step.fit is not None
    if step.fit.optimum is None or task.study.errors != "robust":
        return step.fit

    assert step.weights is not None
    answer = partial(_products, task, likelihood, step.weights, party.gate.withholds)
    scope, about = party.next_round(), "the products of the gradients, for robust errors"
    gathered = await gather(scope, "meat", answer, about)
    decided = leader.with_sandwich(step.fit, gathered) if party.leads else None
    step = await scope.announce("step", Step, decided, f"the sum of {about}")
    assert step.fit is not None
    return step.fit


def _answer(
    task: Task, likelihood: TableLikelihood, weights: Floats | None, counts: bool, guarded: bool
) -> Release[Floats]:
    if guarded and len(rare_here(task)):
        return NewtonTerms(np.zeros(1))
    rows, total = likelihood.rows, likelihood.sums(weights).flatten()
    outcomes = likelihood.outcomes() if counts else np.empty((0, len(rows)))
    if counts:
        total = np.append(total, rows.weighted_sum(outcomes, True))
    if not guarded:
        return NewtonTerms(total)
    row_weights = likelihood.row_weights(weights)
    judged = np.vstack([row_weights, outcomes, hessian_leverage(rows, row_weights[1])])
    return NewtonTerms(total, row_weights=task.among_all(judged))


def _products(
    task: Task, likelihood: TableLikelihood, weights: Floats, guarded: bool
) -> Release[Floats]:
    """Add up the products of the score residuals of each row or cluster, and count the clusters."""
    residuals, clusters, count = partial(likelihood.score_residuals, weights), None, 0
    if "cluster" in task.extras:
        clusters = np.unique_inverse(task.extras["cluster"])[1]
        sums = likelihood.sum_by_cluster(weights, clusters)
        residuals, count = partial(iter, [sums]), len(sums)
    meat = sum((part.T @ part for part in residuals()), np.zeros((len(weights),) * 2))
    total = np.append(meat[np.triu_indices(len(meat))], count)
    if not guarded:
        return NewtonTerms(total)
    slopes = likelihood.row_weights(weights)[0]
    return NewtonTerms(total, row_weights=weights_in_products(slopes, residuals, clusters))


class _Leader:
    """The first party's decisions."""

    def __init__(self, task: Task, likelihood: TableLikelihood) -> None:
        self._raised = likelihood.raised
        self._task, self._size = task, len(task.statistics.mean) + 1
        self._unknowns = self._size + task.objective.loss.has_parameter
        self._rare, self._absent = (np.isin(range(self._size), places) for places in task.scarce)
        self._signs = np.zeros(self._size)  # of the infinite weights of the levels set aside
        self._newton: ClearNewton | None = None
        self._has_references = not task.study.alpha and task.objective.absorbs_means
        sets_aside = task.study.sets_levels_aside and not task.study.alpha
        self.looks_at_levels = sets_aside and bool(task.contrasts.levels(self._size).any())

    def decide(self, gathered: Gathered, rounds: int) -> Step:
        (total, refused_by), study, newton = gathered, self._task.study, self._newton
        if total is None:
            return self._ending(None, rounds - 1, refused_by)
        sums = Sums.unflatten(total, self._unknowns)
        if newton is not None:
            newton.take(sums, self._raised)
        elif self.looks_at_levels and self._sets_aside(total[-2 * self._size :]):
            return Step(total=total, aside=places_of(self._signs != 0))
        elif self._has_references and (unfit := self._task.contrasts.unfit(self._hidden)).any():
            fit = Fit(weights=None, rounds=rounds, stopped="max_rounds", unfit=places_of(unfit))
            return Step(total=total, fit=fit)
        else:
            newton = self._newton = self._start(sums)
        if (newton.finished and study.tol) or rounds >= study.max_rounds:
            return self._ending(total, rounds, ())
        return Step(total=total, objective=newton.mean_objective, weights=newton.next_weights)

    def with_sandwich(self, fit: Fit, gathered: Gathered) -> Step:
        """Replace the model's own covariance by the robust one."""
        (total, refused_by), optimum = gathered, fit.optimum
        if total is None:
            return Step(fit=msgspec.structs.replace(fit, optimum=None, refused_by=refused_by))
        assert self._newton is not None and optimum is not None
        covariance = self._newton.weights_covariance(symmetric(total, self._unknowns))
        clusters = round(total[-1]) if "cluster" in self._task.extras else None
        optimum = Optimum(optimum.loss, tuple(covariance), optimum.free, clusters)
        return Step(total=total, fit=msgspec.structs.replace(fit, optimum=optimum))

    @property
    def _hidden(self) -> Flags:
        return np.asarray(self._rare | self._task.contrasts.with_nested(self._signs != 0))

    def _sets_aside(self, counts: Floats) -> bool:
        """Note the levels in which the outcome never varies, and say whether any is new."""
        events, others = counts.reshape(2, -1)
        signs = np.where(events < 0.5, -1.0, (others < 0.5) * float(self._task.study.classifies))
        found = self._task.contrasts.aside(signs != 0, self._absent) & (self._signs == 0)
        self._signs[found] = signs[found]
        return bool(found.any())

    def _start(self, first: Sums) -> ClearNewton:
        task, study = self._task, self._task.study
        self._free = ~self._absent & ~task.contrasts.with_nested(self._signs != 0)
        self._free[-1] = task.objective.has_intercept
        if self._has_references:
            self._free[task.contrasts.references(self._hidden, self._absent)] = False
        sizes = np.append(np.sqrt(task.statistics.variance + task.statistics.mean**2), 1.0)
        ridges = task.objective.ridges(sizes[np.newaxis])[0]
        columns = Columns(sizes, self._free, ridges, self._rare & (not study.alpha))
        tol = 0.0 if study.intervals else study.tol
        return ClearNewton(first, task.total_rows, columns, task.objective.loss.has_scale, tol)

    def _ending(self, total: Floats | None, rounds: int, refused_by: tuple[str, ...]) -> Step:
        newton, study, loss = self._newton, self._task.study, self._task.objective.loss
        if newton is None:
            return Step(fit=Fit(weights=None, rounds=0, stopped="guard", refused_by=refused_by))
        stopped: Stopped = "guard" if refused_by else "max_rounds"
        weights, optimum, dispersion = newton.weights, None, None
        if study.intervals and newton.converged and not newton.collinear.any():
            covariance = tuple(newton.weights_covariance())
            optimum = Optimum(newton.loss, covariance, places_of(self._free))
        if isinstance(loss, DispersedLikelihood):
            dispersion = float(loss.at(weights[-1], self._task.statistics.label_mean).dispersion)
        weights[: self._size] += ASIDE_SCORE * self._signs
        fit = Fit(
            weights=weights[np.newaxis, : self._size],
            rounds=rounds,
            stopped="converged" if newton.finished and study.tol else stopped,
            objective=newton.mean_objective,
            refused_by=refused_by,
            settled=newton.finished,
            diverging=places_of(newton.diverging[:-1]),
            collinear=places_of(newton.collinear[:-1]),
            aside=places_of(self._signs != 0),
            optimum=optimum,
            dispersion=dispersion,
        )
        return Step(total=total, objective=newton.mean_objective, weights=weights, fit=fit)
