"""What secure computation may show when it trains a linear model."""

from unpooled.models.linear.options import LinearStudy
from unpooled.mpc.opened import COLUMN_SUPPORT, FINISHED, REFUSAL, ROW_COUNTS, UNSTATED, Opening

CONVERGENCE = Opening(
    "convergence", "Whether training ended at the best fit.", UNSTATED, steers=True
)
MEANS = Opening(
    "means",
    "The joint mean of each number that the model must fill in or centre, rounded.",
    UNSTATED,
)
SPREADS = Opening(
    "spreads", "The joint spread of each number that the model scales, rounded.", UNSTATED
)
WEIGHTS = Opening("weights", "The final model.", UNSTATED)
OBJECTIVE = Opening(
    "objective", "The final model's mean loss over all rows, with its penalty.", UNSTATED
)
GAP_BOUND = Opening(
    "gap bound", "For `svm` and `svr`, how far that loss may lie above the least.", UNSTATED
)
STANDARD_ERRORS = Opening(
    "standard errors", "With `--intervals`, one for each reported estimate.", UNSTATED
)
UNVARIED_LEVELS = Opening(
    "unvaried levels",
    "With `--solver newton`, whether a level that is not rare has no or only events.",
    UNSTATED,
    steers=True,
)
WHOLE_WEIGHTS = Opening(
    "whole weights",
    "With `--weights` and no `--errors`, whether all weights are whole numbers.",
    UNSTATED,
    steers=True,
)
CLUSTER_COUNT = Opening(
    "cluster count", "With `--cluster`, the number of clusters in all.", UNSTATED
)
DISPERSION = Opening("dispersion", "For `negative-binomial`, the estimated dispersion.", UNSTATED)
FOLD_SCORES = Opening(
    "fold scores", "With `--cv`, each alpha's mean score over the folds.", UNSTATED, steers=True
)


def linear_openings(study: LinearStudy) -> list[Opening]:
    """List what training this study can open. Validation declares its openings itself."""
    always = [ROW_COUNTS, COLUMN_SUPPORT, REFUSAL, FINISHED, CONVERGENCE]
    optional = {
        GAP_BOUND: study.model in ("svm", "svr"),
        STANDARD_ERRORS: study.intervals,
        UNVARIED_LEVELS: study.sets_levels_aside,
        WHOLE_WEIGHTS: study.errors is None,
        CLUSTER_COUNT: study.cluster is not None,
        FOLD_SCORES: study.cv is not None,
    }
    asked_for = [opening for opening, applies in optional.items() if applies]
    return [*always, MEANS, SPREADS, WEIGHTS, OBJECTIVE, *asked_for]
