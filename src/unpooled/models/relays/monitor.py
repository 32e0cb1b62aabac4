"""When a relay's model is worth measuring, how good it is, and when to stop."""

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Stopped
from unpooled.models.linear.cutting_planes import CuttingPlanes, relative_gap
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.relays.online import LearnerState, OnlineLearner

_MEASURE_GROWTH = 1.25  # a measurement costs a pass, so each waits this much longer than the last
_IDLE_GROWTH = 2.0  # with no tol to meet, it only shows progress and tightens the bound


class ConvergenceMonitor:
    def __init__(self, study: LinearStudy, objective: Objective, learner: OnlineLearner) -> None:
        self._study, self._objective, self.learner = study, objective, learner
        self._perceptron = not objective.ridge
        self._latest = self._measured = learner.start()
        self._planes = [CuttingPlanes(objective, output.size) for output in self._latest.sums()]
        self._seen: list[tuple[float, Floats]] = []  # the best measured model, then the latest
        self._due = 1.0
        self._refused = False
        self.rounds = 0

    def opening(self) -> LearnerState:
        return msgspec.structs.replace(self._latest, changed=False)

    def end_round(self, state: LearnerState | None) -> LearnerState | None:
        """Take the state that came round, or None after a refusal. Gives the model to measure."""
        self._refused = state is None
        if state is not None:
            self._latest = state
            self.rounds += 1
        last = self._refused or self._settled or self.rounds == self._study.max_rounds
        if not self.rounds or not (last or (self.rounds >= self._due and not self._perceptron)):
            return None
        self._due = (_MEASURE_GROWTH if self._study.tol else _IDLE_GROWTH) * self.rounds
        return LearnerState(self._latest.steps, self._latest.sums(), late=self._latest.late)

    def judge(self, losses: Floats, tallies: Floats) -> Stopped | None:
        """Take the mean loss of the weights to measure, and say why to stop, if at all."""
        weights = self.learner.weights(self._latest)
        values = losses + [self._objective.penalty(output[np.newaxis]) for output in weights]
        latest = (float(values.sum()), weights)
        self._seen = [min([latest, *self._seen], key=lambda seen: seen[0]), latest]
        if self._settled or (not self._perceptron and self._within_tol(weights, values, tallies)):
            return "converged"
        if self._refused:
            return "guard"
        return "max_rounds" if self.rounds == self._study.max_rounds else None

    def result(self, stopped: Stopped | None) -> tuple[Floats, float, float | None]:
        """Return weights, objective and gap bound: the latest, or the best if a guard refused."""
        value, weights = self._seen[0 if stopped == "guard" else 1]
        if not self._objective.provable:
            return weights, value, None
        return weights, value, relative_gap(value, sum(planes.lowest for planes in self._planes))

    @property
    def _settled(self) -> bool:
        """Whether a Perceptron has gone round without a mistake, and so will never change again."""
        return self._perceptron and self._study.tol > 0 and not self._latest.changed

    def _within_tol(self, weights: Floats, values: Floats, tallies: Floats) -> bool:
        if self._latest is not self._measured:
            heights, derivatives = self.learner.plane(self._measured, self._latest, tallies)
            self._measured = self._latest
            for k, planes in enumerate(self._planes):
                planes.add(heights[k], derivatives[k])
                planes.tighten(weights[k : k + 1], values[k])
        tol = self._study.tol
        return tol > 0 and all(p.within(v, tol) for p, v in zip(self._planes, values, strict=True))
