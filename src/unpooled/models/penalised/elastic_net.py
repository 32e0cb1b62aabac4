"""Least squares with the elastic-net penalty of Zou and Hastie (2005)."""

from typing import Any

from unpooled.models.linear.family import INTERVALS, PENALISED, SUPERVISED, intercept_of
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.options import LinearStudy
from unpooled.models.penalised.solvers import PenalisedFamily
from unpooled.stats.smooth import Squared


class ElasticNetModel(PenalisedFamily):
    name, estimator_type = "elastic-net", "regressor"
    takes = SUPERVISED | PENALISED | INTERVALS | {"l1_ratio", "vertical"}

    def objective(self, study: LinearStudy, outputs: int) -> Objective:
        lasso = study.alpha * study.l1_ratio
        return Objective(
            Squared(), 1, study.alpha - lasso, intercept_of(study, "free"), lasso=lasso
        )

    def title(self, study: LinearStudy) -> str:
        if not study.alpha:
            return "unpenalised linear regression"
        return f"elastic-net regression (alpha = {study.alpha:g}, L1 ratio = {study.l1_ratio:g})"

    def reference(self, study: LinearStudy, rows: int) -> Any:
        from sklearn.linear_model import ElasticNet, LinearRegression

        if not study.alpha:
            return LinearRegression()
        return ElasticNet(alpha=study.alpha, l1_ratio=study.l1_ratio, tol=1e-10, max_iter=20_000)


ELASTIC_NET = ElasticNetModel()
