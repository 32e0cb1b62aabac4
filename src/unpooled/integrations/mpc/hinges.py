"""svm, svr and one-class, by ADMM on the exact loss, in its primal-dual form.

Each of these losses is the largest of `slope * (score - anchor) - tube * |slope|` over an interval
of slopes. A step moves every row's slope by its score and clips it to that interval, then moves
the weights against the slopes (Chambolle and Pock, 2011). The clipped slopes are a feasible dual
point, which bounds the optimum from below.

Easy tables want a soft coupling between scores and slopes, and noisy ones a stiff one. Nobody may
look to see which this is, so the coupling stiffens on a fixed schedule.
"""

import math

import numpy as np

from unpooled.arrays import Floats
from unpooled.integrations.mpc.arithmetic import INVERSE_SCALE, magnitude, namespace, ramps
from unpooled.integrations.mpc.engine import ULP, Secret, Values
from unpooled.integrations.mpc.recipe import Problem
from unpooled.integrations.mpc.solver import Solver

_STIFFENING = 40.0
_RELAXATION = 1.875
_LARGEST_PULL = 64.0  # at this the bound is far below 0, so clipping to it proves nothing false


class Hinges(Solver):
    @property
    def stiffness(self) -> float:
        if self.recipe.model == "one-class":
            return 0.1 * math.sqrt(self.recipe.ridge)
        # A regression's errors are some times smaller than a classifier's margins.
        spread = 5.0 if self.recipe.model == "svr" else 1.0
        return spread * min(max(0.7 * math.sqrt(self.recipe.ridge), 0.007), 1.0)

    def labels(self, problem: Problem) -> dict[str, Floats]:
        targets = problem.targets
        if self.recipe.model == "svr":
            return {"anchors": targets}
        if self.recipe.model == "one-class":
            return {"anchors": 0 * targets, "low": 0 * targets - 1, "high": 0 * targets}
        # Rounded down, so that the slopes stay feasible for the true costs.
        ends = -targets * np.floor(problem.costs / ULP) * ULP
        return {"anchors": targets, "low": np.minimum(ends, 0), "high": np.maximum(ends, 0)}

    def constants(self, problem: Problem, exponents: Floats) -> dict[str, Floats]:
        gain, ridges = self.recipe.gain, problem.penalties(exponents)[0]
        push = np.zeros_like(ridges)
        push[-1] = gain * problem.nu
        # No error exceeds this tube, so a wider one changes nothing.
        tube = min(problem.epsilon / problem.score_unit, 2.0**16)
        # Where the cap binds, the allowance alone takes the pull to _LARGEST_PULL.
        softness = np.minimum(1 / np.sqrt(gain * ridges + 1e-30), 2.0**14)
        allowance = ULP * (gain * problem.heaviest / 2 + 4)
        return {
            **super().constants(problem, exponents),
            "push": push,
            "tube": np.full((1, 1), tube),
            "softness": softness + ULP,
            "allowance": np.where(softness < 2.0**14, allowance, _LARGEST_PULL / 2.0**14),
        }

    def initial(self, values: Values) -> Values:
        slopes = namespace(values["anchors"]).zeros(values["anchors"].shape)
        return {"leading": values["weights"], "leading slopes": slopes, "slopes": slopes}

    def pace(self, iteration: int) -> dict[str, float]:
        growth = _STIFFENING ** ((iteration / self.recipe.iterations) ** 2)
        return {"coupling": self.stiffness * growth, "reach": 1 / (growth * INVERSE_SCALE)}

    def step(self, values: Values) -> Values:
        leading, old = values["leading"], values["leading slopes"]
        errors = values["features"] @ leading - values["anchors"]
        slopes = self._clipped(values, old + values["coupling"] * errors)
        gradient = self._gradient(values, slopes + slopes - old, leading) + values["push"]
        move = self._scaled_step(values, gradient) * values["reach"]
        return {
            "weights": leading - move,
            "slopes": slopes,
            "leading": leading - _RELAXATION * move,
            "leading slopes": old + _RELAXATION * (slopes - old),
        }

    def verdict(self, values: Values) -> Values:
        errors = values["features"] @ values["weights"] - values["anchors"]
        if self.recipe.model == "svr":
            losses = ramps(errors - values["tube"], -errors - values["tube"])
        else:
            over, under = ramps(errors, -errors)
            losses = over * values["high"] - under * values["low"]
        verdict = {"objective": losses.sum() * self.recipe.shrink}
        if self.recipe.model != "one-class":  # its free offset leaves these slopes infeasible
            verdict["gap bound"] = self._dual(values)
        return verdict

    def _clipped(self, values: Values, wanted: Secret) -> Secret:
        if self.recipe.model != "svr":
            from_low, from_high = ramps(wanted - values["low"], wanted - values["high"])
            return values["low"] + from_low - from_high
        tube = values["coupling"] * values["tube"]
        up, down = wanted - tube, -wanted - tube
        rises = ramps(up, up - 1.0, down, down - 1.0)
        return rises[0] - rises[1] - rises[2] + rises[3]

    def _dual(self, values: Values) -> Secret:
        """The dual objective times the gain, with each pull enlarged by its rounding error."""
        slopes = values["slopes"]
        heights = -slopes * values["anchors"]
        if self.recipe.model == "svr":
            heights = heights - magnitude(slopes) * values["tube"]
        pulls = (magnitude(self._summed(values, slopes)) + values["allowance"]) * values["softness"]
        pulls = namespace(pulls).minimum(pulls + 2 * ULP, _LARGEST_PULL)
        halves = (pulls * 0.5 + 2 * ULP) * pulls + 2 * ULP
        # A negative bound is of no use, so there is no reason to show it.
        return namespace(pulls).maximum(heights.sum() * self.recipe.shrink - halves.sum(), 0.0)
