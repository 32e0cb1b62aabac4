"""What follows from a secret Cox model besides its estimates: a test, and its baseline survival."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.evidence import CurvePoint
from unpooled.models.linear.secure.combinations import SecretTest, opened_tests
from unpooled.models.linear.secure.newton import SecureNewton
from unpooled.models.linear.secure.problem import Problem, Solution
from unpooled.models.linear.secure.results import Units, in_true_units, origins_of
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.survival.partial_likelihood import Trend, baseline_hazard
from unpooled.models.survival.points import curve_figures, opened_points
from unpooled.models.survival.proportional_hazards import weight_sums
from unpooled.models.survival.secure_likelihood import SecurePartialLikelihood
from unpooled.models.survival.timeline import sums_up_to
from unpooled.mpc.arithmetic import exponential
from unpooled.mpc.exit import Findings
from unpooled.mpc.floating import Floating
from unpooled.mpc.matrices import inner
from unpooled.mpc.quadratic import normalised, quadratic_form
from unpooled.mpc.secret import Secret, stack
from unpooled.privacy.disclosure.curves import FollowUp
from unpooled.stats.inference import Covariance

_LARGEST_VARIANCE_BITS = 20


class SecretFit(NamedTuple):
    settings: Settings
    problem: Problem
    solution: Solution
    units: Units
    newton: SecureNewton
    likelihood: SecurePartialLikelihood

    @property
    def is_sampled(self) -> bool:
        """Whether the rows have weights that do not count them."""
        return self.settings.errors == "robust" and self.units.costs.weight is not None

    def hazard_tests(self, clock: Secret, tested: list[Flags]) -> Findings:
        """Declare the tests of proportional hazards: of all terms together, and then of each."""
        problem, found = self.problem, self.likelihood.latest.found
        trend = found.trend(normalised(clock)[0].scaled(math.ceil(problem.row_bits / 2)))
        score, covariance = Trend(*(problem.averaged(part).rounded() for part in trend)).score(
            problem.averaged(found.gradient), self.newton.trial.inverse.matrix
        )
        back = self.newton.unwhitening().as_factor()
        score, covariance = back @ score, (back @ covariance) @ back.T
        tests = []
        for place, columns in enumerate(tested, -1):
            if len(own := np.flatnonzero(columns[problem.used])):
                form = quadratic_form(score[own], covariance[np.ix_(own, own)])
                tests.append(SecretTest(None if place < 0 else place, len(own), form))
        unit = Floating.plain(problem.zeros() + 1).shifted(self.units.costs.exponent)
        if self.is_sampled:
            weight, squares = weight_sums(self.likelihood.events)
            unit = Floating.plain((weight / squares).unbounded)
        return opened_tests(tests, unit.shifted(problem.row_bits), bool(self.settings.check))

    def baseline(self, follow_up: FollowUp, times: Floats, shown: Flags) -> Findings:
        """Declare the survival of a row that has the opened means and the reference levels."""
        if not shown.any():
            return Findings.public([])
        problem, hiding, (found, origins) = self.problem, self.units.hiding, self.likelihood.latest
        row = origins_of(hiding, hiding.moments.rounded_means())[: self.settings.width]
        row = (row * ~hiding.averaged)[problem.used].reshape(1, -1) @ self.newton.whitening
        factors = exponential(inner(row, self.newton.trial.variables).reshape(1, 1) - origins).value
        terms = found.breslow(factors, self.is_sampled).unbounded.rounded()
        sums = sums_up_to(problem.extras["times"][:, 0], terms, times)
        assert self.solution.covariance is not None
        factor, middle = self.solution.covariance
        whitened = Covariance(self.newton.unwhitening().T @ factor, middle)
        hazards, own, of_weights = baseline_hazard(sums, row, whitened)
        own_unit = 0 if self.is_sampled else self.units.costs.exponent
        parts = [
            Floating.plain(own).shifted(-own_unit),
            in_true_units(Floating.plain(of_weights), *self[:4]),
        ]
        total = stack([part.fixed(_LARGEST_VARIANCE_BITS) for part in parts]).sum(axis=0)
        figures = curve_figures(follow_up, times, shown, hazards, Floating.plain(total), True)

        def points(opened: Mapping[str, Floats]) -> list[CurvePoint]:
            return list(opened_points(times, opened, 0))

        return Findings(figures, points)
