"""What older plans, study files and models meant, in the terms of today's options."""

from collections.abc import Mapping
from typing import Any

_REGRESSIONS = ("logistic", "linear", "poisson", "cox")


def with_older_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Write out the defaults of plans before version 3 and of study files of version 1.

    Their errors were the model's own, and a formula left `logistic` penalised and without
    intervals. Split columns showed every party the shared ids.
    """
    older: dict[str, Any] = {"reveal_matches": True} if options.get("vertical") else {}
    if options.get("model") not in _REGRESSIONS:
        return older | dict(options)
    robust = options.get("errors") == "robust" or options.get("cluster")
    if not (robust or options.get("privacy") == "dp"):
        older["errors"] = "model"
    if options["model"] == "logistic" and not (robust or options.get("intervals")):
        older |= {"intervals": False} | ({} if options.get("cv") else {"alpha": 0.001})
    return older | dict(options)


def without_residual(content: dict[str, Any]) -> dict[str, Any]:
    """Restate how a secure model of version 1 ended.

    It was trained for a fixed number of rounds. It counted as finished if its weights had all but
    stopped moving and, for a support vector machine, its gap to the optimum was proven to be small.
    """
    training, study = content.get("training"), content.get("study")
    if not (isinstance(training, dict) and isinstance(study, dict)):
        return content
    if not isinstance(moved := training.get("residual"), float | int):
        return content
    gap = training.get("gap_bound")
    proven = study.get("model") not in ("svm", "svr") or (isinstance(gap, float) and gap <= 0.02)
    return content | {"training": training | {"settled": proven and moved <= 0.05}}
