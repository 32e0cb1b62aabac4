"""Rosenblatt's (1958) Perceptron."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from unpooled.models.linear.family import CLASSIFIER, LinearFamily, intercept_of
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit
from unpooled.models.relays.secure.training import PerceptronTraining
from unpooled.models.relays.solvers import Relay
from unpooled.stats.hinges import Hinge
from unpooled.study.privacy import Privacy
from unpooled.text import counted

_RELAY = Relay("the Perceptron relay", PerceptronTraining, better="--model svm with --solver lbfgs")


class OnlinePerceptron(LinearFamily):
    name, estimator_type, takes = "perceptron", "classifier", CLASSIFIER | {"average", "vertical"}
    levels = (Privacy.MPC, Privacy.GUARDED, Privacy.BASIC)
    solvers = MappingProxyType({"perceptron": _RELAY})

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(Hinge(margin=0.0), outputs, 0.0, intercept_of(study, "free"))

    def title(self, study: LinearStudy) -> str:
        return "a Perceptron with averaged weights" if study.average else "a Perceptron"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import Perceptron

        return Perceptron(tol=None, max_iter=study.max_rounds, shuffle=study.shuffle)

    def changes_for(self, level: Privacy, study: LinearStudy) -> list[str]:
        averages = study.average and level.adds_noise
        return [*super().changes_for(level, study), *["leave out --average"] * averages]

    def advice(self, study: LinearStudy, fit: Fit, label_spread: float) -> Iterator[str]:
        if fit.stopped == "max_rounds" and study.tol > 0:
            averaging = "" if study.average else "--average for steadier weights, or "
            yield (
                f"The Perceptron did not settle in {counted(fit.rounds, 'round')}; it never will "
                f"unless a plane separates the classes. Use {averaging}--model svm."
            )


PERCEPTRON = OnlinePerceptron()
