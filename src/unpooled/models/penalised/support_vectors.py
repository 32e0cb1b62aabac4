"""Support vector machines: for each, its options, its objective and its equal in scikit-learn."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any, ClassVar

from unpooled.models.linear.family import CLASSIFIER, ITERATIVE, PENALISED, SUPERVISED, intercept_of
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Fit
from unpooled.models.penalised.secure.pegasos import PegasosTraining
from unpooled.models.penalised.solvers import LBFGS, PenalisedFamily
from unpooled.models.relays.solvers import Pegasos
from unpooled.stats.hinges import EpsilonInsensitive, Hinge
from unpooled.study.privacy import Privacy


class SupportVectors(PenalisedFamily):
    """A model that a relay can train too."""

    solvers = MappingProxyType(
        {
            "lbfgs": LBFGS,
            "pegasos": Pegasos("the Pegasos relay", PegasosTraining, alone=LBFGS),
            "pegasos-dual": Pegasos("the dual Pegasos relay", PegasosTraining, alone=LBFGS),
        }
    )

    def changes_for(self, level: Privacy, study: LinearStudy) -> list[str]:
        relays = isinstance(self.solver(study), Pegasos) and level.adds_noise
        return [*super().changes_for(level, study), *["leave out --solver"] * relays]

    def variants(self, study: LinearStudy) -> dict[str, dict[str, Any]]:
        if not study.privacy.shows_training:
            return super().variants(study)
        plain = self.make_study({"solver": study.solver, "privacy": study.privacy})
        rounds = {"max_rounds": None} if plain.max_rounds == study.max_rounds else {}
        names = (study.solver, *self.solvers)
        return {f"joint, {name}": {"solver": name, **rounds} for name in names}


class Svm(SupportVectors):
    name, estimator_type, takes = "svm", "classifier", CLASSIFIER | PENALISED | {"vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        return Objective(Hinge(), outputs, study.alpha, intercept_of(study, "penalised"))

    def title(self, study: LinearStudy) -> str:
        return f"a support vector classifier with the hinge loss (alpha = {study.alpha:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(loss="hinge", C=1 / (study.alpha * rows), tol=1e-5, max_iter=20_000)


class Svr(SupportVectors):
    name, estimator_type = "svr", "regressor"
    takes = SUPERVISED | PENALISED | {"epsilon", "vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        loss = EpsilonInsensitive(study.epsilon)
        return Objective(loss, 1, study.alpha, intercept_of(study, "penalised"))

    def title(self, study: LinearStudy) -> str:
        return f"support vector regression (alpha = {study.alpha:g}, epsilon = {study.epsilon:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.svm import LinearSVR

        C = 1 / (study.alpha * rows)
        return LinearSVR(C=C, epsilon=study.epsilon, tol=1e-6, max_iter=20_000)

    def advice(self, study: LinearStudy, fit: Fit, label_spread: float) -> Iterator[str]:
        if study.alpha * label_spread > 0.5:
            yield (
                f"The label's spread is {label_spread:.3g}, so --alpha {study.alpha:g} holds "
                f"the weights near zero. Try --alpha {0.001 / label_spread:.0e}, or give "
                "the label in larger units."
            )


class OneClass(SupportVectors):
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

    def advice(self, study: LinearStudy, fit: Fit, label_spread: float) -> Iterator[str]:
        if study.kernel == "linear" and study.standardize:
            yield (
                "A linear one-class model parts the rows from the origin, and standardised rows "
                "surround it. Use --kernel rbf, or --no-standardize."
            )


SVM, SVR, ONE_CLASS = Svm(), Svr(), OneClass()
