"""Newton's method as a solver."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unpooled.arrays import Floats
from unpooled.arrays.rows import Rows
from unpooled.errors import InputError
from unpooled.evidence import Evidence
from unpooled.models.linear.base import Conclusion, Solver
from unpooled.models.linear.design import Design
from unpooled.models.linear.estimates import (
    MOST_COLUMNS,
    Inference,
    check_classes,
    check_clusters,
)
from unpooled.models.linear.likelihood import RowLikelihood, TableLikelihood
from unpooled.models.linear.messages import column_names, why_no_intervals
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.rare_columns import warn_of_rare_columns
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.linear.task import Fit, Task
from unpooled.models.regression.newton import newton
from unpooled.models.regression.secure.training import RegressionTraining
from unpooled.privacy.guard.advice import guard_at, what_would_work
from unpooled.privacy.releases import Budget
from unpooled.protocols.party import Party
from unpooled.stats.clear_newton import ClearNewton, Columns


class NewtonSolver(Solver):
    method = "Newton's method on summed gradients and Hessians"
    first_release = "first Hessian, from which rows could be worked out"
    rules_out_dp = True

    def likelihood(self, task: Task) -> TableLikelihood:
        """Return the likelihood that Newton's method is applied to."""
        return RowLikelihood.of(task)

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        return await newton(party, task, self.likelihood(task))

    def train_alone(self, task: Task, rows: Rows) -> Floats:
        return self.newton_alone(replace(task, rows=rows))[0][np.newaxis]

    def newton_alone(self, task: Task) -> tuple[Floats, ClearNewton]:
        """Return the weights and how they were found. Those that the rows leave open stay small."""
        likelihood, rows, objective = self.likelihood(task), task.rows, task.objective
        squares = sum(
            np.square(part.with_ones()).sum(axis=0) for part in rows.in_chunks(2 * rows.width)
        )
        sizes = np.sqrt(np.divide(squares, len(rows)))
        free = np.append(sizes[:-1] > 0, objective.has_intercept)
        columns = Columns(sizes, free, objective.ridges(sizes[np.newaxis])[0])
        steps = ClearNewton(likelihood.sums(None), len(rows), columns, objective.loss.has_scale)
        return steps.minimise(likelihood.sums, likelihood.raised).weights[: len(sizes)], steps

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        return RegressionTraining(settings=settings)

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield (
            f"In masked sums, at most {study.how_often}: the loss, its gradient and its Hessian, a "
            "weighted table of every column against every other. That tells more than gradients "
            "alone."
        )
        if study.sets_levels_aside:
            yield "In the first of those: each level's rows with and without the outcome."
        if study.errors is None:
            yield "In a masked sum: whether any weight is not a whole number."
        if study.errors != "model":
            of = (
                "the clusters' gradients, and their number"
                if study.cluster
                else "the rows' gradients"
            )
            yield f"For robust errors, in one masked sum: the products of {of}."

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.privacy.adds_noise and not study.intervals:
            yield "--privacy dp adds noise to gradients, and serves no --solver newton."

    async def prepare(self, party: Party[LinearStudy], design: Design) -> Design:
        check_classes(design.schema)
        if design.schema.inputs > MOST_COLUMNS:
            raise InputError(
                f"--solver newton serves at most {MOST_COLUMNS:,} encoded columns. Use fewer. "
                "For more, logistic and elastic-net have --solver lbfgs, without intervals."
            )
        warn_of_rare_columns(party, design, "model")
        return design

    async def conclude(self, party: Party[LinearStudy], design: Design, fit: Fit) -> Conclusion:
        optimum, found = fit.optimum, Conclusion(fit, None, fit.diverging, fit.collinear)
        if optimum is None or design.task.total_rows <= len(optimum.free):
            if party.study.intervals:
                party.listener.warn(f"There are no intervals. {_why_not(design, fit)}")
            return found
        assert fit.weights is not None
        check_clusters(optimum.clusters)
        inference = Inference(design, fit.weights[0], optimum, fit.aside)
        evidence = await self.evidence(party, design, fit, inference)
        return found._replace(estimates=inference.estimates(), evidence=evidence)

    async def evidence(
        self, party: Party[LinearStudy], design: Design, fit: Fit, inference: Inference
    ) -> Evidence:
        """Return the tests and curves of a model that has intervals."""
        return Evidence(tests=tuple(inference.tests()), splines=tuple(inference.splines()))


def _why_not(design: Design, fit: Fit) -> str:
    schema, study = design.schema, design.task.study
    if fit.refused_by:
        ways = what_would_work(design.mpc_advice, "fewer columns")
        return f"{guard_at(fit.refused_by)} refused a sum that they need. {ways}"
    if fit.optimum or (fit.collinear and design.task.total_rows <= schema.width):
        return why_no_intervals("rows", [], study)
    if fit.collinear:
        return why_no_intervals("collinearity", column_names(schema, fit.collinear), study)
    if fit.settled:
        return why_no_intervals("separation", column_names(schema, fit.diverging), study)
    return why_no_intervals("unfinished", [], study)


NEWTON = NewtonSolver()
