"""The linear models: for each, its options, its objective and its equal in scikit-learn."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from unpooled.errors import InputError
from unpooled.models.linear.family import (
    BY_NEWTON,
    INTERVALS,
    ITERATIVE,
    PENALISED,
    SUPERVISED,
    LinearFamily,
)
from unpooled.models.linear.objective import Intercept, Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.training import LinearTraining
from unpooled.models.regression.secure import PoissonTraining
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import label_numbers, own_label
from unpooled.stats.base import SmoothLoss
from unpooled.stats.hinges import EpsilonInsensitive, Hinge
from unpooled.stats.links import LOGIT
from unpooled.stats.smooth import Logistic, Multinomial, Poisson, Squared
from unpooled.study.privacy import Privacy

STATISTICAL = {"alpha": 0.0, "missing": "drop", "solver": "newton", "intervals": True}
_CLASSIFIER = SUPERVISED | {"class_weight", "positive"}


def _intercept(study: LinearStudy, kind: Literal["free", "penalised"]) -> Intercept:
    return kind if study.intercept else "none"


class Svm(LinearFamily):
    name, estimator_type, takes = "svm", "classifier", _CLASSIFIER | PENALISED | {"vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(Hinge(), outputs, study.alpha, _intercept(study, "penalised"))

    def title(self, study: LinearStudy) -> str:
        return f"a support vector classifier with the hinge loss (alpha = {study.alpha:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(loss="hinge", C=1 / (study.alpha * rows), tol=1e-5, max_iter=20_000)


class Svr(LinearFamily):
    name, estimator_type = "svr", "regressor"
    takes = SUPERVISED | PENALISED | {"epsilon", "vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        loss = EpsilonInsensitive(study.epsilon)
        return Objective(loss, 1, study.alpha, _intercept(study, "penalised"))

    def title(self, study: LinearStudy) -> str:
        return f"support vector regression (alpha = {study.alpha:g}, epsilon = {study.epsilon:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.svm import LinearSVR

        C = 1 / (study.alpha * rows)
        return LinearSVR(C=C, epsilon=study.epsilon, tol=1e-6, max_iter=20_000)


class OneClass(LinearFamily):
    name, estimator_type = "one-class", "outlier_detector"
    takes = ITERATIVE | {"solver", "nu", "positive", "vertical"}
    defaults: ClassVar[dict[str, Any]] = {"kernel": "rbf"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(Hinge(margin=0.0), 1, study.nu, "free", nu=study.nu)

    def title(self, study: LinearStudy) -> str:
        return f"a one-class support vector machine (nu = {study.nu:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.svm import OneClassSVM

        # LIBSVM's time is quadratic in the rows.
        return OneClassSVM(kernel="linear", nu=study.nu, tol=1e-6) if rows <= 5000 else None


class OnlinePerceptron(LinearFamily):
    name, estimator_type, takes = "perceptron", "classifier", _CLASSIFIER | {"average", "vertical"}
    levels = (Privacy.GUARDED, Privacy.BASIC)

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(Hinge(margin=0.0), outputs, 0.0, _intercept(study, "free"))

    def title(self, study: LinearStudy) -> str:
        return "a Perceptron with averaged weights" if study.average else "a Perceptron"

    def method(self, study: LinearStudy) -> str:
        return "the Perceptron relay"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import Perceptron

        return Perceptron(tol=None, max_iter=study.max_rounds, shuffle=study.shuffle)


class LogisticModel(LinearFamily):
    name, estimator_type, link = "logistic", "classifier", LOGIT
    takes = _CLASSIFIER | PENALISED | BY_NEWTON | {"l1_ratio", "vertical"}
    defaults: ClassVar[dict[str, Any]] = {"l1_ratio": 0.0}

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        """With a formula it is a regression, as in a study file."""
        return super().make_study(
            self.in_study_file(given) if given.get("formula") else given, trained
        )

    def in_study_file(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the penalty and give intervals, unless an option asks for a classifier."""
        classifier = (
            given.get("alpha", 0) not in (0, [0], (0,))
            or any(map(given.get, ("cv", "l1_ratio", "class_weight")))
            or given.get("kernel") == "rbf"
            or given.get("privacy") == Privacy.DP
        )
        if classifier:
            return dict(given)
        regression = {"alpha": 0.0, "missing": "drop", "intervals": True}
        if given.get("intervals", True) and not given.get("vertical"):
            regression["solver"] = "newton"
        return regression | dict(given)

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        loss = Logistic() if outputs == 1 else Multinomial()
        lasso = study.alpha * study.l1_ratio
        return Objective(loss, outputs, study.alpha - lasso, _intercept(study, "free"), lasso=lasso)

    def title(self, study: LinearStudy) -> str:
        if study.alpha and study.l1_ratio:
            settings = f"alpha = {study.alpha:g}, L1 ratio = {study.l1_ratio:g}"
            return f"logistic regression with an elastic-net penalty ({settings})"
        return ridge_title("logistic regression", study)

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        C = 1 / (study.alpha * rows) if study.alpha else np.inf
        return None if study.l1_ratio else LogisticRegression(C=C, solver="newton-cg", tol=1e-10)


class ElasticNetModel(LinearFamily):
    name, estimator_type = "elastic-net", "regressor"
    takes = SUPERVISED | PENALISED | INTERVALS | {"l1_ratio", "vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        lasso = study.alpha * study.l1_ratio
        return Objective(Squared(), 1, study.alpha - lasso, _intercept(study, "free"), lasso=lasso)

    def title(self, study: LinearStudy) -> str:
        if not study.alpha:
            return "unpenalised linear regression"
        return f"elastic-net regression (alpha = {study.alpha:g}, L1 ratio = {study.l1_ratio:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import ElasticNet, LinearRegression

        if not study.alpha:
            return LinearRegression()
        return ElasticNet(alpha=study.alpha, l1_ratio=study.l1_ratio, tol=1e-10, max_iter=20_000)


class GeneralisedLinear(LinearFamily):
    """Regression with any smooth loss, and a ridge penalty."""

    estimator_type, takes = "regressor", SUPERVISED | PENALISED | BY_NEWTON
    levels: tuple[Privacy, ...] = (Privacy.GUARDED, Privacy.BASIC)

    def __init__(self, name: str, loss: SmoothLoss) -> None:
        self.name, self.link, self._loss = name, loss.link, loss

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(self._loss, 1, study.alpha, _intercept(study, "free"))

    def title(self, study: LinearStudy) -> str:
        return ridge_title(f"{self.name} regression", study)

    def check_rows(self, party_table: PartyTable, study: LinearStudy) -> None:
        if (column := party_table.label) is None or not len(column):
            return
        labels = label_numbers(column, own_label(study), study, lambda text: None)
        if (found := self._loss.check_target(labels)) and (
            bad := ~(found[0] | np.isnan(labels))
        ).any():
            raise InputError(
                f"{column.where(int(bad.argmax()))}: --model {self.name} needs {found[1]}. "
                "Correct it, or choose another model."
            )


class Regression(GeneralisedLinear):
    """As statisticians fit it: unpenalised, on complete rows, and with intervals."""

    levels = (Privacy.MPC, Privacy.GUARDED, Privacy.BASIC)
    defaults = STATISTICAL


class PoissonRegression(Regression):
    takes = Regression.takes | {"positive"}
    robust = True  # real counts vary more than Poisson's law has it, and 0/1 outcomes less

    def title(self, study: LinearStudy) -> str:
        return ridge_title("Poisson regression with the log link", study)

    def program(self, study: LinearStudy, settings: Settings) -> LinearTraining:
        return PoissonTraining(settings=settings)


def ridge_title(what: str, study: LinearStudy) -> str:
    penalty = f"{what} with an L2 penalty (alpha = {study.alpha:g})"
    return penalty if study.alpha else f"unpenalised {what}"


SVM, SVR, ONE_CLASS = Svm(), Svr(), OneClass()
PERCEPTRON, LOGISTIC, ELASTIC_NET = OnlinePerceptron(), LogisticModel(), ElasticNetModel()
LINEAR, POISSON = Regression("linear", Squared()), PoissonRegression("poisson", Poisson())
MODELS = (SVM, SVR, ONE_CLASS, PERCEPTRON, LOGISTIC, ELASTIC_NET, LINEAR, POISSON)
