"""The partial likelihood on secret shares, within the range of the fixed point."""

from typing import NamedTuple

from unpooled.models.linear.secure.likelihood import Evaluation, SecureLikelihood
from unpooled.models.linear.secure.problem import Problem
from unpooled.models.survival.openings import HAZARD_RANGE
from unpooled.models.survival.partial_likelihood import Events, PartialLikelihood, PartialLoss
from unpooled.models.survival.risk_sets import RiskSets
from unpooled.mpc import functions
from unpooled.mpc.arithmetic import exponential
from unpooled.mpc.exit import decide
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.sorting import running_maximum
from unpooled.stats.newton import Curve

_PLAIN_SCORE = 8  # up to this size, the hazards of all rows can share one unit
_STRATUM_STEP_BITS = 40  # sets each stratum's scores above all of the one before
# A row that has not yet entered leaves a ten-millionth of its hazard in a risk set. So that may be
# no smaller than this share of the largest hazard that has passed through it.
_LEAST_AFTER_ENTRIES = 2.0**-14


class Evaluated(NamedTuple):
    found: PartialLikelihood
    origins: Secret | int  # from which the scores in each row's risk set were measured


class SecurePartialLikelihood(SecureLikelihood):
    least = -64.0
    latest: Evaluated

    def __init__(self, problem: Problem, sets: RiskSets, log_unit: Secret | int) -> None:
        """Set up the events. `log_unit` is the log of what the rows' weights were divided by."""
        super().__init__(problem, PartialLoss())
        self._sets, self._is_wide = sets, False
        signs = problem.extras.get("signs", 1)
        self.events = Events.of(sets, problem.targets, problem.sample_weights, signs)
        self._constant = self.events.counts.sum() * log_unit

    def at(self, table: Secret, variables: Secret) -> Evaluation:
        sets, origins = self._in_range(scores := self.scores(table, variables))
        found = PartialLikelihood(sets, self.events, table, scores - origins)
        if self._is_wide and "signs" in self.problem.extras:
            found.at_risk.unbounded.checked(_LEAST_AFTER_ENTRIES, 1e12)
        self.latest = Evaluated(found, origins)
        curve = Curve(found.loss + self._constant, found.gradient, found.hessian)
        return Evaluation(curve, found.residuals, found.score_residuals)

    def _in_range(self, scores: Secret) -> tuple[RiskSets, Secret | int]:
        """Return risk sets, and origins from which the scores' exponentials fit the fixed point.

        Once a score has been large, each is measured from about the largest in its risk set, as in
        a running log-sum-exp. That more than doubles the turns of a step, so it waits until then.
        """
        sets = self._sets
        if not self._is_wide:
            far = stack([_PLAIN_SCORE - scores, _PLAIN_SCORE + scores]).roughly_negative()
            self._is_wide = bool(decide(HAZARD_RANGE, far.sum() > 0))
        if not self._is_wide:
            return sets, 0
        floors = functions.cumsum(1 - sets.same_stratum).scaled(_STRATUM_STEP_BITS)
        origins = sets.at_end_of_tie(running_maximum(scores.rounded(0) + floors) - floors)
        falls = origins[:-1] - origins[1:]
        # Most factors are exp(0), whose small error would otherwise grow from row to row.
        factors = exponential(concatenate([0 * origins[:1], falls])).value
        return sets.discounted((factors * (2 - factors[:1])).rounded()), origins
