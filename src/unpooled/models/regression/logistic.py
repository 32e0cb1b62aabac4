"""Logistic regression: a penalised classifier, or with a formula a regression with intervals."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from unpooled.models.linear.family import intercept_of
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.regression.family import Regression
from unpooled.models.regression.solver import NEWTON
from unpooled.stats.smooth import Logistic, Multinomial
from unpooled.study.privacy import Privacy


class LogisticModel(Regression):
    takes = Regression.takes | {"class_weight", "l1_ratio"}
    levels = tuple(Privacy)
    defaults: ClassVar[dict[str, Any]] = {"l1_ratio": 0.0}

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> LinearStudy:
        """Make the study. A formula gives it the defaults of a regression, as in a study file."""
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
        if given.get("intervals", True):
            regression["solver"] = "newton"
        return regression | dict(given)

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        loss = self.likelihood if outputs == 1 else Multinomial()
        lasso = study.alpha * study.l1_ratio
        return Objective(
            loss, outputs, study.alpha - lasso, intercept_of(study, "free"), lasso=lasso
        )

    def title(self, study: LinearStudy) -> str:
        if study.alpha and study.l1_ratio:
            settings = f"alpha = {study.alpha:g}, L1 ratio = {study.l1_ratio:g}"
            return f"logistic regression with an elastic-net penalty ({settings})"
        return super().title(study)

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        C = 1 / (study.alpha * rows) if study.alpha else np.inf
        return None if study.l1_ratio else LogisticRegression(C=C, solver="newton-cg", tol=1e-10)

    def conflicts(self, study: LinearStudy) -> Iterator[str]:
        if study.alpha and study.l1_ratio and self.solver(study) is NEWTON:
            yield "--l1-ratio goes with neither --solver newton nor --offset. Leave it out."
        yield from super().conflicts(study)


LOGISTIC = LogisticModel("logistic", Logistic())
