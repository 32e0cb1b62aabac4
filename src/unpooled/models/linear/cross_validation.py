"""Choosing alpha by cross-validation.

Who sends what: the size of each fold in a masked sum; then, for every alpha and fold, a whole
training on the other folds and the held-out loss or errors.

Who learns what: all that each of those trainings tells. The folds share the joint encoding.

Assumes: the guard judges all these releases together. It may run out, so a guarded study first
trains the model for its first alpha, and falls back on that.
"""

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.errors import InputError
from unpooled.evidence import Search
from unpooled.models.linear.base import Solver
from unpooled.models.linear.design import Design
from unpooled.models.linear.objective import goes_by_loss
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit, Task
from unpooled.privacy.guard.advice import guard_at, what_would_work
from unpooled.privacy.releases import Budget, ColumnTotals, HeldOutTotals, Release
from unpooled.protocols.masked_sum import gather, masked_sum
from unpooled.protocols.party import Party
from unpooled.protocols.sampling import choose_folds
from unpooled.protocols.scope import Scope
from unpooled.protocols.score_bins import score_bins
from unpooled.protocols.validation import MOST_LOSS, Measured, measure
from unpooled.schema.encode import Warn
from unpooled.schema.types import Schema
from unpooled.stats.base import Loss
from unpooled.stats.cross_validation import CrossValidation, is_beaten
from unpooled.stats.links import IDENTITY
from unpooled.stats.scoring import binned_metrics
from unpooled.text import counted, listed

_SEARCH_SHARES = (0.25, 0.1)  # of a dp budget: all folds' gradients, and all folds' counts
_GRID = 2.0**20
_COSTS = ("brier", "rmse")  # the metrics of which less is better


async def train(
    party: Party[LinearStudy], solver: Solver, task: Task, budget: Budget | None = None
) -> Fit:
    """Train once, with a fresh history of rounds."""
    party.history = []
    return await solver.train(party, task, budget)


async def search_and_train(
    party: Party[LinearStudy], solver: Solver, design: Design
) -> tuple[Fit, Search]:
    study, task = party.study, design.task
    check_metric(study, design.schema)
    metric = search_metric(study, task.objective.loss)
    alphas = study.alphas or (study.alpha,)
    first = await train(party, solver, task) if party.gate.withholds else None
    history = party.history
    scores: list[float] = []
    refused_by = first.refused_by if first else ()
    if not refused_by:
        scores, refused_by = await _cross_validate(party, solver, design, alphas)
    if not refused_by:
        best = alphas[int(is_beaten(np.round(scores, 12)).argmin())]
        fit = (
            first
            if first and best == study.alpha
            else await train(party, solver, task.with_alpha(best))
        )
        if fit.stopped != "guard":
            party.history = history if fit is first else party.history
            search = Search(best, metric, alphas, tuple(scores))
            warn_of_ties(search, party.listener.warn)
            return fit, search
        refused_by = fit.refused_by
    assert first is not None
    party.history = history
    party.listener.warn(
        f"{guard_at(refused_by)} cannot afford --cv, whose every fold and "
        f"alpha is one more training on the same rows. This model has the first alpha, "
        f"{study.alpha:g}. {what_would_work(design.mpc_advice, 'fewer folds or alphas')}"
    )
    return first, Search(study.alpha, metric, alphas, tuple(scores))


def search_metric(study: LinearStudy, loss: Loss) -> str:
    """Name the metric by which --cv chooses alpha.

    The default is not accuracy: with a rare class, every alpha predicts the common one.
    """
    if goes_by_loss(study, loss):
        return f"neg_{loss.name}"
    return f"neg_{study.metric}" if study.metric in _COSTS else study.metric or "r2"


def check_metric(study: LinearStudy, schema: Schema) -> None:
    if study.metric == "auc" and len(schema.label.classes) > 2:
        raise InputError("--metric auc needs two classes. Use another, or pass --positive.")


def warn_of_ties(search: Search, warn: Warn) -> None:
    if search.tied:
        warn(
            f"--cv found a tie: alpha {search.alpha:g}, which this model has, scored no better "
            f"than {listed((f'{alpha:g}' for alpha in search.tied), quote=False)}. To "
            "tell them apart, try alphas that differ more."
        )


async def _cross_validate(
    party: Party[LinearStudy], solver: Solver, design: Design, alphas: tuple[float, ...]
) -> tuple[list[float], tuple[str, ...]]:
    """Return each alpha's mean score over the folds, or the parties whose guards refused."""
    task, count = design.task, party.study.cv or 0
    scope = party.next_round()
    folds = choose_folds(scope, len(task.rows)).astype(np.min_scalar_type(count))
    sizes = await _fold_sizes(scope, task, folds, count)
    budgets: list[Budget | None] = [None, None]
    if party.study.privacy.adds_noise:
        purposes = zip(("fold gradients", "fold counts"), _SEARCH_SHARES, strict=True)
        budgets = [Budget(purpose, share, count * len(alphas)) for purpose, share in purposes]
    validation = CrossValidation(folds, count)
    for size, (training, held_out) in zip(sizes, validation.splits(), strict=True):
        part, held = task.part(training, task.total_rows - round(size)), task.rows.take(held_out)
        scores = []
        for alpha in alphas:
            fit = await train(party, solver, part.with_alpha(alpha), budgets[0])
            if fit.weights is None or fit.stopped == "guard":
                return [], fit.refused_by
            scope = party.next_round("fold")
            score, refused_by = await _score(scope, design, held, fit.weights, size, budgets[1])
            if refused_by:
                return [], refused_by
            scores.append(score)
        validation.record(scores)
    return validation.mean_scores().tolist(), ()


async def _score(
    scope: Scope, design: Design, held: Rows, weights: Floats, rows: float, budget: Budget | None
) -> tuple[float, tuple[str, ...]]:
    """Return the score on every party's `held` rows, and the parties whose guards refused."""
    task = design.task
    if goes_by_loss(task.study, task.objective.loss):
        measured = await _measure_loss(scope, task, held, weights, rows, budget)
        return -(measured.metrics.get("loss") or 0.0), measured.refused_by
    scored, binning = task.scored(held, weights), design.binning(weights)
    measured = await measure(scope, binning, scored, budget)
    metrics, name = measured.metrics, task.study.metric or "r2"
    if name == "auc" and not measured.refused_by:
        bins = await score_bins(scope, binning, scored, scored.scores[:, :0], None)
        metrics = binned_metrics(bins, IDENTITY, 1)
    return (metrics.get(name) or 0.0) * (-1 if name in _COSTS else 1), measured.refused_by


async def _fold_sizes(scope: Scope, task: Task, folds: Indices, count: int) -> Floats:
    if task.study.privacy.adds_noise:
        return np.full(count, task.total_rows / count)

    def local_sizes() -> Release[Floats]:
        return ColumnTotals(np.bincount(folds, minlength=count).astype(np.float64))

    sizes = await masked_sum(scope, "folds", local_sizes, "the number of rows in each fold")
    if sizes.min() < task.study.min_count:
        raise InputError(
            f"--cv {count} leaves a fold with under {counted(task.study.min_count, 'row')}. "
            "Use fewer folds."
        )
    return sizes


async def _measure_loss(
    scope: Scope, task: Task, held: Rows, weights: Floats, rows: float, budget: Budget | None
) -> Measured:
    """Return the class-weighted mean loss over all parties' `held` rows, `rows` in all."""
    unit = MOST_LOSS * task.heaviest_class / _GRID if budget else 1.0

    def add_up() -> Release[Floats]:
        total = np.zeros(1)
        for part in held.in_chunks(held.width + 8 * len(weights)):
            with np.errstate(all="ignore"):
                losses = task.objective.terms(part, weights).exact.sum(axis=0) / unit
            total += (np.trunc(np.fmin(losses, _GRID).clip(min=0)) if budget else losses).sum()
        return HeldOutTotals(total, cost=budget and budget.cost(_GRID), rows=len(held))

    total, refused_by = await gather(scope, "tallies", add_up, "the loss on held-out rows")
    decided = Measured(refused_by=refused_by)
    if total is not None:
        decided = Measured(round(rows), {"loss": float(total[0]) * unit / max(rows, 1.0)})
    return await scope.announce("metrics", Measured, decided, "the metrics on held-out rows")
