"""The solvers that need only gradients."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.models.linear.base import Conclusion, Solver
from unpooled.models.linear.design import Design
from unpooled.models.linear.family import LinearFamily
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.linear.sums import summarise
from unpooled.models.linear.task import Fit, Task
from unpooled.models.penalised.intervals import check_intervals, find_intervals
from unpooled.models.penalised.lbfgs import Descents
from unpooled.models.penalised.noisy_gradients import noisy_gradients
from unpooled.models.penalised.secure.training import PenalisedTraining
from unpooled.models.penalised.separation import separating
from unpooled.models.penalised.summed_gradients import summed_gradients
from unpooled.privacy.dp.gate import NoiseGate
from unpooled.privacy.releases import Budget, ColumnTotals
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.protocols.validation import VALIDATION_SHARE
from unpooled.study.base import USUAL_TOL

_MOST_STEPS = 500


class SummedGradients(Solver):
    method = "summed gradients with L-BFGS"

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        return await summed_gradients(party, task)

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        objective = task.objective
        descents = Descents(objective, task.statistics, task.study.tol or USUAL_TOL)
        for _ in range(_MOST_STEPS):
            weights = descents.proposal
            summary, _ = summarise(objective, rows, weights, descents.widths)
            descents.observe(weights, objective.unflatten(summary.flatten() / len(rows)))
            if descents.converged:
                break
        return descents.best

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        return PenalisedTraining(settings=settings)

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield f"In masked sums, at most {study.how_often}: the loss and its gradient."
        if study.weights:
            yield "In a masked sum: the total of the weights."
        if study.intervals:
            yield (
                "For --intervals, in one masked sum: the Hessian, a weighted table of every column "
                "against every other. It tells more than all the gradients."
            )

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.offset or study.errors == "robust":
            yield "--offset, --errors and --cluster need --solver newton."
        if study.weights and study.intervals:
            yield "With --intervals, --weights needs --solver newton."
        if study.intervals and not study.intercept:
            yield "--intervals needs a model with an intercept. Leave out --no-intercept."

    async def prepare(self, party: Party[LinearStudy], design: Design) -> Design:
        if party.study.intervals:
            check_intervals(party, design)
        if not party.study.weights:
            return design
        # The sums are divided by the number of rows, so the weights must have a mean of 1.
        task, rows = design.task, design.task.rows
        here = ColumnTotals(task.extras["weights"].sum(keepdims=True))
        (total,) = await masked_sum(
            party.opening, "weights", lambda: here, "the total of the weights"
        )
        assert rows.sample_weights is not None
        rows = replace(rows, sample_weights=rows.sample_weights * (task.total_rows / total))
        return replace(design, task=replace(task, rows=rows))

    async def conclude(self, party: Party[LinearStudy], design: Design, fit: Fit) -> Conclusion:
        estimates = None
        if party.study.intervals:
            fit, estimates = await find_intervals(party, design, fit)
        return Conclusion(fit, estimates, separating(design, fit))


class NoisyGradients(SummedGradients):
    """What takes the place of summed gradients under `dp`."""

    method = "clipped, noisy summed gradients"

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        """Train on noisy gradients. With no `budget`, spend all that validation does not need."""
        assert isinstance(party.gate, NoiseGate)
        rest = party.gate.unspent - (VALIDATION_SHARE if party.study.holdout else 0.0)
        return await noisy_gradients(party, task, budget or Budget("gradients", rest))

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield f"Clipped gradients with noise, {study.how_often}."

    def defaults(self, study: LinearStudy) -> dict[str, Any]:
        return {"max_rounds": 60}


LBFGS, NOISY_GRADIENTS = SummedGradients(), NoisyGradients()


class PenalisedFamily(LinearFamily):
    """A linear model that can be trained by summed gradients."""

    solvers: Mapping[str, Solver] = MappingProxyType({"lbfgs": LBFGS})

    def solver(self, study: LinearStudy) -> Solver:
        chosen = super().solver(study)
        return NOISY_GRADIENTS if chosen is LBFGS and study.privacy.adds_noise else chosen
