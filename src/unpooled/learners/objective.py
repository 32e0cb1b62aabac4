"""What each model minimises: a mean loss over rows, plus a penalty on the weights.

Weights have one line per weight vector, and the last entry of a line is its intercept.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.learners import losses
from unpooled.learners.rows import Rows
from unpooled.study import Study


class Summary(NamedTuple):
    """The loss and its gradient, added up over rows. The losses have one entry per problem."""

    exact: Floats
    smooth: Floats
    tangent: Floats
    gradient: Floats

    def flatten(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])


@dataclass(frozen=True)
class Objective:
    loss: losses.Loss
    lines: int
    ridge: float
    intercept: Literal["none", "penalised", "free"]
    lasso: float = 0.0
    nu: float = 0.0  # the one-class objective adds nu * (1 + intercept)

    @property
    def problems(self) -> int:
        """One class against the rest is a separate problem for each class; multinomial is one."""
        return 1 if isinstance(self.loss, losses.Multinomial) else self.lines

    @property
    def has_intercept(self) -> bool:
        return self.intercept != "none"

    @property
    def provable(self) -> bool:
        """Whether every weight is penalised, so that tangents of the loss bound the optimum."""
        return self.ridge > 0 and self.lasso == 0 and self.intercept != "free"

    def ridges(self, weights: Floats) -> Floats:
        ridges = np.full(weights.shape, self.ridge)
        ridges[:, -1] *= self.intercept != "free"
        return ridges

    def lassos(self, weights: Floats) -> Floats:
        lassos = np.full(weights.shape, self.lasso)
        lassos[:, -1] = 0.0
        return lassos

    def penalty(self, weights: Floats) -> float:
        total = 0.5 * np.vdot(self.ridges(weights) * weights, weights)
        if self.lasso:
            total += self.lasso * np.abs(weights[:, :-1]).sum()
        return float(total + self.nu * (1 + weights[0, -1]))

    def penalty_gradient(self, weights: Floats) -> Floats:
        """Of all but the lasso, which has none."""
        gradient = self.ridges(weights) * weights
        gradient[:, -1] += self.nu
        return gradient

    def terms(self, rows: Rows, weights: Floats, widths: Floats | None = None) -> losses.Terms:
        widths = np.ones(1) if widths is None else widths
        terms = self.loss.terms(rows.scores(weights), rows.targets, widths[:, np.newaxis])
        return terms if rows.costs is None else losses.Terms(*(t * rows.costs for t in terms))

    def unflatten(self, flat: Floats) -> Summary:
        exact, smooth, tangent = flat[: 3 * self.problems].reshape(3, -1)
        return Summary(exact, smooth, tangent, flat[3 * self.problems :].reshape(self.lines, -1))

    def value(self, rows: Rows, weights: Floats) -> float:
        return float(self.terms(rows, weights).exact.sum()) / len(rows) + self.penalty(weights)


def objective_of(study: Study, lines: int) -> Objective:
    free: Literal["none", "free"] = "free" if study.intercept else "none"
    penalised: Literal["none", "penalised"] = "penalised" if study.intercept else "none"
    match study.model:
        case "svm":
            return Objective(losses.Hinge(), lines, study.alpha, penalised)
        case "svr":
            return Objective(losses.EpsilonInsensitive(study.epsilon), 1, study.alpha, penalised)
        case "one-class":
            return Objective(losses.Hinge(margin=0.0), 1, study.nu, "free", nu=study.nu)
        case "perceptron":
            return Objective(losses.Hinge(margin=0.0), lines, 0.0, free)
        case "logistic":
            loss = losses.Logistic() if lines == 1 else losses.Multinomial()
            return Objective(loss, lines, study.alpha, free)
        case "elastic-net":
            lasso = study.alpha * study.l1_ratio
            return Objective(losses.Squared(), 1, study.alpha - lasso, free, lasso=lasso)


def class_targets(codes: Indices, classes: int) -> Floats:
    """+1 where a row is of the line's class and -1 elsewhere; two classes need one line."""
    own = np.arange(classes) if classes > 2 else np.array([1])
    return np.asarray(2.0 * (codes == own[:, np.newaxis]) - 1.0)


def class_costs(study: Study, codes: Indices, class_weights: Floats) -> Floats:
    """Each row's weight. As in scikit-learn, "the rest" against one class is left unweighted."""
    costs = class_weights[codes][np.newaxis]
    if len(class_weights) == 2 or study.model == "logistic":
        return costs
    return np.where(class_targets(codes, len(class_weights)) > 0, costs, 1.0)
