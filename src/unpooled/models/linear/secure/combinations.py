"""Joint tests and the errors of splines' curves, worked out on the secret covariance."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.linear.hypotheses import Hypothesis
from unpooled.models.linear.openings import CURVE_ERRORS, TEST_STATISTICS, TESTS_MADE
from unpooled.models.linear.secure.problem import Problem, Solution
from unpooled.models.linear.secure.results import Statistic, Units, in_true_units
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.arithmetic import largest, nearest
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import Floating
from unpooled.mpc.quadratic import QuadraticForm, normalised, quadratic_form
from unpooled.mpc.secret import Secret, stack
from unpooled.stats.inference import STATISTIC_DIGITS, Covariance

_BAND_DIGITS, _ALL_DIGITS = 8, 24  # binary ones, of a variance on a curve


class SecretTest(NamedTuple):
    place: int | None  # among the model's hypotheses or terms; None for all terms together
    df: int
    form: QuadraticForm


def opened_tests(tests: Sequence[SecretTest], unit: Floating, is_checked: bool) -> Findings:
    """Declare the statistics, each times `unit`, but for those whose covariance is singular."""
    if not tests:
        return Findings.public([])
    values = Floating.joined([test.form.value for test in tests]).times(unit)
    hidden = decide(TESTS_MADE, stack([test.form.is_singular for test in tests]))
    digits = STATISTIC_DIGITS if is_checked else _ALL_DIGITS

    def statistics(opened: Floats) -> list[Statistic]:
        pairs = zip(tests, opened.tolist(), hidden, strict=True)
        return [Statistic(test.place, test.df, value) for test, value, lost in pairs if not lost]

    return Findings.of(Figure(TEST_STATISTICS, values, digits, hidden), statistics)


class Combinations:
    """Linear combinations of a model's shown coefficients, with their covariance."""

    def __init__(
        self, settings: Settings, problem: Problem, solution: Solution, units: Units
    ) -> None:
        assert solution.covariance is not None
        self._settings, self._problem, self._solution = settings, problem, solution
        self._units, self._covariance = units, solution.covariance
        self._shown = units.hiding.shown(problem.used)

    def findings(self) -> dict[str, Findings]:
        return {"tests": self._tests(), "bands": self._bands()}

    def _tests(self) -> Findings:
        tests = [
            SecretTest(place, len(contrasts), self._wald(hypothesis, contrasts))
            for place, hypothesis in enumerate(self._settings.hypotheses)
            if len(contrasts := hypothesis.contrasts(self._shown))
        ]
        if not tests:
            return Findings.public([])
        one, score = Floating.plain(self._problem.zeros() + 1), self._units.score
        variance = self._in_true_units(one)
        inverse = Floating((1 / variance.mantissa).unbounded, -variance.exponent)
        return opened_tests(tests, inverse.times(score.times(score)), bool(self._settings.check))

    def _wald(self, hypothesis: Hypothesis, contrasts: Floats) -> QuadraticForm:
        estimates, factor, _ = self._combined(contrasts, in_own_units=hypothesis.alike)
        factor, exponent = normalised(factor)
        form = quadratic_form(estimates, (factor @ self._covariance.middle) @ factor.T)
        return form._replace(value=form.value.shifted(-2 * exponent))

    def _bands(self) -> Findings:
        """Declare the variances along each spline of which no column is hidden."""
        figures, digits = {}, _BAND_DIGITS if self._settings.check else _ALL_DIGITS
        for place, contrasts in enumerate(self._settings.splines):
            if not contrasts[:, ~self._shown].any():
                _, factor, unit = self._combined(contrasts, in_own_units=True)
                factor, exponent = normalised(factor)
                variances = Covariance(factor, self._covariance.middle).variances()
                values = self._in_true_units(Floating(variances, 2 * (exponent + unit)))
                figures[str(place)] = Figure(CURVE_ERRORS, values, digits, hidden=False)

        def bands(opened: Mapping[str, Floats]) -> dict[int, Floats]:
            return {int(place): np.abs(values) for place, values in opened.items()}

        return Findings(figures, bands)

    def _combined(
        self, contrasts: Floats, in_own_units: bool
    ) -> tuple[Secret, Secret, Secret | int]:
        """Return the combinations of the weights and of their covariance's factor.

        Unless the columns are taken `in_own_units`, they are standardised. The last result is the
        exponent of a power of two that the first two lack.
        """
        columns = np.flatnonzero(contrasts.any(axis=0))
        rows = (np.cumsum(self._problem.used) - 1)[columns]
        # Only the leader's numbers count in a constant, so machines need not agree on them.
        matrix, exponent = self._problem.engine.constant(contrasts[:, columns]), None
        if in_own_units:
            per_unit = self._units.hiding.moments.inverse_units.at(columns)
            exponent = nearest(largest(per_unit.exponent))
            matrix = matrix * per_unit.shifted(-exponent).fixed(1)
        matrix, weights, factor = (
            matrix.as_factor(),
            self._solution.weights,
            self._covariance.factor,
        )
        return matrix @ weights[rows], matrix @ factor[rows], 0 if exponent is None else exponent

    def _in_true_units(self, variances: Floating) -> Floating:
        return in_true_units(variances, self._settings, self._problem, self._solution, self._units)
