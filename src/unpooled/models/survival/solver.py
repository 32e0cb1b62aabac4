"""Cox regression over masked sums, in which each party has risk sets of its own.

Who sends what: beside Newton's method, each party adds its number of events to a masked sum. For
the test of proportional hazards it adds, once, a gradient and Hessians that are weighted by time.

Who learns what: every party learns the number of events, and the first party those sums.

Assumes: as for `regression.newton`. A guard judges the last sums as it does a Hessian.
"""

from collections.abc import Iterator
from typing import cast

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import InputError
from unpooled.evidence import Evidence, HypothesisTest
from unpooled.models.linear.design import Design
from unpooled.models.linear.estimates import Inference
from unpooled.models.linear.hypotheses import hazard_test_name
from unpooled.models.linear.messages import few_events
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit, Task
from unpooled.models.regression.solver import NewtonSolver
from unpooled.models.survival.likelihood import LocalPartialLikelihood
from unpooled.models.survival.options import CoxStudy
from unpooled.models.survival.partial_likelihood import Trend
from unpooled.models.survival.proportional_hazards import tested_columns
from unpooled.privacy.guard.hessians import hessian_leverage
from unpooled.privacy.releases import Budget, ColumnTotals, NewtonTerms, Release
from unpooled.protocols.masked_sum import gather, masked_sum
from unpooled.protocols.party import Party
from unpooled.stats.inference import Covariance, chi_squared_test, wald_statistic
from unpooled.stats.terms import term_columns


class CoxSolver(NewtonSolver):
    def likelihood(self, task: Task) -> LocalPartialLikelihood:
        return LocalPartialLikelihood(task.rows, task.extras)

    async def train(self, party: Party[LinearStudy], task: Task, budget: Budget | None) -> Fit:
        here = ColumnTotals(task.rows.targets.sum(axis=1))
        total = await masked_sum(party.opening, "events", lambda: here, "the number of events")
        if (events := round(total[0])) < party.study.min_count:
            raise InputError(few_events(party.study))
        return msgspec.structs.replace(await super().train(party, task, budget), events=events)

    def releases(self, study: LinearStudy) -> Iterator[str]:
        yield from super().releases(study)
        if study.intervals:
            yield (
                "For the test of proportional hazards, in one masked sum: a gradient and Hessians "
                "in which each event counts by how late it is."
            )

    async def evidence(
        self, party: Party[LinearStudy], design: Design, fit: Fit, inference: Inference
    ) -> Evidence:
        found, study = await super().evidence(party, design, fit, inference), party.study
        if not cast(CoxStudy, study).tests_hazards:
            return found
        assert fit.weights is not None and fit.optimum is not None and isinstance(study, CoxStudy)
        weights, aside = fit.weights[0], np.isin(range(design.schema.width), fit.aside)
        likelihood = self.likelihood(design.task)
        likelihood = likelihood.without(aside) if aside.any() else likelihood

        def answer() -> Release[Floats]:
            if not party.gate.withholds:
                return NewtonTerms(likelihood.trend_sums(weights))
            by_row = likelihood.trend_row_weights(weights)
            leverages = [hessian_leverage(likelihood.rows, own) for own in by_row[1:]]
            judged = design.task.among_all(np.vstack([by_row, *leverages]))
            return NewtonTerms(likelihood.trend_sums(weights), row_weights=judged)

        about = "a gradient and Hessians by time, for the test of proportional hazards"
        total, _ = await gather(party.next_round(), "trend", answer, about)
        if total is not None:  # at the first party, which tells the others with the summary
            fitted = np.isin(range(design.schema.width), fit.optimum.free)
            tests = _hazard_tests(design, total, fitted, ~inference.shown[:-1] & fitted)
            found = msgspec.structs.replace(found, tests=(*(found.tests or ()), *tests))
        if not study.opens_baseline:
            return found
        covariance = Covariance(*fit.optimum.covariance)
        baseline = likelihood.baseline(weights, covariance, study.times, study.errors == "robust")
        return msgspec.structs.replace(found, baseline=baseline)


def _hazard_tests(
    design: Design, total: Floats, fitted: Flags, hidden: Flags
) -> Iterator[HypothesisTest]:
    study, width, square = design.task.study, len(fitted), np.ix_(fitted, fitted)
    *parts, (weight, squares) = np.split(total, np.cumsum([width**2, width, width**2, width**2]))
    model, cross, hessian = (parts[k].reshape(width, width)[square] for k in (0, 2, 3))
    sizes = np.sqrt(np.outer(np.diag(model), np.diag(model))).clip(min=1e-300)
    inverse = np.linalg.pinv(model / sizes, 1e-14, hermitian=True) / sizes
    score, covariance = Trend(parts[1][fitted], cross, hessian).score(0 * parts[1][fitted], inverse)
    covariance = covariance * (squares / weight if study.errors == "robust" else 1)
    terms = term_columns(study.parsed_formula, design.schema)
    tested = tested_columns([*terms.values()], fitted, hidden, np.zeros(width, bool))
    for name, columns in zip([None, *terms], tested, strict=True):
        if (own := columns[fitted]).any():
            statistic = wald_statistic(score[own], covariance[np.ix_(own, own)])
            if statistic is not None:
                yield chi_squared_test(hazard_test_name(name), statistic, int(own.sum()))
